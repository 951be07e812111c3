"""Choosing the rows to hold out. Each way answers its own question."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.tables.columns.cells import MOST
from dualfit.tables.columns.rounding import ranks
from dualfit.tables.columns.selection import is_named_as_group
from dualfit.tables.columns.values import Table, Values
from dualfit.tables.fitting import rows

FOLDS = 5
ENOUGH_HELD = 2000  # groups; with fewer in one fold, further folds are scored too
LARGE_TABLE = 2_000_000  # values; one fold must do
BLOCKS = 20  # that are left out in turn, for the uncertainty of a score
LEAST_GROUPS = 20  # for a column to be taken, unasked, as naming people or the like
MAX_GROUP_ROWS = 100  # and the most rows for each; neither holds if the column's name says so
LEAST_GROUP_ROWS = 1.2  # on average
LEAST_DATES = 10  # for the latest rows to be scored unasked
NOT_HELD = -1

_TIMELY = re.compile(r"(.*[ _])?(date|datetime|timestamp|year)", re.I)


@dataclass
class Split:
    """The fold that holds out each row. `kind` is "random", "time" or "group"."""

    kind: str
    folds: Array
    units: Array  # rows of one unit share their luck, in order of time if there is any
    weights: Array  # in a score
    column: Values | None = None

    def blocks(self, held: Array) -> Array:
        """Give each of some rows one of a few blocks, keeping units whole."""
        units = rows.numbered(self.units[held])
        blocks: Array = units * min(BLOCKS, units.max() + 1) // (units.max() + 1)
        return blocks


def at_random(table: Table, y: Array, random: np.random.Generator) -> Split | None:
    """Hold out rows at random. Repeats stay on one side, or the score would flatter the model."""
    columns = [values.data for values in table.columns.values()]
    same = rows.numbered(rows.fingerprints(columns, np.zeros(len(y))))
    whole = rows.numbered(rows.fingerprints(y.T, same))
    copies = np.bincount(same)[same]
    common = rows.is_common(copies, len(y))
    # Where inputs recur by nature, as doses do, so will those of new rows: each row is its own.
    varied = np.bincount(whole)[whole] < copies
    natural = (common & varied) | _has_few_combinations(columns, same)
    units = np.where(natural, same.max() + 1 + np.arange(len(y)), same)
    if len(np.unique(units)) < FOLDS:
        units = whole
    if len(np.unique(units)) < FOLDS:
        return None
    # One row that is copied hundreds of times must not be most of the score.
    weights = np.where(common & ~natural, 1 / copies, 1.0)
    return _dealt("random", units, y, weights, len(columns), random)


def _has_few_combinations(columns: list[Array], same: Array) -> bool:
    """Whether the columns have so few values that rows must repeat, and do so many times."""
    if same.max() + 1 > len(same) / rows.MANY_COPIES:
        return False
    return math.prod(len(np.unique(column)) for column in columns) <= len(same)


def group_numbers(column: Values) -> Array:
    """Return a number for each row's group. A row without one stands alone."""
    return np.where(column.missing, -1 - np.arange(len(column.data)), ranks(column.data))


def by_group(column: Values, y: Array, width: int, random: np.random.Generator) -> Split:
    """Hold out whole groups."""
    units = group_numbers(column)
    if len(np.unique(units)) < 2:
        raise DataError(f"--group needs two or more groups, but {column.name!r} never changes.")
    split = _dealt("group", units, y, np.ones(len(y)), width, random)
    split.column = column
    return split


def _dealt(
    kind: str, units: Array, y: Array, weights: Array, width: int, random: np.random.Generator
) -> Split:
    units = rows.numbered(units)
    count = units.max() + 1
    units = random.permutation(count)[units]
    folds = rows.deal(units, y[:, 0], min(FOLDS, count), random)
    scored = 1 if len(y) * width > LARGE_TABLE else math.ceil(FOLDS * ENOUGH_HELD / count)
    return Split(kind, np.where(folds < scored, folds, NOT_HELD), units, weights)


def by_time(column: Values) -> Split:
    """Hold out the latest fifth of the rows. Those of one moment stay on one side."""
    moments, counts = np.unique(column.data[~column.missing], return_counts=True)
    if len(moments) < 2:
        raise DataError(f"--time needs two or more moments, but {column.name!r} never changes.")
    from_here = counts[::-1].cumsum()[::-1]
    start = moments[1 + np.abs(from_here[1:] - counts.sum() / FOLDS).argmin()]
    folds = np.where(column.data >= start, 0, NOT_HELD)
    return Split("time", folds, column.data, np.ones(len(folds)), column)


def likely_time(table: Table) -> Values | None:
    """Return a column of dates, or of numbers named as such, if one is worth splitting by."""
    columns = table.columns.values()
    dates = [values for values in columns if values.kind == "date"]
    dates = dates or [v for v in columns if v.kind == "number" and _TIMELY.fullmatch(v.name)]
    dates = [values for values in dates if _distinct(values) >= LEAST_DATES]
    # Of a date of birth and the date of a visit, the visit is the later.
    return max(dates, key=lambda v: (v.missing.mean() < MOST, np.nanmedian(v.data)), default=None)


def likely_group(columns: Iterable[Values]) -> Values | None:
    """Return a column that seems to name people or the like, with several rows each."""

    def names_groups(values: Values) -> bool:
        named, rows = is_named_as_group(values.name), len(values.data)
        whole = named and values.kind == "number" and not (values.data[~values.missing] % 1).any()
        if (
            not (whole or values.kind == "category")
            or (count := _distinct(values)) > rows / LEAST_GROUP_ROWS
        ):
            return False
        return count >= FOLDS if named else count >= max(LEAST_GROUPS, rows / MAX_GROUP_ROWS)

    found = filter(names_groups, columns)
    return max(found, key=lambda v: (is_named_as_group(v.name), _distinct(v)), default=None)


def _distinct(values: Values) -> int:
    return len(np.unique(values.data[~values.missing]))
