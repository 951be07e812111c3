"""torch's functions of tensors, in dualfit's ops. Each takes a context, and torch's arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit import layers, ops
from dualfit.errors import SettingError
from dualfit.graph.operations import kind_of_dtype
from dualfit.graph.tensors import Value
from dualfit.graph.trees import Tree
from dualfit.porting.transposes import source_of
from dualfit_torch.reading import activations, noise, shaping
from dualfit_torch.reading.context import Context

Translation = Callable[..., Tree]

_ALIKE = (
    "abs negative exp expm1 log log1p log2 log10 sqrt rsqrt square sign sin cos tan sinh cosh erf "
    "floor ceil round reciprocal isnan isinf isfinite logical_not arcsin arccos arctan"
)
_UNARY = {name: getattr(ops, name) for name in _ALIKE.split()}
_UNARY |= {"neg": ops.negative, "invert": ops.logical_not, "special_erf": ops.erf}
_UNARY |= {"asin": ops.arcsin, "acos": ops.arccos, "atan": ops.arctan}
_UNARY |= {"detach": ops.stop_gradient, "data": ops.stop_gradient}


def _tied_evenly(extreme: Callable[..., Value]) -> Callable[..., Value]:
    """At a tie, torch gives each operand half of the gradient."""
    return lambda a, b: ops.where(ops.equal(a, b), ops.add(a, b) / 2, extreme(a, b))


_BINARY: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(["div", "divide", "truediv", "true_divide"], ops.divide),
    **dict.fromkeys(["rdiv", "rtruediv"], lambda a, b: ops.divide(b, a)),
    **dict.fromkeys(["floordiv", "floor_divide"], ops.floor_divide),
    **dict.fromkeys(["mod", "remainder"], ops.mod),
    **dict.fromkeys(["pow", "ipow"], ops.power),
    "rsub": lambda a, b: ops.subtract(b, a),
    "rpow": lambda a, b: ops.power(b, a),
    "maximum": _tied_evenly(ops.maximum),
    "minimum": _tied_evenly(ops.minimum),
    "atan2": ops.arctan2,
    "logaddexp": ops.logaddexp,
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
    **dict.fromkeys(["and", "logical_and"], ops.logical_and),
    **dict.fromkeys(["or", "logical_or"], ops.logical_or),
}


def _unary(function: Callable[..., Value]) -> Translation:
    return lambda c, x: c.views.pointwise(function, x)


def _binary(function: Callable[..., Value]) -> Translation:
    return lambda c, x, other: c.views.pointwise(function, x, other)


def _scaled(function: Callable[..., Value]) -> Translation:
    def apply(c: Context, x: Value, other: Value, *, alpha: float = 1) -> Value:
        return c.views.pointwise(function, x, other if alpha == 1 else ops.multiply(other, alpha))

    return apply


def _multiply(c: Context, x: Value, other: Value) -> Value:
    for factor, gate in ((x, other), (other, x)):  # x * sigmoid(x) is an activation
        source, order = source_of(gate)
        node = getattr(source, "node", None)
        is_sigmoid = node and getattr(node.operation, "activation", None) == "sigmoid"
        if node and is_sigmoid and c.views.transposed(node.args[0], order) is factor:
            return activations.apply(c, layers.Activation("silu"), factor)
    return c.views.pointwise(ops.multiply, x, other)


def _clamp(c: Context, x: Value, min: Value = None, max: Value = None) -> Value:
    """At a limit, the gradient still passes."""
    for limit, beyond in ((min, ops.less), (max, ops.greater)):
        if limit is not None:
            x = c.views.pointwise(lambda x, end, f=beyond: ops.where(f(x, end), end, x), x, limit)
    return x


def _where(c: Context, *operands: Value) -> Value:
    if len(operands) != 3:
        raise SettingError("the shape of its result depends on the data; give it both values")
    # As a method it has the condition second.
    if kind_of_dtype(getattr(operands[0], "dtype", float)) != "bool":
        operands = (operands[1], operands[0], operands[2])
    return c.views.pointwise(ops.where, *operands)


def _cast(c: Context, x: Value, *_: Any, **__: Any) -> Value:
    """Give a tensor the kind that the step's result has. Every float is the model's."""
    dtype = c.step.outputs.dtype
    if dtype not in ("float32", "float64", "int64", "int32", "bool"):
        raise SettingError(f"dualfit has no {dtype}; remove the cast")
    if kind_of_dtype(dtype) == kind_of_dtype(x.dtype):
        return x
    return c.views.pointwise(lambda x: ops.cast(x, dtype), x)


def _reduction(function: Callable[..., Value]) -> Translation:
    def apply(c: Context, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
        return c.views.reduced(function, x, None if dim in ((), []) else dim, keepdim)

    return apply


def _extreme(name: str) -> Translation:
    def apply(c: Context, x: Value, dim: Any = None, keepdim: bool = False) -> Tree:
        if hasattr(dim, "shape"):
            return c.views.pointwise(_BINARY[f"{name}imum"], x, dim)
        if dim is None:
            return getattr(ops, name)(x)
        find = getattr(ops, f"arg{name}")

        def first_extreme(x: Value, axis: tuple[int], keepdims: bool) -> Value:
            """At a tie, torch gives the gradient to one place alone."""
            found = ops.take_along_axis(x, find(x, axis[0], True), axis[0])
            return found if keepdims else ops.squeeze(found, axis[0])

        return c.views.reduced(first_extreme, x, dim, keepdim), find(x, dim, keepdim)

    return apply


def _variance(c: Context, x: Value, dim: Any = None, *flags: bool, **settings: Any) -> Value:
    settings |= dict(zip(("unbiased", "keepdim"), flags, strict=False))
    if isinstance(dim, bool):
        dim, settings["unbiased"] = None, dim
    correction = settings.get("correction", int(settings.get("unbiased", True)))
    variance = c.views.reduced(ops.var, x, dim, settings.get("keepdim", False))
    count = ops.cast(ops.size(x), "float64") / ops.size(variance)
    return variance * (count / (count - correction)) if correction else variance


def _norm(c: Context, x: Value, p: Any = None, dim: Any = None, keepdim: bool = False) -> Value:
    if p == 1:
        return c.views.reduced(ops.sum, c.views.pointwise(ops.abs, x), dim, keepdim)
    if p not in (None, 2, "fro"):
        raise SettingError(f"dualfit has no norm of order {p}; write it with abs, pow and sum")
    return c.views.pointwise(
        _root, c.views.reduced(ops.sum, c.views.pointwise(ops.square, x), dim, keepdim)
    )


def _root(squares: Value) -> Value:
    """At 0, torch gives a norm or a deviation no gradient, where a root's is infinite."""
    is_zero = ops.equal(squares, 0)
    return ops.where(is_zero, 0.0, ops.sqrt(ops.where(is_zero, 1.0, squares)))


def _vector_norm(
    c: Context, x: Value, ord: Any = None, dim: Any = None, keepdim: bool = False
) -> Value:
    axes = x.ndim if dim is None else np.size(dim)
    if c.step.name == "linalg_norm" and ord not in (None, "fro") and axes > 1:
        raise SettingError("dualfit has only the Frobenius norm of a matrix")
    return _norm(c, x, ord, dim, keepdim)


def _normalize(c: Context, x: Value, p: float = 2, dim: Any = 1, eps: float = 1e-12) -> Value:
    return c.views.pointwise(ops.divide, x, _clamp(c, _norm(c, x, p, dim, True), eps))


def _cosine_similarity(c: Context, x1: Value, x2: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    return ops.sum(_normalize(c, x1, 2, dim, eps) * _normalize(c, x2, 2, dim, eps), dim)


def _pairwise_distance(
    c: Context, x1: Value, x2: Value, p: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> Value:
    return _norm(c, x1 - x2 + eps, p, -1, keepdim)


def _weight_norm(c: Context, direction: Value, length: Value, dim: int = 0) -> Value:
    others = [axis for axis in range(direction.ndim) if axis != dim]
    return direction * (length / _norm(c, direction, 2, others, True))


def _einsum(c: Context, equation: str, *operands: Any) -> Value:
    listed = operands[0] if isinstance(operands[0], list | tuple) else operands
    return ops.einsum(equation.replace(" ", ""), *listed)


STEPS: dict[str, Translation] = {
    **activations.STEPS,
    **shaping.STEPS,
    **noise.STEPS,
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    **dict.fromkeys(["mul", "multiply", "rmul"], _multiply),
    **dict.fromkeys(["add", "radd"], _scaled(ops.add)),
    **dict.fromkeys(["sub", "subtract"], _scaled(ops.subtract)),
    **dict.fromkeys(["clamp", "clip"], _clamp),
    "clamp_min": lambda c, x, min: _clamp(c, x, min),
    "clamp_max": lambda c, x, max: _clamp(c, x, None, max),
    "where": _where,
    "masked_fill": lambda c, x, mask, value: c.views.pointwise(ops.where, mask, value, x),
    "lerp": lambda c, x, end, weight: c.views.pointwise(
        lambda a, b, by: a + (b - a) * by, x, end, weight
    ),
    **dict.fromkeys(["to", "type", "type_as", "float", "double", "long", "int", "bool"], _cast),
    **dict.fromkeys(["contiguous", "clone", "cpu", "cuda", "pos"], lambda c, x: x),
    **{name: _reduction(getattr(ops, name)) for name in ("sum", "mean", "logsumexp", "any", "all")},
    **{f"a{name}": _reduction(getattr(ops, name)) for name in ("max", "min")},
    **{name: _extreme(name) for name in ("max", "min")},
    "prod": lambda c, x, dim=None, keepdim=False: ops.prod(x, dim, keepdim),
    "argmax": lambda c, x, dim=None, keepdim=False: ops.argmax(x, dim, keepdim),
    "argmin": lambda c, x, dim=None, keepdim=False: ops.argmin(x, dim, keepdim),
    "cumsum": lambda c, x, dim: c.views.along(ops.cumsum, [x], dim),
    "var": _variance,
    "std": lambda c, x, *args, **kwargs: _root(_variance(c, x, *args, **kwargs)),
    "norm": _norm,
    **dict.fromkeys(["linalg_norm", "linalg_vector_norm"], _vector_norm),
    "normalize": _normalize,
    "weight_norm": _weight_norm,
    "pairwise_distance": _pairwise_distance,
    "cosine_similarity": _cosine_similarity,
    **dict.fromkeys(["matmul", "mm", "bmm", "mv"], lambda c, x, other: ops.matmul(x, other)),
    "einsum": _einsum,
    "one_hot": lambda c, x, num_classes: ops.one_hot(x, num_classes, dtype="int64"),
    "tril": lambda c, x, diagonal=0: ops.tril(x, diagonal),
    "triu": lambda c, x, diagonal=0: ops.triu(x, diagonal),
}
