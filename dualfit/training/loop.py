"""The fit loop: advance stacks of runs, a block at a time, until all have finished."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from dualfit.display.progress import Bar, Verbose
from dualfit.trainer import get_trainer
from dualfit.training import plan
from dualfit.training.run import Run


def train(runs: Sequence[Run], verbose: Verbose) -> None:
    """Take some runs to their end. One that diverges ends early, with `history.error` set."""
    total = sum(run.total for run in runs)
    with Bar(verbose) as bar:
        settled = 0  # epochs of the stacks that are over
        for members in stacks(runs):
            for run in members:
                run.start()
            while advance(members):
                done = settled + sum(run.done + run.batch / run.plan.steps for run in members)
                bar.show(done, total, "epoch", members[0].logs if len(runs) == 1 else {})
            settled += sum(run.total for run in members)


def stacks(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs that can take their steps together, in stacks of a size that pays."""
    result = []
    for group in _grouped(runs, _shape_of_step):
        first = group[0]
        limit = plan.stack_size(first.recipe, first.plan.batch, first.model.device != "cpu")
        count = -(-len(group) // limit)
        result += [group[number::count] for number in range(count)]
    return result


def advance(runs: Sequence[Run]) -> bool:
    """Take one block for each run that has not finished. Return whether there were any."""
    active = [run for run in runs if run.ready()]
    # A callback may have changed one run's recipe, so they are grouped afresh.
    for members in _grouped(active, lambda run: (_shape_of_step(run), run.batch)):
        _take_block(members, planned=len(runs) * runs[0].total * runs[0].plan.steps)
    return bool(active)


def _shape_of_step(run: Run) -> Hashable:
    return run.model.backend, run.model.device, run.recipe, run.plan.batch, run.plan.steps


def _grouped(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def _take_block(runs: list[Run], planned: int) -> None:
    epochs, batches, every = _extent(runs)
    members = [run.plan.take(run.recipe, run.state, epochs, batches) for run in runs]
    marks = np.arange(every, epochs * len(batches) + 1, every)
    keep_outputs = any(run.model.metrics for run in runs)
    data, block = plan.stack([run.plan for run in runs], members, marks, keep_outputs, planned)
    state = np.stack([run.state.values for run in runs], 1)
    trainer = runs[0].model.trainer(runs[0].recipe)
    with trainer.lock:
        try:
            states, losses, outputs = trainer.run(state, data, block)
        except BaseException:
            get_trainer.cache_clear()  # it may have been cut off halfway through compiling
            raise
    for member, (run, steps) in enumerate(zip(runs, members, strict=True)):
        made = outputs[:, member] if outputs is not None and run.model.metrics else None
        run.absorb(steps, epochs, states[:, :, member], losses[:, member], made)


def _extent(runs: list[Run]) -> tuple[int, range, int]:
    """Choose the next block: its epochs, the batches of each, and the steps between marks."""
    first, steps = runs[0], runs[0].plan.steps
    examples = {run.training.examples for run in runs}
    windowed = len(examples) > 1 or first.training.examples.resident is None
    gpu = first.model.device != "cpu"
    room = plan.block_steps(first.recipe, len(runs), first.plan.batch, gpu, windowed)
    marks = plan.block_marks(first.recipe, len(runs))
    observed = any(run.observer for run in runs)
    room = min(room, marks) if observed else room
    if first.batch or room < steps:
        batches = range(first.batch, min(first.batch + room, steps))
        return 1, batches, 1 if observed else len(batches)

    # A validation row costs about a third of a training row.
    held = max(len(run.validation or ()) for run in runs) // (3 * first.plan.batch)
    epochs = min(max(1, room // (steps + held)), *(run.total - run.done for run in runs))
    # What a callback throws away is wasted, so run ahead only as far as the calm has lasted.
    epochs = min([epochs, *(1 + run.calm // 2 for run in runs if run.callbacks)])
    if observed:
        return epochs, range(steps), 1
    if any(run.callbacks or run.validation for run in runs):
        return min(epochs, marks), range(steps), steps
    return epochs, range(steps), epochs * steps
