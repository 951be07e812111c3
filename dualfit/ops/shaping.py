"""Ops that move values about: reshaping, joining and repeating."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.operations import Op, as_operand, dims_of, kind_of, lengths_of
from dualfit.graph.shapes import (
    ROWS,
    Dims,
    Length,
    Rows,
    broadcast,
    check_axes,
    check_axis,
    is_by_row,
    known,
    same_length,
)
from dualfit.graph.tensors import Size, Tensor, Value
from dualfit.ops.registry import along_unknown_axis, public, rank_of


class _SizeOp(Op):
    def __call__(self, *args: Value, **settings: Any) -> Value:
        (x,) = map(as_operand, args)
        length, times = self.rule(dims_of(x), **settings)[0], settings["times"]
        if isinstance(length, int):
            return length * times
        return self.add_node((x,), settings, Size(length and Rows(length.times * times)))


def _size_rule(dims: Dims, *, axis: int, times: int) -> Dims:
    checks.width("times", times)
    return (dims[check_axis(axis, len(dims))],)


def _count_rule(*, size: Size | int) -> Dims:
    lengths_of((size,))
    return ()


def _volume(dims: Dims) -> tuple[int, int]:
    """Return how many values a shape has: a number, times the rows to some power."""
    rows = [length.times for length in dims if isinstance(length, Rows)]
    return math.prod(known(dims)) * math.prod(rows), len(rows)


def _reshape_rule(dims: Dims, *, shape: tuple[Any, ...]) -> Dims:
    free = [place for place, length in enumerate(shape) if type(length) is int and length == -1]
    given = lengths_of(tuple(1 if place in free else n for place, n in enumerate(shape)))
    if len(free) > 1:
        raise SettingError(f"only one length in {shape} can be -1.")
    rest: Length = None
    if None not in dims + given:
        (have, have_rows), (want, want_rows) = _volume(dims), _volume(given)
        ratio, left = divmod(have, want or 1)
        if not want or (not free and (have_rows, have) != (want_rows, want)):
            raise SettingError(f"its values do not fill the shape {given}.")
        if have_rows < want_rows or (left and have_rows == want_rows):
            raise SettingError(f"its values cannot be divided among the lengths {given}.")
        if not left and have_rows - want_rows < 2:
            rest = ratio if have_rows == want_rows else Rows(ratio)
    return tuple(rest if place in free else length for place, length in enumerate(given))


def _reshape_mixes(dims: Dims, *, shape: tuple[Any, ...]) -> bool:
    """Rows stay whole only if as many values come before their axis as did."""
    new = _reshape_rule(dims, shape=shape)
    if ROWS not in dims or ROWS not in new:
        return False  # the shapes show it
    return _volume(dims[: dims.index(ROWS)]) != _volume(new[: new.index(ROWS)])


def _transpose_rule(dims: Dims, *, axes: tuple[int, ...]) -> Dims:
    if check_axes(axes, len(dims)) != axes or len(axes) != len(dims):
        raise checks.refuse("axes", f"an order of all {len(dims)} axes", axes)
    return tuple(dims[axis] for axis in axes)


def _expand_dims_rule(dims: Dims, *, axis: int) -> Dims:
    axis = check_axis(axis, len(dims) + 1)
    return (*dims[:axis], 1, *dims[axis:])


def _squeeze_rule(dims: Dims, *, axis: int) -> Dims:
    axis = check_axis(axis, len(dims))
    if dims[axis] != 1:
        raise SettingError(f"axis {axis} does not have length 1.")
    return (*dims[:axis], *dims[axis + 1 :])


def _broadcast_rule(dims: Dims, *, shape: tuple[Any, ...]) -> Dims:
    wanted = lengths_of(shape)
    if broadcast(dims, wanted) != wanted and None not in wanted:
        raise SettingError(f"it does not broadcast to {wanted}.")
    return wanted


def _concatenate_rule(first: Dims, *others: Dims, axis: int) -> Dims:
    if any(len(dims) != len(first) for dims in others):
        raise SettingError("they must have the same number of axes.")
    axis, columns = check_axis(axis, len(first)), list(zip(first, *others, strict=True))
    joined: Length = None
    if all(isinstance(length, int) for length in columns[axis]):
        joined = sum(known(columns[axis]))
    elif all(isinstance(length, Rows) for length in columns[axis]):
        joined = Rows(sum(_volume((length,))[0] for length in columns[axis]))
    return tuple(joined if n == axis else same_length(column) for n, column in enumerate(columns))


def same_along(dims: Dims, *, axis: int) -> Dims:
    """The rule of an op that works along one axis and keeps the shape."""
    check_axis(axis, len(dims))
    return dims


_size = _SizeOp("size", lambda x, axis, times: x.shape[axis] * times, _size_rule)
_count = Op("count", lambda size: size, _count_rule, result="int32")
_reshape = Op("reshape", lambda x, shape: x.reshape(shape), _reshape_rule, mixes=_reshape_mixes)
_transpose = Op("transpose", np.transpose, _transpose_rule)
_expand_dims = Op("expand_dims", np.expand_dims, _expand_dims_rule)
_squeeze = Op("squeeze", np.squeeze, _squeeze_rule)
_broadcast_to = Op("broadcast_to", np.broadcast_to, _broadcast_rule)
_concatenate = Op("concatenate", lambda *xs, axis: np.concatenate(xs, axis), _concatenate_rule)
_flip = Op("flip", np.flip, same_along, mixes=along_unknown_axis)


def as_shape(shape: Any) -> tuple[Any, ...]:
    """Return a shape as a tuple of whole numbers and results of `shape`."""
    listed = isinstance(shape, list | tuple) or np.ndim(shape if _is_array(shape) else 0)
    lengths = list(shape) if listed else [shape]
    if any(length is None for length in lengths):
        raise SettingError(f"The shape {shape} holds None; take the rows from ops.shape(x)[0].")
    return tuple(
        operator.index(n) if _is_array(n) and kind_of(n) != "float" else n for n in lengths
    )


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic)


@public
def shape(x: Value) -> tuple[Any, ...]:
    """The length of each axis. That of the rows is symbolic, and can stand in other shapes."""
    x = as_operand(x)
    return tuple(_size(x, axis=axis, times=1) for axis in range(rank_of(x)))


@public
def ndim(x: Value) -> int:
    """The number of axes."""
    return rank_of(x)


@public
def size(x: Value) -> Value:
    """The number of values."""
    return math.prod(shape(x))


@public
def reshape(x: Value, newshape: Any) -> Value:
    """The same values in another shape, of which one length may be -1."""
    reshaped = _reshape(x, shape=as_shape(newshape))
    unchanged = isinstance(x, Tensor) and reshaped.dims == x.dims and is_by_row(x.dims)
    return x if unchanged else reshaped


@public
def ravel(x: Value) -> Value:
    """All the values along one axis."""
    return reshape(x, -1)


@public
def transpose(x: Value, axes: Sequence[int] | None = None) -> Value:
    """Put the axes in another order: by default, the reverse."""
    order = check_axes(axes, rank_of(x))
    return _transpose(x, axes=order[::-1] if axes is None else order)


@public
def swapaxes(x: Value, axis1: int, axis2: int) -> Value:
    """Exchange two axes."""
    order = list(range(rank_of(x)))
    first, second = check_axis(axis1, len(order)), check_axis(axis2, len(order))
    order[first], order[second] = second, first
    return transpose(x, order)


@public
def moveaxis(x: Value, source: Any, destination: Any) -> Value:
    """Move axes to new places."""
    sources, places = check_axes(source, rank_of(x)), check_axes(destination, rank_of(x))
    order = [axis for axis in range(rank_of(x)) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return x if order == sorted(order) else transpose(x, order)


@public
def expand_dims(x: Value, axis: Any) -> Value:
    """Add an axis of length 1, or several."""
    added = len(axis) if isinstance(axis, list | tuple) else 1
    for place in sorted(check_axes(axis, rank_of(x) + added)):
        x = _expand_dims(x, axis=place)
    return x


@public
def squeeze(x: Value, axis: Any = None) -> Value:
    """Remove axes of length 1: by default all of them, but never that of the rows."""
    x = as_operand(x)
    dims = dims_of(x)
    axes = [place for place, length in enumerate(dims) if length == 1] if axis is None else axis
    for place in sorted(check_axes(axes, len(dims)), reverse=True):
        x = _squeeze(x, axis=place)
    return x


@public
def broadcast_to(x: Value, shape: Any) -> Value:
    """Repeat along new axes, and those of length 1, to fill a shape."""
    return _broadcast_to(x, shape=as_shape(shape))


@public
def concatenate(xs: Sequence[Value], axis: int = 0) -> Value:
    """Join along an axis."""
    if not isinstance(xs, list | tuple) or not xs:
        raise checks.refuse("xs", "a list of tensors", xs)
    return _concatenate(*xs, axis=check_axis(axis, rank_of(xs[0])))


@public
def stack(x: Sequence[Value], axis: int = 0) -> Value:
    """Join along a new axis."""
    return concatenate([expand_dims(each, axis) for each in x], axis)


@public
def hstack(xs: Sequence[Value]) -> Value:
    """Join along the second axis, or the only one."""
    return concatenate(xs, min(1, rank_of(xs[0]) - 1))


@public
def flip(x: Value, axis: Any = None) -> Value:
    """Reverse along some axes: by default, all."""
    for place in check_axes(axis, rank_of(x)):
        x = _flip(x, axis=place)
    return x


def _repeated(x: Value, axis: int, times: Value, each: bool) -> Value:
    """Repeat along an axis: each value in turn, or the whole run."""
    times = as_shape(times)[0]
    lengths, new = list(shape(x)), axis + each
    wide = broadcast_to(expand_dims(x, new), [*lengths[:new], times, *lengths[new:]])
    return reshape(wide, [*lengths[:axis], -1, *lengths[axis + 1 :]])


@public
def repeat(x: Value, repeats: Value, axis: int | None = None) -> Value:
    """Repeat each value along an axis, the same number of times."""
    if len(as_shape(repeats)) != 1:
        raise checks.refuse("repeats", "one whole number", repeats)
    x = ravel(x) if axis is None else x
    return _repeated(x, check_axis(axis or 0, rank_of(x)), repeats, each=True)


@public
def tile(x: Value, repeats: Any) -> Value:
    """Repeat the whole, some number of times along each axis."""
    counts = as_shape(repeats)
    x = expand_dims(x, list(range(len(counts) - rank_of(x))))
    for axis, times in enumerate(counts, rank_of(x) - len(counts)):
        if isinstance(times, Size) or times != 1:
            x = _repeated(x, axis, times, each=False)
    return x
