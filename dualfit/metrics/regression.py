"""Metrics for outputs that are numbers."""

import dataclasses
from typing import Annotated

import numpy as np

from dualfit.graph import checks
from dualfit.graph.checks import Array, Text
from dualfit.metrics.base import Metric, Sample, ratio


class MeanSquaredError(Metric):
    """The mean squared error. Also `"mse"`."""

    better = "min"

    def totals(self, sample: Sample) -> Array:
        return sample.mean_totals(np.square(sample.errors))


class RootMeanSquaredError(MeanSquaredError):
    """The root of the mean squared error. Also `"rmse"`."""

    def from_totals(self, totals: Array) -> Array:
        roots: Array = np.sqrt(super().from_totals(totals))
        return roots


class MeanAbsoluteError(Metric):
    """The mean absolute error. Also `"mae"`."""

    better = "min"

    def totals(self, sample: Sample) -> Array:
        return sample.mean_totals(np.abs(sample.errors))


class R2Score(Metric):
    """The share of the targets' variance that is explained. Also `"r2"`.

    Several outputs' scores are averaged evenly, or with `"variance_weighted_average"` by the
    variance of their targets.
    """

    name: Text | None = dataclasses.field(default=None, kw_only=True)
    class_aggregation: Annotated[
        str, checks.one_of("uniform_average", "variance_weighted_average")
    ] = "uniform_average"

    @property
    def label(self) -> str:
        return self.name or "r2_score"

    def totals(self, sample: Sample) -> Array:
        y = np.broadcast_to(np.subtract(sample.y, sample.origin, dtype=float), sample.raw.shape)
        return np.stack([sample.total(v) for v in (np.ones_like(y), y, y * y, sample.errors**2)], 1)

    def from_totals(self, totals: Array) -> Array:
        count, total, squares, missed = totals.swapaxes(0, 1)
        spread = squares - ratio(total**2, count)
        scores = np.where(spread > 0, 1 - ratio(missed, spread), missed == 0)
        if self.class_aggregation == "uniform_average":
            return np.asarray(scores.mean(-1))
        return ratio((scores * spread).sum(-1), spread.sum(-1))
