"""The fit loop: advance stacks of runs, a block at a time, until all have finished."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from dualfit.display.progress import Bar, Verbose
from dualfit.errors import SettingError
from dualfit.graph.variables import Variable
from dualfit.training import plan
from dualfit.training.run import Run

SIDE_BY_SIDE = 8  # large models in a stack, where each gets a thread


def train(runs: Sequence[Run], verbose: Verbose) -> None:
    """Take some runs to their end. One that diverges ends early, with `history.error` set."""
    total, shared = sum(run.total for run in runs), shared_weights(runs)
    with Bar(verbose, stay=not (len(runs) == 1 and runs[0].journal.lines.are_wanted)) as bar:
        settled = 0  # epochs of the stacks that are over
        for members in stacks(runs):
            for run in members:
                run.journal.lines.bar = bar
                run.start()
            while advance(members, shared):
                done = sum(run.journal.done + run.batch / run.epoch_steps for run in members)
                logs = members[0].journal.latest if len(runs) == 1 else {}
                bar.show(settled + done, total, "epoch", logs)
            settled += sum(run.total for run in members)


def shared_weights(runs: Sequence[Run]) -> set[Variable]:
    """Return the weights that several runs have, having checked that none changes them."""
    if len(runs) == 1:
        return set()
    counts = Counter(p.variable for run in runs for p in run.task.recipe.parameters)
    shared = {variable for variable, count in counts.items() if count > 1}
    _refuse_changes(runs, shared)
    return shared


def _refuse_changes(runs: Sequence[Run], shared: set[Variable]) -> None:
    for run in runs if shared else ():
        changed = {p.variable for p in run.task.recipe.parameters if p.changes} & shared
        for layer in run.learner.derived.structure.layers if changed else ():
            if changed.intersection(layer.own_weights):
                raise SettingError(
                    f"{layer.label} is in several of the models, and training changes it. Give "
                    "each model its own, or a copy.deepcopy; or set its trainable to False."
                )


def stacks(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs that can take their steps together, in stacks of a size that pays."""
    if len(runs) == 1:
        return [list(runs)]
    result = []
    for group in _grouped(runs, _shape_of_step):
        first = group[0]
        recipe, batch = first.task.recipe, first.plan.batch
        limit = plan.stack_size(recipe, batch, first.learner.device != "cpu")
        if limit == 1 and len(group) > 1 and not recipe.is_recurrent:
            trainer = first.learner.placement.trainer(recipe)
            if trainer.has_a_thread_for_each(batch, first.outlook(len(runs))):
                limit = SIDE_BY_SIDE
        count = -(-len(group) // limit)
        result += [group[number::count] for number in range(count)]
    return result


def advance(runs: Sequence[Run], shared: set[Variable] | None = None) -> bool:
    """Take one block for each run that has not finished. Return whether there were any."""
    active = [run for run in runs if run.ready()]
    _refuse_changes(active, shared or set())  # a callback may have unfrozen one
    # A callback may have changed one run's recipe, so they are grouped afresh.
    for members in _grouped(active, lambda run: (_shape_of_step(run), run.batch)):
        _take_block(members, len(runs))
    return bool(active)


def _shape_of_step(run: Run) -> Hashable:
    recipe, learner = run.task.recipe, run.learner
    last = run.plan.last_batch if recipe.mixes_rows else None
    return learner.placement.backend, learner.device, recipe, run.plan.batch, run.plan.steps, last


def _grouped(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def _take_block(runs: list[Run], company: int) -> None:
    outlook = runs[0].outlook(company)
    epochs, batches, every = _extent(runs)
    members = [run.next_steps(epochs, batches) for run in runs]
    marks = np.arange(every, epochs * len(batches) + 1, every)
    keep_outputs = any(run.task.has_metrics for run in runs)
    data, block = plan.stack([run.plan for run in runs], members, marks, keep_outputs, outlook)
    values = [run.state.values for run in runs]
    # A lone run's is not copied, so a backend can tell that it still has it on its device.
    state = np.stack(values, 1) if len(runs) > 1 else values[0][:, None]
    states, terms, outputs = runs[0].learner.placement.run(runs[0].task.recipe, state, data, block)
    for member, (run, steps) in enumerate(zip(runs, members, strict=True)):
        made = [values[:, member] for values in outputs]
        run.watch.outlook = outlook
        run.absorb(steps, epochs, states[:, :, member], terms[:, member], made)


def _extent(runs: list[Run]) -> tuple[int, range, int]:
    """Choose the next block: its epochs, the batches of each, and the steps between marks."""
    first, steps = runs[0], runs[0].plan.steps
    examples = {run.plan.part.examples for run in runs}
    windowed = len(examples) > 1 or first.plan.part.examples.resident is None
    gpu = first.learner.device != "cpu"
    room = plan.block_steps(first.task.recipe, len(runs), first.plan.batch, gpu, windowed)
    marks = plan.block_marks(first.task.recipe, len(runs))
    observed = any(run.observer for run in runs)
    room = min(room, marks) if observed else room
    if first.batch or room < steps or any(run.is_stepwise for run in runs):
        batches = range(first.batch, first.batch + min(room, *(run.steps_ahead for run in runs)))
        return 1, batches, 1 if observed else len(batches)

    # A validation row costs about a third of a training row.
    held = max(run.validation.row_count if run.validation else 0 for run in runs) // (
        3 * first.plan.batch
    )
    epochs = min(max(1, room // (steps + held)), *(run.total - run.journal.done for run in runs))
    # What a callback throws away is wasted, so go only half as far as since it last did.
    epochs = min([epochs, *(1 + run.hooks.epochs_since_change // 2 for run in runs if run.hooks)])
    if observed:
        return epochs, range(steps), 1
    if any(run.hooks or run.validation for run in runs):
        return min(epochs, marks), range(steps), steps
    return epochs, range(steps), epochs * steps
