"""Pooling: the largest or the mean value of each channel, in a window or over all of it."""

import functools

import numpy as np

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph.checks import Flag
from dualfit.graph.shapes import Dims, OpenShape
from dualfit.graph.tensors import Tensor, Value
from dualfit.layers import masks
from dualfit.layers.windows import DataFormat, Padding, Sizes, Spatial, Window

LOWEST = float(np.finfo(np.float32).min)  # stands for padding, which is never the largest


class _Pooling(Spatial, abstract=True):
    pool_size: Sizes = 2
    strides: Sizes | None = None
    padding: Padding = "valid"
    data_format: DataFormat | None = None

    needs_lengths = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window.padding == "causal":
            raise SettingError(f"{type(self).__name__}'s padding must be 'valid' or 'same'.")

    @property
    def window(self) -> Window:
        """The pool's cells, and how it slides: by its own size, unless it has strides."""
        strides = self.each("strides" if self.strides else "pool_size")
        return Window(self.each("pool_size"), strides, (1,) * self.rank, self.padding)

    def check_input(self, shape: OpenShape) -> None:
        super().check_input(shape)
        self.window.check_fits(self.label, shape)

    def output_dims(self, inputs: Tensor) -> Dims:
        return (inputs.dims[0], *self.window.places(inputs.shape[1:-1]), inputs.dims[-1])

    def effect_on_shift(self, rank: int, training: bool) -> str:
        return "stays"


class _MaxPooling(_Pooling, abstract=True):
    def formula(self, inputs: Value, training: bool) -> Value:
        # Of equal values the first gets the gradient, as in both frameworks.
        cells = (under for _, under in self.window.cells(inputs, LOWEST))
        return functools.reduce(lambda best, x: ops.where(ops.greater(x, best), x, best), cells)


class _AveragePooling(_Pooling, abstract=True):
    def formula(self, inputs: Value, training: bool) -> Value:
        def total(x: Value) -> Value:
            return functools.reduce(ops.add, (under for _, under in self.window.cells(x)))

        counts = total(np.ones((1, *inputs.shape[1:-1], 1)))  # padding does not count
        return ops.divide(total(inputs), ops.cast(counts, inputs.dtype))


class MaxPooling1D(_MaxPooling):
    """The largest of each `pool_size` steps. Also `MaxPool1D`."""

    rank = 1


class MaxPooling2D(_MaxPooling):
    """The largest of each patch of an image; by default it halves both sides. Also `MaxPool2D`."""

    rank = 2


class MaxPooling3D(_MaxPooling):
    """The largest of each block of a volume. Also `MaxPool3D`."""

    rank = 3


class AveragePooling1D(_AveragePooling):
    """The mean of each `pool_size` steps. Also `AvgPool1D`."""

    rank = 1


class AveragePooling2D(_AveragePooling):
    """The mean of each patch of an image. Also `AvgPool2D`."""

    rank = 2


class AveragePooling3D(_AveragePooling):
    """The mean of each block of a volume. Also `AvgPool3D`."""

    rank = 3


class _GlobalPooling(Spatial, abstract=True):
    data_format: DataFormat | None = None
    keepdims: Flag = False

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(1, 1 + self.rank))

    def effect_on_shift(self, rank: int, training: bool) -> str:
        return "stays"


class _GlobalMaxPooling(_GlobalPooling, abstract=True):
    def formula(self, inputs: Value, training: bool) -> Value:
        return ops.max(inputs, self._axes, self.keepdims)


class _GlobalAveragePooling(_GlobalPooling, abstract=True):
    def formula(self, inputs: Value, training: bool) -> Value:
        return ops.mean(inputs, self._axes, self.keepdims)


class GlobalMaxPooling1D(_GlobalMaxPooling):
    """Each channel's largest value over all steps. Also `GlobalMaxPool1D`."""

    rank = 1


class GlobalMaxPooling2D(_GlobalMaxPooling):
    """Each channel's largest value in an image. Also `GlobalMaxPool2D`."""

    rank = 2


class GlobalMaxPooling3D(_GlobalMaxPooling):
    """Each channel's largest value in a volume. Also `GlobalMaxPool3D`."""

    rank = 3


class GlobalAveragePooling1D(_GlobalAveragePooling):
    """Each channel's mean over all steps. Also `GlobalAvgPool1D`.

    Masked steps do not count, and a row that has no others gives 0.
    """

    rank = 1

    def call(self, inputs: Value, training: bool | None = None, mask: Value = None) -> Value:
        if mask is None:
            return super().call(inputs)
        self.check_input(tuple(inputs.shape))
        total = ops.sum(masks.filled(inputs, mask, 0.0), 1, self.keepdims)
        steps = ops.sum(ops.cast(masks.broadcastable(mask, inputs), total.dtype), 1, self.keepdims)
        return total / ops.maximum(steps, 1.0)


class GlobalAveragePooling2D(_GlobalAveragePooling):
    """Each channel's mean over an image. Also `GlobalAvgPool2D`."""

    rank = 2


class GlobalAveragePooling3D(_GlobalAveragePooling):
    """Each channel's mean over a volume. Also `GlobalAvgPool3D`."""

    rank = 3
