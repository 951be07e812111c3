"""What is to be predicted: numbers, or classes under the labels that the user wrote."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dualfit.errors import DataError, SettingError
from dualfit.graph.checks import Array, one_of
from dualfit.tables.columns.values import Values

MAX_CLASSES = 1000
FEW_CLASSES = 10  # allowed in a table of any size; more need two rows each


@dataclass
class Target:
    """The values to predict, as (rows, targets); for a classification, class numbers."""

    names: list[str]
    y: Array
    reason: str  # for the task
    classes: list[Any] | None = None  # numbers where they are numbers
    labels: list[str] | None = None  # the classes as they were written

    @property
    def outcomes(self) -> Array:
        """The targets; or for a classification, a 0 or a 1 for each class."""
        found: Array = self.y == np.arange(len(self.classes)) if self.classes else self.y
        return found

    @property
    def task(self) -> str:
        """Either "regression" or "classification"."""
        return "classification" if self.classes else "regression"


def is_classification(columns: list[Values], task: str | None) -> tuple[bool, str]:
    """Choose the task, unless it is given, and say why."""
    for values in columns:
        if values.kind == "date":
            raise DataError(
                f"The target {values.name!r} holds dates; choose a column of numbers or classes."
            )
        if (values.data == values.data[0]).all():
            problem = f"The target {values.name!r} never changes in the rows that have it."
            raise DataError(" ".join([problem, *values.notes]))
    words = [values.name for values in columns if values.kind == "category"]
    distinct = len(np.unique(columns[0].data))
    if task:
        task, reason = one_of("regression", "classification")("--task", task), "as asked"
    elif len(columns) > 1:
        task, reason = "regression", "as there are several targets"
    elif words or distinct == 2:
        task = "classification"
        reason = f"as the target has {distinct:,} {'labels' if words else 'values'}"
    else:
        task, reason = "regression", f"as the target is numbers, with {distinct:,} values"
    if task == "regression" and words:
        raise DataError(
            f"The target {words[0]!r} holds text, so it needs a classification of its own."
        )
    if task == "classification" and len(columns) > 1:
        raise SettingError("A classification takes one --target; fit each by itself.")
    return task == "classification", reason


def classes_of(values: Values, written: Values, reason: str) -> Target:
    """Return a target of classes. `written` is the same column as its cells were written."""
    found, first, codes = np.unique(values.data, return_index=True, return_inverse=True)
    if len(found) > min(MAX_CLASSES, max(FEW_CLASSES, len(codes) / 2)):
        raise DataError(
            f"The target {values.name!r} has {len(found):,} classes in {len(codes):,} rows, too "
            f"many to learn (the limit is {MAX_CLASSES:,}, with two rows each). Choose another "
            "--target."
        )
    labels, classes = list(values.labels), list[Any](values.labels)
    if values.kind != "category":
        labels = [written.labels[code].strip() for code in written.data[first]]
        classes = [
            label if label.isalpha() or values.kind == "time" else int(n) if n % 1 == 0 else n
            for label, n in zip(labels, found.tolist(), strict=True)
        ]
    return Target([values.name], codes[:, None].astype(float), reason, classes, labels)
