"""Losses for outputs that are probabilities, logits or rates."""

import dataclasses
from typing import Annotated, Any

from dualfit import ops
from dualfit.graph import checks
from dualfit.graph.checks import Constants, Flag, NonNegative, Proportion
from dualfit.graph.tensors import Value
from dualfit.losses.base import Loss, match_ranks
from dualfit.ops.nn import EPSILON


def binary_crossentropy(
    y_true: Value,
    y_pred: Value,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Value:
    """Each row's mean of `-log` of the probability given to its yes-or-no targets."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    if label_smoothing:
        y_true = y_true * (1 - label_smoothing) + label_smoothing / 2
    return ops.mean(ops.binary_crossentropy(y_true, y_pred, from_logits), axis)


def categorical_crossentropy(
    y_true: Value,
    y_pred: Value,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Value:
    """Each row's `-sum(target * log(probability))`, for one-hot targets."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    if label_smoothing:
        y_true = y_true * (1 - label_smoothing) + label_smoothing / y_pred.shape[axis]
    return ops.categorical_crossentropy(y_true, y_pred, from_logits, axis)


def sparse_categorical_crossentropy(
    y_true: Value,
    y_pred: Value,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
) -> Value:
    """Each row's `-log(probability[label])`, for labels 0, 1, 2 and so on; 0 for `ignore_class`."""
    if ignore_class is None:
        return ops.sparse_categorical_crossentropy(y_true, y_pred, from_logits, axis)
    labels = _labels(y_true, y_pred)
    counts = ops.not_equal(labels, ignore_class)
    found = ops.sparse_categorical_crossentropy(
        ops.where(counts, labels, 0), y_pred, from_logits, axis
    )
    return ops.where(counts, found, 0.0)


def _labels(y_true: Value, y_pred: Value) -> Value:
    return ops.squeeze(y_true, -1) if ops.ndim(y_true) == ops.ndim(y_pred) else y_true


def binary_focal_crossentropy(
    y_true: Value,
    y_pred: Value,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Value:
    """Binary cross-entropy, each value times `(1 - p) ** gamma`, where p is given to its target."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    y_true = y_true * (1 - label_smoothing) + label_smoothing / 2
    y_pred = ops.sigmoid(y_pred) if from_logits else y_pred
    missed = y_true + y_pred - 2 * y_true * y_pred
    values = missed**gamma * ops.binary_crossentropy(y_true, y_pred)
    if apply_class_balancing:
        values = values * (y_true * alpha + (1 - y_true) * (1 - alpha))
    return ops.mean(values, axis)


def categorical_focal_crossentropy(
    y_true: Value,
    y_pred: Value,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Value:
    """Each row's `-sum(alpha * (1 - p) ** gamma * target * log(p))`, for one-hot targets."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    y_true = y_true * (1 - label_smoothing) + label_smoothing / y_pred.shape[axis]
    y_pred = ops.softmax(y_pred, axis) if from_logits else y_pred
    shares = ops.clip(y_pred / ops.sum(y_pred, axis, True), EPSILON, 1 - EPSILON)
    factors = ops.multiply((1 - shares) ** gamma, alpha)
    return -ops.sum(factors * y_true * ops.log(shares), axis)


def kl_divergence(y_true: Value, y_pred: Value) -> Value:
    """Each row's `sum(target * log(target / output))`, for two distributions."""
    y_true, y_pred = (ops.clip(each, EPSILON, 1.0) for each in match_ranks(y_true, y_pred))
    return ops.sum(y_true * ops.log(y_true / y_pred), -1)


def poisson(y_true: Value, y_pred: Value) -> Value:
    """Each row's mean of `output - target * log(output)`, for counts and their expected values."""
    y_true, y_pred = match_ranks(y_true, y_pred)
    return ops.mean(y_pred - y_true * ops.log(y_pred + EPSILON), -1)


class Crossentropy(Loss, abstract=True):
    """Behind a sigmoid or a softmax these work on its logits, so they are exact at any size."""

    from_logits: Flag = False
    label_smoothing: Proportion = 0.0


class BinaryCrossentropy(Crossentropy):
    """For yes-or-no outputs, with targets from 0 to 1."""

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return binary_crossentropy(y_true, y_pred, self.from_logits, self.label_smoothing)


class CategoricalCrossentropy(Crossentropy):
    """For one class a row, with one-hot targets: `-sum(target * log(probability))`."""

    sums_outputs = True

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return categorical_crossentropy(y_true, y_pred, self.from_logits, self.label_smoothing)


class SparseCategoricalCrossentropy(Crossentropy):
    """For one class a row, with labels 0, 1, 2 and so on: `-log(probability[label])`.

    The label `ignore_class`, such as -1 for padding, is left out as a masked step is.
    """

    ignore_class: Annotated[int, checks.whole(-(2**31), 2**31)] | None = None
    label_smoothing: Proportion = dataclasses.field(default=0.0, kw_only=True)

    sums_outputs = True

    def counted(self, y_true: Value, y_pred: Value, mask: Value) -> Value:
        if self.ignore_class is None:
            return mask
        counts = ops.not_equal(_labels(y_true, y_pred), self.ignore_class)
        return counts if mask is None or mask.ndim != counts.ndim else ops.logical_and(mask, counts)

    def call(self, y_true: Value, y_pred: Value) -> Value:
        if not self.label_smoothing:
            return sparse_categorical_crossentropy(
                y_true, y_pred, self.from_logits, self.ignore_class
            )
        one_hot = ops.one_hot(_labels(y_true, y_pred), y_pred.shape[-1])
        return categorical_crossentropy(one_hot, y_pred, self.from_logits, self.label_smoothing)


Categorical = CategoricalCrossentropy | SparseCategoricalCrossentropy


class BinaryFocalCrossentropy(Loss):
    """Binary cross-entropy that counts easy rows for less, the more so the larger `gamma`.

    With `apply_class_balancing`, a yes weighs `alpha` and a no `1 - alpha`.
    """

    apply_class_balancing: Flag = False
    alpha: Proportion = 0.25
    gamma: NonNegative = 2.0
    from_logits: Flag = False
    label_smoothing: Proportion = 0.0

    def call(self, y_true: Value, y_pred: Value) -> Value:
        settings = (self.apply_class_balancing, self.alpha, self.gamma)
        return binary_focal_crossentropy(
            y_true, y_pred, *settings, self.from_logits, self.label_smoothing
        )


class CategoricalFocalCrossentropy(Loss):
    """Cross-entropy that counts easy rows for less. `alpha` may list a weight for each class."""

    alpha: Constants = 0.25
    gamma: NonNegative = 2.0
    from_logits: Flag = False
    label_smoothing: Proportion = 0.0

    sums_outputs = True

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return categorical_focal_crossentropy(
            y_true, y_pred, self.alpha, self.gamma, self.from_logits, self.label_smoothing
        )


class KLDivergence(Loss):
    """`sum(target * log(target / output))`, for two distributions. Also `"kld"`."""

    sums_outputs = True

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return kl_divergence(y_true, y_pred)


class Poisson(Loss):
    """`output - target * log(output)`, for counts. The outputs must be above 0."""

    is_zero_at_best = False

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return poisson(y_true, y_pred)
