"""Taking out what stands among and below a table's rows: totals, comments and remarks."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.graph.checks import Array
from dualfit.tables.columns.cells import contains, floats, matches
from dualfit.tables.columns.names import counted
from dualfit.tables.reading.figures import (
    count_filled,
    count_words,
    is_figure,
    is_word,
    quote,
    recurs,
)
from dualfit.tables.reading.sheet import Row, Sheet
from dualfit.tables.reading.workbook import UNCALCULATED

MAX_FOOTER = 40  # lines below the table
SAMPLE = 100  # rows that show what a row of data is like
BLOCK = 8  # last rows, among which statistics would stand together
LABEL_COLUMNS = 3  # the first few, where a total has its label
SUM_COLUMNS = 8  # enough to tell a row of sums
SUM_TOLERANCE, MEAN_TOLERANCE = 1e-4, 5e-3  # a mean is often rounded
# In a shorter table, a row may be the sum of the rest by chance: one with gaps, and a whole one.
LEAST_ROWS, LEAST_ROWS_IF_WHOLE = 3, 9

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt)( ?[:(].*)?", re.I)
_TOTAL_HINT = re.compile(r".*\b(totale?s?|all|overall|world)\b.*", re.I)  # or only a name
_STATISTIC = re.compile(r"(all|mean|average|avg|median|std|stdev|sd|min|max|count):?", re.I)


def without_insertions(sheet: Sheet, names: Row | None, notes: list[str]) -> Sheet:
    """Take out subtotals, comments and repeats of the header."""
    first = sheet.columns[0]
    found = {"subtotal": contains(first, r"(?i)^\s*sub-?total")}
    if (totals := matches(first, r"(?i).+ total")).any():  # "North Total", below the rows of North
        groups = pc.utf8_slice_codeunits(first, 0, -len(" total"))
        found["subtotal"] |= totals & pc.is_in(groups, first.unique()).to_numpy()
    found["comment"] = contains(first, r"^\s*#") & (sheet.lengths != np.median(sheet.lengths))
    if names:
        again = np.ones(len(sheet), bool)
        for column, name in zip(sheet.columns, names, strict=True):
            if name and again.any():
                again &= pc.equal(pc.utf8_trim(column, " \t\ufeff"), name).to_numpy()
        found["repeated header"] = again
    notes += [
        f"Left out {counted(rows.sum(), what)}." for what, rows in found.items() if rows.any()
    ]
    rows = np.logical_or.reduce(list(found.values()))
    return sheet.without(rows) if rows.any() else sheet


def without_footer(sheet: Sheet, numeric: list[int], notes: list[str]) -> Sheet:
    """Take out the totals, statistics and remarks below the last row of data."""
    rows = sheet.rows(max(0, len(sheet) - SAMPLE), len(sheet))
    # "Average" alone could be a name. Among other such words, or among numbers, it is not.
    labelled = [_label(rows, row, _TOTAL, _STATISTIC) is not None for row in rows[-BLOCK:]]
    for row in rows[:1:-1][:MAX_FOOTER]:
        statistic = _label(rows, row, _STATISTIC)
        summary = _label(rows, row, _TOTAL) is not None or (
            statistic is not None and (sum(labelled) > 1 or statistic in numeric)
        )
        only_formulas = all(cell.startswith(UNCALCULATED) for cell in row if cell)
        if not (
            summary
            or _is_remark(rows, row, numeric)
            or (only_formulas and count_filled(row) < len(row))
            or _sums_up(sheet, -1, rows, numeric)
        ):
            break
        notes.append(f"Left out a total or a remark below the table: {quote(row)}.")
        sheet = sheet.between(0, len(sheet) - 1)
    return sheet


def without_leading_total(sheet: Sheet, numeric: list[int], notes: list[str]) -> Sheet:
    """Take out a first row that adds up the rest."""
    rows = sheet.rows(0, SAMPLE)
    if not count_words(rows[0]) or not _sums_up(sheet, 0, rows, numeric):
        return sheet
    notes.append(f"Left out a total above the other rows: {quote(rows[0])}.")
    return sheet.between(1, len(sheet))


def _label(rows: list[Row], row: Row, *patterns: re.Pattern[str]) -> int | None:
    """Return the column in which a row is labelled, as no row of data is."""
    for place, cell in enumerate(row[:LABEL_COLUMNS]):
        if any(pattern.fullmatch(cell) for pattern in patterns) and not recurs(rows, row, place):
            return place
    return None


def _is_remark(rows: list[Row], row: Row, numeric: list[int]) -> bool:
    """Whether a row is prose: it begins with words of its own, and has nothing where data has."""
    place = next(place for place, cell in enumerate(row) if cell)
    if not is_word(row[place]) or recurs(rows, row, place):
        return False
    if row[place].endswith(":"):
        return True
    prose = place in numeric or " " in row[place]
    least = min(map(count_filled, rows[: (len(rows) + 1) // 2]))  # in a row that is surely data
    sparse = count_filled(row) <= max(1, least / 2) < least
    return prose and sparse and not any(is_figure(row[other]) for other in numeric)


def _sums_up(sheet: Sheet, end: int, sample: list[Row], numeric: list[int]) -> bool:
    """Whether the first or the last row holds the others' sums or, if it says so, their means."""
    (row,) = sheet.rows(end % len(sheet), end % len(sheet) + 1)
    places = [place for place in numeric if is_figure(row[place])][:SUM_COLUMNS]
    hinted = _label(sample, row, _TOTAL_HINT, _STATISTIC) is not None
    unlabelled = not any(is_word(c) and not recurs(sample, row, n) for n, c in enumerate(row))
    whole = count_filled(row) == len(row) and not hinted
    if not places or len(sheet) <= (LEAST_ROWS_IF_WHOLE if whole else LEAST_ROWS):
        return False
    if count_words(row) and unlabelled:  # its words are values like any other row's
        return False

    def columns() -> Iterator[tuple[float, Array]]:
        for place in places:
            values = _rough_numbers(sheet.columns[place])
            yield values[end], np.delete(values, end)

    if _label(sample, row, _STATISTIC) is not None and all(
        abs(np.nanmean(rest) - own) < MEAN_TOLERANCE * abs(own) for own, rest in columns()
    ):
        return True
    # In a series that doubles, the row before is the sum of the rest too.
    sums = (
        _is_sum(own, rest) and not _is_sum(rest[end], np.delete(rest, end))
        for own, rest in columns()
    )
    return any(sums) if hinted else all(sums)


def _is_sum(total: float, values: Array) -> bool:
    return bool(abs(np.nansum(values) - total) < SUM_TOLERANCE * abs(total))


def _rough_numbers(column: pa.ChunkedArray) -> Array:
    """Read figures well enough to add them up."""
    try:
        return floats(column)
    except pa.ArrowInvalid:
        decimal_commas = matches(column, r"[^.]*,(\d{1,2}|\d{4,})\D*|.*\..*,.*").any()
        text = pc.replace_substring_regex(column, r"[^\d,-]" if decimal_commas else r"[^\d.-]", "")
        text = pc.replace_substring(text, ",", ".").to_pandas()
        values: Array = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
        return values
