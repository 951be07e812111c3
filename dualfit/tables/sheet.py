"""A file as a grid of text cells in a scratch database. Libraries do the decoding and splitting."""

import contextlib
import csv
import dataclasses
import io
import itertools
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
_SAMPLE = 1000  # rows that set the number of columns
# A last row of our own. DuckDB drops all that follows an unclosed quote, and this with it.
_END = "\x02end"
_USUAL = "\t;|,"  # separators, the surest first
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
def sheet_of(frame: Any) -> Iterator[Sheet]:
    """Put a DataFrame's cells in a sheet, as text."""
    cells = frame.astype("string").fillna("").astype(object)
    with _connect(":memory:") as db:
        db.from_df(cells.set_axis([f"c{n}" for n in range(cells.shape[1])], axis=1)).to_table(
            "cells"
        )
        yield Sheet(db, Path(), cells.shape[1], "\t")


def _connect(database: Path | str) -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(
        database, config={"memory_limit": "512MB", "autoinstall_known_extensions": False}
    )
    db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return db


@contextlib.contextmanager
def open_sheet(path: Path, form: Format) -> Iterator[Sheet]:
    """Read CSV, TSV, xlsx or Parquet; or, for the path "-", text from standard input."""
    name = "standard input" if str(path) == "-" else repr(str(path))
    # On disk, so that a file of any size is read in bounded memory.
    with tempfile.TemporaryDirectory() as scratch, _connect(Path(scratch, "cells.db")) as db:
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
            lines = [line for line in str(error).splitlines() if line.strip()]
            cause = "; ".join(lines[:3]).replace(scratch, "")[:200]
            raise DataError(
                f"Cannot read {name} as a table ({cause}). If it is text, check its quotes and "
                "that its rows are of one length, or pass --sep."
            ) from None


def _load(db: duckdb.DuckDBPyConnection, folder: Path, path: Path, form: Format) -> Sheet:
    # DuckDB only ever sees this copy, as it would take a name such as d[1].csv for a pattern.
    copy, suffix = folder / "table", path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".gz", ".zip", ".json"):
        raise DataError(
            f"dualfit does not read {suffix} files; save it as .csv, .xlsx or .parquet."
        )
    file, names, separator = f"{quoted(str(copy))}, hive_partitioning = false", None, None
    if suffix in (".parquet", ".pq"):
        shutil.copyfile(path, copy)
        names = db.sql(f"FROM read_parquet({file})").columns
        cells = ", ".join(f"coalesce(#{n + 1}::VARCHAR, '') AS c{n}" for n in range(len(names)))
        width, query = len(names), f"SELECT {cells} FROM read_parquet({file})"
    else:
        if suffix in (".xlsx", ".xlsm"):
            _write_rows(copy, _spreadsheet_rows(path, form.skip_rows))
        else:
            separator = _copy_text(path, form, copy) or _sniff(copy)
        delimiter = separator if separator and separator != "space" else ","
        with copy.open(encoding="utf-8", newline="") as text:
            rows = itertools.islice(csv.reader(text, delimiter=delimiter), _SAMPLE)
            width = max(map(len, rows), default=0)
        with copy.open("a", encoding="utf-8", newline="") as text:
            text.write(f"\n{_END}\n")
        cells = ", ".join(f"'c{n}': 'VARCHAR'" for n in range(width))
        # Short rows are padded with NULL, so an empty cell must not be NULL too.
        query = (
            f"FROM read_csv({file}, auto_detect = false, header = false, columns = {{{cells}}}, "
            f"""delim = {quoted(delimiter)}, quote = '"', escape = '"', null_padding = true, """
            f"parallel = false, nullstr = {quoted(chr(1))})"
        )
    if not width:
        raise DataError("The file has no rows.")
    if width > MAX_COLUMNS:
        raise DataError(f"The file has {width:,} columns, past the limit of {MAX_COLUMNS:,}.")
    db.execute(f"CREATE TABLE cells AS {query}")
    if not names and not db.execute("DELETE FROM cells WHERE c0 = ?", [_END]).fetchall()[0][0]:
        whole = db.execute("SELECT count(*) FROM cells").fetchall()[0][0]
        raise DataError(f"A quote opens near row {whole} and never closes; check the quotes there.")
    copy.unlink()
    return Sheet(db, folder, width, separator, names)


def _sniff(path: Path) -> str:
    """Ask the csv module for the separator. DuckDB's sniffer splits on decimal commas."""
    with path.open(encoding="utf-8") as text:
        lines = [line for line in text.readlines(2**15)[:100] if line.strip()]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_USUAL)
    middle = lines[max(0, len(lines) // 2 - 1) :][: max(2, len(lines) // 2)]  # past any title
    try:
        return sniffer.sniff("".join(middle)[: 2**16], _USUAL).delimiter
    except csv.Error:  # as for a single column
        return ","


def _copy_text(path: Path, form: Format, copy: Path) -> str:
    """Copy a text file as UTF-8. Return its separator if the user has given one, or else ""."""
    separator = _SEPARATORS.get(form.sep or "", form.sep or "")
    if separator != "space" and len(separator) > 1:
        raise SettingError("--sep takes one character, or tab, or space for runs of spaces.")
    with _text(path, form) as text:
        if separator == "space":
            lines = (line.replace("\t", " ").strip() for line in text)
            _write_rows(copy, csv.reader(lines, delimiter=" ", skipinitialspace=True))
        else:
            with copy.open("w", encoding="utf-8", newline="") as out:
                shutil.copyfileobj(text, out, 2**20)
    return separator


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
