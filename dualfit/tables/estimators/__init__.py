"""DenseRegressor and DenseClassifier: scikit-learn estimators for tables as they come."""

from dualfit.tables.estimators.base import DenseEstimator
from dualfit.tables.estimators.classifier import DenseClassifier
from dualfit.tables.estimators.regressor import DenseRegressor
from dualfit.tables.model import TableModel

__all__ = ["DenseClassifier", "DenseRegressor", "estimator_of"]


def estimator_of(model: TableModel) -> DenseEstimator:
    """Return the fitted estimator that a saved model stands for."""
    return (DenseRegressor if model.classes is None else DenseClassifier).restored(model)
