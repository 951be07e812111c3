"""A compiled step, as the cache keeps it; and running one, on one thread or several."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualfit.graph.checks import Array
from dualfit.trainer import aligned
from dualfit_torch.fast import machine
from dualfit_torch.fast.nests import address


@dataclass(frozen=True, eq=False)
class Schedule:
    """Functions to call in turn, and the memory of each. It holds no address, so it can be kept.

    A place in memory is an offset from an origin. There is an origin for each of the caller's
    arrays, then one for the temporaries, and last one for the constants.
    """

    code: bytes
    calls: Array  # a row for each: its function, its first place, and whether threads share it
    origins: Array
    offsets: Array
    phases: Array  # the edges between calls at which threads wait for one another
    forms: list[object]  # of the caller's arrays
    constants: bytes
    size: int  # of the temporaries, in bytes
    useful_threads: int

    @functools.cached_property
    def library(self) -> machine.Library:
        """The code, loaded."""
        return machine.Library(self.code, int(self.calls[:, 0].max()) + 1)


class Workspace:
    """The memory in which one model at a time takes a schedule's steps."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.library = schedule, schedule.library
        self.temporaries, self.constants = aligned(schedule.size), aligned(len(schedule.constants))
        self.constants[:] = np.frombuffer(schedule.constants, np.uint8)
        self.places = np.zeros((len(schedule.origins), 2), np.int64)
        self.calls = schedule.calls.copy()
        self.calls[:, 0] = np.take(self.library.functions, self.calls[:, 0])
        self.calls[:, 1] = address(self.places) + self.places.strides[0] * self.calls[:, 1]
        self.one_phase = schedule.phases[[0, -1]]


class Bound:
    """A workspace that has been told where the given buffers are, until it is told again."""

    def __init__(
        self, workspace: Workspace, fixed: Sequence[Array], by_step: Sequence[Array]
    ) -> None:
        # Compiled code has only addresses. A thread that runs it holds this, and so the arrays,
        # even if Ctrl-C has ended the fit.
        self._workspace, self._arrays = workspace, [*fixed, *(array[0] for array in by_step)]
        schedule = workspace.schedule
        assert list(map(form_of, self._arrays)) == schedule.forms
        moves = [*[0] * len(fixed), *(array.strides[0] for array in by_step), 0, 0]
        origins = list(map(address, [*self._arrays, workspace.temporaries, workspace.constants]))
        workspace.places[:] = np.array([origins, moves], np.int64).T[schedule.origins]
        workspace.places[:, 0] += schedule.offsets

    def run(self, steps: range, threads: int = 1, helpers: Executor | None = None) -> None:
        """Take some steps. With several threads, all but this one are the helpers'."""
        counters = np.zeros((1 + threads) * machine.COUNTER_SPACING, np.int64)
        phases = self._workspace.schedule.phases if threads > 1 else self._workspace.one_phase

        def take_part(thread: int) -> None:
            tables = map(address, (self._workspace.calls, phases, counters))
            plan = (len(phases) - 1, steps.start, len(steps))
            self._workspace.library.driver(*tables, *plan, thread, threads, machine.give_way())

        for thread in range(1, threads):
            assert helpers
            offer(helpers, take_part, thread)  # one that comes late finds nothing left to do
        take_part(0)


def offer(helpers: Executor, work: Callable[..., None], *args: Any) -> "Future[None] | None":
    """Have a helper join in some work, if one can: none starts once the main thread has ended."""
    try:
        return helpers.submit(work, *args)
    except RuntimeError:
        return None


def form_of(array: Array) -> object:
    """Return what a schedule assumes of a given array."""
    return array.dtype, array.shape, array.flags.c_contiguous
