"""Losses as metrics."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from dualfit import losses
from dualfit.errors import SettingError
from dualfit.graph.checks import Array, Flag, Proportion
from dualfit.graph.tensors import Value
from dualfit.metrics.base import Metric, Sample, Scored


class _OfLoss(Metric, abstract=True):
    better = "min"
    _function: ClassVar[Callable[..., Value]]

    def totals(self, sample: Sample) -> Array:
        y = np.broadcast_to(sample.y, (len(sample.raw), *sample.y.shape[1:]))
        return sample.mean_totals(np.asarray(self._values(y.astype(float), sample)))

    def _values(self, y: Array, sample: Sample) -> Value:
        return type(self)._function(y, sample.outputs.astype(float))


class MeanAbsolutePercentageError(_OfLoss):
    """The mean error, in percent of its target. Also `"mape"`."""

    _function = staticmethod(losses.mean_absolute_percentage_error)


class MeanSquaredLogarithmicError(_OfLoss):
    """The mean squared error of `log(1 + x)`. Also `"msle"`."""

    _function = staticmethod(losses.mean_squared_logarithmic_error)


class LogCoshError(_OfLoss):
    """The mean of `log(cosh(error))`. Also `"log_cosh"`."""

    _function = staticmethod(losses.log_cosh)

    @property
    def label(self) -> str:
        return self.name or "logcosh"


class Poisson(_OfLoss):
    """The Poisson loss."""

    _function = staticmethod(losses.poisson)


class KLDivergence(_OfLoss):
    """The Kullback-Leibler divergence. Also `"kld"`."""

    _function = staticmethod(losses.kl_divergence)


class Hinge(_OfLoss):
    """The hinge loss."""

    _function = staticmethod(losses.hinge)


class SquaredHinge(_OfLoss):
    """The squared hinge loss."""

    _function = staticmethod(losses.squared_hinge)


class CategoricalHinge(_OfLoss):
    """The categorical hinge loss."""

    _function = staticmethod(losses.categorical_hinge)


class CosineSimilarity(_OfLoss):
    """The cosine of the angle between outputs and targets: the loss, with its sign turned."""

    better = "max"

    def _values(self, y: Array, sample: Sample) -> Value:
        return -losses.cosine_similarity(y, sample.outputs.astype(float))


class _Crossentropy(_OfLoss, abstract=True):
    _: dataclasses.KW_ONLY
    from_logits: Flag = False

    def _values(self, y: Array, sample: Sample) -> Value:
        logits = self.from_logits or sample.scored.logits or sample.scored.head is not None
        settings: dict[str, Any] = self.given() | {"from_logits": logits}
        settings.pop("name", None)
        return type(self)._function(y, sample.raw.astype(float), **settings)


class BinaryCrossentropy(_Crossentropy):
    """The loss of that name. It takes outputs for logits if the model's loss does."""

    label_smoothing: Proportion = dataclasses.field(default=0.0, kw_only=True)

    _function = staticmethod(losses.binary_crossentropy)


class CategoricalCrossentropy(_Crossentropy):
    """The loss of that name, for one-hot targets."""

    label_smoothing: Proportion = dataclasses.field(default=0.0, kw_only=True)

    _function = staticmethod(losses.categorical_crossentropy)


class SparseCategoricalCrossentropy(_Crossentropy):
    """The loss of that name, for labels."""

    _function = staticmethod(losses.sparse_categorical_crossentropy)

    def check(self, scored: Scored, binary: bool) -> None:
        if not scored.has_labels:
            raise SettingError(f"{self.label!r} needs a label for each row of outputs.")
