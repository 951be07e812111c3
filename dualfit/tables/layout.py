"""Finding the table in a sheet: its header, and the titles, units and totals around it."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from dualfit.errors import DataError
from dualfit.tables.sheet import Format, Sheet, quoted
from dualfit.tables.values import MISSING, name_key

_SAMPLE = 300  # rows read from each end
_FIGURE = re.compile(
    r"[^\w]*\d[\d\W]*(?:[eE][+-]?\d+|T[\d:.+-]+Z?|\s\w{1,4})?"
)  # a number or a date
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|mean|average|avg)\b.{0,20}", re.I)

Row = tuple[int, list[str]]  # its number in the sheet, and its cells


@dataclass
class Layout:
    """The columns that hold anything, with their names. `cells` now holds only rows of data."""

    places: list[int]  # in the sheet
    names: list[str]  # "column1" and so on where there are none
    header: bool
    notes: list[str]


def tidy(sheet: Sheet, form: Format, expected: Collection[str]) -> Layout:
    """Take out of a sheet what is not data. `expected` are names that its header may hold."""
    everything = ", ".join(f"c{n}" for n in range(sheet.width))
    sheet.ask(f"DELETE FROM cells WHERE regexp_full_match(concat({everything}), '[\\s\u00a0]*')")
    top = _rows(sheet, "")
    if not top:
        raise DataError("The file has no rows.")
    numeric = _numeric_columns(top)
    notes: list[str] = []
    names = sheet.names
    if names is None:
        names, start = _find_header(
            top, numeric, form.header, {name_key(n) for n in expected}, notes
        )
        if names and sheet.separator:
            _check_header_length(sheet, start, names)
        sheet.ask("DELETE FROM cells WHERE rowid < ?", start)
        if names:
            same = " AND ".join(
                f"trim(c{n}) = {quoted(name)}" for n, name in enumerate(names) if name
            )
            if again := sheet.ask(f"DELETE FROM cells WHERE {same}")[0][0]:
                notes.append(f"Left out {again} repeats of the header.")
        _drop_footer(sheet, numeric, notes)
    if not sheet.ask("SELECT 1 FROM cells LIMIT 1"):
        raise DataError("The file has a header but no rows; if that is a row, pass --no-header.")
    used = sheet.ask("SELECT bool_or(trim(COLUMNS(*)) != '') FROM cells")[0]
    places = [n for n in range(sheet.width) if used[n] or (names and names[n])]
    if sheet.separator:
        _check_lengths(sheet, places)
    if names:
        labels = [names[n] or f"column{number}" for number, n in enumerate(places, 1)]
    else:
        labels = [f"column{number}" for number in range(1, len(places) + 1)]
    return Layout(places, labels, names is not None, notes)


def _rows(sheet: Sheet, order: str) -> list[Row]:
    found = sheet.ask(f"SELECT rowid, * FROM cells ORDER BY rowid {order} LIMIT {_SAMPLE}")
    return [(number, [(cell or "").strip() for cell in cells]) for number, *cells in found]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _count(cells: list[str], columns: Collection[int]) -> tuple[int, int]:
    """Count the words and the figures in some of a row's cells."""
    present = [cells[n] for n in columns if cells[n].casefold() not in MISSING]
    figures = sum(bool(_FIGURE.fullmatch(cell)) for cell in present)
    return len(present) - figures, figures


def _numeric_columns(top: list[Row]) -> list[int]:
    later = [cells for _, cells in top[min(20, len(top) // 2) :]]
    counts = (_count(list(column), range(len(later))) for column in zip(*later, strict=True))
    return [n for n, (words, figures) in enumerate(counts) if figures > words]


def _find_header(
    top: list[Row], numeric: list[int], given: bool | None, expected: set[str], notes: list[str]
) -> tuple[list[str] | None, int]:
    """Return the names, if there are any, and the number of the first row of data."""
    rows = [cells for _, cells in top]
    usual = sorted(map(_filled, rows))[len(rows) * 3 // 4]

    def is_title(cells: list[str]) -> bool:
        words = _count(cells, range(len(cells)))[0]
        sparse = _filled(cells) <= max(1, usual / 2) < usual or (
            _filled(cells) == 2 < usual and cells[0][-1:] == ":"
        )
        return sparse and (words > 0 or _filled(cells) == 1)

    def is_wordy(cells: list[str]) -> bool:
        words, figures = _count(cells, numeric)
        return words > 0 and words >= figures

    at = next((n for n, cells in enumerate(rows[:30]) if not is_title(cells)), 0)
    named = [
        n
        for n, cells in enumerate(rows[: at + 4])
        if expected & {name_key(c) for c in cells if c and not _FIGURE.fullmatch(c)}
    ]
    if given is not False and named:  # the fullest row that holds a name we are looking for
        at = max(named, key=lambda n: (_filled(rows[n]), -n))
    header = given
    if header is None:
        header = bool(named) or not numeric or is_wordy(rows[at])
        if not header:
            _check_not_a_header(rows[at], rows[at + 1 :], numeric)
    if not header:  # without one below them, only lone words are surely titles
        at = next((n for n in range(at) if _filled(rows[n]) > 1 or _count(rows[n], [0])[1]), at)
    if at:
        notes.append(f"Left out {at} line{'s' * (at > 1)} above the table, from {_quote(rows[0])}.")
    start = at + header
    while (
        header
        and start < min(len(rows) - 1, at + 3)
        and numeric
        and _is_subheader(rows[start], numeric)
    ):
        notes.append(f"Left out a row of units or a second header: {_quote(rows[start])}.")
        start += 1
    return rows[at] if header else None, top[start][0] if start < len(top) else top[-1][0] + 1


def _is_subheader(cells: list[str], numeric: list[int]) -> bool:
    words, figures = _count(cells, numeric)
    return words > 0 and (figures == 0 or words > max(1, 2 * figures))


def _check_not_a_header(first: list[str], rest: list[list[str]], numeric: list[int]) -> None:
    """Refuse to guess about a first row of figures that does not look like the rows below it."""

    def is_year(cell: str) -> bool:
        return bool(re.fullmatch(r"(19|20)\d\d", cell))

    odd = [n for n in numeric if is_year(first[n]) and not any(is_year(row[n]) for row in rest)]
    years = len(odd) >= 2 and len({first[n] for n in odd}) == len(odd)
    counting = len(first) > 2 and [cell for cell in first if cell] == list(
        map(str, range(_filled(first)))
    )
    if years or counting or _count(first, numeric)[0]:
        raise DataError(
            f"The first row, {_quote(first)}, could be names or data. Pass --header or --no-header."
        )


def _drop_footer(sheet: Sheet, numeric: list[int], notes: list[str]) -> None:
    """Take out totals and remarks below the last row of data."""
    bottom = _rows(sheet, "DESC")
    for rank, (number, cells) in enumerate(bottom[: min(8, len(bottom) - 2)]):
        above = [row for _, row in bottom[rank + 1 :]]
        labelled = any(
            _TOTAL.fullmatch(cell) and not any(row[n] == cell for row in above)
            for n, cell in enumerate(cells[:3])
        )
        lone = (
            _filled(cells) == 1 < _filled(above[-1]) and _count(cells, range(min(2, len(cells))))[0]
        )
        remark = lone and not any(row[0] == cells[0] != "" for row in above)
        if not (labelled or remark or _is_sum(sheet, number, numeric, cells)):
            return
        notes.append(f"Left out a total or a remark below the table: {_quote(cells)}.")
        sheet.ask("DELETE FROM cells WHERE rowid = ?", number)


def _is_sum(sheet: Sheet, number: int, numeric: list[int], cells: list[str]) -> bool:
    """Whether a row without a label holds the sums of the columns above it."""
    filled = [n for n in numeric if cells[n]][:8]
    if len(filled) < 2 or number < 5:
        return False
    tests = []
    for n in filled:
        value = f"TRY_CAST(replace(c{n}, ',', '.') AS DOUBLE)"
        own = f"max({value}) FILTER (rowid = {number})"
        tests.append(f"abs(sum({value}) - 2 * {own}) < 1e-4 * abs({own})")
    return all(sheet.ask(f"SELECT {', '.join(tests)} FROM cells")[0])


def _check_header_length(sheet: Sheet, start: int, names: list[str]) -> None:
    """Refuse a header that stops short of the data, as its names may sit over the wrong columns."""
    count = max(n for n, name in enumerate(names, 1) if name)
    for n in range(count, sheet.width):
        lacks = f"bool_and(c{n} IS NULL) FILTER (rowid < $1), "
        lacks += f"bool_and(trim(coalesce(c{n}, '')) != '') FILTER (rowid >= $1)"
        if all(sheet.ask(f"SELECT {lacks} FROM cells WHERE rowid < $1 + 100", start)[0]):
            raise DataError(
                f"The header, {_quote(names)}, has fewer cells than the rows below it. Name every "
                "column, or pass --sep if commas are decimal marks."
            )


def _check_lengths(sheet: Sheet, places: list[int]) -> None:
    """Refuse rows of unequal length, whose values may have slipped into the wrong columns."""
    last = f"c{places[-1]}"
    short, total = sheet.ask(f"SELECT count(*) - count({last}), count(*) FROM cells")[0]
    if not short:
        return
    odd = f"{last} IS NULL" if short <= total / 2 or short == total else f"trim({last}) != ''"
    cells = sheet.ask(f"SELECT * FROM cells WHERE {odd} ORDER BY rowid LIMIT 1")[0]
    raise DataError(
        f"The row {_quote([c or '' for c in cells])} has {'fewer' if 'NULL' in odd else 'more'} "
        "cells than the others. Give every row the same number, quote cells that hold the "
        "separator, or pass --sep."
    )


def _quote(cells: list[str]) -> str:
    text = ", ".join(cell for cell in cells if cell)
    return repr(text if len(text) <= 50 else f"{text[:47]}...")
