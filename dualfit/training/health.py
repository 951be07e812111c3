"""Remembering the last epoch that began well, to go back to if a run blows up."""

import math
from typing import NamedTuple

import numpy as np

from dualfit.graph.checks import Array
from dualfit.training.state import State
from dualfit.training.tasks import Task

# An epoch may begin worse than the best by this share of all the progress that has been made.
SLACK = 0.01


class Checkpoint(NamedTuple):
    """The start of a healthy epoch, as a state and the epochs that lead on from it."""

    state: State
    task: Task
    done: int  # epochs of the fit before the state
    further: int  # not kept, as a block gives only some states; they can be taken again


class Health:
    """An epoch began well if its first step's loss is within the range of the best epoch's."""

    def __init__(self) -> None:
        self.checkpoint: Checkpoint | None = None
        self._bound = math.inf
        self._healthy: list[bool] = []
        self._bounds: list[float] = []

    def look_ahead(self, losses: Array, first: float, starts_epoch: bool) -> None:
        """Judge each epoch of a block, from (epochs, steps) losses. None is accepted yet."""
        if not starts_epoch:
            self._healthy, self._bounds = [False], [self._bound]
            return
        highest = losses.max(1)
        bounds = 2 * highest - losses.min(1)
        bounds = np.fmin.accumulate([self._bound, *(bounds + SLACK * np.abs(first - bounds))])
        healthy = (losses[:, 0] <= bounds[:-1]) & np.isfinite(losses[:, 0])
        self._healthy, self._bounds = healthy.tolist(), bounds[1:].tolist()

    def accept(self, task: Task, state: State, done: int, start: int, stop: int) -> None:
        """Accept some of those epochs, of which the first began from a state."""
        self._bound = self._bounds[stop - 1]
        for place in reversed(range(start, stop)):
            if self._healthy[place]:
                self.checkpoint = Checkpoint(state, task, done, place - start)
                return
