"""Layers that vary images at random in training, each image in its own way."""

import math
from typing import Annotated, Any

import numpy as np

from dualfit import ops, random
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Index, Real
from dualfit.graph.shapes import OpenShape
from dualfit.graph.tensors import Value
from dualfit.layers.regularization import Noise
from dualfit.layers.windows import DataFormat


def _factor(label: str, value: Any) -> float | tuple[float, float]:
    check = checks.number("a number from -1 to 1, or a pair of them", lambda n: -1 <= n <= 1)
    if isinstance(value, list | tuple) and len(value) == 2:
        return check(label, value[0]), check(label, value[1])
    return check(label, value)


def _value_range(label: str, value: Any) -> tuple[float, float]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise checks.refuse(label, "a pair such as (0, 255)", value)
    return checks.real(label, value[0]), checks.real(label, value[1])


Factor = Annotated[Any, _factor]  # the least and the most; one number f means from -f to f
FillMode = Annotated[str, checks.one_of("reflect", "wrap", "constant", "nearest")]
Interpolation = Annotated[str, checks.one_of("bilinear", "nearest")]


class Augmentation(Noise, abstract=True):
    """As in Keras, one that is called by hand acts unless it is given `training=False`."""

    def acts_in_training(self) -> bool:
        return True

    def check_input(self, shape: OpenShape) -> None:
        if len(shape) != 4:
            raise SettingError(
                f"{self.label} takes shape (rows, height, width, channels), but gets {shape}."
            )

    def call(self, inputs: Value, training: bool | None = True) -> Value:
        if isinstance(inputs, np.ndarray) and inputs.ndim == 3:  # one image
            return super().call(inputs[None], training)[0]
        return super().call(inputs, training)

    def _draw(self, images: Value, factor: float | tuple[float, float]) -> Value:
        """Return a number within a factor's range for each image, as (rows, 1, 1, 1)."""
        low, high = sorted(factor if isinstance(factor, tuple) else (-factor, factor))
        shape = (ops.shape(images)[0], 1, 1, 1)
        return random.uniform(shape, low, high, images.dtype, self._seeds)


class RandomFlip(Augmentation):
    """Mirrors half of the images: `"horizontal"`, `"vertical"` or `"horizontal_and_vertical"`."""

    mode: Annotated[str, checks.one_of("horizontal", "vertical", "horizontal_and_vertical")] = (
        "horizontal_and_vertical"
    )
    seed: Index | None = None
    data_format: DataFormat | None = None

    def _noisy(self, inputs: Value) -> Value:
        for axis, direction in ((1, "vertical"), (2, "horizontal")):
            if direction in self.mode:
                inputs = ops.where(self._draw(inputs, 1.0) < 0, ops.flip(inputs, axis), inputs)
        return inputs


class RandomContrast(Augmentation):
    """Stretches each channel about its mean, by `1 - factor` to `1 + factor`, within a range."""

    factor: Factor
    value_range: Annotated[Any, _value_range] = (0.0, 255.0)
    seed: Index | None = None

    def _noisy(self, inputs: Value) -> Value:
        # Keras takes one number f for (0, f), and a pair for how far to go down and how far up.
        down, up = sorted(self.factor) if isinstance(self.factor, tuple) else (0.0, self.factor)
        mean = ops.mean(inputs, (1, 2), keepdims=True)
        stretch = self._draw(inputs, (1 - down, 1 + up))
        return ops.clip((inputs - mean) * stretch + mean, *self.value_range)


class _Warp(Augmentation, abstract=True):
    """Reads each pixel from another place. `fill_mode` says what lies beyond the edges."""

    def _sources(self, images: Value, y: Value, x: Value) -> tuple[Value, Value]:
        """Return where the pixels at some places, measured from the centre, come from."""
        raise NotImplementedError

    def _noisy(self, inputs: Value) -> Value:
        _, height, width, _ = inputs.shape
        if height is None or width is None:  # only its shape is wanted, until there is data
            return inputs
        centre = ((height - 1) / 2, (width - 1) / 2)
        grid = np.indices((1, height, width, 1))[1:3]
        y, x = self._sources(inputs, grid[0] - centre[0], grid[1] - centre[1])
        pixels = ops.reshape(inputs, (-1, height * width, inputs.shape[-1]))
        total = 0.0
        for row, row_share in self._neighbours(y + centre[0], height):
            for column, column_share in self._neighbours(x + centre[1], width):
                places = ops.reshape(row * width + column, (-1, height * width, 1))
                found = ops.reshape(ops.take_along_axis(pixels, places, 1), ops.shape(inputs))
                total = total + (found - self.settings["fill_value"]) * (row_share * column_share)
        return total + self.settings["fill_value"]

    def _neighbours(self, places: Value, length: int) -> list[tuple[Value, Value]]:
        """Return the pixels that places along an axis lie between, with the share of each."""
        if self.settings["interpolation"] == "nearest":
            pairs = [(ops.floor(places + 0.5), ops.ones_like(places))]
        else:
            before = ops.floor(places)
            pairs = [(before, before + 1 - places), (before + 1, places - before)]
        found, mode = [], self.settings["fill_mode"]
        for pixel, share in pairs:
            index = ops.cast(pixel, "int32")
            if mode == "constant":
                share = ops.where((index >= 0) & (index < length), share, 0.0)
            elif mode == "wrap":
                index = index % length
            elif mode == "reflect":
                index = ops.minimum(index % (2 * length), (-1 - index) % (2 * length))
            found.append((ops.clip(index, 0, length - 1), share))
        return found


class RandomRotation(_Warp):
    """Turns each image about its centre, by up to `factor` of a full turn either way."""

    factor: Factor
    fill_mode: FillMode = "reflect"
    interpolation: Interpolation = "bilinear"
    seed: Index | None = None
    fill_value: Real = 0.0
    data_format: DataFormat | None = None

    def _sources(self, images: Value, y: Value, x: Value) -> tuple[Value, Value]:
        angle = self._draw(images, self.factor) * (2 * math.pi)
        sin, cos = ops.sin(angle), ops.cos(angle)
        return sin * x + cos * y, cos * x - sin * y


class RandomZoom(_Warp):
    """Zooms out by up to a factor, or in. Without a `width_factor`, the proportions stay."""

    height_factor: Factor
    width_factor: Factor | None = None
    fill_mode: FillMode = "reflect"
    interpolation: Interpolation = "bilinear"
    seed: Index | None = None
    fill_value: Real = 0.0
    data_format: DataFormat | None = None

    def _sources(self, images: Value, y: Value, x: Value) -> tuple[Value, Value]:
        down = self._draw(images, self.height_factor)
        across = down if self.width_factor is None else self._draw(images, self.width_factor)
        return (1 + down) * y, (1 + across) * x


class RandomTranslation(_Warp):
    """Shifts each image by up to some shares of its height and its width."""

    height_factor: Factor
    width_factor: Factor
    fill_mode: FillMode = "reflect"
    interpolation: Interpolation = "bilinear"
    seed: Index | None = None
    fill_value: Real = 0.0
    data_format: DataFormat | None = None

    def _sources(self, images: Value, y: Value, x: Value) -> tuple[Value, Value]:
        down = self._draw(images, self.height_factor) * images.shape[1]
        across = self._draw(images, self.width_factor) * images.shape[2]
        return ops.negative(down) + y, ops.negative(across) + x
