"""Remembering the last epoch that began well, to go back to if a run blows up."""

import math
from typing import NamedTuple

import numpy as np

from dualfit.graph.checks import Array
from dualfit.training.state import State
from dualfit.training.tasks import Task

# An epoch may begin worse than the best by this share of all the progress that has been made.
SLACK = 0.01


class HealthyState(NamedTuple):
    """The start of a healthy epoch, as a state and the epochs that lead on from it."""

    state: State
    task: Task
    done: int  # epochs of the fit before the state
    further: int  # not kept, as a block gives only some states; they can be taken again


class _Block(NamedTuple):
    losses: Array
    first: float  # the training's first loss
    ceiling: float  # of a healthy loss, for a run whose very first epoch blows up
    starts_epoch: bool


class Health:
    """An epoch began well if its first step's loss is within the range of the best epoch's."""

    def __init__(self) -> None:
        self._checkpoint: HealthyState | None = None
        self._bound = math.inf
        self._block: _Block | None = None
        self._accepted: list[tuple[Task, State, int, int, int]] = []

    def look_ahead(self, losses: Array, first: float, ceiling: float, starts_epoch: bool) -> None:
        """Take a block's (epochs, steps) losses. None of its epochs is accepted yet."""
        self._judge()
        self._block = _Block(losses, first, ceiling, starts_epoch)

    def accept(self, task: Task, state: State, done: int, start: int, stop: int) -> None:
        """Accept some of those epochs, of which the first began from a state."""
        self._accepted.append((task, state, done, start, stop))

    @property
    def checkpoint(self) -> HealthyState | None:
        """The last accepted epoch that began well."""
        self._judge()
        return self._checkpoint

    def _judge(self) -> None:
        # Put off until now, since most fits never ask.
        accepted, self._accepted = self._accepted, []
        if not accepted or self._block is None or not self._block.starts_epoch:
            return
        losses, first, ceiling, _ = self._block
        offset, end = accepted[0][3], accepted[-1][4]
        losses = losses[offset:end]
        with np.errstate(all="ignore"):
            bounds = 2 * losses.max(1) - losses.min(1)
            bounds = np.fmin.accumulate(
                np.append(self._bound, bounds + SLACK * np.abs(first - bounds))
            )
        began_well = (losses[:, 0] <= np.fmin(bounds[:-1], ceiling)) & np.isfinite(losses[:, 0])
        healthy = offset + np.flatnonzero(began_well)
        self._bound = bounds[-1]
        for task, state, done, start, stop in accepted if len(healthy) else ():
            if start <= healthy[-1] < stop:
                self._checkpoint = HealthyState(state, task, done, int(healthy[-1]) - start)
