"""DenseRegressor and DenseClassifier: scikit-learn estimators for tables as they come."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dualfit.display.progress import Verbose
from dualfit.errors import DataError, SettingError
from dualfit.graph.checks import Array
from dualfit.models import Sequential
from dualfit.tables import arguments
from dualfit.tables.columns import selection
from dualfit.tables.columns.cells import Notation
from dualfit.tables.columns.changes import warn_of
from dualfit.tables.columns.frames import RawTable, raw_table
from dualfit.tables.columns.kinds import Reader
from dualfit.tables.columns.learning import MAX_INPUTS, Purpose, learn
from dualfit.tables.columns.plan import ColumnPlan
from dualfit.tables.columns.values import Table, Values
from dualfit.tables.fitting import blend, continuing, lines
from dualfit.tables.fitting.job import Job, Settings
from dualfit.tables.fitting.least_squares import LeastSquares
from dualfit.tables.fitting.rows import distinct_rows
from dualfit.tables.model import outputs
from dualfit.trainer import Backend


class _DenseEstimator(BaseEstimator):  # type: ignore[misc]
    model_: Sequential
    plan_: ColumnPlan

    def __init__(
        self,
        hidden: tuple[int, ...] = (64, 64),
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        backend: Backend | None = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Verbose = "auto",
    ) -> None:
        self.hidden = hidden
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.backend = backend
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Leave the estimator as it was if a fit fails, rather than with half of each model."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _check_shape(self, raw: RawTable, first: bool) -> None:
        """Note a table's width and names as scikit-learn does, or check them."""
        shape = np.empty((0, len(raw.columns)))
        with arguments.as_dualfit_errors():
            like = pd.DataFrame(shape, columns=raw.names) if raw.names else shape
            validate_data(self, like, reset=first, skip_check_array=True)

    def _read(self, x: Any) -> Table:
        """Read a table to fit to. The command has read its own already."""
        if isinstance(x, Table):
            return x
        raw = raw_table(x)
        if len(raw.columns) > MAX_INPUTS:
            raise DataError(
                f"X has {len(raw.columns):,} columns, past the limit of {MAX_INPUTS:,} inputs; "
                "leave some out."
            )
        names = raw.checked_names()
        self._check_shape(raw, first=True)
        reader = Reader(raw.columns, Notation(strict=False))
        return Table({n: reader.read(n, name) for n, name in enumerate(names)}, len(names))

    def _read_again(self, x: Any) -> list[Values]:
        """Read the plan's columns from a later table."""
        check_is_fitted(self)
        if isinstance(x, Table):
            return [x.columns[column.position] for column in self.plan_.columns]
        raw = raw_table(x)
        by_name = raw.names is not None and hasattr(self, "feature_names_in_")
        if not by_name:
            raw = raw.without_numbers_for_names()
            self._check_shape(raw, first=False)
        places = self.plan_.find(raw.names if by_name else None, len(raw.columns))
        return self.plan_.read(Reader(raw.columns, Notation()), places)

    def _job(
        self,
        table: Table,
        y: Array,
        weights: Array,
        groups: Any,
        settings: Settings,
        purpose: Purpose,
        classes: int | None = None,
        partial: bool = False,
    ) -> Job:
        """Choose the columns and learn the plan. Return the distinct rows, prepared."""
        if not table.selected:
            # A line has a coefficient for every number, and later rows may vary.
            spare: tuple[str, ...] = (selection.CONSTANT,) if purpose is Purpose.LINE else ()
            spare = selection.UNCHANGING if partial else spare
            notes = [note for values in table.columns.values() for note in values.notes]
            table = selection.select(
                table, np.flatnonzero(weights), y[:, 0] if classes else None, spare
            )
            self.notes_ = [*selection.left_out_notes(table.left_out), *notes]
            warn_of(self.notes_)
        data = [values.data for values in table.columns.values()]
        rows = distinct_rows(data, y, weights, arguments.groups(groups, len(y)))
        self.plan_ = learn(table, rows.places, rows.weights, y[rows.places], classes, purpose)
        self.input_names_ = np.array([item.name for item in self.plan_.inputs()], object)
        codes = [column.codes(table.columns[column.position]) for column in self.plan_.columns]
        return Job(self.plan_, codes, rows, settings)

    def _more_rows(self, x: Any) -> list[Values]:
        """Read rows for partial_fit, and refuse them if a column that was left out now matters."""
        table = self._read_again(x)
        unlearned = (*selection.UNCHANGING, selection.UNIQUE_TEXT)
        if names := {name for name, why in self.plan_.left_out.items() if why in unlearned}:
            raw = raw_table(x)
            reader = Reader(raw.columns, Notation(strict=False))
            for place, name in enumerate(raw.checked_names()):
                if name in names and selection.is_informative(reader.read(place, name)):
                    raise DataError(
                        f"Column {name!r} was left out ({self.plan_.left_out[name]}), and "
                        f"partial_fit cannot bring it back. {continuing.CURE}"
                    )
        return table

    def _continue(self, table: list[Values], y: Array, weights: Array) -> None:
        continuing.check_learnable(self.plan_, table)
        self.plan_ = continuing.widened(self.plan_, table)
        continuing.take_one_pass(
            self.model_, self.plan_.expand(self.plan_.codes(table)), y, weights
        )

    def _outputs(self, x: Any) -> Array:
        table = self._read_again(x)
        return outputs(self.plan_, self.model_, table)

    def prepare(self, X: Any) -> Array:
        """Return the prepared columns that `model_` takes. `input_names_` names them."""
        table = self._read_again(X)
        return self.plan_.expand(self.plan_.checked_codes(table))


class DenseRegressor(RegressorMixin, _DenseEstimator):  # type: ignore[misc]
    """Predicts one or more numbers from a table of numbers, text, dates and missing values.

    It blends four small networks of widths `hidden` with a ridge regression. `epochs` and the peak
    `learning_rate` are chosen from the table's size unless given. `model_` is the result: one
    Sequential on the prepared columns. With `hidden=()` it is exact linear regression, and has
    `coef_` (one for each of `input_names_`) and `intercept_`, in the data's own units.
    Whatever a fit leaves out or changes is in a warning, and in `notes_`.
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
            if settings.hidden:
                self.model_ = blend.regression(job, targets[job.rows.places])
            else:
                self._adopt(*lines.linear_regression(job, targets[job.rows.places]))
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
        if self._exact is None:
            name = next(column.name for column in self.plan_.columns if column.effects is not None)
            raise DataError(
                f"Column {name!r} has so many labels that fit kept no summary to go on from. Use "
                "partial_fit for the first rows too."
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


class DenseClassifier(ClassifierMixin, _DenseEstimator):  # type: ignore[misc]
    """Predicts a class, or several yes-or-no labels, from a table of numbers, text and dates.

    It blends four small networks of widths `hidden` with a logistic regression; with `hidden=()`
    it is that alone. `class_weight` is a dict or `"balanced"`. The rest is as for DenseRegressor.
    """

    def __init__(
        self,
        hidden: tuple[int, ...] = (64, 64),
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        class_weight: Any = None,
        backend: Backend | None = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Verbose = "auto",
    ) -> None:
        self.class_weight = class_weight
        super().__init__(
            hidden,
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
            # A lone class gets a second output that is never right, as softmax needs two.
            count = None if self._several else max(2, len(self.classes_))
            purpose = Purpose.NETWORKS if settings.hidden else Purpose.LOGISTIC
            job = self._job(table, targets, weights, groups, settings, purpose, count, partial)
            fit = blend.classification if settings.hidden else lines.logistic_regression
            self.model_ = fit(job, targets[job.rows.places], count)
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
        found = self._outputs(X)
        return found if len(self.classes_) > 1 else np.ones((len(found), 1))

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class; or for several labels, a 0 or a 1 for each."""
        found = self.predict_proba(X)
        labels: Array = (
            (found > 0.5).astype(int) if self._several else self.classes_[found.argmax(1)]
        )
        return labels
