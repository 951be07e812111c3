"""Metrics that add up whatever they are given."""

from typing import Any, ClassVar

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph.checks import Array
from dualfit.graph.tensors import Value
from dualfit.metrics.base import Metric, Scored, ratio, spread_weights


class Sum(Metric):
    """The sum of the values that `update_state` is given, by hand."""

    _reduce: ClassVar[Any] = staticmethod(np.sum)

    def update_state(self, values: Value, sample_weight: Value = None) -> None:  # type: ignore[override]
        """Count some values."""
        self._check_by_hand("update_state")
        values = np.asarray(values, float)
        if sample_weight is not None and values.ndim > np.ndim(sample_weight) > 0:
            within = tuple(range(np.ndim(sample_weight), values.ndim))
            values = self._reduce(values, within)
        weights = spread_weights(1.0 if sample_weight is None else sample_weight, values.shape)
        totals = np.array([[(values * weights).sum(), weights.sum()]])
        self._totals = totals if self._totals is None else self._totals + totals

    def check(self, scored: Scored, binary: bool) -> None:
        raise SettingError(
            f"{type(self).__name__} counts values by hand, so compile cannot use it. Give compile "
            "a function of targets and outputs."
        )

    def from_totals(self, totals: Array) -> Array:
        return totals[:, 0]


class Mean(Sum):
    """The mean of the values that `update_state` is given, by hand."""

    _reduce: ClassVar[Any] = staticmethod(np.mean)

    def from_totals(self, totals: Array) -> Array:
        return ratio(totals[:, 0], totals[:, 1])
