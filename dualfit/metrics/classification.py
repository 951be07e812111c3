"""Metrics for outputs that are classes."""

import dataclasses
from typing import Annotated

import numpy as np

from dualfit.errors import SettingError, warn
from dualfit.graph import checks
from dualfit.graph.checks import Array, Count, Flag, Real, Text
from dualfit.losses import BinaryCrossentropy, BinaryFocalCrossentropy
from dualfit.losses.probabilistic import Crossentropy
from dualfit.metrics.base import Metric, Sample, Scored, ratio, sigmoid


class _Classification(Metric, abstract=True):
    def check(self, scored: Scored, binary: bool) -> None:
        super().check(scored, binary)
        if not binary and not isinstance(scored.loss, Crossentropy):
            warn(
                f"The metric {self.label!r} is for classes, but these targets are not all 0 or 1, "
                "so it means little. For a regression, use 'mae' or 'r2_score' (R²)."
            )


class BinaryAccuracy(_Classification):
    """The share of outputs on their target's side of `threshold`: by default, probability 0.5."""

    threshold: Real | None = dataclasses.field(default=None, kw_only=True)

    def totals(self, sample: Sample) -> Array:
        return sample.mean_totals(sample.positive(self.threshold) == sample.y)


class CategoricalAccuracy(_Classification):
    """The share of rows whose largest output is the right class."""

    def check(self, scored: Scored, binary: bool) -> None:
        if scored.width == 1:
            raise SettingError(f"{self.label!r} needs an output for each class; use 'accuracy'.")
        if not scored.has_labels:
            super().check(scored, binary)

    def totals(self, sample: Sample) -> Array:
        return sample.mean_totals(sample.raw.argmax(-1) == _labels(sample))


class SparseCategoricalAccuracy(CategoricalAccuracy):
    """CategoricalAccuracy, under Keras's name for it when targets are labels."""


class Accuracy(_Classification):
    """Binary or categorical accuracy, whichever suits the model. Also `"accuracy"`, `"acc"`.

    By hand it is as in Keras: the share of predictions that equal their labels.
    """

    def _sample_of(self, y: Array, outputs: Array) -> Sample:
        if y.size != outputs.size:
            return super()._sample_of(y, outputs)
        equal = (y.reshape(outputs.shape) == outputs)[..., None] * 1.0
        return super()._sample_of(np.ones_like(equal), equal)

    def choose(self, scored: Scored) -> Metric:
        """Return the kind of accuracy that suits an output."""
        each_alone = (
            isinstance(scored.loss, BinaryCrossentropy | BinaryFocalCrossentropy)
            and scored.head != "softmax"
        )
        kind = BinaryAccuracy if each_alone or scored.width == 1 else CategoricalAccuracy
        return kind(self.label)

    def check(self, scored: Scored, binary: bool) -> None:
        self.choose(scored).check(scored, binary)

    def totals(self, sample: Sample) -> Array:
        return self.choose(sample.scored).totals(sample)


class TopKCategoricalAccuracy(CategoricalAccuracy):
    """The share of rows whose right class is among the `k` largest outputs."""

    name: Text | None = dataclasses.field(default=None, kw_only=True)
    k: Count = 5

    def totals(self, sample: Sample) -> Array:
        labels = np.broadcast_to(_labels(sample), sample.raw.shape[:2]).astype(np.intp)
        known = (labels >= 0) & (labels < sample.scored.width)
        own = np.take_along_axis(sample.raw, (labels * known)[..., None], -1)
        return sample.mean_totals(known & ((sample.raw > own).sum(-1) < self.k))


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    """TopKCategoricalAccuracy, under Keras's name for it when targets are labels."""


def _labels(sample: Sample) -> Array:
    return np.asarray(sample.y.argmax(-1) if sample.y.shape[-1] > 1 else sample.y[..., 0])


def _confusion(sample: Sample, said: Array) -> Array:
    """Return (sets, 4, width): true and false positives, then false and true negatives."""
    true = sample.y != 0
    kinds = (said & true, said & ~true, ~said & true, ~said & ~true)
    return np.stack([sample.total(kind) for kind in kinds], 1)


class _Confusion(_Classification, abstract=True):
    name: Text | None = dataclasses.field(default=None, kw_only=True)
    thresholds: Real | None = None

    def totals(self, sample: Sample) -> Array:
        return np.asarray(_confusion(sample, sample.positive(self.thresholds)).sum(-1))


class TruePositives(_Confusion):
    """How many outputs rightly say yes. `thresholds` is one number."""

    def from_totals(self, totals: Array) -> Array:
        return totals[:, 0]


class FalsePositives(_Confusion):
    """How many outputs wrongly say yes."""

    better = "min"

    def from_totals(self, totals: Array) -> Array:
        return totals[:, 1]


class FalseNegatives(_Confusion):
    """How many outputs wrongly say no."""

    better = "min"

    def from_totals(self, totals: Array) -> Array:
        return totals[:, 2]


class TrueNegatives(_Confusion):
    """How many outputs rightly say no."""

    def from_totals(self, totals: Array) -> Array:
        return totals[:, 3]


class Precision(_Confusion):
    """The share of predicted positives that are right. `thresholds` is one number."""

    def from_totals(self, totals: Array) -> Array:
        return ratio(totals[:, 0], totals[:, 0] + totals[:, 1])


class Recall(_Confusion):
    """The share of true positives that are found. `thresholds` is one number."""

    def from_totals(self, totals: Array) -> Array:
        return ratio(totals[:, 0], totals[:, 0] + totals[:, 2])


class F1Score(_Classification):
    """The harmonic mean of precision and recall: for each class, or as their `average`.

    Without a `threshold`, the largest of several outputs says yes, and a lone one above 0.5.
    """

    name: Text | None = dataclasses.field(default=None, kw_only=True)
    average: Annotated[str, checks.one_of("micro", "macro", "weighted")] | None = None
    threshold: Real | None = None

    def check(self, scored: Scored, binary: bool) -> None:
        if not scored.has_labels:
            super().check(scored, binary)

    def totals(self, sample: Sample) -> Array:
        if sample.scored.has_labels:
            sample = dataclasses.replace(sample, y=sample.y == np.arange(sample.scored.width))
        if self.threshold is None and sample.scored.width > 1:
            return _confusion(sample, sample.raw == sample.raw.max(-1, keepdims=True))
        return _confusion(sample, sample.positive(self.threshold))

    def from_totals(self, totals: Array) -> Array:
        totals = totals.sum(-1, keepdims=True) if self.average == "micro" else totals
        found, wrong, missed, _ = totals.swapaxes(0, 1)
        scores = ratio(2 * found, 2 * found + wrong + missed)
        if self.average == "weighted":
            return ratio((scores * (found + missed)).sum(-1), (found + missed).sum(-1))
        return np.asarray(scores.mean(-1)) if self.average or scores.shape[1] == 1 else scores


class AUC(_Classification):
    """The area under the ROC or precision-recall curve, on Keras's grid of thresholds."""

    name: Text | None = dataclasses.field(default=None, kw_only=True)
    num_thresholds: Annotated[int, checks.whole(2, 10_000)] = 200
    curve: Annotated[str, checks.one_of("ROC", "PR")] = "ROC"
    from_logits: Flag = dataclasses.field(default=False, kw_only=True)

    def totals(self, sample: Sample) -> Array:
        """Count the negatives and the positives between each pair of thresholds."""
        scores = (
            sigmoid(sample.outputs) if self.from_logits or sample.scored.logits else sample.outputs
        )
        bins, sets = self.num_thresholds - 1, len(scores)
        places = np.clip(np.nan_to_num(np.ceil(scores * bins)) - 1, 0, bins - 1).astype(np.intp)
        places += bins * ((sample.y != 0) + 2 * np.arange(sets)[:, None, None])
        weights = (
            None
            if sample.weights is None
            else np.broadcast_to(sample.weights, places.shape).ravel()
        )
        return np.bincount(places.ravel(), weights, 2 * sets * bins).reshape(sets, 2, bins)

    def from_totals(self, totals: Array) -> Array:
        false, true = totals[..., ::-1].swapaxes(0, 1)  # from the highest scores down
        found, positives = true.cumsum(-1), true.sum(-1)
        if self.curve == "ROC":
            return ratio((false * (found - true / 2)).sum(-1), positives * false.sum(-1))
        # Between thresholds, true positives are taken to grow in step with predicted ones.
        said = (true + false).cumsum(-1)
        slope, earlier = ratio(true, true + false), said - true - false
        growth = np.log(np.where(earlier > 0, ratio(said, earlier), 1))
        return ratio((slope * (true + (found - slope * said) * growth)).sum(-1), positives)
