"""Scores of held-out predictions, and how far each could be from the truth."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.stats import t as student
from sklearn import metrics

from dualfit.graph.checks import Array
from dualfit.tables.decisions import decide

CONFIDENCE = 0.95
LEAST_PROBABILITY = 1e-15
MAX_AUC_CLASSES = 50  # each costs a sort for every block
NO_ERROR_SEEN = 3  # no error in n rows leaves a rate of up to this over n, at that confidence

Scores = dict[str, float | None]  # None where a score is not defined
Measure = Callable[[Array, Array, Array], dict[str, float]]  # of y, predictions and weights

_RATES = ("accuracy", "auc", "precision", "recall")


def regression(y: Array, predicted: Array, weights: Array) -> dict[str, float]:
    """Score the predictions of one target."""
    varies = np.ptp(y) > 0
    return {
        "rmse": metrics.root_mean_squared_error(y, predicted, sample_weight=weights),
        "mae": metrics.mean_absolute_error(y, predicted, sample_weight=weights),
        "r2": metrics.r2_score(y, predicted, sample_weight=weights) if varies else np.nan,
    }


def classification(
    y: Array, probabilities: Array, weights: Array, threshold: float | None
) -> dict[str, float]:
    """Score probabilities. With more than two classes, AUC is the mean of each against the rest."""
    classes, present = np.arange(probabilities.shape[1]), np.unique(y)
    areas = []
    if 1 < len(present) <= MAX_AUC_CLASSES:
        areas = [
            metrics.roc_auc_score(y == label, probabilities[:, label], sample_weight=weights)
            for label in (present[1:] if len(classes) == 2 else present)
        ]
    floored = np.maximum(probabilities, LEAST_PROBABILITY)
    return {
        "accuracy": metrics.accuracy_score(
            y, decide(probabilities, threshold), sample_weight=weights
        ),
        "auc": float(np.mean(areas)) if areas else np.nan,
        "log_loss": metrics.log_loss(y, floored.clip(max=1), sample_weight=weights, labels=classes),
    }


def by_class(
    y: Array, probabilities: Array, weights: Array, threshold: float | None
) -> dict[str, float]:
    """Return each class's precision and recall, under names such as "recall 0"."""
    precisions, recalls, _, _ = metrics.precision_recall_fscore_support(
        y,
        decide(probabilities, threshold),
        labels=np.arange(probabilities.shape[1]),
        average=None,
        sample_weight=weights,
        zero_division=np.nan,
    )
    named = {"precision": precisions, "recall": recalls}
    return {f"{name} {n}": value for name, own in named.items() for n, value in enumerate(own)}


def score(measure: Measure, y: Array, predicted: Array, weights: Array) -> Scores:
    """Return a measure's scores."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of undefined scores
        found = measure(y, predicted, weights)
    return {name: float(value) if np.isfinite(value) else None for name, value in found.items()}


def by_target(names: Sequence[str], scores: list[Scores]) -> dict[str, Any]:
    """Return one target's scores; or those of several, by name."""
    return scores[0] if len(scores) == 1 else dict(zip(names, scores, strict=True))


def margins(
    measure: Measure,
    y: Array,
    predicted: Array,
    weights: Array,
    blocks: Array,
    threshold: float | None,
) -> Scores:
    """Return half the width of each score's interval, by leaving out each block of rows in turn."""
    whole, count = score(measure, y, predicted, weights), blocks.max() + 1
    kept = (blocks != block for block in range(count if count > 2 else 0))
    rounds = [score(measure, y[rows], predicted[rows], weights[rows]) for rows in kept]
    result: Scores = dict.fromkeys(whole)
    for name, value in whole.items():
        values = [found for each in rounds if (found := each[name]) is not None]
        if value is None or not values:
            continue
        margin = student.ppf((1 + CONFIDENCE) / 2, count - 1) * np.sqrt(
            (count - 1) * np.var(values)
        )
        if name.startswith(_RATES) and value in (0, 1):  # which no leaving out would move
            margin = min(1, NO_ERROR_SEEN / _rows_behind(name, y, predicted, threshold))
        result[name] = float(margin)
    return result


def _rows_behind(name: str, y: Array, probabilities: Array, threshold: float | None) -> int:
    """Return the number of rows that a rate rests on."""
    rate, _, label = name.partition(" ")
    if rate == "accuracy":
        return len(y)
    if rate == "auc":
        return int(np.unique(y, return_counts=True)[1].min())
    return int(
        np.count_nonzero(
            (y if rate == "recall" else decide(probabilities, threshold)) == int(label)
        )
    )
