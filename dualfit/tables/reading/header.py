"""Finding a table's header, among the titles above it and the units below it."""

import itertools
import re
from collections.abc import Collection
from typing import NamedTuple

from dualfit.errors import DataError
from dualfit.tables.columns.names import counted, name_key
from dualfit.tables.reading.figures import (
    at,
    count_figures,
    count_filled,
    count_words,
    is_figure,
    is_word,
    quote,
    recurs,
)
from dualfit.tables.reading.sheet import Row

MAX_TITLES = 200  # lines above the table
MAX_SUBHEADERS = 2
NAME_REACH = 3  # rows past the first of the table's width in which a wanted name may still stand
YEARS = range(1900, 2100)
FAR = 10  # a figure this many times its column's range above it is more likely a name


class Header(NamedTuple):
    """The names, if there are any, and the place of the first row of data."""

    names: Row | None
    start: int
    notes: list[str]


def find_header(
    rows: list[Row], numeric: list[int], given: bool | None, expected: Collection[str]
) -> Header:
    """Look at a sheet's first rows. `expected` are names that the header may hold."""
    place, named = _below_titles(rows, numeric), None
    if given is not False:
        named = _row_with_names(rows, numeric, place, {name_key(name) for name in expected})
    place, has_header = place if named is None else named, given
    if has_header is None:
        has_header = named is not None or _is_wordy(rows, rows[place], numeric)
        if not has_header:
            _check_not_a_header(rows[place], rows[place + 1 :], numeric)
    if not has_header:  # without one below them, only comments and lone words are surely titles
        place = next((n for n in range(place) if _may_be_data(rows[n])), place)
    notes = []
    if place:
        notes.append(f"Left out {counted(place, 'line')} above the table, from {quote(rows[0])}.")
    if not has_header:
        return Header(None, place, notes)
    start, last = place + 1, min(len(rows) - 1, place + 1 + MAX_SUBHEADERS)
    while start < last and _is_subheader(rows, rows[start], numeric):
        notes.append(f"Left out a row of units or a second header: {quote(rows[start])}.")
        start += 1
    first, *others = rows[place]
    return Header([re.sub(r"^#+ +(?!of\b)", "", first), *others], start, notes)


def _may_be_data(row: Row) -> bool:
    return not row[0].startswith("# ") and (count_filled(row) > 1 or count_figures(row) > 0)


def _below_titles(rows: list[Row], numeric: list[int]) -> int:
    """Return the place of the first row that is not a title."""
    usual = sorted(map(count_filled, rows))[len(rows) * 3 // 4]
    usual = max(usual, min(map(count_filled, rows[-3:])))  # titles may outnumber the rows

    def is_title(row: Row, following: Row) -> bool:
        if count_filled(row) <= max(1, usual / 2) < usual:
            return count_words(row) > 0 or count_filled(row) == 1
        remark = row[0].startswith("#") or row[0].endswith(":") or count_figures(row) > 0
        return remark and count_words(row) > 0 and bool(numeric) and not count_figures(following)

    pairs = enumerate(itertools.pairwise(rows[:MAX_TITLES]))
    return next((n for n, pair in pairs if not is_title(*pair)), min(len(rows), MAX_TITLES) - 1)


def _row_with_names(
    rows: list[Row], numeric: list[int], first: int, expected: set[str]
) -> int | None:
    """Return the place of the row with the most names, among those that hold an expected one."""

    def holds_one(row: Row) -> bool:
        return any(
            name_key(cell) in expected and not (is_figure(cell) or recurs(rows, row, place))
            for place, cell in enumerate(row)
        )

    reach = rows[: first + 1 + NAME_REACH]
    found = [
        place
        for place, row in enumerate(reach)
        if (place <= first or _is_wordy(rows, row, numeric)) and holds_one(row)
    ]
    return max(found, key=lambda n: (len(set(rows[n]) - {""}), n == first, -n), default=None)


def _is_wordy(rows: list[Row], row: Row, numeric: list[int]) -> bool:
    if not numeric:
        return not any(recurs(rows, row, place) for place in range(len(row)))
    return count_words(at(row, numeric)) >= max(1, count_figures(at(row, numeric)))


def _is_subheader(rows: list[Row], row: Row, numeric: list[int]) -> bool:
    words, figures = count_words(at(row, numeric)), count_figures(at(row, numeric))
    if words <= figures or (figures and words < 2):
        return False
    return not any(recurs(rows, row, place) for place in set(range(len(row))) - set(numeric))


def _check_not_a_header(first: Row, rest: list[Row], numeric: list[int]) -> None:
    """Refuse to guess about a first row of figures that does not look like the rows below it."""

    def stands_out(place: int) -> bool:
        if not first[place].isdecimal():
            return False
        below = [float(row[place]) for row in rest if re.fullmatch(r"-?\d+(\.\d+)?", row[place])]
        if len(below) < 2:
            return False
        value, low, high = float(first[place]), min(below), max(below)
        year = value in YEARS and not any(other in YEARS for other in below)
        return year or (len(below) > 4 and value > high + FAR * (high - low))

    labels = len({first[place] for place in numeric if stands_out(place)})
    filled = list(filter(None, first))
    counting = len(first) > 2 and filled == list(map(str, range(len(filled))))
    if labels >= min(2, len(numeric)) > 0 or counting or any(map(is_word, at(first, numeric))):
        raise DataError(
            f"The first row, {quote(first)}, could be names or data. Pass --header or --no-header."
        )
