"""Ops that pick values out: slicing, splitting and looking up."""

import itertools
import operator
from typing import Any

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.operations import Op, as_operand, dims_of, kind_of
from dualfit.graph.shapes import Dims, Length, broadcast, check_axes, check_axis
from dualfit.graph.tensors import Tensor, Value
from dualfit.ops import shaping
from dualfit.ops.elementwise import cast
from dualfit.ops.registry import along_unknown_axis, public, rank_of

Bounds = tuple[int | None, int | None, int]  # a slice's start, stop and step, which is above 0


def _slice_rule(dims: Dims, *, bounds: tuple[Bounds, ...]) -> Dims:
    if len(bounds) != len(dims):
        raise checks.refuse("bounds", "one for each axis", bounds)
    lengths: list[Length] = []
    for length, (start, stop, step) in zip(dims, bounds, strict=True):
        checks.count("A slice's step", step)
        if not all(end is None or type(end) is int for end in (start, stop)):
            raise checks.refuse("A slice's ends", "whole numbers", (start, stop))
        if isinstance(length, int):
            lengths.append(len(range(length)[start:stop:step]))
        else:  # a short batch gives fewer, so a part of the rows has no known length
            lengths.append(length if (start or 0, stop, step) == (0, None, 1) else None)
    return tuple(lengths)


def _select_rule(dims: Dims, *, axis: int, index: int) -> Dims:
    axis = check_axis(axis, len(dims))
    length = dims[axis]
    if type(index) is not int or (isinstance(length, int) and not -length <= index < length):
        raise SettingError(f"axis {axis} has no index {index!r}.")
    return (*dims[:axis], *dims[axis + 1 :])


def _take_rule(dims: Dims, indices: Dims, *, axis: int) -> Dims:
    axis = check_axis(axis, len(dims))
    return (*dims[:axis], *indices, *dims[axis + 1 :])


def _take_along_rule(dims: Dims, indices: Dims, *, axis: int) -> Dims:
    if len(dims) != len(indices):
        raise SettingError("they must have the same number of axes.")
    axis = check_axis(axis, len(dims))
    return broadcast((*dims[:axis], 1, *dims[axis + 1 :]), indices)


_slice = Op("slice", lambda x, bounds: x[tuple(slice(*each) for each in bounds)], _slice_rule)
_select = Op("select", lambda x, axis, index: np.take(x, index, axis), _select_rule)
_LOOKUP: dict[str, Any] = {"fixed": (None, "int64"), "mixes": along_unknown_axis}
_take = Op("take", np.take, _take_rule, **_LOOKUP)
_take_along_axis = Op("take_along_axis", np.take_along_axis, _take_along_rule, **_LOOKUP)


@public
def get_item(x: Value, key: Any) -> Value:
    """`x[key]`: with numbers, slices, None, an ellipsis, and at most one list or tensor."""
    x, parts = as_operand(x), _spelled_out(key, rank_of(x))
    lookups = [part for part in parts if not isinstance(part, int | slice | None)]
    numbered = [place for place, part in enumerate(parts) if not isinstance(part, slice | None)]
    if len(lookups) > 1 or (lookups and numbered[-1] - numbered[0] >= len(numbered)):
        raise SettingError("Index with one list or tensor at a time, or use ops.take_along_axis.")
    if lookups and kind_of(lookups[0]) not in ("int32", "int64"):
        raise SettingError("A tensor's indices must be integers. For a mask, use ops.where.")

    bounds: list[Bounds] = []
    for axis, part in enumerate(part for part in parts if part is not None):
        start, stop, step = (
            (part.start, part.stop, part.step) if type(part) is slice else [None] * 3
        )
        if step is not None and step < 0:  # from the other end, index i is -1 - i
            x = shaping.flip(x, axis)
            start, stop = (None if end is None else -1 - end for end in (start, stop))
        bounds.append((start, stop, 1 if step is None else abs(step)))
    if any(each != (None, None, 1) for each in bounds):
        x = _slice(x, bounds=tuple(bounds))

    axis = 0
    for part in parts:
        if part is None:
            x, axis = shaping.expand_dims(x, axis), axis + 1
        elif isinstance(part, slice):
            axis += 1
        elif isinstance(part, int):
            x = _select(x, axis=axis, index=part)
        else:
            x, axis = take(x, part, axis), axis + rank_of(part)
    return x


def _spelled_out(key: Any, rank: int) -> list[Any]:
    """Return an index with a part for each axis, and with Python's own integers."""
    parts = [_plain(part) for part in (key if isinstance(key, tuple) else (key,))]
    gaps = [place for place, part in enumerate(parts) if part is ...]
    missing = rank - sum(part is not None and part is not ... for part in parts)
    if missing < 0 or len(gaps) > 1:
        raise SettingError(f"The index {key!r} does not suit a tensor of {rank} axes.")
    gap = gaps[0] if gaps else len(parts)
    return [*parts[:gap], *[slice(None)] * missing, *parts[gap + 1 :]]


def _plain(part: Any) -> Any:
    if isinstance(part, slice):
        ends = (part.start, part.stop, part.step)
        if any(isinstance(end, Tensor) for end in ends):
            raise SettingError("A slice's ends must be whole numbers, not symbolic tensors.")
        return slice(*(None if end is None else operator.index(end) for end in ends))
    if part is None or part is ...:
        return part
    return int(part) if type(part) is int or isinstance(part, np.integer) else _as_indices(part)


def _as_indices(indices: Value) -> Value:
    return as_operand(np.asarray(indices) if isinstance(indices, bool | range) else indices)


@public
def take(x: Value, indices: Value, axis: int | None = None) -> Value:
    """Look up places along an axis, or among all the values."""
    x = shaping.ravel(x) if axis is None else as_operand(x)
    axis = check_axis(axis or 0, rank_of(x))
    return _take(x, _in_range(x, _as_indices(indices), axis), axis=axis)


@public
def take_along_axis(x: Value, indices: Value, axis: int | None = None) -> Value:
    """Look up a place along an axis for each place on the others."""
    x = shaping.ravel(x) if axis is None else as_operand(x)
    axis = check_axis(axis or 0, rank_of(x))
    return _take_along_axis(x, _in_range(x, _as_indices(indices), axis), axis=axis)


def _in_range(x: Value, indices: Value, axis: int) -> Value:
    """Check indices that are known already. A model checks symbolic ones against its data."""
    length = dims_of(x)[axis]
    if isinstance(length, int) and not isinstance(indices, Tensor):
        known = np.asarray(indices)
        if known.size and not -length <= known.min() <= known.max() < length:
            worst = known.flat[np.abs(known).argmax()]
            raise SettingError(f"Index {worst} is out of range for an axis of length {length}.")
    return indices


def _along(x: Value, axis: int, part: Any) -> Value:
    return get_item(x, (*[slice(None)] * axis, part))


def _known_length(x: Value, axis: int, name: str) -> int:
    length = dims_of(as_operand(x))[axis]
    if not isinstance(length, int):
        raise SettingError(f"{name} needs an axis of known length, not the rows; pass axis=-1.")
    return length


@public
def split(x: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    """Cut along an axis: into some number of equal parts, or at a list of places."""
    axis = check_axis(axis, rank_of(x))
    cuts = indices_or_sections
    if not np.ndim(cuts):
        length, parts = _known_length(x, axis, "split"), checks.count("sections", cuts)
        if length % parts:
            raise SettingError(f"An axis of length {length} does not split in {parts} equal parts.")
        cuts = range(length // parts, length, length // parts)
    return [_along(x, axis, slice(*ends)) for ends in itertools.pairwise([None, *cuts, None])]


@public
def unstack(x: Value, num: int | None = None, axis: int = 0) -> list[Value]:
    """Cut along an axis into one tensor for each place, without that axis."""
    axis = check_axis(axis, rank_of(x))
    length = _known_length(x, axis, "unstack")
    if num not in (None, length):
        raise checks.refuse("num", f"the length of the axis, {length}", num)
    return [_along(x, axis, place) for place in range(length)]


@public
def roll(x: Value, shift: int, axis: int | None = None) -> Value:
    """Move values along an axis, bringing those that fall off one end round to the other."""
    if axis is None:
        return shaping.reshape(roll(shaping.ravel(x), shift, 0), shaping.shape(x))
    axis = check_axis(axis, rank_of(x))
    cut = -shift % _known_length(x, axis, "roll")
    return shaping.concatenate(split(x, [cut], axis)[::-1], axis) if cut else x


@public
def diff(a: Value, n: int = 1, axis: int = -1) -> Value:
    """Differences between neighbours along an axis, taken `n` times."""
    axis = check_axis(axis, rank_of(a))
    for _ in range(n):
        a = _along(a, axis, slice(1, None)) - _along(a, axis, slice(None, -1))
    return a


@public
def pad(x: Value, pad_width: Any, mode: str = "constant", constant_values: Value = None) -> Value:
    """Lengthen axes at each end: with a constant, or by `"reflect"` or `"symmetric"`."""
    x, mode = as_operand(x), checks.one_of("constant", "reflect", "symmetric")("mode", mode)
    widths = np.broadcast_to(pad_width, (rank_of(x), 2)).tolist()
    for axis in check_axes([n for n, ends in enumerate(widths) if any(ends)], rank_of(x)):
        if mode != "constant":
            places = np.arange(_known_length(x, axis, "pad"))
            x = take(x, np.pad(places, widths[axis], mode), axis)  # type: ignore[call-overload]
            continue
        lengths = shaping.shape(x)
        fill = cast(constant_values or 0, getattr(x, "dtype", "float32"))
        before, after = (
            [shaping.broadcast_to(fill, (*lengths[:axis], n, *lengths[axis + 1 :]))] if n else []
            for n in widths[axis]
        )
        x = shaping.concatenate([*before, x, *after], axis)
    return x
