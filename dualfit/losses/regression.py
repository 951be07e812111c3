"""Losses for outputs that are numbers."""

import dataclasses
import math
from typing import Any

from dualfit import ops
from dualfit.graph.checks import Axes, Axis, NonNegative, Positive
from dualfit.graph.tensors import Value
from dualfit.losses.base import Loss, match_ranks
from dualfit.ops.elementwise import squared_difference
from dualfit.ops.nn import EPSILON


def mean_squared_error(y_true: Value, y_pred: Value) -> Value:
    """Each row's mean of `(output - target) ** 2`."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    return ops.mean(squared_difference(y_pred, y_true), -1)


def mean_absolute_error(y_true: Value, y_pred: Value) -> Value:
    """Each row's mean of `abs(output - target)`."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    return ops.mean(ops.abs(y_pred - y_true), -1)


def huber(y_true: Value, y_pred: Value, delta: float = 1.0) -> Value:
    """Each row's mean of half the squared error up to `delta`, and a straight line beyond."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    error = ops.abs(y_pred - y_true)
    near = ops.minimum(error, delta)
    return ops.mean(near * (error - near * 0.5), -1)


def mean_absolute_percentage_error(y_true: Value, y_pred: Value) -> Value:
    """Each row's mean of `100 * abs(output - target) / abs(target)`."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    return 100 * ops.mean(ops.abs(y_pred - y_true) / ops.maximum(ops.abs(y_true), EPSILON), -1)


def mean_squared_logarithmic_error(y_true: Value, y_pred: Value) -> Value:
    """Each row's mean of `(log(1 + output) - log(1 + target)) ** 2`. Below 0 counts as 0."""
    logs = [ops.log1p(ops.maximum(values, EPSILON)) for values in match_ranks(y_true, y_pred)]
    return mean_squared_error(*logs)


def log_cosh(y_true: Value, y_pred: Value) -> Value:
    """Each row's mean of `log(cosh(output - target))`."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    error = y_pred - y_true
    return ops.mean(error + ops.softplus(-2 * error) - math.log(2), -1)


def cosine_similarity(y_true: Value, y_pred: Value, axis: int = -1) -> Value:
    """Minus the cosine of the angle between each row's outputs and its targets."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    return -ops.sum(ops.normalize(y_true, axis) * ops.normalize(y_pred, axis), axis)


def tversky(
    y_true: Value, y_pred: Value, alpha: float = 0.5, beta: float = 0.5, axis: Any = None
) -> Value:
    """One less the overlap of two masks, over the whole batch or along `axis`.

    `alpha` weighs false positives, and `beta` false negatives.
    """
    y_true, y_pred = match_ranks(y_true, y_pred)
    both = ops.sum(y_true * y_pred, axis)
    wrong = alpha * (ops.sum(y_pred, axis) - both) + beta * (ops.sum(y_true, axis) - both)
    return 1 - both / (both + wrong + EPSILON)


def dice(y_true: Value, y_pred: Value, axis: Any = None) -> Value:
    """`1 - 2 * sum(target * output) / (sum(target) + sum(output))`, over the batch or `axis`."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    return 1 - 2 * ops.sum(y_true * y_pred, axis) / (ops.sum(y_true + y_pred, axis) + EPSILON)


class MeanSquaredError(Loss):
    """`(output - target) ** 2`. Also `"mse"`."""

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return mean_squared_error(y_true, y_pred)


class MeanAbsoluteError(Loss):
    """`abs(output - target)`. Also `"mae"`."""

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return mean_absolute_error(y_true, y_pred)


class Huber(Loss):
    """Half the squared error up to `delta`, and a straight line beyond."""

    delta: Positive = 1.0

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return huber(y_true, y_pred, self.delta)


class MeanAbsolutePercentageError(Loss):
    """`100 * abs(output - target) / abs(target)`. Also `"mape"`."""

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return mean_absolute_percentage_error(y_true, y_pred)


class MeanSquaredLogarithmicError(Loss):
    """`(log(1 + output) - log(1 + target)) ** 2`. Also `"msle"`."""

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return mean_squared_logarithmic_error(y_true, y_pred)


class LogCosh(Loss):
    """`log(cosh(output - target))`: half the square of a small error, and a large one's size."""

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return log_cosh(y_true, y_pred)


class CosineSimilarity(Loss):
    """Minus the cosine of the angle between outputs and targets, so -1 at best."""

    axis: Axis = -1

    is_zero_at_best = False
    sums_outputs = True

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return cosine_similarity(y_true, y_pred, self.axis)


class Dice(Loss):
    """One less the overlap of two masks: over the whole batch, or along `axis`."""

    axis: Axes | None = dataclasses.field(default=None, kw_only=True)

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return dice(y_true, y_pred, self.axis)


class Tversky(Loss):
    """`Dice`, with a weight for false positives (`alpha`) and for false negatives (`beta`)."""

    alpha: NonNegative = 0.5
    beta: NonNegative = 0.5
    axis: Axes | None = dataclasses.field(default=None, kw_only=True)

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return tversky(y_true, y_pred, self.alpha, self.beta, self.axis)
