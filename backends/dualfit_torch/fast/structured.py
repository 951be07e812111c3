"""The nests of each ATen call that moves or reduces values.

Each function takes a builder, the call's results, and then ATen's own arguments.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualfit.graph.checks import Array
from dualfit_torch.fast import NotCompilableError
from dualfit_torch.fast.building import Builder, Lookup, along
from dualfit_torch.fast.expressions import Expr, exp, log, sqrt, value

type Axes = Sequence[int] | None


def _mm(b: Builder, out: Array, left: Array, right: Array) -> None:
    b.assign(out, b.product("ik,kj->ij", left, right))


def _addmm(b: Builder, out: Array, bias: Array, left: Array, right: Array) -> None:
    b.assign(out, value(b.product("ik,kj->ij", left, right)) + bias)


def _bmm(b: Builder, out: Array, left: Array, right: Array) -> None:
    b.assign(out, b.product("nik,nkj->nij", left, right))


def _reduction(kind: str, is_mean: bool = False) -> Callable[..., None]:
    def lower(b: Builder, out: Array, x: Array, axes: Axes = None, keepdim: bool = False) -> None:
        dtype = "int64" if out.dtype.kind == "i" else "float32"
        total = b.reduce(kind, x, axes or range(x.ndim), dtype).reshape(out.shape)
        b.assign(out, value(total) / (x.size // out.size) if is_mean else total)

    return lower


def _moments(b: Builder, x: Array, axes: Sequence[int]) -> tuple[Expr, Expr]:
    mean = b.mean(x, axes)
    return mean, b.mean((x - mean) * (x - mean), axes)


def _kept(values: Array, x: Array, axes: Sequence[int]) -> Array:
    """Return a view of values that has the shape of `x` reduced over some axes."""
    reduced = [axis % x.ndim for axis in axes]
    shape = [1 if axis in reduced else length for axis, length in enumerate(x.shape)]
    return values.reshape(shape, copy=False)


def _var_mean(
    b: Builder, variance: Array, mean: Array, x: Array, axes: Sequence[int], *, correction: int = 1
) -> None:
    found, biased = _moments(b, x, axes)
    count = x.size // mean.size
    b.assign(_kept(mean, x, axes), found)
    b.assign(_kept(variance, x, axes), biased * (count / (count - correction)))


def _shifted_exp(b: Builder, x: Array, axis: int) -> tuple[Expr, Array]:
    shifted, powers = value(x) - b.reduce("maximum", x, [axis]), b.temporary(x.shape)
    b.assign(powers, exp(shifted))
    return shifted, powers


def _softmax(b: Builder, out: Array, x: Array, axis: int, _: bool) -> None:
    powers = _shifted_exp(b, x, axis)[1]
    b.assign(out, powers / b.sum(powers, [axis]))


def _softmax_backward(b: Builder, out: Array, g: Array, y: Array, axis: int, _: Any) -> None:
    b.assign(out, (g - b.sum(value(g) * y, [axis])) * y)


def _log_softmax(b: Builder, out: Array, x: Array, axis: int, _: bool) -> None:
    shifted, powers = _shifted_exp(b, x, axis)
    total = b.reduce("add", powers, [axis])
    b.assign(total, log(total))
    b.assign(out, shifted - total)


def _log_softmax_backward(b: Builder, out: Array, g: Array, y: Array, axis: int, _: Any) -> None:
    b.assign(out, g - exp(y) * b.sum(g, [axis]))


def _standardized(
    b: Builder, x: Array, axes: Sequence[int], epsilon: float, mean: Array, scale: Array
) -> Expr:
    """Return values with mean 0 and variance 1, and store what makes them so."""
    mean, scale = _kept(mean, x, axes), _kept(scale, x, axes)
    found, variance = _moments(b, x, axes)
    b.assign(mean, found)
    b.assign(scale, 1.0 / sqrt(variance + epsilon))
    return (value(x) - mean) * scale


def _before_standardizing(b: Builder, g: Expr, standard: Expr, axes: Sequence[int]) -> Expr:
    """Return the gradient of the input of `_standardized`, but for the factor `scale`."""
    return g - b.mean(g, axes) - standard * b.mean(g * standard, axes)


def _affine(x: Expr, weight: Any, bias: Any = None) -> Expr:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _affine_backward(
    b: Builder, to_weight: Any, to_bias: Any, g: Array, standard: Expr, axes: Sequence[int]
) -> None:
    for out, term in ((to_weight, g * standard), (to_bias, g)):
        if out is not None:
            b.assign(_kept(out, g, axes), b.sum(term, axes))


def _layer_norm(b: Builder, out: Array, mean: Array, scale: Array, x: Array, *args: Any) -> None:
    shape, weight, bias, epsilon = args
    standard = _standardized(b, x, range(-len(shape), 0), epsilon, mean, scale)
    b.assign(out, _affine(standard, weight, bias))


def _layer_norm_backward(b: Builder, to_x: Any, to_weight: Any, to_bias: Any, *args: Any) -> None:
    g, x, shape, mean, scale, weight, _, _ = args
    standard = (value(x) - mean) * scale
    if to_x is not None:
        found = _before_standardizing(b, _affine(value(g), weight), standard, range(-len(shape), 0))
        b.assign(to_x, found * scale)
    _affine_backward(b, to_weight, to_bias, g, standard, range(x.ndim - len(shape)))


def _batch_norm(b: Builder, out: Array, mean: Any, scale: Any, x: Array, *args: Any) -> None:
    weight, bias, running_mean, running_variance, training, _, epsilon = args
    out, x = np.moveaxis(out, 1, -1), np.moveaxis(x, 1, -1)
    if not training:
        standard = (value(x) - running_mean) / sqrt(value(running_variance) + epsilon)
    elif running_mean is None:
        standard = _standardized(b, x, range(x.ndim - 1), epsilon, mean, scale)
    else:
        raise NotCompilableError("a batch norm that keeps its own statistics")
    b.assign(out, _affine(standard, weight, bias))


def _batch_norm_backward(b: Builder, to_x: Any, to_weight: Any, to_bias: Any, *args: Any) -> None:
    g, x, weight, running_mean, running_variance, mean, scale, training, epsilon, _ = args
    g, x, axes = np.moveaxis(g, 1, -1), np.moveaxis(x, 1, -1), range(x.ndim - 1)
    if not training:
        mean, scale = running_mean, 1.0 / sqrt(value(running_variance) + epsilon)
    standard = (value(x) - mean) * scale
    if to_x is not None:
        found = _before_standardizing(b, value(g), standard, axes) if training else value(g)
        b.assign(np.moveaxis(to_x, 1, -1), _affine(found * scale, weight))
    _affine_backward(b, to_weight, to_bias, g, standard, axes)


def _cat(b: Builder, out: Array, parts: list[Array | None], axis: int = 0) -> None:
    start = 0
    for part in parts:
        if part is not None:
            b.assign(along(out, axis, slice(start, start + part.shape[axis])), part)
            start += part.shape[axis]


def _stack(b: Builder, out: Array, parts: list[Array], axis: int = 0) -> None:
    for place, part in enumerate(parts):
        b.assign(along(out, axis, place), part)


def _flip(b: Builder, out: Array, x: Array, axes: Sequence[int]) -> None:
    b.assign(out, np.flip(x, tuple(axes)))


def _pad(b: Builder, out: Array, x: Array, widths: Sequence[int], filling: float = 0) -> None:
    b.assign(out, filling)
    for place, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis = -1 - place
        out = along(out, axis, slice(max(before, 0), out.shape[axis] - max(after, 0)))
        x = along(x, axis, slice(max(-before, 0), x.shape[axis] - max(-after, 0)))
    b.assign(out, x)


def _slice_backward(b: Builder, out: Array, g: Array, _: Any, axis: int, *bounds: int) -> None:
    b.assign(out, 0.0)
    b.assign(along(out, axis, slice(*bounds)), g)


def _select_backward(b: Builder, out: Array, g: Array, _: Any, axis: int, index: int) -> None:
    b.assign(out, 0.0)
    b.assign(along(out, axis, index), g)


def _within(x: Array, axis: int, indices: Array) -> Array:
    """Cut an array to the shape of some indices, on every axis but one."""
    return x[tuple(slice(None if n == axis % x.ndim else m) for n, m in enumerate(indices.shape))]


def _as_axis(indices: Array, axis: int, ndim: int) -> Array:
    return indices.reshape([-1 if own == axis % ndim else 1 for own in range(ndim)], copy=False)


def _accumulate(b: Builder, places: Lookup, values: Array) -> None:
    b.assign(places, value(places) + values)


def _gather(b: Builder, out: Array, x: Array, axis: int, indices: Array) -> None:
    b.assign(out, Lookup.of(_within(x, axis, indices), axis, indices))


def _scatter_add(b: Builder, out: Array, x: Array, axis: int, indices: Array, g: Array) -> None:
    b.assign(out, x)
    places = Lookup.of(_within(out, axis, indices), axis, indices)
    _accumulate(b, places, g[tuple(map(slice, indices.shape))])


def _index_select(b: Builder, out: Array, x: Array, axis: int, indices: Array) -> None:
    b.assign(out, Lookup.of(x, axis, _as_axis(indices, axis, x.ndim)))


def _index_add(b: Builder, out: Array, x: Array, axis: int, indices: Array, g: Array) -> None:
    b.assign(out, x)
    _accumulate(b, Lookup.of(out, axis, _as_axis(indices, axis, x.ndim)), g)


def _embedding(b: Builder, out: Array, table: Array, indices: Array) -> None:
    b.assign(out.reshape(out.shape if indices.ndim else (1, -1)), _rows(table, indices))


def _embedding_backward(b: Builder, out: Array, g: Array, indices: Array, *args: Any) -> None:
    _, padding, scales_by_frequency = args
    if padding != -1 or scales_by_frequency:
        raise NotCompilableError("an embedding with torch's own options")
    b.assign(out, 0.0)
    _accumulate(b, _rows(out, indices), g)


def _rows(table: Array, indices: Array) -> Lookup:
    return Lookup.of(table, 0, indices[..., None])


STRUCTURED: dict[str, Callable[..., None]] = {
    "mm": _mm,
    "addmm": _addmm,
    "bmm": _bmm,
    "sum": _reduction("add"),
    "mean": _reduction("add", is_mean=True),
    "amax": _reduction("maximum"),
    "amin": _reduction("minimum"),
    "var_mean": _var_mean,
    "_softmax": _softmax,
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm_backward,
    "cat": _cat,
    "stack": _stack,
    "flip": _flip,
    "constant_pad_nd": _pad,
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "gather": _gather,
    "scatter_add": _scatter_add,
    "index_select": _index_select,
    "index_add": _index_add,
    "embedding": _embedding,
    "embedding_dense_backward": _embedding_backward,
}
