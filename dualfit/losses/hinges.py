"""Losses that want each output a margin of 1 beyond the boundary between classes."""

from dualfit import ops
from dualfit.graph.tensors import Value
from dualfit.losses.base import Loss, match_ranks


def _shortfalls(y_true: Value, y_pred: Value) -> Value:
    y_true, y_pred = match_ranks(y_true, y_pred)
    return ops.maximum(1 - ops.where(y_true == 0, -1.0, y_true) * y_pred, 0.0)


def hinge(y_true: Value, y_pred: Value) -> Value:
    """Each row's mean of `max(1 - target * output, 0)`. Targets are 1, and -1 or 0."""
    return ops.mean(_shortfalls(y_true, y_pred), -1)


def squared_hinge(y_true: Value, y_pred: Value) -> Value:
    """Each row's mean of `max(1 - target * output, 0) ** 2`."""
    return ops.mean(ops.square(_shortfalls(y_true, y_pred)), -1)


def categorical_hinge(y_true: Value, y_pred: Value) -> Value:
    """How far each row's right class is from leading the others by 1, for one-hot targets."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    lead = ops.sum(y_true * y_pred, -1) - ops.max((1 - y_true) * y_pred, -1)
    return ops.maximum(1 - lead, 0.0)


class Hinge(Loss):
    """`max(1 - target * output, 0)`. Targets are 1, and -1 or 0."""

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return hinge(y_true, y_pred)


class SquaredHinge(Loss):
    """`max(1 - target * output, 0) ** 2`."""

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return squared_hinge(y_true, y_pred)


class CategoricalHinge(Loss):
    """How far the right class is from leading the others by 1, for one-hot targets."""

    sums_outputs = True

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return categorical_hinge(y_true, y_pred)
