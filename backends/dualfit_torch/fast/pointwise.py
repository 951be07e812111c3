"""The formula of each ATen call that acts on every value by itself, with ATen's arguments."""

import math
from collections.abc import Callable
from typing import Any

from dualfit_torch.fast import NotCompilableError
from dualfit_torch.fast.expressions import (
    Expr,
    at_least,
    at_most,
    erf,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    sigmoid,
    sqrt,
    tanh,
    value,
    where,
)


def _times(x: Any, factor: float) -> Any:
    return x if factor == 1 else value(x) * factor


def _power(x: Expr, exponent: Any) -> Any:
    if not isinstance(x, Expr) or isinstance(exponent, Expr) or exponent % 0.5 or abs(exponent) > 8:
        raise NotCompilableError("a power that is not a small multiple of a half")
    factors = [x] * int(abs(exponent)) + [sqrt(x)] * bool(exponent % 1)
    product = math.prod(factors)
    return 1.0 / product if exponent < 0 else product


def _clamp(x: Expr, min: Any = None, max: Any = None) -> Expr:
    if min is not None:
        x = maximum(x, min) if isinstance(min, Expr) else at_least(x, min)
    if max is not None:
        x = minimum(x, max) if isinstance(max, Expr) else at_most(x, max)
    return x


def _lerp(start: Expr, end: Expr, weight: Any) -> Expr:
    """Exact at both ends, as torch's is."""
    gap = end - start
    return where(abs(value(weight)) < 0.5, start + weight * gap, end - gap * (1.0 - weight))


def _elu(x: Expr, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Expr:
    return where(x > 0.0, x * scale, expm1(x * input_scale) * (alpha * scale))


def _elu_backward(
    g: Expr, alpha: float, scale: float, input_scale: float, is_result: bool, x: Expr
) -> Expr:
    below = x + alpha * scale if is_result else exp(x * input_scale) * (alpha * scale)
    return g * where(x <= 0.0, below * input_scale, float(scale))


def _softplus(x: Expr, beta: float = 1, threshold: float = 20) -> Expr:
    return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta)


def _normal_cdf(x: Expr) -> Expr:
    return (erf(x * math.sqrt(0.5)) + 1.0) * 0.5


def _gelu_backward(g: Expr, x: Expr) -> Expr:
    return g * (_normal_cdf(x) + x * exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi)))


def _unreduced(loss: Expr, reduction: int, *weights: Any) -> Expr:
    if reduction or any(weight is not None for weight in weights):
        raise NotCompilableError("a loss that is weighted or reduced")
    return loss


def _from_logits(
    x: Expr, y: Expr, weight: Any = None, pos_weight: Any = None, reduction: int = 1
) -> Expr:
    log_sigmoid = at_most(x, 0.0) - log1p(exp(-abs(x)))
    return _unreduced((1.0 - y) * x - log_sigmoid, reduction, weight, pos_weight)


def _filled(number: float) -> Callable[..., float]:
    return lambda *_, **__: number


POINTWISE: dict[str, Callable[..., Any]] = {
    # Copies and new tensors. Every store casts to the dtype of its target.
    **dict.fromkeys(("clone", "_to_copy"), lambda x, **_: x),
    **dict.fromkeys(("copy", "fill"), lambda _, source, *__: source),
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), _filled(0.0)),
    **dict.fromkeys(("empty", "empty_like", "new_empty", "new_empty_strided"), _filled(0.0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), _filled(1.0)),
    # Arithmetic
    "add": lambda a, b, alpha=1: a + _times(b, alpha),
    "sub": lambda a, b, alpha=1: a - _times(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _times(a, alpha),
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda x: -x,
    "abs": lambda x: where(x <= 0, 0 - x, x),
    **dict.fromkeys(("sgn", "sign"), lambda x: (x > 0) - (x < 0)),
    "reciprocal": lambda x: 1.0 / x,
    "sqrt": sqrt,
    "rsqrt": lambda x: 1.0 / sqrt(x),
    "pow": _power,
    "lerp": _lerp,
    "addcmul": lambda x, a, b, value=1: x + _times(a, value) * b,
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "erf": erf,
    # Choices
    "where": where,
    "masked_fill": lambda x, mask, filling: where(mask, filling, x),
    "maximum": maximum,
    "minimum": minimum,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "eq": Expr.equals,
    "ne": Expr.differs,
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "isnan": lambda x: x.differs(x),
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "logical_and": lambda a, b: Expr("bool", a) & Expr("bool", b),
    "logical_or": lambda a, b: Expr("bool", a) | Expr("bool", b),
    "logical_not": lambda x: x.equals(0),
    # Activations
    "relu": lambda x: at_least(x, 0.0),
    "threshold_backward": lambda g, x, threshold: where(x <= threshold, 0.0, g),
    "leaky_relu": lambda x, slope=0.01: where(x > 0.0, x, x * slope),
    "leaky_relu_backward": lambda g, x, slope, _: where(x > 0.0, g, g * slope),
    "tanh": tanh,
    "tanh_backward": lambda g, y: g * (1.0 - y * y),
    "sigmoid": sigmoid,
    "sigmoid_backward": lambda g, y: g * (1.0 - y) * y,
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda g, x: g * sigmoid(x) * (1.0 + x * (1.0 - sigmoid(x))),
    "gelu": lambda x: x * _normal_cdf(x),
    "gelu_backward": _gelu_backward,
    "elu": _elu,
    "elu_backward": _elu_backward,
    "softplus": _softplus,
    "softplus_backward": lambda g, x, beta, cut: where(x * beta > cut, g, g * sigmoid(x * beta)),
    # Losses
    "mse_loss": lambda x, y, reduction=1: _unreduced((x - y) * (x - y), reduction),
    "mse_loss_backward": lambda g, x, y, reduction: _unreduced(2.0 * (x - y) * g, reduction),
    "binary_cross_entropy_with_logits": _from_logits,
}
