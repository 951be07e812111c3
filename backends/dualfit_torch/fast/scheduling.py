"""Making a schedule from nests: their functions, their memory, and how threads share them."""

import collections
from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from dualfit.trainer import CACHE_LINE
from dualfit_torch.fast import codegen, driver, machine
from dualfit_torch.fast.nests import Buffer, Nest
from dualfit_torch.fast.schedule import Schedule, form_of
from dualfit_torch.fast.tasks import Task, tasks_for
from dualfit_torch.fast.tiling import Processor, Tiling

# In cycles: the least that a nest must take for threads to share it, and a step for each thread.
MIN_SHARED = 4_000
MIN_FOR_A_THREAD = 100_000
MAX_THREADS = 8


def schedule_for(nests: Sequence[Nest], given: Sequence[Buffer]) -> Schedule:
    """Compile some nests. `given` lists the buffers that are the caller's."""
    processor = this_processor()
    tasks = tasks_for(nests, processor)
    numbers: dict[tuple[Nest, Tiling], int] = {}
    called = [numbers.setdefault((task.numbered, task.tiling), len(numbers)) for task in tasks]
    temporaries, size = _lay_out(tasks)
    constants, values = _constants(tasks)

    bases = {buffer: (number, 0) for number, buffer in enumerate(given)}
    bases |= {buffer: (len(given), start) for buffer, start in temporaries.items()}
    bases |= {buffer: (len(given) + 1, start) for buffer, start in constants.items()}
    places = [(*bases[buffer], offset) for task in tasks for buffer, offset in task.places]
    origins, starts, offsets = np.array(places, np.int64).T

    shared = [task.tiling.cost >= MIN_SHARED and not task.nest.is_serial for task in tasks]
    counts = [len(task.places) for task in tasks]
    cost = sum(task.tiling.cost for task, own in zip(tasks, shared, strict=True) if own)
    return Schedule(
        code=_code(list(numbers), processor.lanes),
        calls=np.column_stack([called, np.cumsum(counts) - counts, shared]),
        origins=origins,
        offsets=starts + offsets,
        phases=np.array(_phases(tasks, shared, temporaries), np.int64),
        forms=[form_of(buffer.values) for buffer in given if buffer.values is not None],
        constants=values,
        size=size,
        useful_threads=int(np.clip(cost // MIN_FOR_A_THREAD, 1, MAX_THREADS)),
    )


def this_processor() -> Processor:
    """Describe this machine's vectors."""
    triple, _, features = machine.host()
    if "+avx512f" in features.split(","):
        return Processor(16, 32)
    if "+avx" in features.split(","):
        return Processor(8, 16)
    return Processor(4, 16 if triple.startswith("x86") else 32)


def _code(nests: Sequence[tuple[Nest, Tiling]], lanes: int) -> bytes:
    module, is_x86 = ir.Module(), machine.host().triple.startswith("x86")
    driver.define(module, "driver", is_x86, machine.COUNTER_SPACING)
    for number, (nest, tiling) in enumerate(nests):
        codegen.define(module, f"nest{number}", nest, tiling, lanes)
    return machine.compiled(module)


def _constants(tasks: Sequence[Task]) -> tuple[dict[Buffer, int], bytes]:
    """Put the constants end to end, each on a cache line. Return their starts, and the whole."""
    starts, whole = {}, bytearray()
    for buffer in dict.fromkeys(buffer for task in tasks for buffer, _ in task.places):
        if buffer.role == "constant":
            assert buffer.values is not None
            starts[buffer] = len(whole)
            whole += buffer.values.tobytes() + bytes(-buffer.size % CACHE_LINE)
    return starts, bytes(whole)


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
