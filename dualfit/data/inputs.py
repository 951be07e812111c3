"""Turning a user's rows into a backend's: checked, scaled in float64, then cast."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualfit.data.arrays import Source
from dualfit.data.indices import check_indices
from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.graph.evaluation import evaluate
from dualfit.graph.lookups import Lookup
from dualfit.graph.lowering import Feed, Scaling
from dualfit.graph.shapes import ROWS, OpenShape, known


def check_rows(sources: Sequence[Source]) -> None:
    """Refuse arrays that do not all have the same number of rows."""
    first = sources[0]
    for other in sources:
        if other.rows != first.rows:
            raise DataError(
                f"{first.label} has {first.rows} rows but {other.label} has {other.rows}; give "
                "each array one entry for each row."
            )


def check_shape(x: Source, shape: OpenShape, flattens: bool) -> None:
    """Refuse rows of another shape than an input's, unless it `flattens` them at once."""
    if None in shape:
        raise DataError(
            f"The model takes rows of shape {shape}, where None is any length, but {x.label} has "
            f"rows of shape {x.shape}. For a single row, pass {x.label}[None]."
        )
    width = math.prod(known(shape))
    if x.width == width and flattens:
        return
    if len(shape) > 1 or len(x.shape) > 1:
        raise DataError(
            f"The model takes rows of shape {shape}, but {x.label} has rows of shape "
            f"{x.shape}; reshape it to {(-1, *shape)}."
        )
    cure = "pass the columns that it was built for"
    if x.rows == width:
        cure = (
            f"for a single row, pass [{x.label}] or frame.iloc[[n]]"
            if x.flat
            else f"perhaps transpose {x.label}"
        )
    raise DataError(f"The model takes {width} features, but {x.label} has {x.width}; {cure}.")


def cast(window: Array, scaling: Scaling, dtype: str) -> Array:
    """Scale and cast some rows. The result is contiguous and, as torch prefers, writeable."""
    if not scaling and window.dtype == dtype:
        flags = window.flags
        return (
            np.asarray(window)
            if flags.c_contiguous and flags.writeable
            else np.array(window, order="C")
        )
    with np.errstate(over="ignore", invalid="ignore"):  # reported by `read_checked`
        return _scale(window, scaling).astype(dtype, order="C", subok=False)


def _scale(window: Array, scaling: Scaling) -> Array:
    for mean, divisor in scaling:
        window = window - mean
        window /= divisor
    return window


def read(source: Source, rows: slice | Array, feed: Feed) -> Array:
    """Return some rows, which are checked already, as a feed has them."""
    return cast(source.read(rows), feed.scaling, feed.dtype).reshape(-1, *feed.shape)


def read_checked(source: Source, rows: slice, feed: Feed) -> Array:
    """Return a window of rows as a feed has them, refusing values that it cannot hold."""
    window, dtype = source.read(rows), feed.dtype
    values = cast(window, feed.scaling, dtype)
    floats = dtype.startswith("float")
    if not (np.isfinite(values) if floats else values == window).all():
        source.check_finite(rows.start, window)
        row, column = np.argwhere(~np.isfinite(values) if floats else values != window)[0]
        problem = f"which is no {dtype}. Pass whole numbers, or give its Input another dtype."
        if floats:
            problem = f"which overflows {dtype}. Rescale the column, or use dtype='float64'."
        raise DataError(
            f"{source.label} holds {window[row, column]:.12g} at "
            f"{source.where(rows.start + row, column)}, {problem}"
        )
    return values if len(feed.shape) == 1 else values.reshape(-1, *feed.shape)


def check_lookups(
    lookups: Sequence[Lookup], x: Sequence[Array], y: Sequence[Array], start: int, label: str
) -> None:
    """Refuse a window of rows that would give an index out of range."""
    for graph, allowed, user in lookups:
        by_row = graph.outputs.dims[:1] == (ROWS,)
        check_indices(evaluate(graph, [x, y]), allowed, user, label, start if by_row else None)


def check_resolution(source: Source, scaling: Scaling, dtype: str) -> None:
    """Refuse a column whose differences float32 would round away, such as raw timestamps."""
    sample = _scale(source.read(slice(0, 64)), scaling)
    if dtype != "float32" or np.can_cast(sample.dtype, dtype):
        return
    # A few rows clear nearly every column, which saves a pass over the data.
    suspects = np.flatnonzero(_blurs(sample.min(0), sample.max(0)))
    if not len(suspects):
        return
    low, high, error = np.full(len(suspects), np.inf), np.full(len(suspects), -np.inf), 0.0
    for _, window in source.windows():
        values = _scale(window, scaling)[:, suspects].astype(np.float64)
        low, high = np.minimum(low, values.min(0)), np.maximum(high, values.max(0))
        error = np.maximum(error, np.abs(values - values.astype(dtype)).max(0))
    real = high - low > 1e-14 * np.abs(high)  # less is float64's own rounding of a constant
    for place in np.flatnonzero(real & (error > (high - low) / 32)):
        cure = "Put Normalization first in the model" if "x" in source.label else "Centre it"
        raise DataError(
            f"float32 would flatten {source.column(suspects[place])} of {source.label}: its values "
            f"lie near {high[place]:.6g} but span only {high[place] - low[place]:.3g}. {cure}, or "
            "use dtype='float64'."
        )


def _blurs(low: Array, high: Array) -> Any:
    low, high = low.astype(np.float64), high.astype(np.float64)
    return high - low < np.maximum(np.abs(high) * 2.0**-18, 1e-43)
