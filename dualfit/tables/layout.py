"""Finding the table in a sheet: its header, and the titles, units and totals around it."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass

from dualfit.errors import DataError
from dualfit.tables.sheet import Format, Sheet, quoted
from dualfit.tables.values import MISSING, name_key

_SAMPLE = 300  # rows read from each end
# A number or a date, perhaps with a unit.
_FIGURE = re.compile(r"[^\w\[]*\d[\d\W]*(?:[eE][+-]?\d+|T[\d:.+-]+Z?|\s?\w{1,3})?")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt)( ?[:(].*)?", re.I)
_STATISTIC = re.compile(r"(all|mean|average|avg|median|std|stdev|sd|min|max|count):?", re.I)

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
        _drop_totals(sheet, numeric, notes)
    if not sheet.ask("SELECT 1 FROM cells LIMIT 1"):
        raise DataError("The file has a header but no rows; if that is a row, pass --no-header.")
    used = sheet.ask("SELECT bool_or(trim(COLUMNS(*)) != '') FROM cells")[0]
    places = [n for n in range(sheet.width) if used[n] or (names and names[n])]
    if sheet.separator:
        # A last column of remarks is often left off, and if it is, no number can have slipped.
        needed = [n for n in places if n <= max(numeric, default=sheet.width)]
        _check_lengths(sheet, needed if names and names[places[-1]] and needed else places)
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


def _recurs(rows: list[list[str]], cells: list[str], column: int) -> bool:
    """Whether a cell stands in its column in other rows too, as a value would and a name not."""
    return bool(cells[column]) and any(row[column] == cells[column] for row in rows if row != cells)


def _find_header(
    top: list[Row], numeric: list[int], given: bool | None, expected: set[str], notes: list[str]
) -> tuple[list[str] | None, int]:
    """Return the names, if there are any, and the number of the first row of data."""
    rows = [cells for _, cells in top]
    usual = sorted(map(_filled, rows))[len(rows) * 3 // 4]
    columns = range(len(rows[0]))

    def is_wordy(cells: list[str]) -> bool:
        words, figures = _count(cells, numeric)
        if not numeric:
            return not any(_recurs(rows, cells, n) for n in columns)
        return words > 0 and words >= figures

    def is_title(cells: list[str], following: list[str]) -> bool:
        words, figures = _count(cells, columns)
        if _filled(cells) <= max(1, usual / 2) < usual:
            return words > 0 or _filled(cells) == 1
        remark = cells[0].startswith("#") or cells[0].endswith(":") or figures > 0
        return remark and words > 0 and bool(numeric) and not _count(following, columns)[1]

    def names_it(cells: list[str]) -> bool:
        return any(
            name_key(cell) in expected and not (_FIGURE.fullmatch(cell) or _recurs(rows, cells, n))
            for n, cell in enumerate(cells)
        )

    pairs = enumerate(itertools.pairwise(rows[:30]))
    at = next((n for n, pair in pairs if not is_title(*pair)), min(len(rows), 30) - 1)
    named = [
        n for n, row in enumerate(rows[: at + 4]) if names_it(row) and (n <= at or is_wordy(row))
    ]
    if given is not False and named:  # the fullest row that holds a name we are looking for
        at = max(named, key=lambda n: (_filled(rows[n]), -n))
    header = given
    if header is None:
        header = bool(named) or is_wordy(rows[at])
        if not header:
            _check_not_a_header(rows[at], rows[at + 1 :], numeric)
    if not header:  # without one below them, only lone words are surely titles
        at = next((n for n in range(at) if _filled(rows[n]) > 1 or _count(rows[n], columns)[1]), at)
    if at:
        notes.append(f"Left out {at} line{'s' * (at > 1)} above the table, from {_quote(rows[0])}.")
    start = at + header
    while header and start < min(len(rows) - 1, at + 3) and _is_subheader(rows, start, numeric):
        notes.append(f"Left out a row of units or a second header: {_quote(rows[start])}.")
        start += 1
    return rows[at] if header else None, top[start][0] if start < len(top) else top[-1][0] + 1


def _is_subheader(rows: list[list[str]], number: int, numeric: list[int]) -> bool:
    cells = rows[number]
    words, figures = _count(cells, numeric)
    shares_values = any(_recurs(rows, cells, n) for n in range(len(cells)) if n not in numeric)
    return words > (max(1, figures) if figures else 0) and not shares_values


def _check_not_a_header(first: list[str], rest: list[list[str]], numeric: list[int]) -> None:
    """Refuse to guess about a first row of figures that does not look like the rows below it."""

    def stands_out(n: int) -> bool:
        below = [float(row[n]) for row in rest if re.fullmatch(r"-?\d+(\.\d+)?", row[n])]
        if not first[n].isdecimal() or len(below) < 2:
            return False
        value, low, high = int(first[n]), min(below), max(below)
        year = 1900 <= value < 2100 and not any(
            1900 <= other < 2100 and other % 1 == 0 for other in below
        )
        return year or (len(below) > 4 and value > high + 10 * (high - low))

    odd = {first[n] for n in numeric if stands_out(n)}
    labels = len(odd) >= min(2, len(numeric)) > 0
    counting = len(first) > 2 and list(filter(None, first)) == list(map(str, range(_filled(first))))
    if labels or counting or _count(first, numeric)[0]:
        raise DataError(
            f"The first row, {_quote(first)}, could be names or data. Pass --header or --no-header."
        )


def _drop_totals(sheet: Sheet, numeric: list[int], notes: list[str]) -> None:
    """Take out subtotals, and the totals, statistics and remarks below the last row of data."""
    subtotal = "regexp_matches(c0, '(?i)^\\s*sub-?total')"
    if count := sheet.ask(f"DELETE FROM cells WHERE {subtotal}")[0][0]:
        notes.append(f"Left out {count} subtotals.")
    bottom = _rows(sheet, "DESC")
    rows = [cells for _, cells in bottom]

    def label(cells: list[str], *patterns: re.Pattern[str]) -> int | None:
        """Return the column in which a row is labelled, as no row of data is."""
        found = (n for n, cell in enumerate(cells[:3]) for p in patterns if p.fullmatch(cell))
        return next((n for n in found if not _recurs(rows, cells, n)), None)

    # "Average" alone could be a name. Among other such words, or among numbers, it is not.
    block = sum(label(cells, _TOTAL, _STATISTIC) is not None for cells in rows[:8]) > 1
    for number, cells in bottom[: min(12, len(bottom) - 2)]:
        statistic = label(cells, _STATISTIC)
        summary = label(cells, _TOTAL) is not None or (
            statistic is not None and (block or statistic in numeric)
        )
        alone = _filled(cells) == 1 < _filled(rows[-1]) and (0 in numeric or " " in cells[0])
        remark = (
            (alone or cells[0].endswith(":"))
            and _count(cells, [0])[0]
            and not _recurs(rows, cells, 0)
        )
        unlabelled = statistic is not None or not _count(cells, range(len(cells)))[0]
        if not (summary or remark or (unlabelled and _sums_up(sheet, number, numeric, cells))):
            return
        notes.append(f"Left out a total or a remark below the table: {_quote(cells)}.")
        sheet.ask("DELETE FROM cells WHERE rowid = ?", number)


def _sums_up(sheet: Sheet, number: int, numeric: list[int], cells: list[str]) -> bool:
    """Whether a row holds the sums of the columns above it or, if it has a label, their means."""
    filled = [n for n in numeric if _count(cells, [n])[1]][:8]
    labelled = _count(cells, range(len(cells)))[0] > 0
    # In a short table, a whole row of numbers may be the sum of the rest by chance.
    whole = _filled(cells) == len(cells) and not labelled
    if not filled or number < (10 if whole else 4):
        return False
    tests = []
    for n in filled:
        spellings = f"replace(c{n}, ',', '.')", f"regexp_replace(c{n}, '[^0-9.-]', '', 'g')"
        value = "coalesce(TRY_CAST({} AS DOUBLE), TRY_CAST({} AS DOUBLE))".format(*spellings)
        own = f"max({value}) FILTER (rowid = {number})"
        test = f"abs(sum({value}) - 2 * {own}) < 1e-4 * abs({own})"
        tests.append(
            f"{test} OR abs(avg({value}) - {own}) < 0.005 * abs({own})" if labelled else test
        )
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
