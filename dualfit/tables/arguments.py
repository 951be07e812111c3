"""Checking the estimators' arguments, in scikit-learn's words."""

import contextlib
from collections.abc import Iterator
from typing import Any

import narwhals
import numpy as np
import pandas as pd
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets, type_of_target

from dualfit.data.arrays import Source
from dualfit.data.frames import is_frame
from dualfit.data.targets import row_weights
from dualfit.display.progress import check_verbose
from dualfit.errors import DataError, DualfitError, SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.randomness import draw_seed, is_seeded
from dualfit.tables.columns.kinds import LARGEST
from dualfit.tables.columns.names import unique_names
from dualfit.tables.fitting.job import Settings
from dualfit.trainer import check_device, choose_backend

MAX_EFFORT = 100

_effort = checks.number(f"above 0 and at most {MAX_EFFORT}", lambda value: 0 < value <= MAX_EFFORT)


@contextlib.contextmanager
def as_dualfit_errors(kind: type[DualfitError] = DataError) -> Iterator[None]:
    """Keep scikit-learn's wording, which its users know, under dualfit's classes."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise error if isinstance(error, DualfitError) else kind(str(error)) from None


def settings(estimator: Any) -> Settings:
    """Check the arguments that an estimator was made with."""
    hidden = (estimator.hidden,) if isinstance(estimator.hidden, int) else estimator.hidden
    if not isinstance(hidden, list | tuple):
        raise checks.refuse("hidden", "the widths of the hidden layers, such as (64, 64)", hidden)
    rate, epochs = estimator.learning_rate, estimator.epochs
    return Settings(
        hidden=tuple(checks.width("Each width in hidden", units) for units in hidden),
        epochs=None if epochs is None else checks.count("epochs", epochs),
        learning_rate=None if rate is None else checks.positive("learning_rate", rate),
        effort=_effort("effort", estimator.effort),
        seed=_seed(estimator.random_state),
        verbose=check_verbose(estimator.verbose),
        placement={
            "backend": choose_backend(estimator.backend),
            "device": check_device(estimator.device),
        },
    )


def to_json(given: dict[str, Any]) -> dict[str, Any]:
    """Return an estimator's arguments in a form that JSON can hold. A generator becomes None."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):  # whose keys JSON would turn into text
            return {"items": plain(list(value.items()))}
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        value = value.item() if isinstance(value, np.generic) else value
        return value if isinstance(value, str | int | float) else None

    return {name: plain(value) for name, value in given.items()}


def from_json(saved: dict[str, Any]) -> dict[str, Any]:
    """Undo `to_json`."""

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return dict(value["items"])
        return tuple(value) if isinstance(value, list) else value

    return {name: restored(value) for name, value in saved.items()}


def _seed(random_state: Any) -> int:
    """None draws from NumPy's global generator, unless dualfit's own has been seeded."""
    if random_state is None and is_seeded():
        return draw_seed()
    with as_dualfit_errors(SettingError):
        return int(check_random_state(random_state).randint(2**31 - 1))


def _as_array(values: Any) -> Any:
    """Take values out of a series or a frame of any library. pandas's are left to scikit-learn."""
    if hasattr(values, "toarray"):
        return values.toarray()
    if isinstance(values, pd.Series | pd.DataFrame):
        return values
    if is_frame(values) or narwhals.dependencies.is_into_series(values):
        return narwhals.from_native(values, allow_series=True).to_numpy()
    return values


def _targets(y: Any, rows: int, dtype: Any, owner: str) -> Array:
    """Return y as an array with an entry for each row."""
    if y is None:
        raise DataError(f"{owner} requires y to be passed, but the target y is None.")
    with as_dualfit_errors():
        y = _as_array(y)
        values = np.asarray(y)
        if values.dtype.kind in "mM" and dtype is not None:
            raise DataError("y holds dates or durations; turn them into numbers, such as days.")
        if values.dtype.kind in "OmM" and (missing := np.atleast_1d(pd.isna(values))).any():
            raise DataError(f"y is missing at row {np.argwhere(missing)[0, 0]}; drop that row.")
        checked: Array = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
    if len(checked) != rows:
        raise DataError(f"X has {rows} rows but y has {len(checked)}; give each row one target.")
    return checked


def target_names(y: Any, count: int) -> list[str]:
    """Return the names of a frame or a series; or else y, or y1, y2 and so on."""
    if is_frame(y):
        labels = y.columns if isinstance(y, pd.DataFrame) else narwhals.from_native(y).columns
        return unique_names([str(label) for label in labels])
    name = getattr(y, "name", None)
    if count == 1:
        return [name if isinstance(name, str) and name else "y"]
    return [f"y{number}" for number in range(1, count + 1)]


def numbers(y: Any, rows: int, owner: str) -> Array:
    """Return one or more numbers for each row."""
    found = _targets(y, rows, np.float64, owner)
    if np.abs(found).max() > LARGEST:
        raise DataError(f"y holds numbers above {LARGEST:g}; scale it down.")
    return found


def labels(y: Any, rows: int, owner: str) -> Array:
    """Return a label for each row; or for several labels, a 0 or a 1 for each."""
    nullable = isinstance(getattr(y, "dtype", None), pd.api.extensions.ExtensionDtype)
    if nullable and not pd.isna(y).any():  # or labels such as True would turn into floats
        y = np.array([str(v) if isinstance(v, pd.Interval) else v for v in y.tolist()])
    found = _targets(y, rows, None, owner)
    with as_dualfit_errors():
        check_classification_targets(found)
        several = type_of_target(found) == "multilabel-indicator"
        checked: Array = found if several else column_or_1d(found, warn=True)
    if several and not np.isin(checked, (0, 1)).all():
        raise DataError("With a column for each of several labels, y must hold only 0 and 1.")
    return checked


def weights(sample_weight: Any, rows: int) -> Array:
    """Return a weight for each row."""
    if isinstance(sample_weight, int | float):
        sample_weight = np.full(rows, sample_weight)
    found = row_weights(Source("y", np.empty(rows)), sample_weight)
    if found is not None and not found.any():
        raise DataError("Every sample weight is zero; give some row a weight above zero.")
    return np.ones(rows) if found is None else found


def with_class_weight(row_weights: Array, class_weight: Any, y: Array, codes: Array) -> Array:
    """Multiply the rows' weights by those of their classes."""
    if class_weight is None:
        return row_weights
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, row_weights)[codes]
        shares: Array = np.divide(row_weights, totals, out=np.zeros(len(codes)), where=totals > 0)
        return shares
    with as_dualfit_errors(SettingError):
        return weights(row_weights * compute_sample_weight(class_weight, y), len(codes))


def groups(given: Any, rows: int) -> Array | None:
    """Return a number for each row's group."""
    if given is None:
        return None
    with as_dualfit_errors():
        values = np.asarray(_as_array(given))
        if values.shape not in ((rows,), (rows, 1)):
            raise DataError(f"groups needs one label for each of the {rows} rows.")
        codes: Array = pd.factorize(values.ravel(), sort=True)[0]
    if (codes < 0).any():
        raise DataError(f"groups is missing at row {codes.argmin()}; give every row a group.")
    return codes
