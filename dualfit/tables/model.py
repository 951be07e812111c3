"""A network with the plan that prepares a table for it: what `dualfit fit` saves."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from dualfit.errors import DataError, warn
from dualfit.graph.checks import Array
from dualfit.models import Model, describing
from dualfit.models.blueprint import blueprint_of
from dualfit.porting.export import export
from dualfit.saving import checkpoint
from dualfit.saving.files import PathLike, check_path
from dualfit.tables.columns.cells import Notation
from dualfit.tables.columns.frames import raw_table
from dualfit.tables.columns.kinds import Reader
from dualfit.tables.columns.names import counted, listed
from dualfit.tables.columns.plan import Column, ColumnPlan
from dualfit.tables.columns.values import Values
from dualfit.tables.reading.options import SAVED

WINDOW_VALUES, WINDOW_ROWS = 2**22, 256  # the least that is prepared at a time


def outputs(
    plan: ColumnPlan, network: Model, table: Sequence[Values], missing: Sequence[str] = ()
) -> Array:
    """Return a network's outputs for the plan's columns, preparing a window of them at a time."""
    codes = plan.checked_codes(table, missing)
    size = max(WINDOW_ROWS, WINDOW_VALUES // network.input_shape[-1])
    windows = (slice(start, start + size) for start in range(0, len(codes[0]), size))
    return np.concatenate([network.predict(plan.expand(codes, w), verbose=0) for w in windows])


@dataclass(repr=False)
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
    missing: list[str] = field(default_factory=list)  # that file's own words for a missing value
    labels: list[str] | None = None  # how it wrote the classes
    options: dict[str, Any] | None = None  # and what it was read with

    def __repr__(self) -> str:
        task = "regression" if self.classes is None else "classification"
        names = [column.name for column in self.plan.columns]
        lines = [f"TableModel: {task} of {listed(self.targets)}"]
        if self.classes is not None:
            lines.append(f"  classes: {listed(self.class_labels())}")
        lines.append(f"  from {counted(len(names), 'column')}: {listed(names)}")
        return "\n".join(lines)

    def class_labels(self) -> list[str]:
        """Return the classes as text, as the file wrote them."""
        return self.labels or [str(label) for label in self.classes or ()]

    def select(self, names: Sequence[str] | None, width: int) -> list[int]:
        """Return where each of the plan's columns is in a table, with or without its targets."""
        # A plain model that never saw names can only go by order.
        nameless = not self.target_positions and not self.network.learner.input_columns(0)
        if names is not None and not nameless:
            return self.plan.find(names, width)
        places = [self.positions[column.position] for column in self.plan.columns]
        if width == self.width:
            return places
        if width == self.width - len(self.target_positions):
            return [at - sum(target < at for target in self.target_positions) for at in places]
        raise DataError(
            f"This table has {width} columns and no names to match them by. Give it a header, "
            f"or the {self.width} columns that the model was fitted on, with or without the target."
        )

    def _read(self, table: Any) -> list[Values]:
        raw = raw_table(table)
        reader = Reader(raw.columns, Notation(missing=tuple(self.missing)))
        return self.plan.read(reader, self.select(raw.names, len(raw.columns)))

    def prepare(self, table: Any) -> Array:
        """Return a table as the network takes it."""
        return self.plan.expand(self.plan.checked_codes(self._read(table), self.missing))

    def predict(self, table: Any) -> Array:
        """Return each row's class or value; with several targets, a column for each."""
        found = outputs(self.plan, self.network, self._read(table), self.missing)
        if self.classes is not None:
            labels: Array = np.asarray(self.classes)[found.argmax(1)]
            return labels
        return found[:, 0] if len(self.targets) == 1 else found

    def predict_proba(self, table: Any) -> Array:
        """Return each row's probability of each of `classes`."""
        if self.classes is None:
            raise DataError("This model is a regression, so it has no probabilities; use predict.")
        return outputs(self.plan, self.network, self._read(table), self.missing)

    def save(self, filepath: PathLike) -> None:
        """Write one file, which `dualfit.load` opens."""
        saved = describing.record(self.network.learner)
        saved.metadata["table"] = {
            name: value for name, value in vars(self).items() if name not in ("network", "plan")
        }
        # A plan may list more labels than the metadata has room for.
        plan = json.dumps(self.plan.to_json(), allow_nan=False).encode()
        saved.tensors[checkpoint.TABLE_PLAN] = np.frombuffer(plan, np.uint8)
        checkpoint.write(check_path("filepath", filepath), saved)

    def export(
        self,
        filepath: PathLike,
        format: str | None = None,
        *,
        training: bool = False,
        channels_first: bool = False,
    ) -> float | None:
        """Write the network as `Model.export` does. Its inputs are the prepared columns."""
        names, path = [item.name for item in self.plan.inputs()], check_path("filepath", filepath)
        blueprint = blueprint_of(self.network.learner)
        gap = export(blueprint, path, format, names, training, channels_first)
        if names != [column.name for column in self.plan.columns]:
            warn(
                "The export takes prepared columns, not the table's own. It lists the formula of "
                "each, and model.prepare(table) computes them."
            )
        return gap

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
    def restore(cls, saved: checkpoint.Checkpoint, network: Model) -> Self:
        """Rebuild from a file, raising ValueError if its parts do not fit together."""
        plan = ColumnPlan.from_json(json.loads(saved.tensors[checkpoint.TABLE_PLAN].tobytes()))
        model = cls(network, plan, **saved.metadata["table"])
        named = model.targets if model.classes is None else model.classes
        places = [*model.positions, *model.target_positions]
        sound = (
            (len(plan.inputs()), len(named)) == (network.input_shape[-1], network.output_shape[-1])
            and all(isinstance(name, str | int | float) for name in named)
            and (len(model.positions), len(model.target_positions))
            == (plan.width, len(model.targets))
            and len(model.class_labels()) == len(model.classes or ())
            and all(
                isinstance(w, str) for w in [*model.targets, *model.missing, *model.class_labels()]
            )
            and all(type(value) is SAVED[name] for name, value in (model.options or {}).items())
            and all(type(place) is int and 0 <= place < model.width for place in places)
        )
        if not sound:
            raise ValueError("its column plan does not fit its network")
        return model
