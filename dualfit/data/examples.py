"""Checked rows of x and y, and the parts of them that a model trains or is scored on."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dualfit.data import inputs, targets
from dualfit.data.arrays import WINDOW, Source, pick
from dualfit.graph.checks import Array, Shape
from dualfit.graph.lowering import Feed
from dualfit.graph.recipe import Recipe
from dualfit.losses import Loss
from dualfit.losses.base import SUMS
from dualfit.trainer import Data

# Data up to this many values is cast and moved to the device once. More, or more than a few
# windows of a memory map, is read again as each block needs it.
RESIDENT = 2**28
RESIDENT_MAPPED = 2**22


@dataclass
class Target:
    """The targets of one output, with what is known of them once they are checked."""

    source: Source
    loss: Loss | None
    classes: int  # the length of the output's last axis
    feed: Feed
    low: float = math.inf
    high: float = -math.inf
    binary: bool = True  # whether all are 0 or 1
    origin: Array | None = None  # a typical one
    slip: str | None = None  # what is odd about them, though they can be trained on

    def read_checked(self, rows: slice) -> Array:
        """Return a window of them."""
        if self.feed.dtype == "int64":  # labels, for which there is a better message
            self.source.check_finite(rows.start, window := self.source.read(rows))
            targets.check_values(self.source, rows.start, self.loss, self.classes, window)
        values = inputs.read_checked(self.source, rows, self.feed)
        flat = values.reshape(len(values), -1)
        if self.feed.dtype != "int64":
            slip = targets.check_values(self.source, rows.start, self.loss, self.classes, flat)
            self.slip = self.slip or slip
        self.low, self.high = min(self.low, flat.min()), max(self.high, flat.max())
        self.binary &= 0 <= self.low <= self.high <= 1 and bool((flat == flat.round()).all())
        self.origin = flat[0, : self.classes if flat.shape[1] % self.classes == 0 else 1] * 1.0
        return values


class Examples:
    """Rows that have passed every check for a recipe.

    Unless `keep` is False or they are too many, they are held ready; with `own_copy`, in memory
    that is not the user's.
    """

    def __init__(
        self,
        x: Sequence[Source],
        y: Sequence[Target],
        recipe: Recipe,
        keep: bool = True,
        own_copy: bool = False,
    ) -> None:
        self.x, self.y, self.feeds, self.dtype = x, y, recipe.feeds, recipe.dtype
        self.scaling_key = recipe.scaling_key
        self.sources = [*x, *(target.source for target in y)]
        self.rows = x[0].rows
        self.width = sum(x[feed.input].width for feed in self.feeds)
        self.width += sum(target.source.width for target in y)
        limit = RESIDENT_MAPPED if any(source.mapped for source in self.sources) else RESIDENT
        keep = keep and self.rows * self.width <= limit
        size = self.rows if keep else max(1, WINDOW // self.width)
        label = "the validation data" if x[0].label.startswith("validation") else "the data"
        for start in range(0, self.rows, size):
            rows = slice(start, start + size)
            features = [inputs.read_checked(x[feed.input], rows, feed) for feed in self.feeds]
            wanted = [target.read_checked(rows) for target in y]
            inputs.check_lookups(recipe.lookups, features, wanted, start, label)
        self.resident: Data | None = None
        if keep:
            own = self._unshared if own_copy else lambda values: values
            self.resident = Data(tuple(map(own, features)), tuple(map(own, wanted)))

    def _unshared(self, values: Array) -> Array:
        theirs = [source.array for source in self.sources if source.array is not None]
        return values.copy() if any(np.may_share_memory(values, a) for a in theirs) else values

    def take(self, rows: slice | Array) -> Data:
        """Return some rows."""
        if self.resident is not None:
            x = [pick(values, rows) for values in self.resident.x]
        else:
            x = [inputs.read(self.x[feed.input], rows, feed) for feed in self.feeds]
        return Data(tuple(x), self.targets(rows))

    def targets(self, rows: slice | Array) -> tuple[Array, ...]:
        """Return the targets of some rows."""
        if self.resident is not None:
            return tuple([pick(values, rows) for values in self.resident.y])
        return tuple([inputs.read(target.source, rows, target.feed) for target in self.y])

    @property
    def target_shapes(self) -> tuple[Shape, ...]:
        """The shape of a row of each output's targets."""
        return tuple([target.feed.shape for target in self.y])


class Window(NamedTuple):
    """Some rows of a part, in order."""

    data: Data
    row_weights: Array  # (losses, rows): what each row's loss counts for in that of the whole


class Part:
    """Some rows of the examples.

    `weights` has an entry for each output's targets: a weight for every row of the examples, or
    None if all are 1.
    """

    def __init__(
        self,
        examples: Examples,
        rows: range | Array | None = None,
        weights: Sequence[Array | None] | None = None,
    ) -> None:
        self.examples, self.weights = examples, weights or [None] * len(examples.y)
        self.rows = range(examples.rows) if rows is None else rows
        self._kept: dict[object, list[Window]] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def stretch(self, start: int, stop: int | None) -> "Part":
        """Return the rows between two positions."""
        return Part(self.examples, self.rows[start:stop], self.weights)

    def locate(self, positions: Array) -> Array:
        """Turn positions in this part into rows of the examples."""
        if isinstance(self.rows, range):
            return positions + self.rows.start if self.rows.start else positions
        return self.rows[positions]

    def row_weights(self, rows: Array, sizes: Array, reductions: Sequence[str | None]) -> Array:
        """Return (losses, batches, batch): what each row's loss counts for in that of its batch.

        There is a reduction for each output's targets, or None if it has no loss.
        """
        pairs = [pair for pair in zip(reductions, self.weights, strict=True) if pair[0]]
        result = np.empty((len(pairs), *rows.shape), self.examples.dtype)
        result[:] = np.arange(rows.shape[1]) < sizes[:, None]
        for own, (reduction, weights) in zip(result, pairs, strict=True):
            if weights is not None:
                own *= weights[rows]
            if reduction == "mean_with_sample_weight":
                totals = own.sum(1, keepdims=True)
                own /= np.where(totals > 0, totals, 1)
            elif reduction not in SUMS:
                own /= sizes[:, None].astype(own.dtype)
        return result

    def windows(self, size: int, batch: int, reductions: Sequence[str | None]) -> Iterable[Window]:
        """Return the rows in windows of some size, which holds a whole number of batches."""
        key = (size, batch, *reductions)
        if self.examples.resident is None:
            return self._windows(size, batch, reductions)
        if key not in self._kept:  # kept, so that validation rows go to the device only once
            self._kept[key] = list(self._windows(size, batch, reductions))
        return self._kept[key]

    def _windows(self, size: int, batch: int, reductions: Sequence[str | None]) -> Iterator[Window]:
        for start in range(0, len(self), size):
            chosen = self.rows[start : start + size]
            count = len(chosen)
            rows, sizes = batched(self.locate(np.arange(start, start + count))[None], batch)
            of_whole = self.row_weights(rows, sizes, reductions) * (sizes[:, None] / len(self))
            span = slice(chosen.start, chosen.stop) if isinstance(chosen, range) else chosen
            yield Window(self.examples.take(span), of_whole.reshape(-1, rows.size)[:, :count])


def batch_count(rows: int, batch: int) -> int:
    """Return how many batches some rows make, counting a short last one."""
    return -(-rows // batch)


def batched(orders: Array, batch: int) -> tuple[Array, Array]:
    """Cut each line of row numbers into batches. Return them, and how many rows of each are real.

    A short last batch is padded with its own last row, so that padding is as tame as the data.
    """
    lines, count = orders.shape
    steps = batch_count(count, batch)
    sizes = np.full((lines, steps), batch)
    if missing := steps * batch - count:
        orders = np.concatenate([orders, orders[:, -1:].repeat(missing, 1)], 1)
        sizes[:, -1] -= missing
    return orders.reshape(-1, batch), sizes.ravel()
