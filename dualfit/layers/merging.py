"""Layers that join several tensors into one, and the function for each."""

import functools
import math
import string
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Axis, Flag
from dualfit.graph.shapes import OpenShape, check_axis
from dualfit.graph.tensors import Value
from dualfit.graph.trees import Tree
from dualfit.layers import masks
from dualfit.layers.builtin import BuiltIn


class Merge(BuiltIn, abstract=True):
    takes_list = True
    input_kind: ClassVar[str | None] = None
    _count: ClassVar[int | None] = None  # of inputs, if that is fixed

    def check_input(self, shape: Sequence[OpenShape]) -> None:
        if len(shape) != (self._count or max(1, len(shape))):
            raise SettingError(
                f"{self.label} takes {self._count or 'some'} tensors, not {len(shape)}."
            )


class _Elementwise(Merge, abstract=True):
    _op: ClassVar[Callable[[Value, Value], Value]]

    def formula(self, inputs: list[Value], training: bool) -> Value:
        # As in Keras, an input with fewer axes gets them straight after its rows.
        rank = max(x.ndim for x in inputs)
        lined_up = [ops.expand_dims(x, list(range(1, 1 + rank - x.ndim))) for x in inputs]
        return functools.reduce(type(self)._op, lined_up)

    def effect_on_shift(self, rank: int, training: bool) -> str | None:
        return "stays" if type(self)._op in (ops.add, ops.subtract) else None

    def compute_mask(self, inputs: Tree, previous_mask: Tree = None) -> Value:
        if previous_mask is None or any(mask is None for mask in previous_mask):
            return None
        return functools.reduce(ops.logical_or, previous_mask)


class _SkippingMasked(_Elementwise, abstract=True):
    """At a step that only some inputs mask, the result is that of the others, as in Keras."""

    _neutral: ClassVar[float]

    def call(self, inputs: Tree, training: bool | None = None, mask: Tree = None) -> Value:
        if mask is None:
            return super().call(inputs)
        pairs = zip(inputs, mask, strict=True)
        joined = super().call([masks.filled(x, own, self._neutral) for x, own in pairs])
        padding = inputs[0] if math.isinf(self._neutral) else 0.0
        return masks.filled(joined, self.compute_mask(inputs, mask), padding)


class Add(_Elementwise):
    """The sum of a list of tensors, as in a skip connection."""

    _op = ops.add


class Subtract(_Elementwise):
    """The first of two tensors, less the second."""

    _op, _count = ops.subtract, 2


class Multiply(_SkippingMasked):
    """The product of a list of tensors, value by value."""

    _op, _neutral = ops.multiply, 1.0


class Average(_Elementwise):
    """The mean of a list of tensors, value by value."""

    _op = ops.add
    input_kind = "float"

    def formula(self, inputs: list[Value], training: bool) -> Value:
        return super().formula(inputs, training) / len(inputs)


class Maximum(_SkippingMasked):
    """The largest among a list of tensors, value by value."""

    _op, _neutral = ops.maximum, -math.inf


class Minimum(_SkippingMasked):
    """The smallest among a list of tensors, value by value."""

    _op, _neutral = ops.minimum, math.inf


class Concatenate(Merge):
    """Joins a list of tensors along an axis. They must be alike along the others."""

    axis: Axis = -1

    def check_input(self, shape: Sequence[OpenShape]) -> None:
        super().check_input(shape)
        if check_axis(self.axis, len(shape[0])) == 0:
            raise SettingError(
                f"{self.label} would join rows; give each input the shape (rows, 1)."
            )

    def formula(self, inputs: list[Value], training: bool) -> Value:
        return ops.concatenate(inputs, self.axis)

    def effect_on_shift(self, rank: int, training: bool) -> str | None:
        return "stays" if self.axis in (-1, rank - 1) else None

    def compute_mask(self, inputs: Tree, previous_mask: Tree = None) -> Value:
        if previous_mask is None:
            return None
        each = [
            ops.ones(ops.shape(x)[:-1], "bool") if mask is None else mask
            for x, mask in zip(inputs, previous_mask, strict=True)
        ]
        axis = check_axis(self.axis, inputs[0].ndim)
        if axis < each[0].ndim:
            return ops.concatenate(each, axis)
        return functools.reduce(ops.logical_or, each)


def _two_axes(label: str, value: Any) -> int | tuple[int, ...]:
    axes = checks.axes(label, value)
    if not isinstance(axes, int) and len(axes) != 2:
        raise checks.refuse(label, "an axis, or one for each of the two inputs", value)
    return axes


class Dot(Merge):
    """The dot product of two tensors along `axes`, row by row. `normalize` makes it the cosine."""

    axes: Annotated[int | tuple[int, ...], _two_axes]
    normalize: Flag = False

    _count = 2
    input_kind = "float"

    def formula(self, inputs: list[Value], training: bool) -> Value:
        given = (self.axes, self.axes) if isinstance(self.axes, int) else self.axes
        axes = [check_axis(axis, x.ndim) for axis, x in zip(given, inputs, strict=True)]
        if 0 in axes:
            raise SettingError(f"{self.label} cannot multiply along the rows; check its axes.")
        if self.normalize:
            inputs = [ops.normalize(x, axis) for axis, x in zip(axes, inputs, strict=True)]
        if all(x.ndim == 2 for x in inputs) and inputs[0].shape[1] == inputs[1].shape[1]:
            return ops.sum(inputs[0] * inputs[1], 1, keepdims=True)
        # r is the rows, and s the axis that is summed.
        left = ["r", *string.ascii_lowercase[: inputs[0].ndim - 1]]
        right = ["r", *string.ascii_uppercase[: inputs[1].ndim - 1]]
        left[axes[0]] = right[axes[1]] = "s"
        result = "".join(letter for letter in left + right[1:] if letter != "s")
        return ops.einsum(f"{''.join(left)},{''.join(right)}->{result}", *inputs)


def add(inputs: Sequence[Value], **kwargs: Any) -> Value:
    """`Add(**kwargs)(inputs)`."""
    return Add(**kwargs)(inputs)


def subtract(inputs: Sequence[Value], **kwargs: Any) -> Value:
    """`Subtract(**kwargs)(inputs)`."""
    return Subtract(**kwargs)(inputs)


def multiply(inputs: Sequence[Value], **kwargs: Any) -> Value:
    """`Multiply(**kwargs)(inputs)`."""
    return Multiply(**kwargs)(inputs)


def average(inputs: Sequence[Value], **kwargs: Any) -> Value:
    """`Average(**kwargs)(inputs)`."""
    return Average(**kwargs)(inputs)


def maximum(inputs: Sequence[Value], **kwargs: Any) -> Value:
    """`Maximum(**kwargs)(inputs)`."""
    return Maximum(**kwargs)(inputs)


def minimum(inputs: Sequence[Value], **kwargs: Any) -> Value:
    """`Minimum(**kwargs)(inputs)`."""
    return Minimum(**kwargs)(inputs)


def concatenate(inputs: Sequence[Value], axis: int = -1, **kwargs: Any) -> Value:
    """`Concatenate(axis, **kwargs)(inputs)`."""
    return Concatenate(axis, **kwargs)(inputs)


def dot(inputs: Sequence[Value], axes: Any = -1, **kwargs: Any) -> Value:
    """`Dot(axes, **kwargs)(inputs)`."""
    return Dot(axes, **kwargs)(inputs)
