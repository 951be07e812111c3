"""Ops on each value by itself: arithmetic, trigonometry and comparison."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.context import active_trace
from dualfit.graph.operations import KINDS, Op, as_operand, kind_of, kind_of_dtype
from dualfit.graph.shapes import Dims, broadcast
from dualfit.graph.tensors import EagerTensor, Tensor, Value
from dualfit.graph.trees import Tree, leaves, map_leaves
from dualfit.graph.variables import Variable
from dualfit.ops.registry import Least, public, unary


def _binary(name: str, compute: Callable[..., Any], least: Least, result: str | None = None) -> Op:
    return Op(name, compute, lambda left, right: broadcast(left, right), least, result)


def _erf(x: Array) -> Array:
    return np.reshape([math.erf(value) for value in x.flat], x.shape)


add = _binary("add", np.add, "int32")
subtract = _binary("subtract", np.subtract, "int32")
multiply = _binary("multiply", np.multiply, "int32")
divide = true_divide = _binary("divide", np.divide, "float")
floor_divide = _binary("floor_divide", np.floor_divide, "int32")
mod = _binary("mod", np.mod, "int32")
power = _binary("power", np.power, "int32")
maximum = _binary("maximum", np.maximum, "int32")
minimum = _binary("minimum", np.minimum, "int32")
arctan2 = _binary("arctan2", np.arctan2, "float")

negative = unary("negative", np.negative, "int32")
abs = absolute = unary("abs", np.abs, "int32")
sign = unary("sign", np.sign, "int32")
square = unary("square", np.square, "int32")
floor = unary("floor", np.floor, "float")
ceil = unary("ceil", np.ceil, "float")
sqrt = unary("sqrt", np.sqrt, "float")
rsqrt = unary("rsqrt", lambda x: 1 / np.sqrt(x), "float")
exp = unary("exp", np.exp, "float")
expm1 = unary("expm1", np.expm1, "float")
log = unary("log", np.log, "float")
log1p = unary("log1p", np.log1p, "float")
erf = unary("erf", _erf, "float")
sin = unary("sin", np.sin, "float")
cos = unary("cos", np.cos, "float")
tan = unary("tan", np.tan, "float")
arcsin = unary("arcsin", np.arcsin, "float")
arccos = unary("arccos", np.arccos, "float")
arctan = unary("arctan", np.arctan, "float")
sinh = unary("sinh", np.sinh, "float")
cosh = unary("cosh", np.cosh, "float")
tanh = unary("tanh", np.tanh, "float")
arcsinh = unary("arcsinh", np.arcsinh, "float")
arccosh = unary("arccosh", np.arccosh, "float")
arctanh = unary("arctanh", np.arctanh, "float")
stop_gradient = unary("stop_gradient", lambda x: x, "any")

equal = _binary("equal", np.equal, "any", "bool")
not_equal = _binary("not_equal", np.not_equal, "any", "bool")
less = _binary("less", np.less, "int32", "bool")
less_equal = _binary("less_equal", np.less_equal, "int32", "bool")
greater = _binary("greater", np.greater, "int32", "bool")
greater_equal = _binary("greater_equal", np.greater_equal, "int32", "bool")
logical_and = _binary("logical_and", np.logical_and, "bool")
logical_or = _binary("logical_or", np.logical_or, "bool")
logical_not = unary("logical_not", np.logical_not, "bool")

# Formulas for losses and update rules, which a framework can do in one pass over memory.
squared_difference = _binary("squared_difference", lambda a, b: np.square(a - b), "float")


def _with_number(*dims: Dims, by: float) -> Dims:
    if type(by) is not float:
        raise checks.refuse("by", "a float", by)
    return broadcast(*dims)


lerp = Op("lerp", lambda a, b, by: a + (b - a) * by, _with_number, "float")
add_product = Op("add_product", lambda a, b, c, by: a + by * b * c, _with_number, "float")


def _cast_rule(dims: Dims, *, dtype: str) -> Dims:
    if dtype not in KINDS:
        raise checks.refuse("dtype", f"one of {KINDS}", dtype)
    return dims


_cast = Op("cast", lambda x, dtype: x.astype(dtype), _cast_rule)
_where = Op("where", np.where, lambda test, a, b: broadcast(test, a, b), fixed=("bool",))
_round = unary("round", np.round, "float")


@public
def cast(x: Value, dtype: Any) -> Value:
    """Convert to a dtype. Within a model, every float has the model's dtype."""
    x, kind = as_operand(x), kind_of_dtype(dtype)
    if not isinstance(x, Tensor) and not active_trace():
        return np.array(x, getattr(dtype, "name", dtype)).view(EagerTensor)
    already = isinstance(x, Tensor | Variable) and kind_of(x) == kind
    return x if already else _cast(x, dtype=kind)


@public
def where(condition: Value, x1: Value = None, x2: Value = None) -> Value:
    """Take from `x1` where a condition holds, and from `x2` elsewhere."""
    if x1 is None or x2 is None:
        raise SettingError("where needs both x1 and x2, as a result's shape cannot rest on values.")
    return _where(condition, x1, x2)


@public
def cond(pred: Value, true_fn: Callable[[], Tree], false_fn: Callable[[], Tree]) -> Tree:
    """Take one function's result or the other's. On a symbolic condition, both are computed."""
    trace = active_trace()
    if not isinstance(pred, Tensor) and not (trace and isinstance(pred, Variable)):
        return true_fn() if pred else false_fn()
    before = trace and (len(trace.losses), list(map(id, trace.updates.values())))
    these, those = true_fn(), iter(leaves(false_fn()))
    if trace and before != (len(trace.losses), list(map(id, trace.updates.values()))):
        raise SettingError("cond computes both sides, so neither may call add_loss or assign.")
    return map_leaves(lambda value: where(pred, value, next(those)), these)


@public
def round(x: Value, decimals: int = 0) -> Value:
    """Round to some decimals, halves to even."""
    return _round(x) if decimals == 0 else _round(multiply(x, 10.0**decimals)) / 10.0**decimals


@public
def clip(x: Value, x_min: Value, x_max: Value) -> Value:
    """Keep values within two limits, of which either may be None."""
    x = x if x_max is None else minimum(x, x_max)
    return x if x_min is None else maximum(x, x_min)


@public
def reciprocal(x: Value) -> Value:
    """`1 / x`."""
    return divide(1.0, x)


@public
def divide_no_nan(x1: Value, x2: Value) -> Value:
    """`x1 / x2`, or 0 where `x2` is 0."""
    zero = equal(x2, 0)
    return where(zero, 0.0, divide(x1, where(zero, 1.0, x2)))


@public
def log2(x: Value) -> Value:
    """The logarithm to base 2."""
    return divide(log(x), math.log(2))


@public
def log10(x: Value) -> Value:
    """The logarithm to base 10."""
    return divide(log(x), math.log(10))


@public
def logaddexp(x1: Value, x2: Value) -> Value:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    top = stop_gradient(maximum(x1, x2))
    return top + log(exp(subtract(x1, top)) + exp(subtract(x2, top)))


@public
def logical_xor(x1: Value, x2: Value) -> Value:
    """Whether just one of two is true."""
    return not_equal(cast(x1, "bool"), cast(x2, "bool"))


@public
def isnan(x: Value) -> Value:
    """Whether each value is NaN."""
    return not_equal(x, x)


@public
def isinf(x: Value) -> Value:
    """Whether each value is infinite."""
    return equal(abs(x), math.inf)


@public
def isfinite(x: Value) -> Value:
    """Whether each value is neither NaN nor infinite."""
    return less(abs(x), math.inf)
