"""Stray quotes. One that opens a cell by mistake would swallow the rows below it."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator

from dualfit.errors import DataError
from dualfit.tables.reading.figures import is_figure, is_word
from dualfit.tables.reading.sheet import Row

MANY_ROWS = 5  # no text has so many lines in a row with just a row's separators
WIDE = 4  # so many cells in each of three lines is no accident, even without figures

_END = "\x03"  # stands for the line after the last


def split_lines(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Split lines into cells. Skipping spaces lets a quote that follows ", " open a cell."""
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


class Quotes:
    """Follows the quotes in a file, and keeps the numbers of the lines in which one stays open."""

    def __init__(self, separator: str) -> None:
        self.strays: list[int] = []
        self.long_cells: list[int] = []
        self.further_lines = 0  # that those long cells take in
        self.opened = 0  # the line in which a cell began that has not ended yet
        self._separators = 0  # in the row above that cell
        self._row_like: list[bool] = []  # whether each of its lines has as many
        self._separator, parts = separator, re.escape(separator)
        quoted = r'"(?:[^"]++|"")*+'
        whole_cells = rf'(?: *+(?:{quoted}"|(?!"))[^{parts}]*+{parts})*+'
        self._stays_open = re.compile(rf"({whole_cells} *+)({quoted})")

    def mended(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield the lines, with a quote that opens by mistake made part of its cell."""
        above = line = ""
        blanks: list[str] = []  # between the line and the next that holds anything
        for number, below in enumerate(itertools.chain(lines, [_END]), 1):
            if line and (not below or below.isspace()):
                blanks.append(below)
                continue
            if self.opened:
                self._take_in(line)
            if '"' in line:
                line = self._follow(number - len(blanks) - 1, line, above, below)
            yield line
            if blanks:
                yield from blanks
                blanks = []
            above, line = line, below

    def _take_in(self, line: str) -> None:
        """Count a line that lies within a cell. Refuse a cell that is made of whole rows."""
        self.further_lines += 1
        self._row_like.append(line.count(self._separator) == self._separators > 0)
        if len(self._row_like) == MANY_ROWS and all(self._row_like):
            raise DataError(
                f"A quote in line {self.opened:,} opens a cell that would take in the rows below "
                'it. Remove the quote, or write the cell as "a ""quoted"" word".'
            )

    def _follow(self, number: int, line: str, above: str, below: str) -> str:
        match = self._stays_open.fullmatch('"' + line if self.opened else line)
        if not match:
            self.opened = 0
        elif not self.opened:
            cell, separator, rest = match[2].rstrip("\r\n").partition(self._separator)
            escaped = cell.replace('"', '""')
            mended = f'{match[1]}"{escaped}"{separator}{rest}\n'
            if self._is_a_row(mended, above, below):
                self.strays.append(number)
                return mended
            self.opened = number
            self._separators, self._row_like = len(self._split(above)) - 1, []
            self.long_cells.append(number)
        return line

    def _split(self, line: str) -> Row:
        cells = next(split_lines([line], self._separator), [])
        return [cell.strip() for cell in cells]

    def _is_a_row(self, line: str, above: str, below: str) -> bool:
        """Whether a line is a whole row between two like it."""
        own, rows = self._split(line), []
        for other in (above, below):
            if other.strip(_END + "\n") and not other.startswith("# "):
                row = self._split(other)
                # It may have a stray quote too, as in a column of ditto marks.
                rows.append(row if len(row) == len(own) else self._split(other.replace('"', "")))
        if not rows or any(len(row) != len(own) for row in rows):
            return False
        pairs = [pair for pair in zip(own, rows[-1], strict=True) if '"' not in pair[0]]
        agree = sum(all(map(is_figure, pair)) for pair in pairs)
        differ = sum(any(map(is_figure, pair)) and any(map(is_word, pair)) for pair in pairs)
        return self._separator == "\t" or (differ <= agree and (agree > 0 or len(own) >= WIDE))
