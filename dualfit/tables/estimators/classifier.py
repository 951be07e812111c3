"""DenseClassifier."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from dualfit.display.progress import Verbose
from dualfit.errors import DataError, SettingError
from dualfit.graph.checks import Array
from dualfit.tables import arguments
from dualfit.tables.columns.learning import Purpose
from dualfit.tables.decisions import check_threshold
from dualfit.tables.estimators.base import DenseEstimator
from dualfit.tables.fitting import blend, lines
from dualfit.tables.fitting.assessor import Assessor
from dualfit.tables.model import TableModel
from dualfit.trainer import Backend


class DenseClassifier(ClassifierMixin, DenseEstimator):  # type: ignore[misc]
    """Predicts a class, or several yes-or-no labels, from a table of numbers, text and dates.

    It blends small networks of widths `hidden` with a logistic regression; with `hidden=()` it is
    that alone. `class_weight` is a dict or `"balanced"`. With a `threshold`, `predict` gives the
    second of two `classes_` where its probability reaches that. The rest is as for DenseRegressor.
    """

    threshold: float | None = None

    def __init__(
        self,
        hidden: tuple[int, ...] = (64, 64),
        *,
        effort: float = 1,
        epochs: int | None = None,
        learning_rate: float | None = None,
        class_weight: Any = None,
        threshold: float | None = None,
        backend: Backend | None = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Verbose = "auto",
    ) -> None:
        self.class_weight = class_weight
        self.threshold = threshold
        super().__init__(
            hidden,
            effort=effort,
            epochs=epochs,
            learning_rate=learning_rate,
            backend=backend,
            device=device,
            random_state=random_state,
            verbose=verbose,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit from the start. Rows with one label in `groups` are held out together."""
        return self._fit(X, y, sample_weight, groups, None, partial=False)

    def _fit(
        self, x: Any, y: Any, sample_weight: Any, groups: Any, classes: Any, partial: bool
    ) -> Self:
        with self._all_or_nothing():
            settings, table = arguments.settings(self), self._read(x)
            labels = arguments.labels(y, len(table), type(self).__name__)
            self._several = labels.ndim == 2
            if self._several:
                self.classes_ = np.arange(labels.shape[1])
            else:
                self.classes_ = np.unique(labels if classes is None else classes)
            targets, weights = self._encode(labels, sample_weight)
            _, threshold, columns = self._outcomes()
            self._target_names = arguments.target_names(y, columns)
            # A lone class gets a second output that is never right, as softmax needs two.
            count = None if self._several else max(2, len(self.classes_))
            purpose = Purpose.NETWORKS if settings.hidden else Purpose.LOGISTIC
            job = self._job(table, targets, weights, groups, settings, purpose, count, partial)
            fit = blend.classification if settings.hidden else lines.logistic_regression
            places = job.rows.places
            fitted = fit(job, targets[places], count)
            self.model_ = fitted.model
            if not table.trial:
                # Scores say how it does on rows as they come, whatever their classes weigh.
                plain = job.weights * (
                    arguments.weights(sample_weight, len(labels))[places] / weights[places]
                )
                assessor = Assessor(job, fitted, targets[places])
                self._assessment = assessor.of_classes(self._target_names, plain, threshold)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Take one pass over more rows.

        The first call is a `fit`, which settles the columns; give it all the `classes` to come.
        """
        if classes is not None:
            with arguments.as_dualfit_errors():
                classes = column_or_1d(classes)
                check_classification_targets(classes)
        if not self.__sklearn_is_fitted__():
            return self._fit(X, y, sample_weight, None, classes, partial=True)
        if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise DataError(f"classes must stay {self.classes_.tolist()}, as in the first call.")
        with self._all_or_nothing():
            table = self._more_rows(X)
            labels = arguments.labels(y, len(table[0].data), type(self).__name__)
            if labels.shape[1:] != ((len(self.classes_),) if self._several else ()):
                raise DataError("y must have as many columns as it had before.")
            self._continue(table, *self._encode(labels, sample_weight))
        return self

    def _encode(self, labels: Array, sample_weight: Any) -> tuple[Array, Array]:
        """Return the targets as numbers, and the rows' weights."""
        weights = arguments.weights(sample_weight, len(labels))
        if labels.ndim == 2:
            if self.class_weight is not None:
                raise SettingError("class_weight is for one label a row; use sample_weight.")
            return labels.astype(float), weights
        codes = pd.Index(self.classes_).get_indexer(labels)
        if (codes < 0).any():
            raise DataError(
                f"y holds {labels[codes.argmin()]}, which is not a known class; pass classes= at "
                "first."
            )
        weights = arguments.with_class_weight(weights, self.class_weight, labels, codes)
        return codes[:, None].astype(float), weights

    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of each of `classes_`."""
        return self._decisions(X)[1]

    def predict(self, X: Any) -> Array:
        """Return each row's class; or for several labels, a 0 or a 1 for each."""
        chosen = self._decisions(X)[0]
        labels: Array = chosen if self._several else self.classes_[chosen[:, 0]]
        return labels

    def _decisions(self, x: Any) -> tuple[Array, Array]:
        outputs = self._outputs(x)
        return self._for_predicting().decisions(outputs)

    def _outcomes(self) -> tuple[list[Any], float | None, int]:
        count = len(self.classes_)
        threshold = check_threshold(self.threshold, 2 if self._several else count)
        classes = [own.item() if isinstance(own, np.generic) else own for own in self.classes_]
        return classes, threshold, count if self._several else 1

    @classmethod
    def restored(cls, model: TableModel) -> Self:
        estimator = super().restored(model)
        estimator.classes_, estimator.threshold = np.array(model.classes), model.threshold
        estimator._several = not model.has_one_class_a_row
        return estimator
