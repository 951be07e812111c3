"""A compiled step: its functions, the memory that they work in, and how threads share them."""

import collections
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

from dualfit.graph.checks import Array
from dualfit.trainer import CACHE_LINE, aligned
from dualfit_torch.fast import machine
from dualfit_torch.fast.building import address
from dualfit_torch.fast.nests import Buffer, Nest
from dualfit_torch.fast.tasks import Task, tasks_for
from dualfit_torch.fast.tiling import Tiling

# In cycles: the least that a nest must take for threads to share it, and a step for each thread.
MIN_SHARED = 4_000
MIN_FOR_A_THREAD = 100_000
MAX_THREADS = 8


class Schedule:
    """Runs some nests, step after step. `given` lists the buffers that are the caller's."""

    def __init__(self, nests: Sequence[Nest], given: Sequence[Buffer]) -> None:
        processor = machine.processor()
        tasks = tasks_for(nests, processor)
        numbers: dict[tuple[Nest, Tiling], int] = {}
        called = [numbers.setdefault((task.numbered, task.tiling), len(numbers)) for task in tasks]
        self.library = machine.Library(list(numbers), processor.lanes)
        self.forms = [_form(buffer.values) for buffer in given if buffer.values is not None]
        starts, self.size = _lay_out(tasks)

        # Each place is an offset from an origin: one for each given buffer, then that of the
        # temporaries, and last address 0, for the constants.
        origins = {buffer: number for number, buffer in enumerate(given)}
        self._constants = []
        places = []
        for buffer, offset in (place for task in tasks for place in task.places):
            if buffer.role == "given":
                places.append((origins[buffer], offset))
            elif buffer.role == "temporary":
                places.append((len(given), starts[buffer] + offset))
            else:
                assert buffer.values is not None
                self._constants.append(buffer.values)
                places.append((len(given) + 1, address(buffer.values) + offset))
        self.origins, self.offsets = np.array(places, np.int64).T

        shared = [task.tiling.cost >= MIN_SHARED and not task.nest.is_serial for task in tasks]
        counts = [len(task.places) for task in tasks]
        functions = [self.library.functions[number] for number in called]
        self.calls = np.column_stack([functions, np.cumsum(counts) - counts, shared])
        self.phases = np.array(_phases(tasks, shared, starts), np.int64)
        self.one_phase = self.phases[[0, -1]]
        cost = sum(task.tiling.cost for task, own in zip(tasks, shared, strict=True) if own)
        self.useful_threads = int(np.clip(cost // MIN_FOR_A_THREAD, 1, MAX_THREADS))


class Workspace:
    """The memory in which one model at a time takes a schedule's steps."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.temporaries = aligned(schedule.size)
        self.places = np.zeros((len(schedule.origins), 2), np.int64)
        self.calls = schedule.calls.copy()
        self.calls[:, 1] = address(self.places) + self.places.strides[0] * self.calls[:, 1]


class Bound:
    """A workspace that has been told where the given buffers are, until it is told again."""

    def __init__(
        self, workspace: Workspace, fixed: Sequence[Array], by_step: Sequence[Array]
    ) -> None:
        # Compiled code has only addresses. A thread that runs it holds this, and so the arrays,
        # even if Ctrl-C has ended the fit.
        self._workspace, self._arrays = workspace, [*fixed, *(array[0] for array in by_step)]
        schedule = self._schedule = workspace.schedule
        assert list(map(_form, self._arrays)) == schedule.forms
        moves = [*[0] * len(fixed), *(array.strides[0] for array in by_step), 0, 0]
        origins = [*map(address, self._arrays), address(workspace.temporaries), 0]
        workspace.places[:] = np.array([origins, moves], np.int64).T[schedule.origins]
        workspace.places[:, 0] += schedule.offsets

    def run(self, steps: range, threads: int = 1, helpers: Executor | None = None) -> None:
        """Take some steps. With several threads, all but this one are the helpers'."""
        counters = np.zeros((1 + threads) * machine.COUNTER_SPACING, np.int64)
        phases = self._schedule.phases if threads > 1 else self._schedule.one_phase

        def take_part(thread: int) -> None:
            tables = map(address, (self._workspace.calls, phases, counters))
            plan = (len(phases) - 1, steps.start, len(steps))
            self._schedule.library.driver(*tables, *plan, thread, threads, machine.give_way())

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


def _form(array: Array) -> object:
    return array.dtype, array.shape, array.flags.c_contiguous


def _lay_out(tasks: Sequence[Task]) -> tuple[dict[Buffer, int], int]:
    """Give each temporary its start. It gets the memory of one that is over, which is in cache."""
    last = {buffer: number for number, task in enumerate(tasks) for buffer, _ in task.places}
    starts: dict[Buffer, int] = {}
    free: dict[int, list[int]] = collections.defaultdict(list)
    total = 0
    for number, task in enumerate(tasks):
        own = list(dict.fromkeys(b for b, _ in task.places if b.role == "temporary"))
        for buffer in own:
            if buffer not in starts and free[buffer.size]:
                starts[buffer] = free[buffer.size].pop()
            elif buffer not in starts:
                starts[buffer] = total
                # One line more, or arrays of round sizes would compete for a cache's sets.
                total += (-(-buffer.size // CACHE_LINE) + 1) * CACHE_LINE
        for buffer in own:
            if last[buffer] == number:
                free[buffer.size].append(starts[buffer])
    return starts, total


def _phases(tasks: Sequence[Task], shared: Sequence[bool], starts: dict[Buffer, int]) -> list[int]:
    """Return the edges between stretches of tasks in which no thread needs another's work."""
    edges = [0]
    seen: dict[object, list[tuple[int, int, bool, bool]]] = collections.defaultdict(list)
    for number, (task, is_shared) in enumerate(zip(tasks, shared, strict=True)):
        # Temporaries with one start are the same memory.
        uses = [(starts.get(use.access.buffer, use.access.buffer), use) for use in task.nest.uses]
        if any(
            start < use.stop and use.start < stop and (writes or use.writes) and (was or is_shared)
            for memory, use in uses
            for start, stop, writes, was in seen[memory]
        ):
            edges.append(number)
            seen.clear()
        for memory, use in uses:
            seen[memory].append((use.start, use.stop, use.writes, is_shared))
    return [*edges, len(tasks)]
