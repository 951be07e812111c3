"""Finding the metric that a name, an object or a function stands for."""

from typing import Any

from dualfit import losses
from dualfit.graph.description import resolve
from dualfit.graph.keras_objects import is_keras
from dualfit.graph.tracing import is_own_function
from dualfit.losses.lookup import ALIASES, check_function, is_stock_function
from dualfit.metrics.base import Metric
from dualfit.metrics.custom import MeanMetricWrapper

_ALIASES = ALIASES | {"rmse": "root_mean_squared_error", "r2": "r2_score", "acc": "accuracy"}
_ALIASES |= {"log_cosh": "log_cosh_error", "logcosh": "log_cosh_error"}
# The losses that have no class among the metrics.
_ONLY_LOSSES = (
    "huber",
    "dice",
    "tversky",
    "binary_focal_crossentropy",
    "categorical_focal_crossentropy",
)


def get(identifier: Any) -> Metric:
    """Return the metric that an object, a function, a name or a config stands for."""
    if is_stock_function(identifier):
        if identifier.__name__ == "cosine_similarity":  # whose sign is not the metric's
            return MeanMetricWrapper(losses.cosine_similarity)
        identifier = identifier.__name__
    if isinstance(identifier, str) and identifier in _ONLY_LOSSES:
        return MeanMetricWrapper(getattr(losses, identifier))
    if is_keras(identifier) and ".losses." in identifier.__module__:
        identifier = losses.get(identifier)
    if is_own_function(identifier) and not isinstance(identifier, Metric):
        return MeanMetricWrapper(check_function("metric", identifier))
    metric = resolve(Metric, "A metric", identifier, _ALIASES)
    return metric.replace(name=identifier) if isinstance(identifier, str) else metric
