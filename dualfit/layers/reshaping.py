"""Layers that change the shape of each row."""

import math
from typing import Annotated, Any

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Shape, Width
from dualfit.graph.shapes import OpenShape
from dualfit.graph.tensors import Value
from dualfit.layers import masks
from dualfit.layers.builtin import BuiltIn


def _target_shape(label: str, value: Any) -> Shape:
    free = isinstance(value, list | tuple) and [type(n) is int and n == -1 for n in value]
    if not free or sum(free) != 1:
        return checks.shape(label, value)
    sizes = checks.shape(
        label, [1 if is_free else n for n, is_free in zip(value, free, strict=True)]
    )
    return tuple(-1 if is_free else size for size, is_free in zip(sizes, free, strict=True))


def _order(label: str, value: Any) -> Shape:
    order = checks.shape(label, value)
    if sorted(order) != list(range(1, len(order) + 1)):
        raise checks.refuse(label, "the axes from 1 up in a new order, such as (2, 1)", value)
    return order


class Flatten(BuiltIn):
    """Makes each row flat, such as a 28 by 28 image into 784 features."""

    input_kind = None
    only_reshapes = True

    def formula(self, inputs: Value, training: bool) -> Value:
        if None in inputs.shape[1:]:
            return ops.reshape(inputs, (ops.shape(inputs)[0], -1))
        return ops.reshape(inputs, (-1, math.prod(inputs.shape[1:])))

    def effect_on_shift(self, rank: int, training: bool) -> str:
        return "stays"


class Reshape(BuiltIn):
    """Gives each row another shape, in which one length may be -1."""

    target_shape: Annotated[Shape, _target_shape]

    input_kind = None
    only_reshapes = True

    def formula(self, inputs: Value, training: bool) -> Value:
        if None in inputs.shape[1:]:
            return masks.dropped(ops.reshape(inputs, (ops.shape(inputs)[0], *self.target_shape)))
        size, rest = math.prod(inputs.shape[1:]), abs(math.prod(self.target_shape))
        shape = [size // rest if length == -1 else length for length in self.target_shape]
        if math.prod(shape) != size:
            raise SettingError(
                f"{self.label} cannot make rows of shape {self.target_shape} from rows of shape "
                f"{tuple(inputs.shape[1:])}; the number of values must stay the same."
            )
        return masks.dropped(ops.reshape(inputs, (-1, *shape)))


class Permute(BuiltIn):
    """Puts the axes of each row in another order. They count from 1: `Permute((2, 1))`."""

    dims: Annotated[Shape, _order]

    input_kind = None

    def check_input(self, shape: OpenShape) -> None:
        if len(shape) != len(self.dims) + 1:
            raise SettingError(
                f"{self.label} orders {len(self.dims)} axes, but gets shape {shape}."
            )

    def formula(self, inputs: Value, training: bool) -> Value:
        return ops.transpose(inputs, (0, *self.dims))


class RepeatVector(BuiltIn):
    """Makes each row's features into a sequence of `n` steps, all alike."""

    n: Width

    input_kind = None

    def check_input(self, shape: OpenShape) -> None:
        if len(shape) != 2:
            raise SettingError(f"{self.label} takes shape (rows, features), but gets {shape}.")

    def formula(self, inputs: Value, training: bool) -> Value:
        rows, features = ops.shape(inputs)
        return ops.broadcast_to(ops.expand_dims(inputs, 1), (rows, self.n, features))
