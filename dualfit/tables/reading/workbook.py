"""A workbook's sheets as text, with the values that their formulas last had."""

import contextlib
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from dualfit.errors import DataError, SettingError, nearest
from dualfit.tables.columns.labels import spelling
from dualfit.tables.columns.names import name_key
from dualfit.tables.reading.options import Format
from dualfit.tables.reading.sheet import Sheet, sheet_of

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
UNCALCULATED = "#UNCALCULATED "  # with its address, this stands for a formula without a value

# A program that writes formulas cannot work them out, and stores no value or a zero.
_LACKS_VALUE = re.compile(rb"(?:</f>|<f\b[^>]*/>)(?:<v ?/>|<v>0?</v>)?</c>")


class Workbook:
    """An open workbook. `titles` are those of its sheets of cells, the visible ones first."""

    def __init__(self, name: str, content: bytes) -> None:
        self._name, self._content = name, content
        with self._reading():
            self._book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [s for s in self._book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        sheets.sort(key=lambda sheet: sheet.visible != SheetVisibleEnum.Visible)
        self.titles = [sheet.name for sheet in sheets]

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (CalamineError, zipfile.BadZipFile) as error:
            raise DataError(
                f"Cannot read {self._name} as a workbook ({error}). Open it and save it again, "
                "with only the table; or if it is text, name it .csv."
            ) from None

    def find(self, word: str) -> str:
        """Return the title of the sheet that a name, or a number from 1, stands for."""
        named = [title for title in self.titles if name_key(title) == name_key(word)]
        if not named and word.isdecimal() and 1 <= int(word) <= len(self.titles):
            return self.titles[int(word) - 1]
        if not named:
            raise SettingError(f"There is no sheet {word!r}. {nearest(word, self.titles)}")
        return named[0]

    def sheet(self, title: str, form: Format) -> Sheet:
        """Read one sheet."""
        with self._reading():
            source = self._book.get_sheet_by_name(title)
            rows: Any = source.to_python(False, preserve_errors=True, empty_as_none=True)
            merged = source.merged_cell_ranges if self._merges_are_known() else []
            self._mark_uncalculated(title, rows)
        for first, last in merged or ():
            _fill(rows, first, last)
        mark = form.decimal_mark or "."
        sheet = sheet_of([_text(cell, mark) for cell in row] for row in rows[form.skip_rows :])
        sheet.title = title
        return sheet

    def _members(self) -> list[str]:
        content = io.BytesIO(self._content)
        return zipfile.ZipFile(content).namelist() if zipfile.is_zipfile(content) else []

    def _merges_are_known(self) -> bool:
        return "content.xml" not in self._members()  # they are not for OpenDocument

    def _mark_uncalculated(self, title: str, rows: list[list[Any]]) -> None:
        """Put a mark in each cell whose formula was never worked out."""
        members = [name for name in self._members() if re.match(r"xl/worksheets/.*\.xml$", name)]
        archive = members and zipfile.ZipFile(io.BytesIO(self._content))
        if not archive or not any(_LACKS_VALUE.search(archive.read(name)) for name in members):
            return
        formulas = list(_formulas(self._content, title))
        for row, column, _ in formulas:
            rows += [[] for _ in range(row + 1 - len(rows))]
            rows[row] += [None] * (column + 1 - len(rows[row]))
        all_zero = len(formulas) > 2 and all(rows[row][column] == 0 for row, column, _ in formulas)
        for row, column, address in formulas:
            if all_zero or rows[row][column] is None:
                rows[row][column] = UNCALCULATED + address


def _formulas(content: bytes, title: str) -> Iterator[tuple[int, int, str]]:
    """Yield the row, the column and the address of each formula in a sheet."""
    import openpyxl  # here, as it is slow to load and seldom needed

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of styles it lacks
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
        book[title].reset_dimensions()  # some programs record a wrong size
        for row in book[title].iter_rows():
            for cell in row:
                if cell.data_type == "f":
                    yield cell.row - 1, cell.column - 1, cell.coordinate


def _fill(rows: list[list[Any]], first: tuple[int, int], last: tuple[int, int]) -> None:
    """Give each of some merged cells the value that they show. A title stays in one cell."""
    (top, left), (bottom, right) = first, last
    if top >= len(rows) or left >= len(rows[top]):
        return
    if right > left and sum(cell not in (None, "") for cell in rows[top]) == 1:
        return
    for row in rows[top : bottom + 1]:
        row[left : right + 1] = [rows[top][left]] * len(row[left : right + 1])


def _text(cell: Any, mark: str) -> str:
    """Write a cell as a text file with some decimal mark would have it."""
    if cell is None or isinstance(cell, str):
        return cell or ""
    if isinstance(cell, float):
        return (
            spelling(cell)
            if cell.is_integer() and abs(cell) < 1e21
            else repr(cell).replace(".", mark)
        )
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(cell.total_seconds(), 3), 60)
        clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        return clock.removesuffix(".000")
    return str(getattr(cell, "value", cell))  # an error, such as #DIV/0!, has a value
