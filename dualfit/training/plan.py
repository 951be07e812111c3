"""Planning blocks: which rows, rates and dropout each step gets, and how long a block is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualfit.data.examples import Part, batched
from dualfit.graph.checks import Array
from dualfit.graph.randomness import dropout_offsets, generator
from dualfit.graph.recipe import Recipe
from dualfit.trainer import Block, Data
from dualfit.training.learner import State
from dualfit.training.shuffling import Shuffle

BLOCK_SECONDS = 0.2  # short enough for progress and Ctrl-C to feel prompt
BLOCK_VALUES = 2**22  # the most numbers in a block's rows, and again in its marked states


class Steps(NamedTuple):
    """One member's share of a Block."""

    rows: Array
    shares: Array
    sizes: Array
    rates: Array
    offsets: Array


class Plan:
    """The steps of one model's epochs."""

    def __init__(self, part: Part, seed: int, batch_size: int, shuffle: bool) -> None:
        self.part, self.seed = part, seed
        self.batch = min(batch_size, len(part))
        self.steps = -(-len(part) // self.batch)  # in an epoch
        # Within a single batch, order changes only the rounding.
        self._shuffle = Shuffle(seed, len(part)) if shuffle and self.steps > 1 else None
        self._dropout_keys: list[int] = []

    def take(self, recipe: Recipe, state: State, epochs: int, batches: range) -> Steps:
        """Plan some batches of each of the next epochs."""
        assert recipe.loss and recipe.optimizer
        numbers = range(state.epoch, state.epoch + epochs)
        start, stop = batches.start * self.batch, min(batches.stop * self.batch, len(self.part))
        if self._shuffle:
            positions = self._shuffle.positions(numbers, start, stop)
        else:
            positions = np.arange(start, stop)[None].repeat(epochs, 0)
        rows, sizes = batched(self.part.locate(positions), self.batch)
        shares = self.part.shares(rows, sizes, recipe.loss, recipe.network.outputs)
        rates = recipe.optimizer.rates(np.arange(state.step, state.step + len(rows)))
        return Steps(rows, shares, sizes, rates, self._offsets(recipe, numbers, batches))

    def _offsets(self, recipe: Recipe, epochs: range, batches: range) -> Array:
        if len(self._dropout_keys) != len(recipe.dropouts):
            seeds = [self.seed if layer.seed is None else layer.seed for layer in recipe.dropouts]
            streams = (generator(seed, "dropout", number) for number, seed in enumerate(seeds))
            self._dropout_keys = [int(stream.integers(2**63)) for stream in streams]
        offsets = np.empty((len(epochs) * len(batches), len(recipe.dropouts)), np.int32)
        for number, key in enumerate(self._dropout_keys):
            at = (
                np.arange(epochs.start, epochs.stop)[:, None],
                np.arange(batches.start, batches.stop),
            )
            offsets[:, number] = dropout_offsets(key, *at).ravel()
        return offsets


def stack(
    plans: Sequence[Plan], members: Sequence[Steps], marks: Array, keep_outputs: bool, planned: int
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
            x, y = (np.concatenate([getattr(own, side) for own in taken]) for side in "xy")
            data = Data(x, y)
        rows = np.arange(len(data.x)).reshape(len(members), *members[0].rows.shape)
        members = [steps._replace(rows=own) for steps, own in zip(members, rows, strict=True)]

    def joined(field: str, dtype: str) -> Array:
        first = getattr(members[0], field)
        result = np.empty((len(first), len(members), *first.shape[1:]), dtype)
        for member, steps in enumerate(members):
            result[:, member] = getattr(steps, field)
        return result

    with np.errstate(over="ignore"):  # an absurd rate is reported as the divergence it causes
        shares, sizes, rates = (joined(f, examples.dtype) for f in ("shares", "sizes", "rates"))
    rows, offsets = joined("rows", "int32"), joined("offsets", "int32")
    return data, Block(rows, shares, sizes, rates, offsets, marks, keep_outputs, planned)


def block_steps(recipe: Recipe, members: int, batch: int, gpu: bool, windowed: bool) -> int:
    """Estimate how many steps make a block: from shapes alone, so that runs repeat exactly."""
    network = recipe.network
    calls = 6e-6 * (1 + len(recipe.stages)) * (1 + members / 8)
    arithmetic = members * network.size * (6 * batch + 100) / (5e12 if gpu else 1e11)
    values = members * batch * (3 + network.outputs + network.inputs * windowed)
    room = BLOCK_VALUES * (8 if gpu else 1) // values
    return max(1, min(room, max(4, int(BLOCK_SECONDS / (calls + arithmetic)))))


def block_marks(recipe: Recipe, members: int) -> int:
    """Return how many marked states a block has room for."""
    return max(1, BLOCK_VALUES // ((1 + len(recipe.slots)) * members * recipe.network.size))


def stack_size(recipe: Recipe, batch: int, gpu: bool) -> int:
    """Return how many models to train together: on a CPU, no more than suits its cache."""
    widths = sum(stage.outputs for stage in recipe.stages)
    values = (3 + len(recipe.slots)) * recipe.network.size + 2 * batch * widths
    size = min(256, (2**26 if gpu else 2**20) // values)
    return size if size >= 4 else 1  # a stack of two or three costs more in copies than it saves
