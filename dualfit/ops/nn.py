"""Activations and cross-entropies."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.context import active_trace
from dualfit.graph.operations import Op
from dualfit.graph.shapes import Dims, broadcast, check_axis, same_length
from dualfit.graph.tensors import Tensor, Value
from dualfit.ops import elementwise as each
from dualfit.ops import reductions, shaping
from dualfit.ops.registry import along_unknown_axis, public, rank_of, unary

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
EPSILON = 1e-7  # how near Keras lets a probability come to 0 or 1


def _softplus(x: Array) -> Any:
    return np.logaddexp(x, 0)


def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _log_softmax(x: Array, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _elu(x: Array, alpha: float) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def _bounded_relu(x: Array, ceiling: float | None, slope: float, threshold: float) -> Any:
    above = x if ceiling is None else np.minimum(x, ceiling)
    return np.where(x > threshold, above, slope * (x - threshold))


def _with_numbers(*names: str) -> Callable[..., Dims]:
    def rule(dims: Dims, **numbers: float | None) -> Dims:
        if numbers.keys() != set(names):
            raise checks.refuse("Its settings", " and ".join(names), numbers)
        for name, number in numbers.items():
            if type(number) is not float and (name, number) != ("ceiling", None):
                raise checks.refuse(name, "a float", number)
        return dims

    return rule


def _along_one_axis(name: str, compute: Callable[..., Any]) -> Op:
    return Op(name, compute, shaping.same_along, "float", mixes=along_unknown_axis)


def _labels_rule(logits: Dims, labels: Dims) -> Dims:
    if len(logits) != len(labels) + 1:
        raise checks.refuse("The labels' shape", f"{logits[:-1]}", labels)
    return tuple(same_length(pair) for pair in zip(logits, labels, strict=False))


def _from_labels(logits: Array, labels: Array) -> Any:
    return -np.take_along_axis(_log_softmax(logits, -1), labels[..., None], -1)[..., 0]


relu = unary("relu", lambda x: np.maximum(x, 0), "float")
sigmoid = unary("sigmoid", _sigmoid, "float")
softplus = unary("softplus", _softplus, "float")
silu = swish = unary("silu", lambda x: x * _sigmoid(x), "float")
selu = unary("selu", lambda x: SELU_SCALE * _elu(x, SELU_ALPHA), "float")
_gelu = unary("gelu", lambda x: x / 2 * (1 + each.erf.compute(x * math.sqrt(0.5))), "float")
_elu_op = Op("elu", _elu, _with_numbers("alpha"), "float")
_leaky_relu = Op(
    "leaky_relu", lambda x, slope: np.where(x > 0, x, slope * x), _with_numbers("slope"), "float"
)
bounded_relu = Op(
    "bounded_relu", _bounded_relu, _with_numbers("ceiling", "slope", "threshold"), "float"
)
_softmax = _along_one_axis("softmax", lambda x, axis: np.exp(_log_softmax(x, axis)))
_log_softmax_op = _along_one_axis("log_softmax", _log_softmax)
_binary_from_logits = Op(
    "binary_from_logits",
    lambda logits, y: np.maximum(logits, 0) - logits * y + _softplus(-np.abs(logits)),
    lambda logits, y: broadcast(logits, y),
    "float",
)
_sparse_from_logits = Op(
    "sparse_from_logits", _from_labels, _labels_rule, "float", fixed=(None, "int64")
)


@public
def gelu(x: Value, approximate: bool = True) -> Value:
    """`x` times the normal distribution function; or if `approximate`, its form in tanh."""
    if not approximate:
        return _gelu(x)
    inner = each.add(x, each.power(x, 3) * 0.044715) * math.sqrt(2 / math.pi)
    return each.multiply(x, 0.5) * (1 + each.tanh(inner))


@public
def elu(x: Value, alpha: float = 1.0) -> Value:
    """`x` above 0, and `alpha * (exp(x) - 1)` below."""
    return _elu_op(x, alpha=checks.real("alpha", alpha))


@public
def leaky_relu(x: Value, negative_slope: float = 0.2) -> Value:
    """`x` above 0, and `negative_slope * x` below."""
    return _leaky_relu(x, slope=checks.real("negative_slope", negative_slope))


@public
def relu6(x: Value) -> Value:
    """`x`, kept from 0 to 6."""
    return each.where(each.greater_equal(x, 6.0), 6.0, relu(x))  # at 6 it has no slope


@public
def hard_sigmoid(x: Value) -> Value:
    """A straight line from 0 at -3 to 1 at 3."""
    return relu6(each.add(x, 3.0)) / 6


@public
def hard_silu(x: Value) -> Value:
    """`x * hard_sigmoid(x)`."""
    return each.multiply(x, hard_sigmoid(x))


@public
def softsign(x: Value) -> Value:
    """`x / (1 + abs(x))`."""
    return each.divide(x, each.abs(x) + 1)


@public
def log_sigmoid(x: Value) -> Value:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(each.negative(x))


@public
def softmax(x: Value, axis: Any = -1) -> Value:
    """Turn values into probabilities that sum to 1 along an axis, or over several."""
    if not isinstance(axis, int):
        return each.exp(log_softmax(x, axis))
    return _softmax(x, axis=check_axis(axis, rank_of(x)))


@public
def log_softmax(x: Value, axis: Any = -1) -> Value:
    """`log(softmax(x))`, without underflow."""
    if not isinstance(axis, int):
        return each.subtract(x, reductions.logsumexp(x, axis, True))
    return _log_softmax_op(x, axis=check_axis(axis, rank_of(x)))


def logits_behind(output: Value) -> tuple[str, Value] | None:
    """If probabilities come straight from a sigmoid or a softmax, return its name and its input.

    A cross-entropy of those logits is exact at any size. Changes of shape between are redone.
    """
    node = output.node if isinstance(output, Tensor) else None
    if node is None or not isinstance(node.operation, Op):
        return None
    name = node.operation.name
    if name == "sigmoid" or (name == "softmax" and node.kwargs["axis"] == output.ndim - 1):
        return name, node.args[0]
    moves = name in ("reshape", "squeeze", "expand_dims", "slice", "select")
    if moves and (found := logits_behind(node.args[0])) and found[0] == "sigmoid":
        return "sigmoid", node.operation(found[1], **node.kwargs)
    return None


class Deferred(Op):
    """A cross-entropy that stays one node where users' code is traced by itself, as for a file.

    There it cannot see whether its probabilities will come straight from a sigmoid or a softmax.
    """

    def __call__(self, *args: Value, **settings: Any) -> Value:
        return (
            super().__call__(*args, **settings) if _is_alone() else self.compute(*args, **settings)
        )


def _is_alone() -> bool:
    trace = active_trace()
    return trace is not None and trace.layer_nodes is not None


def _must_wait(output: Value, axis: int = -1) -> bool:
    last = axis in (-1, rank_of(output) - 1)
    return _is_alone() and last and isinstance(output, Tensor)


def _as_logits(output: Value, from_logits: bool, axis: int = -1) -> tuple[Value, bool]:
    """Take the logits behind some probabilities, as Keras does, whatever it was told they are."""
    last = axis in (-1, rank_of(output) - 1)
    found = logits_behind(output) if last else None
    return (found[1], True) if found else (output, from_logits)


@public
def binary_crossentropy(target: Value, output: Value, from_logits: bool = False) -> Value:
    """`-log` of the probability given to each yes-or-no target."""
    if _must_wait(output):
        return _binary_later(target, output, from_logits=bool(from_logits))
    output, from_logits = _as_logits(output, from_logits)
    if from_logits:
        return _binary_from_logits(output, target)
    p = each.clip(output, EPSILON, 1 - EPSILON)
    return -(each.multiply(target, each.log(p)) + each.subtract(1, target) * each.log(1 - p))


@public
def categorical_crossentropy(
    target: Value, output: Value, from_logits: bool = False, axis: int = -1
) -> Value:
    """`-sum(target * log(probability))` along the axis of classes."""
    if _must_wait(output, axis):
        return _categorical_later(target, output, from_logits=bool(from_logits))
    output, from_logits = _as_logits(output, from_logits, axis)
    if from_logits:
        logs = log_softmax(output, axis)
    else:
        shares = each.divide(output, reductions.sum(output, axis, True))
        logs = each.log(each.clip(shares, EPSILON, 1 - EPSILON))
    return -reductions.sum(each.multiply(target, logs), axis)


@public
def sparse_categorical_crossentropy(
    target: Value, output: Value, from_logits: bool = False, axis: int = -1
) -> Value:
    """`-log(probability[label])`, for labels 0, 1, 2 and so on."""
    if _must_wait(output, axis):
        return _sparse_later(target, output, from_logits=bool(from_logits))
    output, from_logits = _as_logits(output, from_logits, axis)
    logits = output if from_logits else each.log(each.clip(output, EPSILON, 1 - EPSILON))
    if rank_of(target) == rank_of(output):
        target = shaping.squeeze(target, axis)
    return _sparse_from_logits(shaping.moveaxis(logits, axis, -1), target)


def _deferred(function: Any, rule: Callable[[Dims, Dims], Dims]) -> Op:
    return Deferred(
        function.__name__, function, lambda y, p, from_logits=False: rule(y, p), "float"
    )


_binary_later = _deferred(binary_crossentropy, lambda y, p: broadcast(y, p))
_categorical_later = _deferred(categorical_crossentropy, lambda y, p: broadcast(y, p)[:-1])
_sparse_later = _deferred(sparse_categorical_crossentropy, lambda y, p: p[:-1])
