"""Accuracies as functions, which give a value for each row."""

from dualfit import ops
from dualfit.graph.tensors import Value
from dualfit.losses.base import match_ranks


def _labels(y_true: Value, y_pred: Value) -> Value:
    labels = ops.cast(y_true, "int32")
    return ops.squeeze(labels, -1) if labels.ndim == ops.ndim(y_pred) else labels


def binary_accuracy(y_true: Value, y_pred: Value, threshold: float = 0.5) -> Value:
    """Each row's share of outputs that are on their target's side of `threshold`."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    return ops.mean(ops.equal(y_true, ops.greater(y_pred, threshold)), -1)


def sparse_categorical_accuracy(y_true: Value, y_pred: Value) -> Value:
    """1 for each row whose largest output is at its label, and 0 for the rest."""
    return ops.cast(ops.equal(_labels(y_true, y_pred), ops.argmax(y_pred, -1)), "float32")


def categorical_accuracy(y_true: Value, y_pred: Value) -> Value:
    """The same, for one-hot targets."""
    return sparse_categorical_accuracy(ops.argmax(y_true, -1), y_pred)


def sparse_top_k_categorical_accuracy(y_true: Value, y_pred: Value, k: int = 5) -> Value:
    """1 for each row whose label is among its `k` largest outputs, and 0 for the rest."""
    own = ops.take_along_axis(y_pred, ops.expand_dims(_labels(y_true, y_pred), -1), -1)
    return ops.cast(ops.less(ops.count_nonzero(ops.greater(y_pred, own), -1), k), "float32")


def top_k_categorical_accuracy(y_true: Value, y_pred: Value, k: int = 5) -> Value:
    """The same, for one-hot targets."""
    return sparse_top_k_categorical_accuracy(ops.argmax(y_true, -1), y_pred, k)
