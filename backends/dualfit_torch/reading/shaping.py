"""torch's functions that move values about. Many need only the shape that they gave."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit import layers, ops
from dualfit.errors import SettingError
from dualfit.graph.operations import dims_of
from dualfit.graph.shapes import check_axes, check_axis, is_by_row, known
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.trees import Tree
from dualfit.porting.transposes import for_reshaping, source_of
from dualfit_torch.reading.context import Context, RowNumbers

_PADDINGS = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}  # by NumPy's names


def _reshape(c: Context, x: Value, *_: Any, **__: Any) -> Value:
    (dims,) = c.shapes
    # A model that starts with a Flatten takes rows of any shape, as the module does.
    if dims == dims_of(x) and not (x is c.first and len(dims) == 2):
        return x
    if is_by_row(dims) and is_by_row(dims_of(x)):
        layer = layers.Flatten() if len(dims) == 2 else layers.Reshape(known(dims))
        return c.plain(layer, for_reshaping(x))
    states = c.stacked.get(x, ()) if isinstance(x, Tensor) else ()
    if len(states) == 1 and states[0].dims == dims:  # of a recurrent module with one layer
        return states[0]
    has_one_open = sum(not isinstance(length, int) for length in dims) == 1
    return ops.reshape(
        x, [n if isinstance(n, int) else -1 for n in dims] if has_one_open else c.lengths(dims)
    )


def _permute(c: Context, x: Value, *order: Any, dims: Any = None) -> Value:
    given = dims or (order[0] if isinstance(order[0], list | tuple) else order)
    return c.views.transposed(x, check_axes(given, x.ndim))


def _transpose(c: Context, x: Value, dim0: int, dim1: int) -> Value:
    order = list(range(x.ndim))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return c.views.transposed(x, order)


def _movedim(c: Context, x: Value, source: Any, destination: Any) -> Value:
    if isinstance(source, int):
        return c.views.moved(x, source, destination)
    return ops.moveaxis(x, source, destination)


def _cat(c: Context, tensors: Any, dim: int = 0) -> Value:
    return c.views.along(lambda *xs, axis: ops.concatenate(xs, axis), tensors, dim)


def _get_item(c: Context, x: Value, key: Any) -> Value:
    parts = list(key) if isinstance(key, tuple) else [key]
    if isinstance(parts[0], RowNumbers):
        return _one_for_each_row(x, parts[1:])
    if isinstance(x, Tensor) and x in c.stacked and type(parts[0]) is int:
        x, parts = c.stacked[x][parts[0]], parts[1:]
    if not all(map(_is_plain, parts)):
        return ops.get_item(x, tuple(parts))
    parts = _for_each_axis(parts, x.ndim)
    source, order = source_of(x)
    kept = [axis for axis, part in zip(order, parts, strict=True) if isinstance(part, slice)]
    found = ops.get_item(source, tuple(parts[order.index(axis)] for axis in range(x.ndim)))
    return c.views.transposed(found, [sorted(kept).index(axis) for axis in kept])


def _set_item(c: Context, x: Value, key: Any, value: Value) -> Value:
    """Return a tensor with other values in some places."""
    if getattr(key, "dtype", None) == "bool" and key.ndim == x.ndim and not dims_of(value):
        return ops.where(key, value, x)
    parts = list(key) if isinstance(key, tuple) else [key]
    if not all(map(_is_plain, parts)):
        raise SettingError("dualfit writes only to slices, or by a whole mask; use torch.where")
    parts = _for_each_axis(parts, x.ndim)
    lengths = c.lengths(dims_of(_get_item(c, x, tuple(parts))))
    dropped = [axis for axis, part in enumerate(parts) if isinstance(part, int)]
    spread = ops.expand_dims(ops.broadcast_to(value, lengths), dropped)
    is_written = np.ones([1] * x.ndim, bool)
    for axis, (part, length) in enumerate(zip(parts, dims_of(x), strict=True)):
        if part == slice(None):
            continue
        if not isinstance(length, int):
            raise SettingError("it writes to some of the rows; keep the batch whole")
        sources = np.full(length, -1)
        sources[part] = np.arange(np.size(sources[part])).reshape(np.shape(sources[part]))
        spread = spread if axis in dropped else ops.take(spread, np.maximum(sources, 0), axis)
        is_written = is_written & (sources >= 0).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return ops.where(is_written, ops.cast(spread, c.step.outputs.dtype), x)


def _for_each_axis(parts: list[Any], axes: int) -> list[Any]:
    """Spell out what a key of numbers and slices leaves to `...`, or leaves unsaid."""
    gap = parts.index(...) if ... in parts else len(parts)
    before, after = parts[:gap], parts[gap + 1 :]
    return [*before, *[slice(None)] * (axes - len(before) - len(after)), *after]


def _is_plain(part: Any) -> bool:
    return part is ... or type(part) in (int, slice)


def _one_for_each_row(x: Value, parts: list[Any]) -> Value:
    """Return `x[torch.arange(len(x)), places]`."""
    places, *rest = parts or [None]
    if dims_of(places) != dims_of(x)[:1] or any(part != slice(None) for part in rest):
        raise SettingError("dualfit has no such indexing; use torch.gather")
    return ops.take_along_axis(x, ops.expand_dims(places, list(range(1, x.ndim))), 1)[:, 0]


def _along(c: Context, x: Value, dim: int, part: Any) -> Value:
    return _get_item(c, x, (*[slice(None)] * check_axis(dim, x.ndim), part))


def _split(c: Context, x: Value, sizes: Any = None, dim: int = 0, **_: Any) -> Tree:
    lengths = [dims[dim] for dims in c.shapes]
    if any(not isinstance(length, int) for length in lengths):
        raise SettingError("it cuts between rows; keep the batch whole")
    ends = itertools.pairwise([0, *itertools.accumulate(known(tuple(lengths)))])
    return [_along(c, x, dim, slice(*pair)) for pair in ends]


def _repeat_interleave(c: Context, x: Value, repeats: Any, dim: int | None = None) -> Value:
    return ops.repeat(x, repeats, dim)


def _tile(c: Context, x: Value, *repeats: Any) -> Value:
    counts = repeats[0] if isinstance(repeats[0], list | tuple) else repeats
    x = ops.expand_dims(x, list(range(len(counts) - x.ndim)))
    pairs = zip(dims_of(x)[::-1], counts[::-1], strict=False)
    if all(length == 1 or (isinstance(count, int) and count == 1) for length, count in pairs):
        return ops.broadcast_to(x, c.lengths(c.shapes[0]))
    return ops.tile(x, counts)


def _gather(c: Context, x: Value, dim: int, index: Value) -> Value:
    kept = [
        slice(length if isinstance(length, int) and axis != dim % x.ndim else None)
        for axis, length in enumerate(dims_of(index))
    ]
    return ops.take_along_axis(x[tuple(kept)], index, dim)


def pad(c: Context, x: Value, pad: Any, mode: str = "constant", value: Any = None) -> Value:
    """Lengthen some axes, or shorten them. The widths go from the last axis back."""
    pairs = list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    ends = [(0, 0)] * (x.ndim - len(pairs)) + pairs
    cuts = [slice(max(-before, 0) or None, min(after, 0) or None) for before, after in ends]
    found = _get_item(c, x, tuple(cuts))
    widths = [(max(before, 0), max(after, 0)) for before, after in ends]
    if mode == "constant":
        found = c.views.by_axis(lambda x, own: ops.pad(x, own, mode, value), found, widths)
        if isinstance(found, Tensor) and found is not x and not any(map(any, ends[:2])):
            c.padded[found] = x, tuple(ends[2:]), value or 0.0
        return found
    for axis, width in enumerate(widths):
        if any(width):
            places = np.pad(np.arange(found.shape[axis]), width, _PADDINGS[mode])  # type: ignore[call-overload]
            found = c.views.along(lambda x, axis, at=places: ops.take(x, at, axis), [found], axis)
    return found


def _flip(c: Context, x: Value, *axes: Any, dims: Any = None) -> Value:
    return ops.flip(x, dims or (axes[0] if isinstance(axes[0], list | tuple) else axes))


def _roll(c: Context, x: Value, shifts: Any, dims: Any) -> Value:
    for shift, axis in zip(np.ravel(shifts).tolist(), np.ravel(dims).tolist(), strict=True):
        x = ops.roll(x, shift, axis)
    return x


def _pixel_shuffle(c: Context, x: Value, upscale_factor: int) -> Value:
    def shuffle(image: Value) -> Value:
        _, height, width, channels = image.shape
        filters, times = channels // upscale_factor**2, upscale_factor
        cells = ops.reshape(image, (-1, height, width, filters, times, times))
        rows = ops.transpose(cells, (0, 1, 4, 2, 5, 3))
        return ops.reshape(rows, (-1, height * times, width * times, filters))

    return c.channels_last(shuffle, x)


_RESHAPES = "view reshape flatten unflatten squeeze unsqueeze view_as reshape_as ravel"
STEPS: dict[str, Callable[..., Tree]] = {
    **dict.fromkeys(_RESHAPES.split(), _reshape),
    **dict.fromkeys(
        ["expand", "expand_as", "broadcast_to"],
        lambda c, x, *_, **__: ops.broadcast_to(x, c.lengths(c.shapes[0])),
    ),
    "broadcast_tensors": lambda c, *xs: [ops.broadcast_to(x, c.lengths(c.shapes[0])) for x in xs],
    "permute": _permute,
    **dict.fromkeys(["transpose", "swapaxes", "swapdims"], _transpose),
    **dict.fromkeys(["t", "T"], lambda c, x: c.views.transposed(x, range(x.ndim)[::-1])),
    "mT": lambda c, x: _transpose(c, x, -1, -2),
    **dict.fromkeys(["movedim", "moveaxis"], _movedim),
    **dict.fromkeys(["cat", "concat", "concatenate"], _cat),
    "hstack": lambda c, tensors: ops.hstack(tensors),
    "stack": lambda c, tensors, dim=0: ops.stack(tensors, dim),
    "getitem": _get_item,
    "setitem": _set_item,
    "pixel_shuffle": _pixel_shuffle,
    "select": _along,
    "narrow": lambda c, x, dim, start, length: _along(
        c, x, dim, slice(start, start + length or None)
    ),
    **dict.fromkeys(["split", "chunk", "tensor_split"], _split),
    "unbind": lambda c, x, dim=0: [_along(c, x, dim, n) for n in range(len(c.shapes))],
    **dict.fromkeys(["repeat", "tile"], _tile),
    "repeat_interleave": _repeat_interleave,
    "index_select": lambda c, x, dim, index: ops.take(x, index, dim),
    "gather": _gather,
    "flip": _flip,
    "roll": _roll,
    "pad": pad,
}
