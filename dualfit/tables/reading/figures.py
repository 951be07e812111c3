"""Telling figures from words at a glance, which is how a table is told from what surrounds it."""

import re
from collections.abc import Iterable

from dualfit.tables.columns.cells import MISSING_WORDS
from dualfit.tables.columns.names import shown
from dualfit.tables.reading.sheet import Row

# A number or a date, perhaps with a unit.
_FIGURE = re.compile(r"[^\w\[]*\d[\d\W]*(?:[eE][+-]?\d+|T[\d:.+-]+Z?|\s?\w{1,3})?")


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return cell.isdecimal() or bool(_FIGURE.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Whether a cell holds something other than a figure or a missing value."""
    return not is_figure(cell) and cell.casefold() not in MISSING_WORDS


def count_words(cells: Iterable[str]) -> int:
    """Count the words among some cells."""
    return sum(map(is_word, cells))


def count_figures(cells: Iterable[str]) -> int:
    """Count the figures among some cells."""
    return sum(map(is_figure, cells))


def count_filled(cells: Iterable[str]) -> int:
    """Count the cells that are not empty."""
    return sum(map(bool, cells))


def at(row: Row, places: Iterable[int]) -> Row:
    """Return some of a row's cells."""
    return [row[place] for place in places]


def recurs(rows: list[Row], row: Row, place: int) -> bool:
    """Whether a cell stands in its column in other rows too, as a value would and a name not."""
    return bool(row[place]) and any(other[place] == row[place] and other != row for other in rows)


def quote(row: Row) -> str:
    """Show a row in a message."""
    return shown(", ".join(cell for cell in row if cell))
