"""A network with the plan that prepares a table for it: what `dualfit fit` saves."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from dualfit.data.arrays import WINDOW
from dualfit.errors import DataError, warn
from dualfit.graph.checks import Array
from dualfit.models import Model, describing
from dualfit.models.blueprint import blueprint_of
from dualfit.porting.export import export
from dualfit.saving import checkpoint
from dualfit.saving.files import PathLike, check_path
from dualfit.tables.cells import Reader, Style
from dualfit.tables.columns import Column, ColumnPlan
from dualfit.tables.loading import fetch
from dualfit.tables.sheet import Format, sheet_of


def as_frame(table: Any) -> pd.DataFrame:
    """Return a DataFrame for a DataFrame, an array or a list of rows."""
    if isinstance(table, pd.DataFrame):
        return table
    try:
        frame = pd.DataFrame(table, copy=False)
    except (ValueError, TypeError) as error:
        raise DataError(f"Expected a DataFrame, or rows of equal length. ({error})") from None
    return frame.infer_objects()


def outputs(plan: ColumnPlan, network: Model, frame: pd.DataFrame) -> Array:
    """Return a network's outputs for a table, preparing only a window of it at a time."""
    if not len(frame):
        raise DataError("The table is empty; it needs at least one row.")
    size = max(1, 4 * WINDOW // network.input_shape[-1])
    windows = (frame.iloc[start : start + size] for start in range(0, len(frame), size))
    return np.concatenate([network.predict(plan.apply(window), verbose=0) for window in windows])


@dataclass
class TableModel:
    """Predicts from a raw table. `classes` is None for a regression.

    `positions` says where the plan's columns stood in the file that it was fitted on, which had
    `width` of them; they serve for tables without names.
    """

    network: Model
    plan: ColumnPlan
    targets: list[str]
    classes: list[Any] | None
    positions: list[int]
    target_positions: list[int]
    width: int
    styles: dict[str, Style] = field(default_factory=dict)  # how that file wrote each column
    missing: list[str] = field(default_factory=list)  # its own words for a missing value

    def select(self, names: list[Any]) -> list[int]:
        """Return where each of the plan's columns is in a table, with or without its targets."""
        # A plain model that never saw names can only go by order.
        nameless = not self.target_positions and not self.network.learner.input_columns(0)
        if names != list(range(len(names))) and not nameless:
            return self.plan.find(names)
        places = [self.positions[column.position] for column in self.plan.columns]
        if len(names) == self.width:
            return places
        if len(names) == self.width - len(self.target_positions):
            return [at - sum(target < at for target in self.target_positions) for at in places]
        raise DataError(
            f"This table has {len(names)} columns and no names to match them by. Give it a header, "
            f"or the {self.width} columns that the model was fitted on, with or without the target."
        )

    def prepare(self, table: Any) -> Array:
        """Return a table as the network takes it."""
        return self.plan.apply(self._own_columns(table))

    def _own_columns(self, table: Any) -> pd.DataFrame:
        frame = as_frame(table)
        names = [column.name for column in self.plan.columns]
        frame = frame.iloc[:, self.select(list(frame.columns))].set_axis(names, axis=1)
        if self.missing:
            numbers = pd.to_numeric(pd.Series(self.missing), errors="coerce").dropna().tolist()
            frame = frame.mask(frame.isin([*self.missing, *numbers]))
        # Numbers and dates that are still text are read as they would be in a file.
        texts = [
            c for c in self.plan.columns if c.kind != "category" and frame[c.name].dtype.kind == "O"
        ]
        if texts and len(frame):
            with sheet_of(frame[[column.name for column in texts]]) as sheet:
                reader = Reader(sheet, Format(), dict(enumerate(column.name for column in texts)))
                for place, column in enumerate(texts):
                    reading = reader.read(place, column.kind, self.styles.get(column.name))
                    frame[column.name] = fetch(sheet, reading).to_numpy()
        return frame

    def predict(self, table: Any) -> Array:
        """Return each row's class or value; with several targets, a column for each."""
        found = outputs(self.plan, self.network, self._own_columns(table))
        if self.classes is not None:
            labels: Array = np.asarray(self.classes)[found.argmax(1)]
            return labels
        return found[:, 0] if len(self.targets) == 1 else found

    def predict_proba(self, table: Any) -> Array:
        """Return each row's probability of each of `classes`."""
        if self.classes is None:
            raise DataError("This model is a regression, so it has no probabilities; use predict.")
        return outputs(self.plan, self.network, self._own_columns(table))

    def save(self, filepath: PathLike) -> None:
        """Write one file, which `dualfit.load` opens."""
        saved = describing.record(self.network.learner)
        rest = {name: value for name, value in vars(self).items() if name != "network"}
        saved.metadata["table"] = rest | {
            "plan": self.plan.to_json(),
            "styles": {name: asdict(style) for name, style in self.styles.items()},
        }
        checkpoint.write(check_path("filepath", filepath), saved)

    def export(self, filepath: PathLike, format: str | None = None) -> None:
        """Write the network for use without dualfit. Its inputs are the prepared columns."""
        names = [item.name for item in self.plan.inputs()]
        export(blueprint_of(self.network.learner), check_path("filepath", filepath), format, names)
        if names != [column.name for column in self.plan.columns]:
            warn(
                "The export takes prepared columns, not the table's own. It lists the formula of "
                "each, and model.prepare(table) computes them."
            )

    @classmethod
    def around(cls, network: Model) -> Self:
        """Wrap a plain model, which takes numbers: by name, if it was fitted on a DataFrame."""
        ends = [*network.inputs, *network.outputs]
        if [tensor.ndim for tensor in ends] != [2, 2] or isinstance(network.output, dict):
            raise DataError(
                "This model does not take one flat row and give another; use it from Python."
            )
        count, outputs = (tensor.shape[-1] or 0 for tensor in ends)
        names = network.learner.input_columns(0) or [f"column{n + 1}" for n in range(count)]
        plan = ColumnPlan(
            [Column(name, n, "number", math.nan) for n, name in enumerate(names)], count
        )
        targets = network.learner.columns.targets.get(0, ())
        targets = targets if len(targets) == outputs else tuple(map(str, range(outputs)))
        return cls(network, plan, list(targets), None, list(range(count)), [], count)

    @classmethod
    def from_json(cls, data: dict[str, Any], network: Model) -> Self:
        """Rebuild from a file's metadata, raising ValueError if its parts do not fit together."""
        model = cls(
            network,
            ColumnPlan.from_json(data["plan"]),
            **{k: v for k, v in data.items() if k != "plan"},
        )
        model.styles = {name: Style(**style) for name, style in data["styles"].items()}
        words = [
            *model.missing,
            *(word for style in model.styles.values() for word in vars(style).values()),
        ]
        named = model.targets if model.classes is None else model.classes
        places = [*model.positions, *model.target_positions]
        sound = (
            (len(model.plan.inputs()), len(named))
            == (network.input_shape[-1], network.output_shape[-1])
            and all(isinstance(name, str | int | float) for name in [*named, *model.targets])
            and (len(model.positions), len(model.target_positions))
            == (model.plan.width, len(model.targets))
            and all(isinstance(word, str) for word in words)
            and all(style.decimal in ("", ".", ",") for style in model.styles.values())
            and all(type(place) is int and 0 <= place < model.width for place in places)
        )
        if not sound:
            raise ValueError("its column plan does not fit its network")
        return model
