"""A table once it is read: each column as numbers or labels."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from dualfit.display.numbers import readable
from dualfit.graph.checks import Array

KINDS = ("number", "date", "time", "category")
MISSING = -1  # the code of a missing label
UNSEEN = -2  # and of one that the model was not fitted on


@dataclass(frozen=True)
class Style:
    """How a column was written. A model keeps it, to settle what a later table leaves open."""

    decimal: str = ""
    unit: str = ""
    date_format: str = ""
    last_year: int = 2068  # that two digits can stand for
    minutes_first: bool = False  # whether 20:00 is twenty minutes
    zoned: bool = False  # whether its dates have a time zone
    strays: tuple[str, ...] = ()  # words among its numbers, which counted as missing


NO_STYLE = Style()


@dataclass
class Values:
    """One column. `notes` tells the user what reading it changed.

    `data` is float64, with NaN where a value is missing: dates count days from 1970, and times
    count hours. For a category it holds places in `labels`, which are sorted.
    """

    name: str
    kind: str
    data: Array
    labels: Sequence[str] = ()
    style: Style = NO_STYLE
    notes: list[str] = field(default_factory=list)
    spellings: Sequence[str] = ()  # that were read as other labels

    @property
    def missing(self) -> Array:
        """Whether each row lacks a value."""
        lacks: Array = self.data == MISSING if self.kind == "category" else np.isnan(self.data)
        return lacks

    def take(self, rows: Array) -> Self:
        """Return some of the rows, with only the labels that they hold."""
        data = self.data[rows]
        if self.kind != "category":
            return dataclasses.replace(self, data=data)
        used = np.unique(data[data != MISSING])
        codes = np.where(data == MISSING, MISSING, np.searchsorted(used, data))
        return dataclasses.replace(self, data=codes, labels=[self.labels[n] for n in used])


@dataclass
class Table:
    """The columns to learn from, by their place among `width`, and why the others are left out."""

    columns: dict[int, Values]
    width: int
    left_out: dict[str, str] = field(default_factory=dict)
    selected: bool = False  # whether the useless columns have been left out yet
    trial: bool = False  # whether a fit to it is only to be scored, and so need not assess itself

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).data)

    def take(self, rows: Array) -> Self:
        """Return some of the rows."""
        columns = {place: values.take(rows) for place, values in self.columns.items()}
        return dataclasses.replace(self, columns=columns)


def written(kind: str, value: float) -> str:
    """Write one of a column's numbers or dates for a message."""
    return str(np.datetime64(math.floor(value), "D")) if kind == "date" else readable(value, 5)
