"""Delimited text as a sheet. Libraries do the decoding and the splitting."""

import codecs
import collections
import csv
import io
import itertools
from collections.abc import Iterable, Iterator

import webencodings

from dualfit.errors import DataError
from dualfit.tables.columns.names import counted
from dualfit.tables.reading.options import Format
from dualfit.tables.reading.quotes import Quotes, split_lines
from dualfit.tables.reading.sheet import Row, Sheet, sheet_of

MAX_CELL = 2**24  # characters
SAMPLE_LINES, SAMPLE_CHARACTERS = 200, 2**20  # the most that the separator is chosen from
LEAST_SPLIT = 1 / 3  # the share of the lines that a separator must split alike
MAX_NULS = 0.2  # with a larger share of them, it is UTF-16 without its mark, or no text at all
SEPARATORS = "\t;|,"  # the surest first, as a comma may also be a decimal mark


class EncodingError(DataError):
    """A file is not text in the encoding that it was read in."""


def read_text(name: str, content: bytes, form: Format) -> Sheet:
    """Split a file into cells."""
    csv.field_size_limit(MAX_CELL)
    utf8 = io.BytesIO(_decoded(name, content, form.encoding or "utf-8").encode())
    text = io.TextIOWrapper(utf8, "utf-8")  # which gives lines sooner than StringIO, in less memory
    lines: Iterator[str] = itertools.islice(text, form.skip_rows, None)
    if form.separator == "space":
        lines = (line.replace("\t", " ").strip() for line in lines)
    comments, sample = _start(lines)
    separator = form.separator or _choose_separator(sample)
    character = " " if separator == "space" else separator
    # Some programs write the header as a comment.
    width = _usual_width(sample, character)[0]
    # And a table's first rows may begin with "#1" and "#2".
    split = (next(split_lines([line.strip()], character), []) for line in comments)
    names = [row for row in split if len(row) == width]
    numbered = [row for row in names if row[0][1:2].isdecimal()]
    names = [row for row in names if not row[0][1:2].isdecimal()][-1:] + numbered
    notes = []
    if count := len(comments) - len(names):
        notes.append(f"Left out {counted(count, 'line')} of comments above the table.")
    sheet = sheet_of(
        itertools.chain(names, _rows(itertools.chain(sample, lines), character, notes))
    )
    sheet.separator, sheet.notes = separator, [*notes, *sheet.notes]
    return sheet


def _decoded(name: str, content: bytes, encoding: str) -> str:
    """Decode a file. A byte-order mark overrules the encoding; nothing else is guessed."""
    given = webencodings.Encoding(encoding, codecs.lookup(encoding))
    try:
        text: str = webencodings.decode(content, given, errors="strict")[0]
        if text[:SAMPLE_CHARACTERS].count("\0") <= min(len(text), SAMPLE_CHARACTERS) * MAX_NULS:
            return text.rstrip("\x1a")  # with which DOS ended a file
    except UnicodeError:
        pass
    raise EncodingError(
        f"{name} is not {encoding} text. Pass its --encoding: often cp1252 from Windows, or "
        "mac-roman, or utf-16-le."
    )


def _start(lines: Iterator[str]) -> tuple[list[str], list[str]]:
    """Return the comments at the top of a file, and some of the lines after them."""
    comments, size = [], 0
    sample: list[str] = []
    for line in lines:
        if sample or (line.strip() and not line.lstrip('"').startswith("#")):
            sample.append(line)
            size += len(line)
            if len(sample) >= SAMPLE_LINES or size >= SAMPLE_CHARACTERS:
                break
        elif line.strip():
            comments.append(line)
    return (comments, sample) if sample else ([], comments)


def _usual_width(sample: list[str], separator: str) -> tuple[int, float]:
    """Return the commonest number of cells above 1, and the share of the rows that have it."""
    widths = [len(row) for row in split_lines(sample, separator) if row]
    commonest = collections.Counter(width for width in widths if width > 1).most_common(1)
    return (commonest[0][0], commonest[0][1] / len(widths)) if commonest else (1, 0.0)


def _choose_separator(sample: list[str]) -> str:
    """Return the separator that gives the most rows of one length."""
    # A title may hold any of them, so the later lines count first, and all of them break a tie.
    later = sample[len(sample) // 2 :]
    shares = {
        separator: (_usual_width(later, separator)[1], _usual_width(sample, separator)[1])
        for separator in SEPARATORS
    }
    best = max(shares, key=lambda separator: sum(shares[separator]))
    return best if shares[best][0] > LEAST_SPLIT else ","


def _rows(lines: Iterable[str], separator: str, notes: list[str]) -> Iterator[Row]:
    quotes = Quotes(separator)
    yield from split_lines(quotes.mended(lines), separator)
    if quotes.opened:
        raise DataError(f"A quote opens in line {quotes.opened:,} and never closes; check it.")
    if quotes.strays:
        notes.append(f"A stray quote in line {quotes.strays[0]:,} is read as part of its cell.")
    if quotes.long_cells:
        notes.append(
            f"Quoted cells that run over several lines, from line {quotes.long_cells[0]:,}, take "
            f"in {counted(quotes.further_lines, 'further line')}; if those are rows, check the "
            "quotes."
        )
