"""A file as a grid of text cells in a scratch database. Libraries do the decoding and splitting."""

import contextlib
import csv
import dataclasses
import io
import shutil
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb

from dualfit.errors import DataError, FileError, SettingError

MAX_COLUMNS = 5000
_SEPARATORS = {"tab": "\t", "\\t": "\t", " ": "space", "comma": ",", "semicolon": ";"}


@dataclasses.dataclass(frozen=True)
class Format:
    """What the user has said about a file. None leaves it to be worked out."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    skip_rows: int = 0
    header: bool | None = None
    encoding: str = "utf-8-sig"
    day_first: bool | None = None
    missing: tuple[str, ...] = ()


@dataclasses.dataclass
class Sheet:
    """The table `cells`, with columns c0, c1 and so on. A row that was too short ends in NULLs."""

    db: duckdb.DuckDBPyConnection
    folder: Path  # for scratch files
    width: int
    separator: str | None  # None if the file is not text
    names: list[str] | None = None  # if the file keeps them apart from its cells

    def ask(self, query: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """Run a query and return its rows."""
        return self.db.execute(query, parameters).fetchall()


def quoted(text: str) -> str:
    """Write text as an SQL string."""
    return "'" + text.replace("'", "''").replace("\0", "") + "'"


@contextlib.contextmanager
def open_sheet(path: Path, form: Format) -> Iterator[Sheet]:
    """Read CSV, TSV, xlsx or Parquet; or, for the path "-", text from standard input."""
    name = "standard input" if str(path) == "-" else repr(str(path))
    # On disk and with a limit, so that a file of any size is read in bounded memory.
    settings: dict[str, Any] = {"memory_limit": "512MB", "autoinstall_known_extensions": False}
    with (
        tempfile.TemporaryDirectory() as scratch,
        duckdb.connect(Path(scratch, "cells.db"), config=settings) as db,
    ):
        db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        try:
            yield _load(db, Path(scratch), path, form)
        except UnicodeError:
            raise DataError(
                f"{name} is not {form.encoding.removesuffix('-sig')} text. Pass its --encoding: "
                "often cp1252 from Windows, or utf-16 from a spreadsheet's Unicode text."
            ) from None
        except (FileError, BrokenPipeError):
            raise
        except OSError as error:
            raise FileError(f"Cannot read {name}: {error.strerror or error}.") from None
        except (duckdb.Error, csv.Error, zipfile.BadZipFile) as error:
            cause = str(error).splitlines()[0].replace(scratch, "")[:200]
            raise DataError(
                f"Cannot read {name} as a table ({cause}). If it is text, check its quotes, or "
                "pass --sep or --skip-rows."
            ) from None


def _load(db: duckdb.DuckDBPyConnection, folder: Path, path: Path, form: Format) -> Sheet:
    # DuckDB only ever sees this copy, as it would take a name such as d[1].csv for a pattern.
    copy, suffix, names = folder / "table", path.suffix.lower(), None
    separator = _SEPARATORS.get(form.sep or "", form.sep)
    if separator not in (None, "space") and len(separator or "") != 1:
        raise SettingError("--sep takes one character, or tab, or space for runs of spaces.")
    if suffix in (".xls", ".ods", ".numbers", ".gz", ".zip", ".json"):
        raise DataError(
            f"dualfit does not read {suffix} files; save it as .csv, .xlsx or .parquet."
        )
    options = "all_varchar = true, header = false, null_padding = true, parallel = false"
    # An empty cell stays empty, so that NULL can mean that there was no cell.
    options += f", sample_size = -1, comment = '', skip = 0, nullstr = {quoted(chr(1))}"
    known = ", delim = ',', quote = '\"', escape = '\"'"
    if suffix in (".parquet", ".pq"):
        shutil.copyfile(path, copy)
        source = f"read_parquet({quoted(str(copy))}, hive_partitioning = false)"
        names = [row[0] for row in db.execute(f"DESCRIBE FROM {source}").fetchall()]
    else:
        if suffix in (".xlsx", ".xlsm"):
            _write_rows(copy, _spreadsheet_rows(path, form.skip_rows))
            options, separator = options + known, None
        elif separator == "space":
            with _text(path, form) as text:
                lines = (line.replace("\t", " ").strip() for line in text)
                _write_rows(copy, csv.reader(lines, delimiter=" ", skipinitialspace=True))
            options += known
        else:
            with _text(path, form) as text, copy.open("w", encoding="utf-8") as out:
                shutil.copyfileobj(text, out, 2**20)
            options += f", delim = {quoted(separator)}" if separator else ""
        if not copy.stat().st_size:
            raise DataError("The file has no rows.")
        source = f"read_csv({quoted(str(copy))}, {options}, hive_partitioning = false)"
        if suffix not in (".xlsx", ".xlsm") and not separator:
            separator, source = db.execute(
                f"SELECT Delimiter, Prompt FROM sniff_csv({quoted(str(copy))}, {options})"
            ).fetchall()[0]
            source = source.removeprefix("FROM ").rstrip(";")
    width = len(db.execute(f"DESCRIBE FROM {source}").fetchall())
    if width > MAX_COLUMNS:
        raise DataError(f"The file has {width:,} columns, past the limit of {MAX_COLUMNS:,}.")
    own = ", ".join(f"c{n}" for n in range(width))
    cell = "coalesce(COLUMNS(*)::VARCHAR, '')" if names else "*"
    db.execute(f"CREATE TABLE cells({own}) AS SELECT {cell} FROM {source}")
    copy.unlink()
    return Sheet(db, folder, width, separator, names)


@contextlib.contextmanager
def _text(path: Path, form: Format) -> Iterator[io.TextIOWrapper]:
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as raw:
        try:
            text = io.TextIOWrapper(raw, form.encoding)
        except LookupError:
            raise SettingError(
                f"--encoding {form.encoding} is unknown; try utf-8 or cp1252."
            ) from None
        for _ in zip(range(form.skip_rows), text, strict=False):
            pass
        yield text


def _spreadsheet_rows(path: Path, skip: int) -> Iterator[list[Any]]:
    """Yield the rows of a workbook's first sheet, with the values that its formulas last had."""
    import openpyxl  # here, as it is slow to load

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of styles it lacks
        try:
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        except (KeyError, ValueError, SyntaxError) as error:
            raise zipfile.BadZipFile(f"it is not a workbook: {error}") from None
    with contextlib.closing(book):
        sheet = next((s for s in book.worksheets if s.sheet_state == "visible"), book.worksheets[0])
        width = sheet.max_column or 0
        sheet.reset_dimensions()  # some programs record a wrong size
        for row in sheet.iter_rows(min_row=skip + 1, values_only=True):
            yield [*row, *[None] * (min(width, MAX_COLUMNS) - len(row))]


def _write_rows(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out, lineterminator="\n").writerows(rows)
