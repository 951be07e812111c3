"""Changing between channels first and channels last only where it matters.

A transposed tensor is treated as a view of its source. Work that does not care about the order of
axes is done on the source, and the result is transposed instead. So the transpose after one
convolution travels down to meet the one before the next, and the two cancel.
"""

from collections.abc import Callable, Sequence

import numpy as np

from dualfit import ops
from dualfit.graph.checks import Shape
from dualfit.graph.lowering import op_name
from dualfit.graph.operations import dims_of
from dualfit.graph.shapes import broadcast, check_axes, check_axis, known
from dualfit.graph.tensors import Tensor, Value


def source_of(x: Value) -> tuple[Value, Shape]:
    """Return the tensor that one is a transpose of, and which axis of that each of its own is."""
    node = x.node if isinstance(x, Tensor) else None
    if node and op_name(node) == "transpose" and node.inputs:
        return node.inputs[0], node.kwargs["axes"]
    return x, tuple(range(len(dims_of(x))))


def _inverse(order: Sequence[int]) -> Shape:
    return tuple(order.index(axis) for axis in range(len(order)))


class Transposes:
    """Applies functions to tensors that may be transposed. It makes each transpose only once."""

    def __init__(self) -> None:
        self._made: dict[tuple[int, Shape], Value] = {}

    def transposed(self, x: Value, axes: Sequence[int]) -> Value:
        """Return a tensor with its axes in another order."""
        source, before = source_of(x)
        order = tuple(before[axis] for axis in axes)
        if order == tuple(sorted(order)):
            return source
        if not isinstance(source, Tensor):
            return ops.transpose(source, order)
        if (id(source), order) not in self._made:
            self._made[id(source), order] = ops.transpose(source, order)
        return self._made[id(source), order]

    def moved(self, x: Value, axis: int, place: int) -> Value:
        """Return a tensor with one axis in a new place."""
        order = list(range(x.ndim))
        moving = order.pop(axis)
        order.insert(check_axis(place, x.ndim), moving)
        return self.transposed(x, order)

    def pointwise(self, function: Callable[..., Value], *operands: Value) -> Value:
        """Apply a function that acts on each place by itself, and broadcasts its operands."""
        whole = broadcast(*map(dims_of, operands))
        views = [x for x in operands if source_of(x)[0] is not x and x.dims == whole]
        if not views:
            return function(*operands)
        order = source_of(views[0])[1]
        return self.transposed(function(*(self._like_source(x, order) for x in operands)), order)

    def _like_source(self, x: Value, order: Shape) -> Value:
        """Return an operand that lines up with a view's source as it did with the view."""
        dims = dims_of(x)
        if all(length == 1 for length in dims):
            return x
        padded = (1,) * (len(order) - len(dims)) + dims
        if known(dims) == dims and sum(length != 1 for length in dims) == 1:
            shape = known(tuple(padded[axis] for axis in _inverse(order)))
            shape = shape[int(np.argmax(shape)) :]
            return x if shape == dims else ops.reshape(x, shape)
        added = list(range(len(order) - len(dims)))
        return self.transposed(ops.expand_dims(x, added), _inverse(order))

    def along(self, function: Callable[..., Value], tensors: Sequence[Value], axis: int) -> Value:
        """Apply `function(*tensors, axis=axis)`, which keeps every axis where it is."""
        orders = [source_of(x)[1] for x in tensors]
        order = max(orders, key=orders.count)
        sources = [self.transposed(x, _inverse(order)) for x in tensors]
        return self.transposed(function(*sources, axis=order[check_axis(axis, len(order))]), order)

    def reduced(
        self, function: Callable[..., Value], x: Value, axis: object, keepdims: bool
    ) -> Value:
        """Apply a reduction over some axes."""
        source, order = source_of(x)
        gone = tuple(sorted(order[each] for each in check_axes(axis, len(order))))
        kept = [each for each in order if keepdims or each not in gone]
        result = function(source, axis=gone, keepdims=keepdims)
        return self.transposed(result, [sorted(kept).index(each) for each in kept])

    def by_axis(
        self, function: Callable[..., Value], x: Value, settings: Sequence[object]
    ) -> Value:
        """Apply `function(x, settings)`, which has a setting for each axis and keeps them all."""
        source, order = source_of(x)
        moved = tuple(settings[axis] for axis in _inverse(order))
        return self.transposed(function(source, moved), order)


def for_reshaping(x: Value) -> Value:
    """Return a view's source, if its values lie in the same order; or else the view."""
    source, order = source_of(x)
    moved = [axis for axis in order if dims_of(source)[axis] != 1]
    return source if moved == sorted(moved) and order[:1] == (0,) else x
