"""The column plan: how a table's columns become a network's inputs. It serialises as JSON."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from dualfit.errors import DataError, nearest
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.tables import values

MAX_CATEGORIES = 256
MAX_INPUTS = 2**14
_CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}

Parsed = dict[int, Any]  # by position: an array of float64, or a Categorical


@dataclasses.dataclass
class Column:
    """One column of a table, and the inputs that are made from it."""

    name: str
    position: int
    kind: str  # "number", "date" or "category"
    fill: float = 0.0  # takes the place of a missing number
    flag_missing: bool = False
    squash: list[float] | None = None  # the centre and scale of a further, compressed input
    cycles: list[str] = dataclasses.field(default_factory=list)
    categories: list[str] = dataclasses.field(default_factory=list)  # each gets an input


class Input(NamedTuple):
    """One prepared column, and whether the linear part and the networks are to use it."""

    name: str
    values: Any
    linear: bool = True
    hidden: bool = True


@dataclasses.dataclass
class ColumnPlan:
    """The columns that a model uses, and those that it leaves out, with the reason."""

    columns: list[Column]
    width: int  # of the table that it was made from
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Return the plan in a form that JSON can hold."""
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Rebuild a plan from the result of `to_json`, checking it."""
        plan = cls(
            [Column(**column) for column in data["columns"]], data["width"], data["left_out"]
        )
        for column in plan.columns:
            checks.one_of("number", "date", "category")("A column's kind", column.kind)
            checks.whole(0, checks.count("width", plan.width) - 1)("A position", column.position)
            checks.real("A fill", column.fill)
            for text in (column.name, *column.categories):
                if not isinstance(text, str):
                    raise checks.refuse("A name", "text", text)
            if column.squash:
                (
                    checks.real("A centre", column.squash[0]),
                    checks.positive("A scale", column.squash[1]),
                )
        return plan

    def inputs(self) -> list[Input]:
        """Describe the prepared columns, without values."""
        empty = {"category": pd.Categorical([])}
        return [i for c in self.columns for i in _inputs(c, empty.get(c.kind, np.empty(0)))]

    def apply(self, frame: pd.DataFrame) -> Array:
        """Return a table's prepared columns, in float64.

        Columns are found by name, whatever its case or spacing; or by place, if they have none.
        """
        places = zip(self.columns, self.find(frame.columns), strict=True)
        parsed = {column.position: _parse(column, frame.iloc[:, at]) for column, at in places}
        return self.expand(parsed, np.arange(len(frame)))

    def expand(self, parsed: Parsed, rows: Array) -> Array:
        """Return the prepared columns for some rows of a parsed table."""
        prepared = np.empty((len(rows), len(self.inputs())), order="F")
        made = (item for c in self.columns for item in _inputs(c, parsed[c.position][rows]))
        for number, item in enumerate(made):
            prepared[:, number] = item.values
        return prepared

    def find(self, names: Sequence[object]) -> list[int]:
        """Return where each of the plan's columns is among a table's."""
        if list(names) == list(range(len(names))):
            if len(names) != self.width:
                raise DataError(
                    f"The model was fitted on {self.width} columns, but these are {len(names)} "
                    "and have no names to match by. Pass the same columns."
                )
            return [column.position for column in self.columns]
        exact, loose = [str(name) for name in names], [values.name_key(name) for name in names]
        places = []
        for column in self.columns:
            known, key = (
                (exact, column.name)
                if column.name in exact
                else (loose, values.name_key(column.name))
            )
            if known.count(key) > 1:
                raise DataError(f"Several columns are named {column.name!r}; rename all but one.")
            if key not in known:
                raise DataError(
                    f"The model needs a column {column.name!r}. {nearest(column.name, exact)}"
                )
            places.append(known.index(key))
        return places


def parse(frame: pd.DataFrame) -> tuple[list[Column], Parsed]:
    """Decide what each column holds. Return that, and the table as numbers and labels."""
    names = [f"x{name}" if isinstance(name, int) else str(name) for name in frame.columns]
    columns, parsed = [], {}
    for place, name in enumerate(names):
        columns.append(Column(name, place, values.kind_of(frame.iloc[:, place])))
        parsed[place] = _parse(columns[-1], frame.iloc[:, place], strict=False)
    return columns, parsed


def _parse(column: Column, series: pd.Series, strict: bool = True) -> Any:
    if column.kind == "category":
        return values.as_labels(series)
    if column.kind == "date":
        return values.as_days(column.name, series)
    return values.as_numbers(column.name, series, strict)


def learn(
    columns: list[Column], parsed: Parsed, rows: Array, counts: Array, linear: bool
) -> ColumnPlan:
    """Make the plan from some rows of a parsed table, each of which stands for `counts` rows.

    A `linear` plan keeps numbers as they are.
    """
    plan = ColumnPlan([], len(columns))
    for column in columns:
        own = parsed[column.position][rows]
        if column.kind != "category":
            _learn_numbers(column, own, linear)
        elif reason := _learn_categories(column, own, counts, linear):
            plan.left_out[column.name] = reason
            continue
        plan.columns.append(column)
    if not 0 < len(plan.inputs()) <= MAX_INPUTS:
        reasons = "".join(f" {name!r} is left out: {why}." for name, why in plan.left_out.items())
        raise DataError(
            f"The table must give from 1 to {MAX_INPUTS:,} inputs to learn from.{reasons}"
        )
    return plan


def _learn_numbers(column: Column, numbers: Array, linear: bool) -> None:
    present = numbers[~np.isnan(numbers)]
    column.flag_missing = 0 < len(present) < len(numbers)
    if not len(present):
        return
    sample = present[:: 1 + len(present) // 20_000]  # the rows are in no order by now
    lowest, low, middle, high, highest = np.quantile(sample, [0, 0.1, 0.5, 0.9, 1]).tolist()
    column.fill = middle
    if linear:
        return
    if column.kind == "date":
        span, phases = highest - lowest, {n: sample % days for n, days in _CYCLES.items()}
        column.cycles = [
            n for n, days in _CYCLES.items() if span > 2 * days and np.ptp(phases[n]) > 0
        ]
    elif (spread := (high - low) or float(np.abs(sample - middle).mean())) and len(
        set(sample[:500])
    ) > 2:
        # Networks learn badly from a long tail, so they get it compressed.
        below, above = middle - low, high - middle
        if above > 2.5 * below and middle > lowest:
            column.squash = [lowest, (middle - lowest) / 2]
        elif max(highest - middle, middle - lowest) > 2 * spread:
            column.squash = [middle, spread / 2]


def _learn_categories(
    column: Column, labels: pd.Categorical, repeats: Array, linear: bool
) -> str | None:
    """Choose a column's categories, or return why it is left out."""
    totals = np.bincount(labels.codes + 1, repeats, 1 + len(labels.categories))
    counts = pd.Series(totals[1:], labels.categories)
    counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
    distinct, present = len(counts), int(counts.sum())
    if distinct > present / 2 and (distinct > 10 or distinct == present > 2):
        return f"text that is mostly unique ({distinct:,} values in {present:,} rows)"
    # With an intercept, the commonest category needs no input. Networks do better with one.
    room = int(np.clip(2**25 // len(labels), 32, MAX_CATEGORIES))
    column.categories = sorted(counts.index[int(linear) : room])
    column.flag_missing = bool(present and totals[0])
    return None


def _inputs(column: Column, parsed: Any) -> Iterator[Input]:
    """Yield the inputs that one column gives. A category that is new to it gives all zeros."""
    name, missing = column.name, pd.isna(parsed)
    if column.kind == "category":
        codes = parsed.categories.get_indexer(column.categories)
        for category, code in zip(column.categories, codes, strict=True):
            yield Input(f"{name}={category}", (parsed.codes == code) & ~missing)
    else:
        filled = np.where(missing, column.fill, parsed)
        shown = f"{name} (days since 1970)" if column.kind == "date" else name
        yield Input(shown, filled, hidden=not column.squash)
        if column.squash:
            centre, scale = column.squash
            formula = f"asinh(({name} - {centre!r}) / {scale!r})"
            yield Input(formula, np.arcsinh((filled - centre) / scale), linear=False)
        for cycle in column.cycles:
            for wave in (np.sin, np.cos):
                formula = f"{wave.__name__}(2 pi {shown} / {_CYCLES[cycle]:g})"
                yield Input(formula, wave(filled * (2 * math.pi / _CYCLES[cycle])))
    if column.flag_missing:
        yield Input(f"{name} is missing", missing)
