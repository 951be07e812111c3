"""Opening a user's file, of whatever kind, and finding its table. Nothing is copied to disk."""

import csv
import gzip
import sys
import zlib
from collections.abc import Callable, Collection
from pathlib import Path

import pyarrow as pa

from dualfit.errors import DataError, DualfitError, FileError, SettingError
from dualfit.tables.columns.cells import Notation, contains
from dualfit.tables.columns.kinds import Reader
from dualfit.tables.columns.names import listed, unique_names
from dualfit.tables.columns.selection import STORED_INDEX
from dualfit.tables.reading import text, workbook
from dualfit.tables.reading.layout import FileTable, find_table
from dualfit.tables.reading.options import Format
from dualfit.tables.reading.sheet import check_width

SIGNED_BYTES = 4096
LEAST_ROWS = 5  # a sheet with fewer, or with no figures, may only describe the table

_PARQUET = (".parquet", ".pq")
_REFUSED = (".numbers", ".zip", ".json", ".jsonl", ".bz2", ".xz", ".7z")


class File:
    """A file's content, or for the path "-" that of standard input."""

    def __init__(self, path: Path) -> None:
        self.name = "standard input" if str(path) == "-" else repr(str(path))
        compressed = path.suffix.lower() == ".gz"
        self._suffix = Path(path.stem if compressed else path).suffix.lower()
        if self._suffix in _REFUSED:
            raise DataError(
                f"dualfit does not read {self._suffix} files; save it as .csv, .csv.gz, .xlsx or "
                ".parquet."
            )
        try:
            self._content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        except OSError as error:
            raise FileError(f"Cannot read {self.name}: {error.strerror or error}.") from None
        try:
            self._content = gzip.decompress(self._content) if compressed else self._content
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(f"Cannot unpack {self.name} ({error}); copy it again.") from None

    @property
    def signature(self) -> int:
        """A checksum of the first line, which files that are laid out alike share."""
        return zlib.crc32(self._content[:SIGNED_BYTES].partition(b"\n")[0])

    def table(
        self,
        form: Format,
        expected: Collection[str],
        check: Callable[[FileTable], object],
        likely_sheet: str | None = None,
    ) -> FileTable:
        """Return the table, whose header may hold the `expected` names.

        `check` raises if a table lacks the columns that are wanted, which rules a sheet out.
        """
        if self._suffix in workbook.SUFFIXES:
            return self._from_workbook(form, expected, check, likely_sheet)
        if form.sheet:
            raise SettingError(f"--sheet is for workbooks, and {self.name} is not one.")
        table = (
            self._from_parquet() if self._suffix in _PARQUET else self._from_text(form, expected)
        )
        check(table)
        return table

    def _from_text(self, form: Format, expected: Collection[str]) -> FileTable:
        try:
            return find_table(text.read_text(self.name, self._content, form), form, expected)
        except csv.Error as error:
            raise DataError(f"Cannot read {self.name} ({error}); check its quotes.") from None

    def _from_parquet(self) -> FileTable:
        import pyarrow.parquet  # here, as it is slow to load

        try:
            source = pyarrow.parquet.ParquetFile(pa.BufferReader(self._content))
            check_width(len(source.schema_arrow))
            found = source.read()
        except (pa.ArrowException, OSError) as error:
            raise DataError(
                f"Cannot read {self.name} as Parquet ({error}); save it again."
            ) from None
        if not len(found):
            raise DataError("The file has no rows.")
        index = (found.schema.pandas_metadata or {}).get("index_columns", [])
        # An index of dates or labels says something of its rows.
        numbers = (n for n, own in enumerate(found.schema) if pa.types.is_integer(own.type))
        aside = {n: STORED_INDEX for n in numbers if found.field(n).name in index}
        return FileTable(found.columns, unique_names(found.column_names), True, aside=aside)

    def _from_workbook(
        self,
        form: Format,
        expected: Collection[str],
        check: Callable[[FileTable], object],
        likely: str | None,
    ) -> FileTable:
        book = workbook.Workbook(self.name, self._content)
        titles = sorted(book.titles, key=lambda title: title != likely)
        tables, errors = [], {}
        for title in [book.find(form.sheet)] if form.sheet else titles:
            try:
                table = find_table(book.sheet(title, form), form, expected)
                check(table)
            except DualfitError as error:
                errors[title] = error
                continue
            tables.append(table)
            if title == likely or (table.has_figures and len(table.columns[0]) >= LEAST_ROWS):
                tables = [table]
                break
        if not tables and len(errors) == 1:
            raise next(iter(errors.values()))
        if not tables:
            causes = " ".join(f"In {title!r}: {error}" for title, error in list(errors.items())[:3])
            raise DataError(f"No sheet holds the table; choose one with --sheet. {causes}")
        if len(titles) > 1 and not form.sheet and tables[0].sheet != likely:
            tables[0].notes.insert(
                0,
                f"Read the sheet {tables[0].sheet!r}, of {listed(titles)}; --sheet picks another.",
            )
        return tables[0]


def reader_of(table: FileTable, form: Format, used: Collection[int]) -> Reader:
    """Return the reader for a file's columns, of which some are to be used."""
    for place in used if table.sheet else ():
        if (rows := contains(table.columns[place], f"^{workbook.UNCALCULATED}")).any():
            address = table.columns[place][int(rows.argmax())].as_py().split()[-1]
            raise DataError(
                f"Column {table.names[place]!r} has formulas with no stored value, as in cell "
                f"{address}. Open the workbook in a spreadsheet program and save it, which works "
                "them out."
            )
    notation = Notation(
        form.decimal_mark,
        form.day_first,
        form.missing,
        form.labels,
        table.separator,
        bool(table.sheet),
    )
    return Reader(table.columns, notation)
