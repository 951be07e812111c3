"""A compiled step: its functions, the memory that they work in, and how threads share them."""

import collections
from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from dualfit.graph.checks import Array
from dualfit.trainer import CACHE_LINE, aligned
from dualfit_torch.fast import machine
from dualfit_torch.fast.building import address
from dualfit_torch.fast.nests import Buffer, Nest
from dualfit_torch.fast.tiling import Task, tasks_for

# In cycles: the least that a nest must take for threads to share it, and a step for each thread.
MIN_SHARED = 4_000
MIN_FOR_A_THREAD = 40_000
MAX_THREADS = 8


class Schedule:
    """Runs some nests, step after step. `given` lists the buffers that are the caller's."""

    def __init__(self, nests: Sequence[Nest], given: Sequence[Buffer]) -> None:
        processor = machine.processor()
        tasks = tasks_for(nests, processor)
        numbers: dict[object, int] = {}
        called = [numbers.setdefault(task[:2], len(numbers)) for task in tasks]
        self.library = machine.Library(list(numbers), processor.lanes)  # type: ignore[arg-type]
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
        cost = sum(task.tiling.cost for task, own in zip(tasks, shared, strict=True) if own)
        self.useful_threads = int(np.clip(cost // MIN_FOR_A_THREAD, 1, MAX_THREADS))


class Workspace:
    """The memory in which one model at a time takes a schedule's steps."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._temporaries = aligned(schedule.size)
        self._places = np.zeros((len(schedule.origins), 2), np.int64)
        self._calls = schedule.calls.copy()
        self._calls[:, 1] = address(self._places) + self._places.strides[0] * self._calls[:, 1]
        self._one_phase = schedule.phases[[0, -1]]

    def bind(self, fixed: Sequence[Array], by_step: Sequence[Array]) -> None:
        """Say where the given buffers are. The caller must keep the arrays while it takes steps."""
        origins = [(address(array), 0) for array in fixed]
        origins += [(address(array), array.strides[0]) for array in by_step]
        origins += [(address(self._temporaries), 0), (0, 0)]
        self._places[:] = np.array(origins, np.int64)[self.schedule.origins]
        self._places[:, 0] += self.schedule.offsets

    def run(self, steps: range, threads: int = 1, helpers: Executor | None = None) -> None:
        """Take some steps. With several threads, all but this one are the helpers'."""
        counters = np.zeros((1 + threads) * machine.COUNTER_SPACING, np.int64)
        phases = self.schedule.phases if threads > 1 else self._one_phase

        def take_part(thread: int) -> None:
            tables = map(address, (self._calls, phases, counters))
            plan = (len(phases) - 1, steps.start, len(steps))
            self.schedule.library.driver(*tables, *plan, thread, threads)

        for thread in range(1, threads):
            assert helpers
            helpers.submit(take_part, thread)  # one that comes late finds nothing left to do
        take_part(0)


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
        uses = [
            (starts.get(use.access.buffer, use.access.buffer), use) for use in task.original.uses
        ]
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
