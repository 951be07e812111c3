"""Ops that work along axes: sums, extremes, norms, running totals and sorting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit.graph import checks
from dualfit.graph.operations import Op, as_operand, dims_of, kind_of
from dualfit.graph.shapes import Dims, check_axes, check_axis
from dualfit.graph.tensors import Value
from dualfit.ops import elementwise as each
from dualfit.ops import shaping
from dualfit.ops.registry import Least, along_unknown_axis, public, rank_of

Axes = Any  # an axis, several, or None for all


def _reduce_rule(dims: Dims, *, axis: tuple[int, ...], keepdims: bool) -> Dims:
    if not axis or check_axes(axis, len(dims)) != axis:
        raise checks.refuse("axis", "a tuple of axes", axis)
    if checks.flag("keepdims", keepdims):
        return tuple(1 if place in axis else length for place, length in enumerate(dims))
    return tuple(length for place, length in enumerate(dims) if place not in axis)


def _pick_rule(dims: Dims, *, axis: int) -> Dims:
    return _reduce_rule(dims, axis=(axis,), keepdims=False)


def _reduction(name: str, compute: Callable[..., Any], least: Least) -> Callable[..., Value]:
    op = Op(name, compute, _reduce_rule, least)

    def reduce(x: Value, axis: Axes, keepdims: bool) -> Value:
        x = as_operand(x)
        dims = dims_of(x)
        axes = check_axes(axis, len(dims))
        if not axes:
            return op(shaping.expand_dims(x, -1), axis=(len(dims),), keepdims=False)
        if kind_of(x) == "float" and math.prod(dims[place] == 1 for place in axes):
            return x if keepdims else shaping.squeeze(x, axes)  # which costs a backend nothing
        return op(x, axis=axes, keepdims=bool(keepdims))

    return reduce


_sum = _reduction("sum", np.sum, "int32")
_mean = _reduction("mean", np.mean, "float")
_max = _reduction("max", np.max, "int32")
_min = _reduction("min", np.min, "int32")
_prod = Op("prod", np.prod, _pick_rule, "int32")
_argmax = Op("argmax", np.argmax, _pick_rule, "int32", "int32")
_argmin = Op("argmin", np.argmin, _pick_rule, "int32", "int32")
_cumsum = Op("cumsum", np.cumsum, shaping.same_along, "int32", mixes=along_unknown_axis)
_sort = Op("sort", np.sort, shaping.same_along, "int32", mixes=along_unknown_axis)


@public
def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The sum along some axes: by default, all."""
    return _sum(x, axis, keepdims)


@public
def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The mean along some axes: by default, all."""
    return _mean(x, axis, keepdims)


@public
def max(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The largest value along some axes: by default, all."""
    return _max(x, axis, keepdims)


@public
def min(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The smallest value along some axes: by default, all."""
    return _min(x, axis, keepdims)


amax, amin = max, min


@public
def prod(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The product along some axes: by default, all."""
    axes = check_axes(axis, rank_of(x))
    for place in sorted(axes, reverse=True):
        x = _prod(x, axis=place)
    return shaping.expand_dims(x, axes) if keepdims else x


@public
def count_nonzero(x: Value, axis: Axes = None) -> Value:
    """How many values are not 0."""
    return sum(each.not_equal(x, False), axis)


@public
def any(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Whether any value is true."""
    return sum(each.cast(x, "bool"), axis, keepdims) > 0


@public
def all(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """Whether every value is true."""
    return each.logical_not(any(each.logical_not(x), axis, keepdims))


def _place_of(op: Op, x: Value, axis: int | None, keepdims: bool) -> Value:
    if axis is None:
        found = op(shaping.ravel(x), axis=0)
    else:
        found = op(x, axis=check_axis(axis, rank_of(x)))
    return shaping.expand_dims(found, check_axes(axis, rank_of(x))) if keepdims else found


@public
def argmax(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """The place of the first largest value."""
    return _place_of(_argmax, x, axis, keepdims)


@public
def argmin(x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    """The place of the first smallest value."""
    return _place_of(_argmin, x, axis, keepdims)


@public
def var(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The variance, over the number of values."""
    return mean(each.square(each.subtract(x, mean(x, axis, True))), axis, keepdims)


@public
def std(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """The standard deviation, over the number of values."""
    variance = var(x, axis, keepdims)
    flat = each.equal(variance, 0)  # there the root has no slope, and Keras takes 0
    return each.where(flat, 0.0, each.sqrt(each.where(flat, 1.0, variance)))


@public
def moments(x: Value, axes: Axes, keepdims: bool = False) -> tuple[Value, Value]:
    """The mean and the variance."""
    return mean(x, axes, keepdims), var(x, axes, keepdims)


@public
def logsumexp(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """`log(sum(exp(x)))`, without overflow."""
    top = each.stop_gradient(max(x, axis, True))
    top = each.where(each.isfinite(top), top, 0.0)
    total = each.log(sum(each.exp(each.subtract(x, top)), axis, True)) + top
    return total if keepdims else shaping.squeeze(total, check_axes(axis, rank_of(x)))


@public
def norm(x: Value, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Value:
    """A vector's norm of some order, by default 2; or a matrix's Frobenius norm."""
    vector = len(check_axes(axis, rank_of(x))) == 1
    if ord in (None, "fro") or (vector and ord == 2):
        return each.sqrt(sum(each.square(x), axis, keepdims))
    if not vector or isinstance(ord, str) or ord <= 0:
        raise checks.refuse("ord", "above 0 for one axis, and None or 'fro' for more", ord)
    sizes = each.abs(each.cast(x, "float32") if kind_of(as_operand(x)) != "float" else x)
    if ord == math.inf:
        return max(sizes, axis, keepdims)
    return sum(sizes, axis, keepdims) if ord == 1 else sum(sizes**ord, axis, keepdims) ** (1 / ord)


@public
def normalize(x: Value, axis: Axes = -1, order: int = 2, epsilon: float | None = None) -> Value:
    """Divide by the norm along an axis, or by `epsilon` (1e-7) if that is larger."""
    epsilon = 1e-7 if epsilon is None else epsilon
    if order != 2:
        return each.divide(x, each.maximum(norm(x, order, axis, True), epsilon))
    return each.multiply(x, each.rsqrt(each.maximum(sum(each.square(x), axis, True), epsilon**2)))


@public
def cumsum(x: Value, axis: int | None = None) -> Value:
    """Running totals along an axis, or over all the values."""
    x = shaping.ravel(x) if axis is None else x
    return _cumsum(x, axis=check_axis(axis or 0, rank_of(x)))


@public
def sort(x: Value, axis: int | None = -1) -> Value:
    """The values in rising order along an axis."""
    x = shaping.ravel(x) if axis is None else x
    return _sort(x, axis=check_axis(axis or 0, rank_of(x)))
