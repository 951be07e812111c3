"""Finding the table in a sheet, and refusing rows whose values may have slipped sideways."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import pyarrow as pa

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.tables.columns.cells import MOST, contains
from dualfit.tables.columns.names import counted, shown, unique_names
from dualfit.tables.reading import totals
from dualfit.tables.reading.figures import count_figures, count_words, is_figure, is_word, quote
from dualfit.tables.reading.header import MAX_TITLES, find_header
from dualfit.tables.reading.options import Format
from dualfit.tables.reading.sheet import Row, Sheet

SAMPLE = MAX_TITLES + 100  # rows from the top
TYPE_SAMPLE = 40  # rows that show which columns hold figures

# Four numbers in a row, which no one cell holds.
_UNSPLIT = re.compile(r"^\s*[-+]?\d[\d.]*(?:(?:\s+|[;|])[-+]?\d[\d.]*){3}")


@dataclass
class FileTable:
    """A file's rows of data, in the columns that hold anything."""

    columns: list[pa.ChunkedArray]
    names: list[str]  # "column1" and so on where there are none
    header: bool
    notes: list[str] = field(default_factory=list)
    aside: dict[int, str] = field(default_factory=dict)  # columns that are no data, and why
    separator: str | None = None
    sheet: str | None = None
    has_figures: bool = True
    unnamed_first: bool = False  # as an index is written


def find_table(sheet: Sheet, form: Format, expected: Collection[str]) -> FileTable:
    """Take out of a sheet what is not data. `expected` are names that its header may hold."""
    top = sheet.rows(0, SAMPLE)
    later = top[len(top) // 2 :][-TYPE_SAMPLE:]
    by_column = enumerate(zip(*later, strict=True))
    numeric = [place for place, cells in by_column if count_figures(cells) > count_words(cells)]
    names, start, notes = find_header(top, numeric, form.header, expected)
    body = sheet.between(start, len(sheet))
    if body:
        body = totals.without_insertions(body, names, notes)
    if not body:
        raise DataError("The file has a header but no rows; if that is a row, pass --no-header.")
    body = totals.without_leading_total(totals.without_footer(body, numeric, notes), numeric, notes)
    short_header = bool(names and sheet.separator) and sheet.lengths[:start].max() < len(
        sheet.columns
    )
    remarks = None
    if names and _has_row_names(body, names):
        names = ["", *names[:-1]]
    elif names:
        remarks = _column_of_remarks(body, names, numeric, short_header)
    places = [
        place
        for place, column in enumerate(body.columns)
        if (names and names[place]) or _filled(column[:1]).any() or _filled(column).any()
    ]
    if sheet.separator:
        data = [place for place in places if place != remarks]
        _check_lengths(body, names, numeric, data)
        if names and not names[data[-1]] and sheet.lengths[:start].max() <= data[-1]:
            raise DataError(
                f"The header, {quote(names)}, has fewer cells than the rows below it. Name every "
                "column, or pass --sep if commas are decimal marks."
            )
    given = [names[place] if names else "" for place in places]
    labels = [name or f"column{number}" for number, name in enumerate(given, 1)]
    table = FileTable([body.columns[place] for place in places], unique_names(labels), bool(names))
    table.separator, table.sheet, table.has_figures = sheet.separator, sheet.title, bool(numeric)
    table.notes = [*sheet.notes, *notes]
    table.unnamed_first = bool(names) and not given[0]
    for label, name in zip(labels, table.names, strict=True):
        if name != label:
            table.notes.append(f"A later column is also named {label!r}; it is {name!r} here.")
    if remarks is not None:
        filled = _filled(body.columns[remarks])
        example = shown(body.columns[remarks][int(filled.argmax())].as_py())
        table.aside[len(places) - 1] = f"it has no name, and holds remarks such as {example}"
        table.notes.append(f"A remark such as {example} follows {counted(filled.sum(), 'row')}.")
    return table


def _filled(column: pa.ChunkedArray) -> Array:
    return contains(column, r"[^\s\x{a0}]")


def _has_row_names(body: Sheet, names: Row) -> bool:
    """Whether the rows are numbered in a column that the header leaves off, as R writes them."""
    numbers = body.columns[0][:SAMPLE].to_pylist()
    counts = len(numbers) > 2 and numbers == [str(n + 1) for n in range(len(numbers))]
    return bool(
        counts and all(names[:-1]) and not names[-1] and _filled(body.columns[-1]).mean() > MOST
    )


def _column_of_remarks(
    body: Sheet, names: Row, numeric: list[int], short_header: bool
) -> int | None:
    """Return the column past the header's end, if it holds a word beside a few whole rows."""
    place = max(place for place, name in enumerate(names, 1) if name)
    used = [n for n in range(place, len(names)) if _filled(body.columns[n]).any()]
    if len(used) != 1:
        return None
    # Beside every row, or most of them and under an empty name, it is a column like any other.
    filled = _filled(body.columns[used[0]])
    if filled.all() or (filled.mean() > MOST and not short_header):
        return None
    rows = body.without(~filled).rows(0, SAMPLE)
    # A separator within a cell would push a value out, and a word in among the figures.
    values = {cell.strip() for cell in body.columns[place - 1].unique().to_pylist()}
    pushed = any(is_figure(row[used[0]]) or row[used[0]] in values for row in rows)
    slipped = any(is_word(row[n]) for row in rows for n in numeric if n < place)
    return None if pushed or slipped else used[0]


def _check_lengths(body: Sheet, names: Row | None, numeric: list[int], places: list[int]) -> None:
    """Refuse rows of unequal length."""
    last = places[-1]
    if names and names[last] and numeric:
        # A last column of remarks is often left off, and if it is, no number can have slipped.
        last = max([place for place in places if place <= numeric[-1]], default=last)
    short = body.lengths <= last
    if short.any():
        fewer = short.mean() <= MOST or short.all()
        row = int((short if fewer else _filled(body.columns[last])).argmax())
        raise DataError(
            f"Data row {row + 1:,}, {quote(body.rows(row, row + 1)[0])}, has "
            f"{'fewer' if fewer else 'more'} cells than the others. Give every row the same "
            "number, quote cells that hold the separator, or pass --sep."
        )


def check_split(table: FileTable) -> None:
    """Refuse a text file whose columns have not come apart."""
    for column in table.columns if table.separator else ():
        cells = column[:TYPE_SAMPLE].to_pylist()
        if len(table.columns) == 1 or all(_UNSPLIT.search(cell) for cell in cells):
            advice = "space" if len(cells[0].split()) > 1 else "with the character between them"
            raise DataError(
                f"The file has one column, or its columns have not come apart: a cell reads "
                f"{shown(cells[0])}. Pass --sep {advice}."
            )
