"""Turning a user's rows into a network's: checked, scaled in float64, then cast."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualfit.data.arrays import Source
from dualfit.errors import DataError, SettingError
from dualfit.graph.checks import Array
from dualfit.graph.network import Network
from dualfit.layers.base import Flatten
from dualfit.layers.normalization import Normalization
from dualfit.training.learner import Learner

Scaling = Sequence[tuple[Array, Array]]


def known_columns(model: Learner) -> tuple[str, ...] | None:
    """Return the names of the model's input columns: from a fit, or else from `adapt`."""
    first = model._layers[0] if model._layers else None
    if model.columns or first is None:
        return model.columns
    return known_columns(first) if isinstance(first, Learner) else getattr(first, "_columns", None)


def network_for(model: Learner, x: Source) -> Network:
    """Return the network that is to take some rows, leaving an unbuilt model unbuilt."""
    network = model.network if model.built else Network(model.flat_layers(), x.shape, model.dtype)
    check_shape(x, network)
    if not network.layers:
        raise SettingError("The model has no layers; add one, such as Dense(1).")
    for layer in network.layers:
        if type(layer) is Normalization and layer.mean is None and not layer._adapted:
            raise SettingError(
                f"Normalization {layer.name!r} has no statistics, so it would do nothing. Call "
                "its adapt(x) first."
            )
    return network


def check_shape(x: Source, network: Network) -> None:
    """Refuse rows of another shape than the network's."""
    if x.shape == network.input_shape:
        return
    if x.width == network.inputs and network.layers and isinstance(network.layers[0], Flatten):
        return
    if len(network.input_shape) > 1 or len(x.shape) > 1:
        raise DataError(
            f"The model takes rows of shape {network.input_shape}, but {x.label} has rows of shape "
            f"{x.shape}; reshape it to {(-1, *network.input_shape)}."
        )
    cure = "pass the columns that it was built for"
    if x.rows == network.inputs:
        cure = (
            f"for a single row, pass [{x.label}] or frame.iloc[[n]]"
            if x.flat
            else f"perhaps transpose {x.label}"
        )
    raise DataError(
        f"The model takes {network.inputs} features, but {x.label} has {x.width}; {cure}."
    )


def cast(window: Array, scaling: Scaling, dtype: str) -> Array:
    """Scale and cast some rows. The result is contiguous and, as torch prefers, writeable."""
    if not scaling and window.dtype == dtype:
        flags = window.flags
        return (
            np.asarray(window)
            if flags.c_contiguous and flags.writeable
            else np.array(window, order="C")
        )
    with np.errstate(over="ignore", invalid="ignore"):
        return _scale(window, scaling).astype(dtype, order="C", subok=False)


def _scale(window: Array, scaling: Scaling) -> Array:
    for mean, divisor in scaling:
        window = window - mean
        window /= divisor
    return window


def checked_cast(source: Source, start: int, window: Array, scaling: Scaling, dtype: str) -> Array:
    """Cast a window, refusing values that are not finite before or after."""
    values = cast(window, scaling, dtype)
    if not np.isfinite(values).all():
        source.check_finite(start, window)
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise DataError(
            f"{source.label} holds {window[row, column]:.3g} at "
            f"{source.where(start + row, column)}, which overflows {dtype}. Rescale the column, "
            "or use dtype='float64'."
        )
    return values


def check_resolution(source: Source, scaling: Scaling, dtype: str) -> None:
    """Refuse a column whose differences float32 would round away, such as raw timestamps."""
    sample = _scale(source.read(slice(0, 64)), scaling)
    if dtype == "float64" or np.can_cast(sample.dtype, dtype):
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
