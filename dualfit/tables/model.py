"""A model for tables as it is saved: a network, its column plan, and what is known of both.

It needs no scikit-learn, so `dualfit predict` starts sooner. `load` makes an estimator of it.
"""

import dataclasses
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.layers import Dense
from dualfit.models import Model, describing
from dualfit.saving import checkpoint
from dualfit.tables.assessment import Assessment
from dualfit.tables.columns.plan import Column, ColumnPlan
from dualfit.tables.columns.values import Values
from dualfit.tables.decisions import check_probability, check_threshold, decide, decide_each
from dualfit.tables.reading.options import SAVED

WINDOW_VALUES, WINDOW_ROWS = 2**22, 256  # the least that is prepared at a time


@dataclass
class Origin:
    """The table that a model was fitted on. `positions` are those of the plan's columns in it."""

    positions: list[int]
    target_positions: list[int]  # none, if the targets were given apart
    width: int
    names: list[str] | None = None
    missing: list[str] = field(default_factory=list)  # a file's own words for a missing value
    labels: list[str] | None = None  # how it wrote the classes
    options: dict[str, Any] | None = None  # and what it was read with

    @classmethod
    def without_targets(cls, names: Sequence[str] | None, width: int) -> Self:
        """Describe a table of inputs alone."""
        return cls(list(range(width)), [], width, None if names is None else list(names))

    def select(self, plan: ColumnPlan, names: Sequence[str] | None, width: int) -> list[int]:
        """Return where each of a plan's columns is in a table, with or without its targets."""
        # A model that never saw names can only go by order.
        if names is not None and (self.names or self.target_positions):
            return plan.find(names, width)
        places = [self.positions[column.position] for column in plan.columns]
        if width == self.width:
            return places
        if width == self.width - len(self.target_positions):
            return [at - sum(target < at for target in self.target_positions) for at in places]
        raise DataError(
            f"This table has {width} columns and no names to match them by. Give it a header, "
            f"or the {self.width} columns that the model was fitted on, with or without the target."
        )

    def is_sound(self, plan: ColumnPlan) -> bool:
        """Whether what a file says of it fits together."""
        places = [*self.positions, *self.target_positions]
        words = [*(self.names or ()), *self.missing, *(self.labels or ())]
        return (
            len(self.positions) == plan.width
            and type(self.width) is int
            and (self.names is None or len(self.names) == self.width)
            and all(isinstance(word, str) for word in words)
            and all(type(value) is SAVED[name] for name, value in (self.options or {}).items())
            and all(type(place) is int and 0 <= place < self.width for place in places)
        )


@dataclass(repr=False)
class TableModel:
    """`classes` is None for a regression. With several targets too, each is a yes or a no."""

    network: Model
    plan: ColumnPlan
    origin: Origin
    targets: list[str]
    classes: list[Any] | None
    threshold: float | None = None
    assessment: Assessment | None = None
    estimator: dict[str, Any] = field(default_factory=dict)  # its arguments, and other attributes

    @property
    def has_one_class_a_row(self) -> bool:
        """Whether it is a classification, and not one of several labels."""
        return self.classes is not None and len(self.targets) == 1

    @property
    def is_line(self) -> bool:
        """Whether it is a linear or a logistic regression."""
        return sum(isinstance(layer, Dense) for layer in self.network.all_layers()) == 1

    def class_labels(self) -> list[str]:
        """Return the classes as text, as the table wrote them."""
        return self.origin.labels or [str(label) for label in self.classes or ()]

    def output_names(self, prefix: str) -> list[str]:
        """Return the name of a column for each target."""
        return [f"{prefix}_{name}" for name in self.targets] if self.targets[1:] else [prefix]

    def probability_names(self) -> list[str]:
        """Return the name of a column for each class, or for each of several labels."""
        names = self.class_labels() if self.has_one_class_a_row else self.targets
        return [f"probability_{name}" for name in names]

    def decisions(self, outputs: Array) -> tuple[Array, Array]:
        """Return a classification's class numbers, as (rows, targets), and its probabilities."""
        if not self.has_one_class_a_row:
            return decide_each(outputs, self.threshold), outputs
        chances = outputs if len(self.class_labels()) > 1 else np.ones((len(outputs), 1))
        return decide(chances, self.threshold)[:, None], chances

    def outputs(self, table: Sequence[Values], missing: Sequence[str]) -> Array:
        """Return the network's outputs for the plan's columns."""
        return np.concatenate([found for _, found in self._windows(table, missing)])

    def outputs_and_bounds(
        self, table: Sequence[Values], missing: Sequence[str], coverage: float
    ) -> tuple[Array, Array]:
        """Return the outputs, and their intervals as (rows, targets, 2)."""
        coverage = check_probability("coverage", coverage)
        if self.classes is not None:
            raise DataError("This model gives probabilities, not intervals; leave that out.")
        if not (self.assessment and self.assessment.intervals):
            raise DataError(
                "Intervals come from the rows that a fit holds out, and this model has none: it "
                "had too few rows, has had partial_fit since, or is an older one. Fit it again."
            )
        outputs, bounds = [], []
        for x, found in self._windows(table, missing):
            pairs = zip(self.assessment.intervals, found.T, strict=True)
            bounds.append(np.stack([own.around(x, values, coverage) for own, values in pairs], 1))
            outputs.append(found)
        return np.concatenate(outputs), np.concatenate(bounds)

    def _windows(
        self, table: Sequence[Values], missing: Sequence[str]
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the prepared columns and the outputs, for some rows at a time."""
        codes = self.plan.checked_codes(table, missing)
        size = max(WINDOW_ROWS, WINDOW_VALUES // self.network.input_shape[-1])
        for start in range(0, len(codes[0]), size):
            x = self.plan.expand(codes, slice(start, start + size))
            yield x, self.network.predict(x, verbose=0)

    def save(self, path: Path) -> None:
        """Write one file."""
        saved = describing.record(self.network.learner)
        saved.metadata["table"] = vars(self.origin) | {
            "targets": self.targets,
            "classes": self.classes,
            "threshold": self.threshold,
            "assessment": self.assessment and self.assessment.to_json(),
            "estimator": self.estimator,
        }
        # A plan may list more labels than the metadata has room for.
        plan = json.dumps(self.plan.to_json(), allow_nan=False).encode()
        saved.tensors[checkpoint.TABLE_PLAN] = np.frombuffer(plan, np.uint8)
        checkpoint.write(path, saved)

    @classmethod
    def around(cls, network: Model) -> Self:
        """Wrap a plain model, which takes numbers: by name, if it was fitted on a DataFrame."""
        ends = [*network.inputs, *network.outputs]
        if [tensor.ndim for tensor in ends] != [2, 2] or isinstance(network.output, dict):
            raise DataError(
                "This model does not take one flat row and give another; use it from Python."
            )
        count, outputs = (tensor.shape[-1] or 0 for tensor in ends)
        origin = Origin.without_targets(network.learner.input_columns(0) or None, count)
        names = origin.names or [f"column{n + 1}" for n in range(count)]
        plan = ColumnPlan(
            [Column(name, n, "number", math.nan) for n, name in enumerate(names)], count
        )
        targets = network.learner.columns.targets.get(0, ())
        targets = targets if len(targets) == outputs else tuple(map(str, range(outputs)))
        return cls(network, plan, origin, list(targets), None)

    @classmethod
    def restore(cls, saved: checkpoint.Checkpoint, network: Model) -> Self:
        """Rebuild from a file, raising ValueError if its parts do not fit together."""
        plan = ColumnPlan.from_json(json.loads(saved.tensors[checkpoint.TABLE_PLAN].tobytes()))
        return cls.of(network, plan, saved.metadata["table"])

    @classmethod
    def of(cls, network: Model, plan: ColumnPlan, entries: dict[str, Any]) -> Self:
        """Rebuild from what `save` writes of the rest."""
        rest, outputs = dict(entries), network.output_shape[-1]
        names = [each.name for each in dataclasses.fields(Origin)]
        origin = Origin(**{name: rest.pop(name) for name in names if name in rest})
        if rest.get("assessment") is not None:
            rest["assessment"] = Assessment.from_json(rest["assessment"], plan, outputs)
        model = cls(network, plan, origin, **rest)
        check_threshold(model.threshold, len(model.classes or ()) * model.has_one_class_a_row)
        named = model.targets if model.classes is None else model.classes
        # A lone class has a second output, as softmax needs two.
        count = max(2, len(named)) if model.has_one_class_a_row and named else len(named)
        sound = (
            origin.is_sound(plan)
            and (len(plan.inputs()), count) == (network.input_shape[-1], outputs)
            and all(isinstance(name, str | int | float) for name in named)
            and all(isinstance(name, str) for name in model.targets)
            and len(origin.target_positions) in (0, len(model.targets))
            and len(model.targets) in (1, outputs)
            and len(model.class_labels()) == len(model.classes or ())
        )
        if not sound:
            raise ValueError("its column plan does not fit its network")
        return model
