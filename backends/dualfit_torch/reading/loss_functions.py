"""torch's loss functions in ops, for a loss that dualfit does not have built in."""

from collections.abc import Callable
from typing import Any

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph.operations import kind_of
from dualfit.graph.tensors import Value
from dualfit_torch.reading.context import Context

_LOWEST_LOG = -100.0  # where torch's binary cross-entropy stops


def _reduced(values: Value, reduction: str = "mean", **legacy: Any) -> Value:
    if any(value is not None for value in legacy.values()):
        raise SettingError(f"dualfit's form of it has no {', '.join(legacy)}; use reduction alone")
    return {"mean": ops.mean, "sum": ops.sum, "none": lambda x: x}[reduction](values)


def _huber(error: Value, delta: float) -> Value:
    size = ops.abs(error)
    return ops.where(ops.less(size, delta), ops.square(error) / 2, delta * (size - delta / 2))


def _smooth_l1(c: Context, x: Value, target: Value, beta: float = 1.0, **rest: Any) -> Value:
    return _reduced(_huber(x - target, beta) / beta if beta else ops.abs(x - target), **rest)


def _binary(c: Context, x: Value, target: Value, weight: Value = None, **rest: Any) -> Value:
    def log(p: Value) -> Value:
        is_zero = ops.less_equal(p, 0)
        return ops.where(is_zero, _LOWEST_LOG, ops.log(ops.where(is_zero, 1.0, p)))

    values = -(target * log(x) + (1 - target) * log(1 - x))
    return _reduced(values if weight is None else values * weight, **rest)


def _binary_from_logits(
    c: Context, x: Value, target: Value, weight: Value = None, pos_weight: Value = None, **rest: Any
) -> Value:
    positive = target if pos_weight is None else target * pos_weight
    values = positive * ops.softplus(-x) + (1 - target) * ops.softplus(x)
    return _reduced(values if weight is None else values * weight, **rest)


def _nll(
    c: Context,
    x: Value,
    target: Value,
    weight: Value = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    **legacy: Any,
) -> Value:
    """The classes are on axis 1. A mean is over the weights of the labels that count."""
    logs = c.views.moved(x, 1, -1)
    classes, weighted = logs.shape[-1], logs if weight is None else logs * weight
    if kind_of(target) == "float":
        shares = c.views.moved(target, 1, -1) * (1 - label_smoothing) + label_smoothing / classes
        return _reduced(-ops.sum(shares * weighted, -1), reduction, **legacy)
    counts = ops.not_equal(target, ignore_index)
    labels = ops.where(counts, target, 0)
    values = -ops.take_along_axis(weighted, ops.expand_dims(labels, -1), -1)[..., 0]
    if label_smoothing:
        values = values * (1 - label_smoothing) - ops.mean(weighted, -1) * label_smoothing
    values = ops.where(counts, values, 0.0)
    if reduction != "mean":
        return _reduced(values, reduction, **legacy)
    total = ops.sum(ops.where(counts, 1.0 if weight is None else ops.take(weight, labels, 0), 0.0))
    return _reduced(values, "sum", **legacy) / total


def _cross_entropy(c: Context, x: Value, target: Value, **rest: Any) -> Value:
    return _nll(c, c.views.along(ops.log_softmax, [x], 1), target, **rest)


def _kl(
    c: Context,
    x: Value,
    target: Value,
    log_target: bool = False,
    reduction: str = "mean",
    **rest: Any,
) -> Value:
    if log_target:
        values = ops.exp(target) * (target - x)
    else:
        values = target * (ops.log(ops.where(ops.equal(target, 0), 1.0, target)) - x)
    if reduction == "batchmean":
        return _reduced(values, "sum", **rest) / ops.shape(x)[0]
    return _reduced(values, reduction, **rest)


def _poisson(
    c: Context, x: Value, target: Value, log_input: bool, full: bool, eps: float, **rest: Any
) -> Value:
    if full:
        raise SettingError("dualfit has it only without full=True, which adds a constant")
    values = ops.exp(x) - target * x if log_input else x - target * ops.log(x + eps)
    return _reduced(values, **rest)


STEPS: dict[str, Callable[..., Value]] = {
    "mse_loss": lambda c, x, target, **rest: _reduced(ops.square(x - target), **rest),
    "l1_loss": lambda c, x, target, **rest: _reduced(ops.abs(x - target), **rest),
    "huber_loss": lambda c, x, target, delta, **rest: _reduced(_huber(x - target, delta), **rest),
    "smooth_l1_loss": _smooth_l1,
    "binary_cross_entropy": _binary,
    "binary_cross_entropy_with_logits": _binary_from_logits,
    "nll_loss": _nll,
    "cross_entropy": _cross_entropy,
    "kl_div": _kl,
    "poisson_nll_loss": _poisson,
}
