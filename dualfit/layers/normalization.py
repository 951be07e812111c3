"""The Normalization layer: the one whose numbers come from data, and stay in float64."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from dualfit.data.arrays import Source
from dualfit.errors import DataError, SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array, Constants, Shape
from dualfit.layers.base import Layer


def _axis(label: str, value: Any) -> int | None:
    if not isinstance(value, int | list | tuple | None) or value not in (None, -1, [-1], (-1,), 1):
        raise checks.refuse(label, "-1 (each feature by itself) or None (all together)", value)
    return None if value is None else -1


class Normalization(Layer):
    """`(x - mean) / sqrt(variance)`, with statistics that are given or found by `adapt`.

    At the front of a model it works in float64 before any cast, so that years and timestamps keep
    their digits. A constant column is centred but not scaled. What `adapt` finds is in
    `get_weights()`.
    """

    axis: Annotated[int | None, _axis] = -1
    mean: Constants | None = None
    variance: Constants | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._columns: tuple[str, ...] | None = None
        self._adapted = False
        if (self.mean is None) != (self.variance is None):
            raise SettingError("Normalization takes both mean and variance, or neither.")
        if self.variance is not None and np.min(self.variance, initial=0) < 0:
            raise checks.refuse("Normalization's variance", "0 or more", self.variance)

    def adapt(self, data: Any) -> None:
        """Set the mean and variance to those of some data."""
        if self.mean is not None:
            raise SettingError("This Normalization was given its mean and variance: drop adapt.")
        source = Source("data", data, self._columns)
        features = 1 if self.axis is None else source.shape[-1]
        if self._statistics and self._statistics[0].size != features:
            raise DataError(
                f"This Normalization has {self._statistics[0].size} features but data has "
                f"{features}; adapt it on the columns that the model takes."
            )
        # Measuring from the first row keeps digits, and gives a constant column exactly 0.
        origin = source.read(slice(0, 1))[0, :features].astype(np.float64)
        count, mean, squares = 0, np.zeros(features), np.zeros(features)
        for start, window in source.windows():
            source.check_finite(start, window)
            values = window.reshape(-1, features) - origin
            shift, total = values.mean(axis=0) - mean, count + len(values)
            with np.errstate(over="ignore", invalid="ignore"):
                squares += len(values) * (values.var(axis=0) + shift**2 * count / total)
            count, mean = total, mean + shift * len(values) / total
        if not np.isfinite(squares).all():
            raise DataError("data is too large for its variance to be held; rescale it first.")
        shape = () if self.axis is None else (features,)
        self._columns = source.columns or self._columns
        self._assign(
            [(origin + mean).reshape(shape), (squares / count).reshape(shape), np.array(0)]
        )

    def __call__(self, inputs: Any, *_: Any, **__: Any) -> Array:
        """Return some rows, scaled."""
        source = Source("inputs", inputs, self._columns)
        mean, divisor = self.moments(source.shape)
        scaled: Array = (source.read(slice(None)) - mean) / divisor
        return scaled.reshape(-1, *source.shape)

    def _assign(self, weights: Sequence[Array]) -> None:
        if (
            len(weights[1].shape) > 1
            or weights[0].shape != weights[1].shape
            or weights[1].min() < 0
        ):
            raise SettingError("A Normalization needs a mean and a variance of 0 or more, alike.")
        self._statistics, self._adapted = tuple(weights), True

    def _reserve(self, shape: Shape) -> None:
        """Make room for the statistics: Keras's mean, variance and unused count."""
        if self.mean is None and not self._statistics:
            size = () if self.axis is None else shape[-1:]
            self._statistics = (np.zeros(size), np.ones(size), np.array(0))

    def moments(self, shape: Shape) -> tuple[Array, Array]:
        """Return the mean and the divisor for each value of a flattened row of a shape."""
        found: Any = (self.mean, self.variance) if self.mean is not None else self._statistics[:2]
        mean, variance = found or (0.0, 1.0)
        divisor = np.where(np.greater(variance, 0), np.sqrt(np.maximum(variance, 1e-14)), 1.0)
        try:
            return np.broadcast_to(mean, shape).ravel(), np.broadcast_to(divisor, shape).ravel()
        except ValueError:
            raise DataError(
                f"Normalization {self.name!r} has statistics of shape {np.shape(mean)}, but its "
                f"input has shape {shape}; adapt it on the columns that the model takes."
            ) from None
