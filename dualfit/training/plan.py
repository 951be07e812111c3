"""Planning blocks: which rows, rates and noise each step gets, and how long a block is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualfit.data.examples import Part, batch_count, batched
from dualfit.graph.checks import Array
from dualfit.graph.randomness import generator, noise_offsets
from dualfit.graph.recipe import Recipe
from dualfit.graph.shapes import known
from dualfit.optimizers import Optimizer
from dualfit.trainer import Block, Data, Outlook
from dualfit.training.shuffling import Shuffle
from dualfit.training.state import State
from dualfit.training.tasks import Task

BLOCK_SECONDS = 0.2  # short enough for progress and Ctrl-C to feel prompt
BLOCK_VALUES = 2**22  # the most numbers in a block's rows, and again in its marked states


class Steps(NamedTuple):
    """One member's share of a Block."""

    rows: Array
    row_weights: Array
    sizes: Array
    rates: Array
    offsets: Array


class Plan:
    """The steps of one model's epochs; or of a stretch of one, from its batch number `first`."""

    def __init__(
        self, part: Part, seed: int, batch_size: int, shuffle: bool, first: int = 0
    ) -> None:
        self.part, self.seed, self.first = part, seed, first
        self.batch = min(batch_size, len(part))
        self.steps = batch_count(len(part), self.batch)  # in an epoch
        # Within a single batch, order changes only the rounding.
        self._shuffle = Shuffle(seed, len(part)) if shuffle and self.steps > 1 else None
        self._noise_keys: dict[tuple[int, int], int] = {}

    @property
    def last_batch(self) -> int:
        """How many rows an epoch's last step has."""
        return len(self.part) - (self.steps - 1) * self.batch

    def take(
        self, task: Task, optimizer: Optimizer, state: State, epochs: int, batches: range
    ) -> Steps:
        """Plan some batches of each of the next epochs."""
        numbers = range(state.epoch, state.epoch + epochs)
        start = (batches.start - self.first) * self.batch
        stop = min(start + len(batches) * self.batch, len(self.part))
        if self._shuffle:
            positions = self._shuffle.positions(numbers, start, stop)
        else:
            positions = np.arange(start, stop)[None].repeat(epochs, 0)
        rows, sizes = batched(self.part.locate(positions), self.batch)
        row_weights = self.part.row_weights(rows, sizes, task.reductions)
        rates = optimizer.rates(np.arange(state.step, state.step + len(rows)))
        return Steps(rows, row_weights, sizes, rates, self._offsets(task.recipe, numbers, batches))

    def _offsets(self, recipe: Recipe, epochs: range, batches: range) -> Array:
        offsets = np.empty((len(epochs) * len(batches), len(recipe.noises)), np.int32)
        for number, noise in enumerate(recipe.noises):
            origin = (self.seed if noise.seed is None else noise.seed, number)
            if origin not in self._noise_keys:
                stream = generator(origin[0], "dropout", number)
                self._noise_keys[origin] = int(stream.integers(2**63))
            at = (
                np.arange(epochs.start, epochs.stop)[:, None],
                np.arange(batches.start, batches.stop),
            )
            offsets[:, number] = noise_offsets(self._noise_keys[origin], *at).ravel()
        return offsets


def stack(
    plans: Sequence[Plan],
    members: Sequence[Steps],
    marks: Array,
    keep_outputs: bool,
    outlook: Outlook,
) -> tuple[Data, Block]:
    """Join the members' steps into a block, with the data that it refers to."""
    examples = plans[0].part.examples
    data = examples.resident
    if data is None or any(plan.part.examples is not examples for plan in plans):
        # A window: just the rows of this block, in the order they are used.
        pairs = zip(plans, members, strict=True)
        taken = [plan.part.examples.take(steps.rows.ravel()) for plan, steps in pairs]
        data = taken[0]
        if len(taken) > 1:
            x, y = (
                zip(*(own.x for own in taken), strict=True),
                zip(*(own.y for own in taken), strict=True),
            )
            data = Data(tuple(map(np.concatenate, x)), tuple(map(np.concatenate, y)))
        rows = np.arange(len(data)).reshape(len(members), *members[0].rows.shape)
        members = [steps._replace(rows=own) for steps, own in zip(members, rows, strict=True)]

    def joined(field: str, dtype: str, axis: int = 1) -> Array:
        first = getattr(members[0], field)
        result = np.empty((*first.shape[:axis], len(members), *first.shape[axis:]), dtype)
        for member, steps in enumerate(members):
            (result[:, member] if axis == 1 else result[:, :, member])[...] = getattr(steps, field)
        return result

    with np.errstate(over="ignore"):  # an absurd rate is reported as the divergence it causes
        rates = joined("rates", examples.dtype)
    rows, sizes, offsets = (joined(field, "int32") for field in ("rows", "sizes", "offsets"))
    row_weights = joined("row_weights", examples.dtype, 2)
    last = plans[0].last_batch
    return data, Block(rows, row_weights, sizes, rates, offsets, marks, keep_outputs, last, outlook)


def block_steps(recipe: Recipe, members: int, batch: int, gpu: bool, windowed: bool) -> int:
    """Estimate how many steps make a block: from shapes alone, so that runs repeat exactly."""
    calls = 4e-6 * len(recipe.widths) * (1 + members / 8)
    work = 6 * batch * recipe.products + 100 * recipe.size + 5 * batch * sum(recipe.widths)
    arithmetic = members * work / (5e12 if gpu else 1e11)
    kept = [*recipe.outputs, *(recipe.graph.inputs["x"] if windowed else ())]
    values = members * batch * (3 + sum(math.prod(known(tensor.dims)) for tensor in kept))
    room = BLOCK_VALUES * (8 if gpu else 1) // values
    return max(1, min(room, max(4, int(BLOCK_SECONDS / (calls + arithmetic)))))


def block_marks(recipe: Recipe, members: int) -> int:
    """Return how many marked states a block has room for."""
    return max(1, BLOCK_VALUES // ((1 + len(recipe.slots)) * members * recipe.size))


def stack_size(recipe: Recipe, batch: int, gpu: bool) -> int:
    """Return how many models to train together: on a CPU, no more than suits its cache."""
    values = (3 + len(recipe.slots)) * recipe.size + 2 * batch * sum(recipe.widths)
    size = min(256, (2**26 if gpu else 2**20) // values)
    # A stack of two or three costs more in copies than it saves, and torch cannot stack its LSTM.
    return size if size >= 4 and not recipe.is_recurrent else 1
