"""DenseRegressor and DenseClassifier: scikit-learn estimators for tables as they come."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from dualfit.data.arrays import Source
from dualfit.data.targets import row_weights
from dualfit.display.progress import Verbose, check_verbose
from dualfit.errors import DataError, DualfitError, SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.randomness import draw_seed
from dualfit.layers import Dense
from dualfit.models import Sequential
from dualfit.tables import columns, fitting, rows
from dualfit.tables.linear import LeastSquares
from dualfit.tables.model import as_frame, outputs
from dualfit.trainer import Backend, check_device, choose_backend


@contextlib.contextmanager
def _as_dualfit_errors(kind: type[DualfitError] = DataError) -> Iterator[None]:
    """Keep scikit-learn's wording, which its users know, under dualfit's classes."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise error if isinstance(error, DualfitError) else kind(str(error)) from None


class _DenseEstimator(BaseEstimator):  # type: ignore[misc]
    model_: Sequential
    plan_: columns.ColumnPlan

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

    def _settings(self) -> dict[str, Any]:
        hidden = (self.hidden,) if isinstance(self.hidden, int) else self.hidden
        if not isinstance(hidden, list | tuple):
            raise checks.refuse(
                "hidden", "the widths of the hidden layers, such as (64, 64)", hidden
            )
        with _as_dualfit_errors(SettingError):
            given = self.random_state is not None
            seed = (
                check_random_state(self.random_state).randint(2**31 - 1) if given else draw_seed()
            )
        rate, epochs = self.learning_rate, self.epochs
        return {
            "hidden": tuple(checks.width("Each width in hidden", units) for units in hidden),
            "epochs": None if epochs is None else checks.count("epochs", epochs),
            "learning_rate": None if rate is None else checks.positive("learning_rate", rate),
            "seed": int(seed),
            "verbose": check_verbose(self.verbose),
            "placement": {
                "backend": choose_backend(self.backend),
                "device": check_device(self.device),
            },
        }

    def _table(self, x: Any, first: bool) -> pd.DataFrame:
        """Return X as a DataFrame, having noted or checked its width."""
        with _as_dualfit_errors():
            if isinstance(x, pd.DataFrame) and not first and hasattr(self, "feature_names_in_"):
                if list(x.columns) != list(range(x.shape[1])):
                    return x  # the plan finds its columns by name, in any order
            elif hasattr(x, "toarray"):
                x = x.toarray()
            if not isinstance(x, pd.DataFrame):
                # As objects, the numbers in rows that also hold text stay numbers.
                x = np.array(x, dtype=object) if isinstance(x, list | tuple) else x
                names = getattr(x, "columns", None)  # another library's DataFrame
                x = as_frame(check_array(x, dtype=None, ensure_all_finite=False, estimator=self))
                x = x if names is None else x.set_axis(list(names), axis=1)
            if not x.size or any(dtype.kind == "c" for dtype in x.dtypes):
                raise DataError("X must have a row and a column, and no complex numbers.")
            if not all(isinstance(name, str) for name in x.columns):
                x = x.set_axis(range(x.shape[1]), axis=1)
            validate_data(self, x, reset=first, skip_check_array=True)
            return (
                x if hasattr(self, "feature_names_in_") else x.set_axis(range(x.shape[1]), axis=1)
            )

    def _targets(self, y: Any, count: int, dtype: Any) -> Array:
        if y is None:
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        with _as_dualfit_errors():
            y = y.toarray() if hasattr(y, "toarray") else y
            checked: Array = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
        if len(checked) != count:
            raise DataError(
                f"X has {count} rows but y has {len(checked)}; give each row one target."
            )
        return checked

    def _job(self, frame: pd.DataFrame, y: Array, weights: Array) -> tuple[fitting.Job, Array]:
        """Learn the column plan. Return the distinct rows, prepared, and their targets."""
        settings = self._settings()
        if not weights.any():
            raise DataError("Every sample weight is zero; give some row a weight above zero.")
        found, parsed = columns.parse(frame)
        kept, merged, groups = rows.merge(parsed, y, weights)
        self.plan_ = columns.learn(
            found, parsed, kept, np.maximum(merged, 1), linear=not settings["hidden"]
        )
        x = self.plan_.expand(parsed, kept)
        self.input_names_ = np.array([item.name for item in self.plan_.inputs()], object)
        return fitting.Job(x, self.plan_.inputs(), merged, groups, **settings), y[kept]

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Leave the estimator as it was if a fit fails, rather than with half of each model."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _continue(self, frame: pd.DataFrame, y: Array, weights: Array) -> None:
        x = self.plan_.apply(frame)
        self.model_.fit(x, y, 64, verbose=0, sample_weight=weights / (weights.mean() or 1))

    def _outputs(self, x: Any) -> Array:
        check_is_fitted(self)
        return outputs(self.plan_, self.model_, self._table(x, first=False))

    def prepare(self, X: Any) -> Array:
        """Return the prepared columns that `model_` takes. `input_names_` names them."""
        check_is_fitted(self)
        return self.plan_.apply(self._table(X, first=False))


def _weights(sample_weight: Any, count: int) -> Array:
    if isinstance(sample_weight, int | float):
        sample_weight = np.full(count, sample_weight)
    weights = row_weights(Source("y", np.empty(count)), sample_weight)
    return np.ones(count) if weights is None else weights


class DenseRegressor(RegressorMixin, _DenseEstimator):  # type: ignore[misc]
    """Predicts one or more numbers from a table of numbers, text, dates and missing values.

    It blends four small networks of widths `hidden` with a ridge regression. `epochs` and the peak
    `learning_rate` are chosen from the table's size unless given. `model_` is the result: one
    Sequential on the prepared columns. With `hidden=()` it is exact linear regression, and has
    `coef_` (one for each of `input_names_`) and `intercept_`, in the data's own units.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit from the start."""
        with self._all_or_nothing():
            frame = self._table(X, first=True)
            targets = self._targets(y, len(frame), np.float64)
            self._flat = targets.ndim == 1
            weights = _weights(sample_weight, len(frame))
            job, targets = self._job(frame, targets.reshape(len(frame), -1), weights)
            for stale in ("coef_", "intercept_", "collinear_", "_exact"):
                self.__dict__.pop(stale, None)
            if job.hidden:
                self.model_ = fitting.regression(job, targets)
            else:
                exact = LeastSquares(job.x, targets, job.weights)
                line = [exact.slopes, exact.intercept]
                self.model_ = job.model(line, [Dense(targets.shape[1])], "mse", scale=False)
                self._adopt(exact)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take one pass over more rows. The first call is a `fit`, which settles the columns.

        With `hidden=()`, the result is the exact fit to all rows so far.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        frame = self._table(X, first=False)
        targets = self._targets(y, len(frame), np.float64).reshape(len(frame), -1)
        weights = _weights(sample_weight, len(frame))
        if targets.shape[1] != self.model_.output_shape[-1]:
            raise DataError(
                f"y must have {self.model_.output_shape[-1]} columns, as it had before."
            )
        if hasattr(self, "_exact"):
            self._adopt(LeastSquares(self.plan_.apply(frame), targets, weights, self._exact))
        else:
            self._continue(frame, targets, weights)
        return self

    def _adopt(self, exact: LeastSquares) -> None:
        self._exact = exact
        self.model_.set_weights([exact.slopes, exact.intercept])
        self.coef_ = exact.slopes[:, 0] if self._flat else exact.slopes.T
        self.intercept_ = float(exact.intercept[0]) if self._flat else exact.intercept
        self.collinear_ = self.input_names_[exact.collinear].tolist()

    def predict(self, X: Any) -> Array:
        """Return the predictions, shaped as y was."""
        found = self._outputs(X)
        return found[:, 0] if self._flat else found


class DenseClassifier(ClassifierMixin, _DenseEstimator):  # type: ignore[misc]
    """Predicts a class, or several yes-or-no labels, from a table of numbers, text and dates.

    It blends four small networks of widths `hidden` with a logistic regression. `class_weight` is
    a dict or `"balanced"`. The rest is as for DenseRegressor.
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit from the start."""
        return self._fit(X, y, sample_weight, None)

    def _fit(self, x: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        with self._all_or_nothing():
            frame = self._table(x, first=True)
            labels = self._labels(y, len(frame))
            self._several = labels.ndim == 2
            if self._several:
                self.classes_ = np.arange(labels.shape[1])
            else:
                self.classes_ = np.unique(labels if classes is None else classes)
            job, targets = self._job(frame, *self._encode(labels, sample_weight))
            # A lone class gets a second output that is never right, as softmax needs two.
            count = None if self._several else max(2, len(self.classes_))
            self.model_ = fitting.classification(job, targets, count)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Take one pass over more rows.

        The first call is a `fit`, which settles the columns; give it all the `classes` to come.
        """
        if classes is not None:
            with _as_dualfit_errors():
                classes = column_or_1d(classes)
                check_classification_targets(classes)
        if not self.__sklearn_is_fitted__():
            return self._fit(X, y, sample_weight, classes)
        if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise DataError(f"classes must stay {self.classes_.tolist()}, as in the first call.")
        frame = self._table(X, first=False)
        self._continue(frame, *self._encode(self._labels(y, len(frame)), sample_weight))
        return self

    def _labels(self, y: Any, count: int) -> Array:
        nullable = isinstance(getattr(y, "dtype", None), pd.api.extensions.ExtensionDtype)
        if nullable and not pd.isna(y).any():  # or labels such as True would turn into floats
            y = np.array([str(v) if isinstance(v, pd.Interval) else v for v in y.tolist()])
        labels = self._targets(y, count, None)
        with _as_dualfit_errors():
            check_classification_targets(labels)
            several = type_of_target(labels) == "multilabel-indicator"
            checked: Array = labels if several else column_or_1d(labels, warn=True)
        return checked

    def _encode(self, labels: Array, sample_weight: Any) -> tuple[Array, Array]:
        """Return the targets as numbers, and the rows' weights."""
        weights = _weights(sample_weight, len(labels))
        if labels.ndim == 2:
            if self.class_weight is not None:
                raise SettingError("class_weight is for one label a row; use sample_weight.")
            return (labels > 0).astype(float), weights
        codes = pd.Index(self.classes_).get_indexer(labels)
        for label in labels[codes < 0][:1]:
            raise DataError(f"y holds {label}, which is not a known class; pass classes= at first.")
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            totals = np.bincount(codes, weights)[codes]
            shares = np.divide(weights, totals, out=np.zeros(len(codes)), where=totals > 0)
            weights = shares * weights.sum() / (shares.sum() or 1)
        elif self.class_weight is not None:
            with _as_dualfit_errors(SettingError):
                weights = _weights(
                    weights * compute_sample_weight(self.class_weight, labels), len(codes)
                )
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
