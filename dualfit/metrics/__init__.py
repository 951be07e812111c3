"""Metrics, as in `keras.metrics`."""

from dualfit.graph import unsupported
from dualfit.metrics.base import Metric
from dualfit.metrics.classification import (
    AUC,
    Accuracy,
    BinaryAccuracy,
    CategoricalAccuracy,
    Precision,
    Recall,
    SparseCategoricalAccuracy,
)
from dualfit.metrics.custom import MeanMetricWrapper
from dualfit.metrics.lookup import get
from dualfit.metrics.regression import (
    MeanAbsoluteError,
    MeanSquaredError,
    R2Score,
    RootMeanSquaredError,
)

__all__ = [
    "AUC",
    "Accuracy",
    "BinaryAccuracy",
    "CategoricalAccuracy",
    "MeanAbsoluteError",
    "MeanMetricWrapper",
    "MeanSquaredError",
    "Metric",
    "Precision",
    "R2Score",
    "Recall",
    "RootMeanSquaredError",
    "SparseCategoricalAccuracy",
    "get",
]
__getattr__ = unsupported.explain(__name__)
