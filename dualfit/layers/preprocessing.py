"""Layers that scale inputs by fixed numbers."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import numpy as np

from dualfit import initializers, ops
from dualfit.data.arrays import Source, is_stream
from dualfit.data.streams import Stream
from dualfit.errors import DataError, SettingError
from dualfit.graph import checks, clock
from dualfit.graph.checks import Array, Constants, Shape
from dualfit.graph.context import active_trace
from dualfit.graph.shapes import Dims, OpenShape, check_axes
from dualfit.graph.tensors import EagerTensor, Tensor, Value
from dualfit.graph.variables import Variable
from dualfit.layers.builtin import BuiltIn
from dualfit.layers.pipelines import mappable

# A column whose deviation is less than this share of its mean varies only by rounding.
ROUNDING = 4 * np.finfo(np.float64).eps


class Rescaling(BuiltIn):
    """`x * scale + offset`, such as `Rescaling(1 / 255)` for pixels."""

    scale: Constants
    offset: Constants = 0.0

    supports_masking = True

    def formula(self, inputs: Value, training: bool) -> Value:
        scaled = ops.multiply(inputs, self.scale)
        return scaled if self.offset == 0 else ops.add(scaled, self.offset)


def _kept_axes(label: str, value: Any) -> int | tuple[int, ...] | None:
    empty = isinstance(value, list | tuple) and not value
    return None if value is None or empty else checks.axes(label, value)


class Normalization(BuiltIn):
    """`(x - mean) / sqrt(variance)`, with statistics that are given or found by `adapt`.

    Each place along `axis` has its own; with None, all values share them. At the front of a model
    it works in float64 before any cast, so that years and timestamps keep their digits. A constant
    column is centred but not scaled. After `adapt`, `mean` and `variance` hold what it found.
    """

    axis: Annotated[int | tuple[int, ...] | None, _kept_axes] = -1
    mean: Constants | None = None
    variance: Constants | None = None

    supports_masking = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.mean is None) != (self.variance is None):
            raise SettingError("Normalization takes both mean and variance, or neither.")
        if self.variance is not None and np.min(self.variance, initial=0) < 0:
            raise checks.refuse("Normalization's variance", "0 or more", self.variance)

    @property
    def has_statistics(self) -> bool:
        """Whether they were given, found or assigned."""
        return self.settings["mean"] is not None or any(w.changed for w in self._added_weights)

    def build(self, input_shape: OpenShape) -> None:
        if self.settings["mean"] is not None:
            return
        shape = self._require_lengths(input_shape, self.axis) if self.axis else ()
        self._added_weights = tuple(  # Keras has a count beside them, which it does not use
            Variable(initializers.get(start), size, trainable=False, name=name)
            for name, start, size in (
                ("mean", "zeros", shape),
                ("variance", "ones", shape),
                ("count", "zeros", ()),
            )
        )
        for weight in self._added_weights:
            weight.is_statistic, weight.is_loose = True, False
        self.__dict__["mean"], self.__dict__["variance"], _ = self._added_weights

    def adapt(self, data: Any) -> None:
        """Set the mean and variance to those of some data: arrays, or a source of batches."""
        if self.settings["mean"] is not None:
            raise SettingError("This Normalization was given its mean and variance: drop adapt.")
        sources = self._sources(data)
        source = next(sources)
        kept = self._axes(len(source.shape) + 1)
        shape = tuple(source.shape[axis - 1] for axis in kept)
        if self.built and self._added_weights[0].shape != shape:
            raise DataError(
                f"This Normalization has statistics of shape {self._added_weights[0].shape}, but "
                f"data gives {shape}; adapt it on the columns that the model takes."
            )
        mean, variance = _moments(itertools.chain([source], sources), kept)
        self.build((None, *source.shape))
        self.input_columns = source.columns or self.input_columns
        stamp = clock.tick()
        for weight, values in zip(self._added_weights, (mean, variance), strict=False):
            weight.hold(values.reshape(shape), stamp)

    def _sources(self, data: Any) -> Iterator[Source]:
        if not is_stream(data):
            yield Source("data", data, self.input_columns)
            return
        shape: Any = getattr(getattr(data, "element_spec", None), "shape", ())
        if len(shape) == 1 and shape[0] is not None:  # single rows, which Keras batches too
            data = data.batch(128)
        stream = Stream("data", data)
        first = Source("data", stream.peek().x, self.input_columns)
        for batches in stream.epoch():
            yield Source("data", batches.x, first.columns)

    def _axes(self, rank: int) -> list[int]:
        return sorted(check_axes(self.axis or (), rank))

    @mappable
    def __call__(self, *args: Any, **kwargs: Any) -> Value:
        if len(args) != 1 or active_trace() or isinstance(args[0], Tensor):
            return super().__call__(*args, **kwargs)
        source = Source("inputs", args[0], self.input_columns)  # in float64, and by name
        self.build((None, *source.shape))
        mean, divisor = self.scaling(source.shape)
        scaled = (source.read(slice(None)) - mean) / divisor
        return scaled.reshape(-1, *source.shape).view(EagerTensor)

    def check_input(self, shape: OpenShape) -> None:
        if not all(shape[axis] for axis in self._axes(len(shape))):
            raise SettingError(f"{self.label} needs a fixed length on its axis, not shape {shape}.")
        self._spread(tuple(length or 1 for length in shape[1:]))

    def _spread(self, shape: Shape) -> list[Array]:
        """Return the mean and the variance in shapes that broadcast against rows of a shape."""
        kept = self._axes(len(shape) + 1)
        lined_up = tuple(size if axis in kept else 1 for axis, size in enumerate(shape, 1))
        found = [w.array for w in self._added_weights[:2]]
        found = found or [np.asarray(self.mean), np.asarray(self.variance)]
        wanted = tuple(shape[axis - 1] for axis in kept)
        found = [each.reshape(lined_up) if each.shape == wanted else each for each in found]
        try:
            if self._added_weights and self._added_weights[0].shape != wanted:
                raise ValueError
            for each in found:
                np.broadcast_to(each, shape)
        except ValueError:
            raise DataError(
                f"Normalization {self.name!r} has statistics of shape "
                f"{np.asarray(self.mean).shape}, but its input has shape {shape}; adapt it on the "
                "columns that the model takes."
            ) from None
        return found

    def _mean_and_divisor(self, shape: Shape) -> tuple[Array, Array]:
        mean, variance = self._spread(shape)
        return mean, np.where(variance > 0, np.sqrt(variance), 1.0)

    def scaling(self, shape: Shape) -> tuple[Array, Array]:
        mean, divisor = self._mean_and_divisor(shape)
        return np.broadcast_to(mean, shape).ravel(), np.broadcast_to(divisor, shape).ravel()

    def formula(self, inputs: Value, training: bool) -> Value:
        mean, divisor = self._mean_and_divisor(tuple(n or 1 for n in inputs.shape[1:]))
        return ops.divide(ops.subtract(inputs, mean), divisor)

    def output_dims(self, inputs: Tensor) -> Dims:
        return inputs.dims


def _moments(sources: Iterable[Source], kept: list[int]) -> tuple[Array, Array]:
    """Return the mean and the variance for each place along some axes, flat."""
    origin: Array | None = None
    count, mean, squares = 0, np.zeros(1), np.zeros(1)
    windows = ((source, *each) for source in sources for each in source.windows())
    for source, start, window in windows:
        source.check_finite(start, window)
        last = np.moveaxis(window.reshape(-1, *source.shape), kept, range(-len(kept), 0))
        values = last.reshape(-1, np.prod(last.shape[last.ndim - len(kept) :], dtype=int))
        # Measuring from the first row keeps digits, and gives a constant column exactly 0.
        origin = values[0].astype(np.float64) if origin is None else origin
        if values.shape[1:] != origin.shape:
            raise DataError(
                f"data's batches have {origin.size} features, and then {values.shape[1]}."
            )
        values = values - origin
        shift, total = values.mean(axis=0) - mean, count + len(values)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = squares + len(values) * (values.var(axis=0) + shift**2 * count / total)
        count, mean = total, mean + shift * len(values) / total
    assert origin is not None
    if not np.isfinite(squares).all():
        raise DataError("data is too large for its variance to be held; rescale it first.")
    mean, variance = origin + mean, squares / count
    return mean, np.where(np.sqrt(variance) > ROUNDING * np.abs(mean), variance, 0.0)
