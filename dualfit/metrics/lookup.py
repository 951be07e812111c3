"""Finding the metric that a name, an object or a function stands for."""

from typing import Any

from dualfit.graph.description import resolve
from dualfit.losses import check_function
from dualfit.metrics.base import Metric
from dualfit.metrics.custom import MeanMetricWrapper

_ALIASES = {
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error",
    "rmse": "root_mean_squared_error",
    "r2": "r2_score",
    "acc": "accuracy",
}


def get(identifier: Any) -> Metric:
    """Return the metric that an object, a function, a name or a config stands for."""
    if callable(identifier) and not isinstance(identifier, type | Metric):
        return MeanMetricWrapper(check_function("metric", identifier))
    metric = resolve(Metric, "A metric", identifier, _ALIASES)
    return metric.replace(name=identifier) if isinstance(identifier, str) else metric
