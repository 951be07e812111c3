"""Metrics for outputs that are classes."""

import dataclasses
from typing import Annotated

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array, Flag, Real, Text
from dualfit.losses import BinaryCrossentropy, Crossentropy
from dualfit.metrics.base import Metric, Sample, Scored, mean_totals, ratio, sigmoid


class _Classification(Metric, abstract=True):
    def check(self, scored: Scored, binary: bool) -> None:
        super().check(scored, binary)
        if not binary and not isinstance(scored.loss, Crossentropy):
            raise SettingError(
                f"The metric {self.label!r} is for classes, but these targets are not all 0 or 1. "
                "For a regression, use 'mae' or 'r2_score' (R²)."
            )


class BinaryAccuracy(_Classification):
    """The share of outputs on their target's side of `threshold`: by default, probability 0.5."""

    threshold: Real | None = dataclasses.field(default=None, kw_only=True)

    def totals(self, sample: Sample) -> Array:
        return mean_totals(sample.positive(self.threshold) == sample.y)


class CategoricalAccuracy(_Classification):
    """The share of rows whose largest output is the right class."""

    def check(self, scored: Scored, binary: bool) -> None:
        if scored.width == 1:
            raise SettingError(f"{self.label!r} needs an output for each class; use 'accuracy'.")
        if not scored.has_labels:
            super().check(scored, binary)

    def totals(self, sample: Sample) -> Array:
        labels = sample.y.argmax(-1) if sample.y.shape[-1] > 1 else sample.y[..., 0]
        return mean_totals(sample.raw.argmax(-1) == labels)


class SparseCategoricalAccuracy(CategoricalAccuracy):
    """CategoricalAccuracy, under Keras's name for it when targets are labels."""


class Accuracy(_Classification):
    """Binary or categorical accuracy, whichever suits the model. Also `"accuracy"`, `"acc"`."""

    def choose(self, scored: Scored) -> Metric:
        """Return the kind of accuracy that suits an output."""
        each_alone = isinstance(scored.loss, BinaryCrossentropy) and scored.head != "softmax"
        kind = BinaryAccuracy if each_alone or scored.width == 1 else CategoricalAccuracy
        return kind(self.label)

    def check(self, scored: Scored, binary: bool) -> None:
        self.choose(scored).check(scored, binary)

    def totals(self, sample: Sample) -> Array:
        return self.choose(sample.scored).totals(sample)


class Precision(_Classification):
    """The share of predicted positives that are right. `thresholds` is one number."""

    name: Text | None = dataclasses.field(default=None, kw_only=True)
    thresholds: Real | None = None

    def totals(self, sample: Sample) -> Array:
        said, true = sample.positive(self.thresholds), sample.y != 0
        return np.stack([(said & true).sum((1, 2)), self._among(said, true).sum((1, 2))], -1)

    def _among(self, said: Array, true: Array) -> Array:
        return said


class Recall(Precision):
    """The share of true positives that are found. `thresholds` is one number."""

    def _among(self, said: Array, true: Array) -> Array:
        return np.broadcast_to(true, said.shape)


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
        return np.bincount(places.ravel(), minlength=2 * sets * bins).reshape(sets, 2, bins)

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
