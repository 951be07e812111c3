"""What both estimators do: read tables, choose columns, and save or export the result."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from dualfit.display.progress import Verbose
from dualfit.errors import DataError
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.models import Sequential
from dualfit.saving.files import PathLike, check_path
from dualfit.tables import arguments, exporting
from dualfit.tables.assessment import Assessment
from dualfit.tables.columns import selection
from dualfit.tables.columns.cells import Notation
from dualfit.tables.columns.changes import warn_of
from dualfit.tables.columns.frames import RawTable, raw_table
from dualfit.tables.columns.kinds import Reader
from dualfit.tables.columns.learning import MAX_INPUTS, Purpose, learn
from dualfit.tables.columns.plan import ColumnPlan
from dualfit.tables.columns.values import Table, Values
from dualfit.tables.fitting import continuing
from dualfit.tables.fitting.job import Job, Settings
from dualfit.tables.fitting.rows import distinct_rows
from dualfit.tables.model import Origin, TableModel
from dualfit.trainer import Backend

_NOT_SAVED = ("backend", "device", "verbose", "threshold")


class DenseEstimator(BaseEstimator):  # type: ignore[misc]
    """The base of DenseRegressor and DenseClassifier."""

    model_: Sequential
    plan_: ColumnPlan
    effort: float = 1
    _origin: Origin | None = None  # if it is a file that the command read
    _assessment: Assessment | None = None
    _target_names: list[str] | None = None

    def __init__(
        self,
        hidden: tuple[int, ...] = (64, 64),
        *,
        effort: float = 1,
        epochs: int | None = None,
        learning_rate: float | None = None,
        backend: Backend | None = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Verbose = "auto",
    ) -> None:
        self.hidden = hidden
        self.effort = effort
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
        self._origin = self._assessment = None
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
        if self._origin:
            places = self._origin.select(self.plan_, raw.names, len(raw.columns))
            return self.plan_.read(Reader(raw.columns, Notation(missing=self._missing)), places)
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
        self._assessment = None  # which was of the model as it is now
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
        continuing.check_learnable(self.plan_, table, self._missing)
        self.plan_ = continuing.widened(self.plan_, table)
        continuing.take_one_pass(
            self.model_, self.plan_.expand(self.plan_.codes(table, self._missing)), y, weights
        )

    @property
    def _missing(self) -> tuple[str, ...]:
        return tuple(self._origin.missing) if self._origin else ()

    def _outputs(self, x: Any) -> Array:
        table = self._read_again(x)
        return self._for_predicting().outputs(table, self._missing)

    def prepare(self, X: Any) -> Array:
        """Return the prepared columns that `model_` takes. `input_names_` names them."""
        table = self._read_again(X)
        return self.plan_.expand(self.plan_.checked_codes(table, self._missing))

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the rise in held-out loss when its values are shuffled.

        With too few rows to hold any out, it is the rise on the rows of the fit.
        """
        shares, positions = self._assessed().importances, [c.position for c in self.plan_.columns]
        spread = np.zeros(self.plan_.width)
        spread[positions] = shares
        return np.delete(spread, self._origin.target_positions) if self._origin else spread

    @property
    def scores_(self) -> dict[str, Any] | None:
        """The `metrics` on `held_out_rows`; or None, if there were too few rows to hold any out."""
        return self._assessed().scores

    def _assessed(self) -> Assessment:
        check_is_fitted(self)
        if self._assessment is None:
            raise AttributeError(
                "Scores and importances come from the rows that a fit holds out. This model has "
                "had partial_fit since, or is from an earlier release; fit it again."
            )
        return self._assessment

    def save(self, filepath: PathLike) -> None:
        """Write one file, which `dualfit.load` and `dualfit predict` open. It holds no code."""
        path = check_path("filepath", filepath)
        self.table_model().save(path)

    def export(
        self,
        filepath: PathLike,
        format: str | None = None,
        *,
        training: bool = False,
        channels_first: bool = False,
    ) -> float | None:
        """Write the model for use without dualfit. Return the gap from its own predictions.

        ONNX takes the raw columns, one input for each. A script takes the prepared columns; for its
        options, see `Model.export`.
        """
        return exporting.export(self.table_model(), filepath, format, training, channels_first)

    def table_model(self) -> TableModel:
        """Return the fitted estimator in the form that is saved."""
        check_is_fitted(self)
        settings = {name: own for name, own in self.get_params().items() if name not in _NOT_SAVED}
        record = {"settings": arguments.to_json(settings), **self._details()}
        model = dataclasses.replace(self._for_predicting(), estimator=record)
        if not all(isinstance(label, str | int | float) for label in model.classes or ()):
            raise DataError("Only classes that are text or numbers can be written; fit to those.")
        return model

    def _for_predicting(self) -> TableModel:
        names = getattr(self, "feature_names_in_", None)
        origin = self._origin or Origin.without_targets(names, self.plan_.width)
        classes, threshold, count = self._outcomes()
        targets = self._target_names or arguments.target_names(None, count)
        model = (self.model_, self.plan_, origin, targets)
        return TableModel(*model, classes, threshold, self._assessment)

    def _outcomes(self) -> tuple[list[Any] | None, float | None, int]:
        """Return the classes and the threshold, if there are any, and the number of targets."""
        raise NotImplementedError

    def _details(self) -> dict[str, Any]:
        """Return what else `restored` needs."""
        return {"notes": getattr(self, "notes_", [])}

    @classmethod
    def restored(cls, model: TableModel) -> Self:
        """Undo `table_model`."""
        network, origin = model.network, model.origin
        if not isinstance(network, Sequential):
            raise ValueError("its network is no Sequential")
        settings = arguments.from_json(model.estimator.get("settings", {}))
        if model.is_line:
            settings.setdefault("hidden", ())
        estimator = cls(**settings)
        estimator.model_, estimator.plan_ = network, model.plan
        estimator._assessment, estimator._target_names = model.assessment, model.targets
        estimator._origin = origin if origin.target_positions else None
        estimator.input_names_ = np.array([item.name for item in model.plan.inputs()], object)
        estimator.notes_ = [checks.text("A note", own) for own in model.estimator.get("notes", ())]
        estimator.n_features_in_ = origin.width - len(origin.target_positions)
        if origin.names:
            estimator.feature_names_in_ = np.delete(
                np.array(origin.names, object), origin.target_positions
            )
        return estimator
