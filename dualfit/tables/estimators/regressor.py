"""DenseRegressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.models import Sequential
from dualfit.tables import arguments
from dualfit.tables.columns.learning import Purpose
from dualfit.tables.columns.values import Values
from dualfit.tables.estimators.base import DenseEstimator
from dualfit.tables.fitting import blend, continuing, lines
from dualfit.tables.fitting.assessor import Assessor
from dualfit.tables.fitting.job import Settings
from dualfit.tables.fitting.least_squares import LeastSquares
from dualfit.tables.model import TableModel


class DenseRegressor(RegressorMixin, DenseEstimator):  # type: ignore[misc]
    """Predicts one or more numbers from a table of numbers, text, dates and missing values.

    It blends small networks of widths `hidden` with a ridge regression. `effort` trades time for
    accuracy; `epochs` and the peak `learning_rate` are chosen from the table's size unless given.
    `model_` is the result: one Sequential on the prepared columns. With `hidden=()` it is exact
    linear regression, and has `coef_` (one for each of `input_names_`) and `intercept_`, in the
    data's own units. Whatever a fit leaves out or changes is in a warning, and in `notes_`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit from the start. Rows with one label in `groups` are held out together."""
        return self._fit(X, y, sample_weight, groups, partial=False)

    def _fit(self, x: Any, y: Any, sample_weight: Any, groups: Any, partial: bool) -> Self:
        with self._all_or_nothing():
            settings, table = arguments.settings(self), self._read(x)
            targets, weights = self._targets(y, sample_weight, len(table))
            self._flat = targets.ndim == 1
            targets = targets.reshape(len(table), -1)
            line = Purpose.GROWING_LINE if partial else Purpose.LINE
            purpose = Purpose.NETWORKS if settings.hidden else line
            job = self._job(table, targets, weights, groups, settings, purpose, partial=partial)
            for stale in ("coef_", "intercept_", "collinear_", "_exact"):
                self.__dict__.pop(stale, None)
            targets = targets[job.rows.places]
            self._target_names = arguments.target_names(y, targets.shape[1])
            if settings.hidden:
                fitted = blend.regression(job, targets)
                self.model_ = fitted.model
            else:
                fitted, solution = lines.linear_regression(job, targets)
                self._adopt(fitted.model, solution.collinear, solution.exact)
            if not table.trial:
                assessor = Assessor(job, fitted, targets)
                self._assessment = assessor.of_numbers(self._target_names, bool(settings.hidden))
        return self

    def _targets(self, y: Any, sample_weight: Any, rows: int) -> tuple[Array, Array]:
        targets = arguments.numbers(y, rows, type(self).__name__)
        return targets, arguments.weights(sample_weight, rows)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take one pass over more rows. The first call is a `fit`, which settles the columns.

        With `hidden=()`, the result is the exact fit to all rows so far, new labels included.
        """
        if not self.__sklearn_is_fitted__():
            return self._fit(X, y, sample_weight, None, partial=True)
        with self._all_or_nothing():
            settings, table = arguments.settings(self), self._more_rows(X)
            targets, weights = self._targets(y, sample_weight, len(table[0].data))
            targets, count = targets.reshape(len(targets), -1), self.model_.output_shape[-1]
            if targets.shape[1] != count:
                raise DataError(f"y must have {count} columns, as it had before.")
            if not hasattr(self, "_exact"):
                self.model_ = continuing.ready_for(self.model_, targets, settings)
                self._continue(table, targets, weights)
            else:
                self._continue_line(table, targets, weights, settings)
        return self

    def _continue_line(
        self, table: list[Values], y: Array, weights: Array, settings: Settings
    ) -> None:
        if many := [column.name for column in self.plan_.columns if column.effects is not None]:
            raise DataError(
                f"Column {many[0]!r} has so many labels that fit kept no summary to go on from. "
                "Use partial_fit for the first rows too."
            )
        if self._exact is None:
            raise DataError(
                "A saved line holds nothing of its rows, so it cannot go on exactly. Fit to all "
                "the rows, or keep the estimator with pickle."
            )
        self.plan_, summary = continuing.grown(self.plan_, table, self._exact.summary)
        self.input_names_ = np.array([item.name for item in self.plan_.inputs()], object)
        exact = LeastSquares(self.plan_.expand(self.plan_.codes(table)), y, weights, summary)
        self._adopt(
            lines.line_model(exact.slopes, exact.intercept, settings), exact.collinear, exact
        )

    def _adopt(self, model: Sequential, collinear: Array, exact: LeastSquares | None) -> None:
        self.model_, self._exact = model, exact
        slopes, intercept = model.get_weights()
        self.coef_ = slopes[:, 0] if self._flat else slopes.T
        self.intercept_ = float(intercept[0]) if self._flat else intercept
        self.collinear_ = self.input_names_[collinear].tolist()

    def predict(self, X: Any) -> Array:
        """Return the predictions, shaped as y was."""
        found = self._outputs(X)
        return found[:, 0] if self._flat else found

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Return (rows, 2): bounds that hold a new row's target with about that chance.

        They are wider where held-out errors were larger. With several targets, the shape is
        (rows, targets, 2).
        """
        table = self._read_again(X)
        bounds = self._for_predicting().outputs_and_bounds(table, self._missing, coverage)[1]
        return bounds[:, 0] if bounds.shape[1] == 1 else bounds

    def _outcomes(self) -> tuple[None, None, int]:
        return None, None, self.model_.output_shape[-1]

    def _details(self) -> dict[str, Any]:
        collinear = getattr(self, "collinear_", [])
        return super()._details() | {"flat": self._flat, "collinear": collinear}

    @classmethod
    def restored(cls, model: TableModel) -> Self:
        estimator = super().restored(model)
        estimator._flat = len(model.targets) == 1 and bool(model.estimator.get("flat", True))
        if model.is_line:
            collinear = np.isin(estimator.input_names_, model.estimator.get("collinear", []))
            estimator._adopt(estimator.model_, collinear, None)
        return estimator
