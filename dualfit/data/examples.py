"""Checked pairs of x and y, and the parts of them that a model trains or is scored on."""

from collections.abc import Iterable, Iterator

import numpy as np

from dualfit.data import inputs, targets
from dualfit.data.arrays import WINDOW, Source, pick
from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.losses import Categorical, Loss
from dualfit.trainer import Data

# Data up to this many values is cast and moved to the device once. More, or more than a few
# windows of a memory map, is read again as each block needs it.
RESIDENT = 2**28
RESIDENT_MAPPED = 2**22


class Examples:
    """Rows that have passed every check for a recipe."""

    def __init__(self, x: Source, y: Source, recipe: Recipe, keep: bool = True) -> None:
        if x.rows != y.rows:
            raise DataError(
                f"{x.label} has {x.rows} rows but {y.label} has {y.rows}; give each row one target."
            )
        inputs.check_shape(x, recipe.network)
        targets.check_width(y, recipe)
        self.x, self.y, self.dtype, self.scaling = x, y, recipe.dtype, recipe.network.scaling
        limit = RESIDENT_MAPPED if x.mapped or y.mapped else RESIDENT
        keep = keep and x.rows * (x.width + y.width) <= limit
        self.low, self.high, self.binary = np.inf, -np.inf, True
        kept = []
        size = x.rows if keep else max(1, WINDOW // max(x.width, y.width))
        for start in range(0, x.rows, size):
            rows = slice(start, start + size)
            features = inputs.checked_cast(x, start, x.read(rows), self.scaling, self.dtype)
            wanted = inputs.checked_cast(y, start, y.read(rows), (), self.dtype)
            targets.check_values(y, start, wanted, recipe)
            self.low, self.high = min(self.low, wanted.min()), max(self.high, wanted.max())
            self.binary &= 0 <= self.low <= self.high <= 1 and bool(
                (wanted == wanted.round()).all()
            )
            kept = [Data(features, wanted)]
        self.origin = wanted[0].astype(np.float64)
        self.resident = kept[0] if keep else None

    def take(self, rows: slice | Array) -> Data:
        """Return some rows."""
        if self.resident:
            return Data(pick(self.resident.x, rows), self.targets(rows))
        return Data(inputs.cast(self.x.read(rows), self.scaling, self.dtype), self.targets(rows))

    def targets(self, rows: slice | Array) -> Array:
        """Return the targets of some rows; an array of rows may have any shape."""
        if self.resident and self.resident.y is not None:
            return pick(self.resident.y, rows)
        if isinstance(rows, slice):
            return inputs.cast(self.y.read(rows), (), self.dtype)
        return inputs.cast(self.y.read(rows.ravel()), (), self.dtype).reshape(*rows.shape, -1)


class Part:
    """Some rows of the examples. `weights` has one for every row of the examples, or is None."""

    def __init__(
        self, examples: Examples, rows: range | Array | None = None, weights: Array | None = None
    ) -> None:
        self.examples, self.weights = examples, weights
        self.rows = range(examples.x.rows) if rows is None else rows
        self._kept: dict[object, list[tuple[Data, Array]]] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def locate(self, positions: Array) -> Array:
        """Turn positions in this part into rows of the examples."""
        if isinstance(self.rows, range):
            return positions + self.rows.start if self.rows.start else positions
        return self.rows[positions]

    def shares(self, rows: Array, sizes: Array, loss: Loss, outputs: int) -> Array:
        """Return each row's share of its batch's loss, for (batches, batch) rows."""
        shares: Array = (np.arange(rows.shape[1]) < sizes[:, None]).astype(self.examples.dtype)
        if self.weights is not None:
            shares *= self.weights[rows]
        if loss.reduction == "sum_over_outputs":
            shares *= 1 if isinstance(loss, Categorical) else outputs
        elif loss.reduction == "mean_with_sample_weight":
            totals = shares.sum(1, keepdims=True)
            shares /= np.where(totals > 0, totals, 1)
        elif loss.reduction != "sum":
            shares /= sizes[:, None].astype(shares.dtype)
        return shares

    def windows(self, recipe: Recipe, batch: int) -> Iterable[tuple[Data, Array]]:
        """Return the rows in order, in windows, each with its rows' shares of the whole loss."""
        key = (recipe.loss and recipe.loss.reduction, recipe.network.widest, batch)
        if self.examples.resident is None:
            return self._windows(recipe, batch)
        if key not in self._kept:  # kept, so that validation rows go to the device only once
            self._kept[key] = list(self._windows(recipe, batch))
        return self._kept[key]

    def _windows(self, recipe: Recipe, batch: int) -> Iterator[tuple[Data, Array]]:
        assert recipe.loss
        if recipe.loss.reduction in ("sum_over_batch_size", "mean"):
            batch = 1  # the result is the same for any
        batch = min(batch, len(self))
        size = max(1, WINDOW // recipe.network.widest // batch) * batch
        for start in range(0, len(self), size):
            chosen = self.rows[start : start + size]
            count = len(chosen)
            rows, sizes = batched(self.locate(np.arange(start, start + count))[None], batch)
            shares = self.shares(rows, sizes, recipe.loss, recipe.network.outputs)
            of_whole = (shares * (sizes[:, None] / len(self))).ravel()[:count]
            span = slice(chosen.start, chosen.stop) if isinstance(chosen, range) else chosen
            yield self.examples.take(span), of_whole


def batched(orders: Array, batch: int) -> tuple[Array, Array]:
    """Cut each line of row numbers into batches. Return them, and how many rows of each are real.

    A short last batch is padded with its own last row, so that padding is as tame as the data.
    """
    lines, count = orders.shape
    steps = -(-count // batch)
    sizes = np.full((lines, steps), batch)
    if missing := steps * batch - count:
        orders = np.concatenate([orders, orders[:, -1:].repeat(missing, 1)], 1)
        sizes[:, -1] -= missing
    return orders.reshape(-1, batch), sizes.ravel()
