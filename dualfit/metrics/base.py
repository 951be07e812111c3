"""Metrics, written once for every backend.

Each metric reduces rows to totals that add up across windows, then totals to a value. Arrays have
a leading axis of epochs or of members, so that many are scored in one pass.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array, Flag, Real, Text
from dualfit.graph.description import Description, resolve, snake_case
from dualfit.graph.recipe import Recipe
from dualfit.losses import BinaryCrossentropy, SparseCategoricalCrossentropy


@dataclasses.dataclass
class Sample:
    """Targets and a backend's outputs for them, both (epochs or members, rows, width)."""

    y: Array
    raw: Array
    recipe: Recipe
    origin: Array  # a typical target, from which squares are measured to keep their digits

    @functools.cached_property
    def outputs(self) -> Array:
        """What `predict` would give."""
        if self.recipe.head == "softmax":
            powers = np.exp(self.raw - self.raw.max(-1, keepdims=True))
            shares: Array = powers / powers.sum(-1, keepdims=True)
            return shares
        return _sigmoid(self.raw) if self.recipe.head else self.raw

    @functools.cached_property
    def errors(self) -> Array:
        """Outputs less targets, in float64."""
        errors: Array = np.subtract(self.outputs, self.y, dtype=np.float64)
        return errors

    @property
    def logits(self) -> bool:
        """Whether the model's own outputs are logits."""
        return getattr(self.recipe.loss, "from_logits", False)

    def positive(self, threshold: float | None) -> Array:
        """Return which outputs mean yes. The default threshold is a probability of one half."""
        return self.outputs > ((0.0 if self.logits else 0.5) if threshold is None else threshold)


def _sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        probabilities: Array = 1 / (1 + np.exp(-logits))
    return probabilities


def _mean_totals(values: Array) -> Array:
    flat = values.reshape(len(values), -1)
    return np.stack([flat.sum(-1, np.float64), np.full(len(flat), flat.shape[1])], -1)


def _ratio(top: Array, bottom: Array) -> Array:
    ratio: Array = np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom != 0)
    return ratio


class Metric(Description):
    """A number reported beside the loss. As in Keras, it ignores sample and class weights."""

    name: Text | None = None

    _better: ClassVar[str] = "max"

    def __post_init__(self) -> None:
        self._key = self.name or snake_case(type(self).__name__)

    def check(self, recipe: Recipe, binary: bool) -> None:
        """Refuse targets that the metric makes no sense of. `binary`: all are 0 or 1."""
        if recipe.targets != recipe.network.outputs:
            raise SettingError(
                f"The metric {self._key!r} needs a target for each output, but these are class "
                "labels. Use 'accuracy', or one-hot targets from utils.to_categorical."
            )

    def totals(self, sample: Sample) -> Array:
        """Reduce rows to totals."""
        raise NotImplementedError

    def result(self, totals: Array) -> Array:
        """Turn totals into values."""
        return _ratio(totals[:, 0], totals[:, 1])


class MeanSquaredError(Metric):
    """The mean squared error. Also `"mse"`."""

    _better = "min"

    def totals(self, sample: Sample) -> Array:
        return _mean_totals(np.square(sample.errors))


class RootMeanSquaredError(MeanSquaredError):
    """The root of the mean squared error. Also `"rmse"`."""

    def result(self, totals: Array) -> Array:
        roots: Array = np.sqrt(super().result(totals))
        return roots


class MeanAbsoluteError(Metric):
    """The mean absolute error. Also `"mae"`."""

    _better = "min"

    def totals(self, sample: Sample) -> Array:
        return _mean_totals(np.abs(sample.errors))


class R2Score(Metric):
    """The share of the targets' variance that is explained, averaged over outputs. Also `"r2"`."""

    def __post_init__(self) -> None:
        self._key = self.name or "r2_score"

    def totals(self, sample: Sample) -> Array:
        y = np.broadcast_to(np.subtract(sample.y, sample.origin, dtype=float), sample.raw.shape)
        return np.stack([v.sum(1) for v in (np.ones_like(y), y, y * y, sample.errors**2)], 1)

    def result(self, totals: Array) -> Array:
        count, total, squares, missed = totals.swapaxes(0, 1)
        spread = squares - total**2 / count
        scores: Array = np.where(spread > 0, 1 - _ratio(missed, spread), missed == 0).mean(-1)
        return scores


class _Classification(Metric):
    def check(self, recipe: Recipe, binary: bool) -> None:
        super().check(recipe, binary)
        if not binary and not hasattr(recipe.loss, "from_logits"):
            raise SettingError(
                f"The metric {self._key!r} is for classes, but these targets are not all 0 or 1. "
                "For a regression, use 'mae' or 'r2_score' (R²)."
            )


class BinaryAccuracy(_Classification):
    """The share of outputs on their target's side of `threshold`: by default, probability 0.5."""

    threshold: Real | None = None

    def totals(self, sample: Sample) -> Array:
        return _mean_totals(sample.positive(self.threshold) == sample.y)


class CategoricalAccuracy(_Classification):
    """The share of rows whose largest output is the right class."""

    def check(self, recipe: Recipe, binary: bool) -> None:
        if recipe.network.outputs == 1:
            raise SettingError(f"{self._key!r} needs an output for each class; use 'accuracy'.")
        if not isinstance(recipe.loss, SparseCategoricalCrossentropy):
            super().check(recipe, binary)

    def totals(self, sample: Sample) -> Array:
        labels = sample.y.argmax(-1) if sample.y.shape[-1] > 1 else sample.y[..., 0]
        return _mean_totals(sample.raw.argmax(-1) == labels)


class SparseCategoricalAccuracy(CategoricalAccuracy):
    """CategoricalAccuracy, under Keras's name for it when targets are labels."""


class Accuracy(_Classification):
    """Binary or categorical accuracy, whichever suits the model. Also `"accuracy"`, `"acc"`."""

    def _choose(self, recipe: Recipe) -> Metric:
        each_alone = isinstance(recipe.loss, BinaryCrossentropy) and recipe.head != "softmax"
        kind = BinaryAccuracy if each_alone or recipe.network.outputs == 1 else CategoricalAccuracy
        return kind(self._key)

    def check(self, recipe: Recipe, binary: bool) -> None:
        self._choose(recipe).check(recipe, binary)

    def totals(self, sample: Sample) -> Array:
        return self._choose(sample.recipe).totals(sample)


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
    from_logits: Flag = False

    def totals(self, sample: Sample) -> Array:
        """Count the negatives and the positives between each pair of thresholds."""
        scores = _sigmoid(sample.outputs) if self.from_logits or sample.logits else sample.outputs
        bins, sets = self.num_thresholds - 1, len(scores)
        places = np.clip(np.nan_to_num(np.ceil(scores * bins)) - 1, 0, bins - 1).astype(np.intp)
        places += bins * ((sample.y != 0) + 2 * np.arange(sets)[:, None, None])
        return np.bincount(places.ravel(), minlength=2 * sets * bins).reshape(sets, 2, bins)

    def result(self, totals: Array) -> Array:
        false, true = totals[..., ::-1].swapaxes(0, 1)  # from the highest scores down
        found, positives = true.cumsum(-1), true.sum(-1)
        if self.curve == "ROC":
            return _ratio((false * (found - true / 2)).sum(-1), positives * false.sum(-1))
        # Between thresholds, true positives are taken to grow in step with predicted ones.
        said = (true + false).cumsum(-1)
        slope, earlier = _ratio(true, true + false), said - true - false
        growth = np.log(np.where(earlier > 0, _ratio(said, earlier), 1))
        return _ratio((slope * (true + (found - slope * said) * growth)).sum(-1), positives)


_ALIASES = {
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error",
    "rmse": "root_mean_squared_error",
    "r2": "r2_score",
    "acc": "accuracy",
}


def get_all(values: Any) -> list[Metric]:
    """Return the metrics that some objects, names or configs stand for."""
    if not isinstance(values, list | tuple | None):
        raise checks.refuse("metrics", "a list, such as ['mae']", values)
    metrics: list[Metric] = []
    for value in values or ():
        metric = resolve(Metric, "A metric", value, _ALIASES)
        metrics.append(metric.replace(name=value) if isinstance(value, str) else metric)
        if metric_names(metrics).count(metrics[-1]._key) > 1:
            raise SettingError(f"Two metrics are named {metrics[-1]._key!r}; give one a name=.")
    return metrics


def metric_names(metrics: Sequence[Metric]) -> list[str]:
    """Return the names under which the loss and some metrics are reported."""
    return ["loss", *(metric._key for metric in metrics)]


class Tally:
    """Running totals of some metrics."""

    def __init__(self, metrics: Sequence[Metric], recipe: Recipe, origin: Array) -> None:
        self.metrics, self.recipe, self.origin = metrics, recipe, origin
        self.totals: list[Any] = [0] * len(metrics)

    def add(self, y: Array, outputs: Array) -> None:
        """Count some more rows."""
        sample = Sample(y, outputs, self.recipe, self.origin)
        self.totals = [t + m.totals(sample) for t, m in zip(self.totals, self.metrics, strict=True)]

    def results(self) -> dict[str, Array]:
        """Return each metric's values by name."""
        return {m._key: m.result(t) for t, m in zip(self.totals, self.metrics, strict=True)}
