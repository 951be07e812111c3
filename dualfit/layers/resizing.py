"""Layers that make images and signals larger or smaller, and learn nothing."""

from typing import Annotated, Any

import numpy as np

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array, Width
from dualfit.graph.shapes import Dims, OpenShape
from dualfit.graph.tensors import Tensor, Value
from dualfit.layers.windows import DataFormat, Ends, Sizes, Spatial, pad_ends


class _UpSampling(Spatial, abstract=True):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.each("size")

    def formula(self, inputs: Value, training: bool) -> Value:
        for axis, times in enumerate(self.each("size"), 1):
            inputs = ops.repeat(inputs, times, axis)
        return inputs

    def output_dims(self, inputs: Tensor) -> Dims:
        axes = zip(inputs.shape[1:-1], self.each("size"), strict=True)
        return (inputs.dims[0], *(n and n * times for n, times in axes), inputs.dims[-1])


class UpSampling1D(_UpSampling):
    """Repeats each step `size` times."""

    size: Width = 2

    rank = 1


class UpSampling2D(_UpSampling):
    """Makes an image `size` times as large: by repeating each pixel, or `"bilinear"`."""

    size: Sizes = 2
    data_format: DataFormat | None = None
    interpolation: Annotated[str, checks.one_of("nearest", "bilinear")] = "nearest"

    rank = 2

    @property
    def needs_lengths(self) -> bool:  # type: ignore[override]
        return self.interpolation == "bilinear"

    def formula(self, inputs: Value, training: bool) -> Value:
        if self.interpolation == "nearest":
            return super().formula(inputs, training)
        down, across = (
            ops.cast(_interpolation(length, times), inputs.dtype)
            for length, times in zip(inputs.shape[1:3], self.each("size"), strict=True)
        )
        return ops.einsum("rywc,xw->ryxc", ops.einsum("rhwc,yh->rywc", inputs, down), across)


def _interpolation(length: int, times: int) -> Array:
    """Return each old cell's share in each new one. A cell's value stands at its centre."""
    centres = np.clip((np.arange(length * times) + 0.5) / times - 0.5, 0, length - 1)
    shares: Array = np.maximum(1 - np.abs(centres[:, None] - np.arange(length)), 0)
    return shares


class UpSampling3D(_UpSampling):
    """Repeats each cell of a volume `size` times along each axis."""

    size: Sizes = 2
    data_format: DataFormat | None = None

    rank = 3


def _cells(label: str, value: Any, depth: int = 2) -> Any:
    if depth and isinstance(value, list | tuple):
        return tuple(_cells(label, each, depth - 1) for each in value)
    return checks.whole(0, checks.MAX_WIDTH)(label, value)


Cells = Annotated[Any, _cells]


class _AtTheEnds(Spatial, abstract=True):
    """Takes one number for every end, one for each axis, or a pair for each axis."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.ends()

    def ends(self) -> Ends:
        """Return the cells to add at each end; or below 0, to take away."""
        raise NotImplementedError

    def _pairs(self, setting: str) -> Ends:
        value = self.settings[setting]
        axes = (value,) if self.rank == 1 else self.each(setting)
        pairs = tuple(own if isinstance(own, tuple) else (own, own) for own in axes)
        if any(len(pair) != 2 or not all(type(n) is int for n in pair) for pair in pairs):
            wanted = "a whole number, or a pair (before, after), for each axis"
            raise checks.refuse(f"{type(self).__name__}'s {setting}", wanted, value)
        return pairs

    def check_input(self, shape: OpenShape) -> None:
        super().check_input(shape)
        if any(n and n + sum(ends) < 1 for n, ends in zip(shape[1:-1], self.ends(), strict=True)):
            raise SettingError(f"{self.label} would leave nothing of input of shape {shape}.")

    def formula(self, inputs: Value, training: bool) -> Value:
        return pad_ends(inputs, self.ends())


class _ZeroPadding(_AtTheEnds, abstract=True):
    padding: Cells = 1
    data_format: DataFormat | None = None

    def ends(self) -> Ends:
        return self._pairs("padding")


class ZeroPadding1D(_ZeroPadding):
    """Adds zeros at the ends of a signal: one number for both, or (before, after)."""

    rank = 1


class ZeroPadding2D(_ZeroPadding):
    """Adds zeros around an image: a number, (height, width), or ((top, bottom), (left, right))."""

    rank = 2


class ZeroPadding3D(_ZeroPadding):
    """Adds zeros around a volume."""

    rank = 3


class _Cropping(_AtTheEnds, abstract=True):
    cropping: Cells = 1

    def ends(self) -> Ends:
        return tuple((-before, -after) for before, after in self._pairs("cropping"))


class Cropping1D(_Cropping):
    """Cuts steps from the ends of a signal: one number for both, or (before, after)."""

    rank = 1


class Cropping2D(_Cropping):
    """Cuts an image's edges: a number, (height, width), or ((top, bottom), (left, right))."""

    cropping: Cells = 0
    data_format: DataFormat | None = None

    rank = 2


class Cropping3D(_Cropping):
    """Cuts the faces off a volume."""

    data_format: DataFormat | None = None

    rank = 3
