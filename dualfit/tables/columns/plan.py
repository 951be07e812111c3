"""The column plan: how a table's columns become a network's inputs."""

import collections
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from dualfit.errors import DataError, nearest
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.tensors import Value
from dualfit.tables.columns.calendar import CALENDAR
from dualfit.tables.columns.cells import Notation
from dualfit.tables.columns.changes import Seen, changes, style_changes, warn_of
from dualfit.tables.columns.frames import raw_table
from dualfit.tables.columns.kinds import Reader
from dualfit.tables.columns.labels import match_labels
from dualfit.tables.columns.names import name_key
from dualfit.tables.columns.values import KINDS, MISSING, NO_STYLE, UNSEEN, Style, Values

CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0, "clock": 24.0}
_UNITS = {"number": "", "date": " (days since 1970)", "time": " (hours)"}


@dataclass
class Column:
    """One column of a table, and the inputs that are made from it."""

    name: str
    position: int
    kind: str
    fill: float = 0.0  # takes the place of a missing number
    flag_missing: bool = False
    squash: list[float] | None = None  # the centre and scale of a further, compressed input
    cycles: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)  # each gets an input
    others: Sequence[str] = ()  # the rest of the labels in the fit
    # What each of `labels` adds to each output; then rows for an unseen and a missing label.
    effects: Array | None = None
    limits: list[float] | None = None  # a number beyond them counts as the nearer one
    seen: Seen | None = None
    style: Style = NO_STYLE
    spellings: Sequence[str] = ()  # others in the fit, for an export that cannot tidy text
    calendar: Sequence[str] = ()  # the parts of a date that get an input

    @property
    def labels(self) -> list[str]:
        """Every label that the model knows."""
        return [*self.categories, *self.others]

    @property
    def size(self) -> int:
        """The number of its codes, with those for an unseen and a missing label."""
        return len(self.categories) + len(self.others) + len((UNSEEN, MISSING))

    @property
    def flag_name(self) -> str:
        """The name of the input that says that a value is missing."""
        return f"{self.name} is missing"

    def codes(self, values: Values, missing: Sequence[str] = ()) -> Array:
        """Return a column's numbers, or the places of its labels among those known here."""
        if self.kind != "category":
            return values.data
        places, _ = match_labels(values.labels, self.labels, missing)
        codes: Array = np.append(places, MISSING)[values.data]
        return codes


class Feature(NamedTuple):
    """One prepared column, and whether the linear part and the networks are to use it."""

    name: str
    values: Array
    linear: bool = True
    hidden: bool = True
    indicator: bool = False  # of a label or a missing value
    effect: bool = False
    binned: bool = False  # whether the networks also get it in bins
    calendar: bool = False


@dataclass
class ColumnPlan:
    """The columns that a model uses, and those that it leaves out, with the reason."""

    columns: list[Column]
    width: int  # of the table that it was made from
    left_out: dict[str, str] = field(default_factory=dict)

    def inputs(self) -> list[Feature]:
        """Describe the prepared columns, without values."""
        nothing = np.empty(0, np.intp)
        return [item for column in self.columns for item in features(column, nothing)]

    def owners(self) -> Array:
        """Return, for each prepared column, the number of the column that it is made from."""
        nothing = np.empty(0, np.intp)
        counts = [len(list(features(column, nothing))) for column in self.columns]
        return np.repeat(np.arange(len(counts)), counts)

    def apply(self, table: Any) -> Array:
        """Return a table's prepared columns, in float64.

        Columns are found by name, whatever its case or spacing; or by place, if they have none.
        """
        raw = raw_table(table)
        values = self.read(Reader(raw.columns, Notation()), self.find(raw.names, len(raw.columns)))
        return self.expand(self.checked_codes(values))

    def read(self, reader: Reader, places: Sequence[int]) -> list[Values]:
        """Read the plan's columns, from their places in a table."""
        found = zip(self.columns, places, strict=True)
        return [reader.read_as(at, column.name, column.kind, column.style) for column, at in found]

    def codes(self, table: Sequence[Values], missing: Sequence[str] = ()) -> list[Array]:
        """Return the plan's columns as arrays. `missing` are the user's words for no value."""
        return [c.codes(values, missing) for c, values in zip(self.columns, table, strict=True)]

    def checked_codes(self, table: Sequence[Values], missing: Sequence[str] = ()) -> list[Array]:
        """Return `codes`, and warn of whatever is unlike the fit."""
        codes = self.codes(table, missing)
        found = []
        for column, values, own in zip(self.columns, table, codes, strict=True):
            if column.seen:
                found += style_changes(values, column.style)
                found += changes(values, own, column.seen, column.labels, bool(column.limits))
        warn_of(found)
        return codes

    def expand(self, codes: Sequence[Array], rows: Array | slice = slice(None)) -> Array:
        """Return the prepared columns for some rows."""
        prepared = np.empty((len(codes[0][rows]), len(self.inputs())), order="F")
        pairs = zip(self.columns, codes, strict=True)
        made = (item for column, own in pairs for item in features(column, own[rows]))
        for number, item in enumerate(made):
            prepared[:, number] = item.values
        return prepared

    def find(self, names: Sequence[str] | None, width: int) -> list[int]:
        """Return where each of the plan's columns is among a table's."""
        if names is None:
            if width != self.width:
                raise DataError(
                    f"The model was fitted on {self.width} columns, but these are {width} and "
                    "have no names to match by. Pass the same columns."
                )
            return [column.position for column in self.columns]
        exact, loose = collections.defaultdict(list), collections.defaultdict(list)
        own_names = {*self.left_out, *(column.name for column in self.columns)}
        for place, name in enumerate(names):
            exact[name].append(place)
            if name not in own_names:  # "a" cannot stand for "A" if the model knows both
                loose[name_key(name)].append(place)
        places = []
        for column in self.columns:
            found = exact.get(column.name) or loose.get(name_key(column.name))
            if not found:
                raise DataError(
                    f"The model needs a column {column.name!r}. {nearest(column.name, names)}"
                )
            if len(found) > 1:
                raise DataError(f"Several columns are named {column.name!r}; rename all but one.")
            places += found
        return places

    def to_json(self) -> dict[str, Any]:
        """Return the plan in a form that JSON can hold."""
        columns = [
            vars(column)
            | {
                "effects": None if column.effects is None else column.effects.tolist(),
                "seen": column.seen and vars(column.seen),
                "style": vars(column.style),
            }
            for column in self.columns
        ]
        return {"columns": columns, "width": self.width, "left_out": self.left_out}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Rebuild a plan from the result of `to_json`, checking it."""
        width = checks.count("The plan's width", data["width"])
        columns = [_checked(Column(**column), width) for column in data["columns"]]
        return cls(columns, width, dict(data["left_out"]))


def _checked(column: Any, width: int) -> Column:
    """Finish a column that was made from JSON."""
    checks.one_of(*KINDS)("A column's kind", column.kind)
    checks.whole(0, width - 1)("A position", column.position)
    checks.real("A fill", column.fill)
    if column.squash:
        checks.real("A centre", column.squash[0])
        checks.positive("A scale", column.squash[1])
    for part in column.calendar:
        checks.one_of(*CALENDAR)("A part of a date", part)
    if column.limits is not None:
        low, high = column.limits
        column.limits = [checks.real("A limit", low), checks.real("A limit", high)]
    if column.seen is not None:
        column.seen = Seen(**{k: checks.real(k, value) for k, value in column.seen.items()})
    if column.effects is not None:
        column.effects = checks.finite_array("The effects", column.effects).astype(float)
        if column.effects.ndim != 2 or len(column.effects) != column.size:
            raise ValueError("a column's effects do not fit its labels")
    if isinstance(column.style, dict):
        column.style = Style(**column.style)
    style = column.style
    checks.one_of("", ".", ",")("A decimal mark", style.decimal)
    checks.whole(0, 9999)("A year", style.last_year)
    words = (*column.labels, *column.spellings)
    for text in (column.name, *words, style.unit, style.date_format, *style.strays):
        if not isinstance(text, str):
            raise checks.refuse("A name", "text", text)
    checked: Column = column
    return checked


def features(column: Column, codes: Value, xp: Any = np) -> Iterator[Feature]:
    """Yield the inputs that one column gives. A label that is new to it gives all zeros.

    `xp` is NumPy; or for an export, `dualfit.ops`.
    """
    name = column.name
    if column.kind == "category":
        missing = xp.equal(codes, MISSING)
        for code, label in enumerate(column.categories):
            yield Feature(f"{name}={label}", xp.equal(codes, code), indicator=True)
        if column.effects is not None:
            for output, effects in enumerate(column.effects.T, 1):
                which = f" on output {output}" if column.effects.shape[1] > 1 else ""
                yield Feature(f"effect of {name}{which}", xp.take(effects, codes), effect=True)
    else:
        missing, shown = xp.isnan(codes), name + _UNITS[column.kind]
        filled = xp.where(missing, column.fill, codes)
        limited = xp.clip(filled, *column.limits) if column.limits else filled
        yield Feature(shown, limited, hidden=not column.squash, binned=not column.squash)
        if column.squash:
            centre, scale = column.squash
            formula = f"asinh(({name} - {centre!r}) / {scale!r})"
            yield Feature(formula, xp.arcsinh((limited - centre) / scale), False, binned=True)
        for cycle in column.cycles:
            for wave in ("sin", "cos"):
                formula = f"{wave}(2 pi {shown} / {CYCLES[cycle]:g})"
                yield Feature(formula, getattr(xp, wave)(filled * (2 * math.pi / CYCLES[cycle])))
        for part in column.calendar:
            values = CALENDAR[part](xp, filled)
            yield Feature(f"{part} of {name}", values, False, binned=True, calendar=True)
    if column.flag_missing:
        yield Feature(column.flag_name, missing, indicator=True)
