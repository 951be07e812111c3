"""Numbers as people write them: with decimal commas, grouped digits, currencies and units."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.tables.columns.cells import Cells, Notation, contains, extract, floats, matches
from dualfit.tables.columns.values import Style

EXACT_INTEGERS = 2**53  # past this, float64 takes neighbours for one number
GROUP_MARKS = " '\u2019\u00a0\u202f"  # between groups of digits, beside a point or a comma
SAMPLE = 1000  # cells that are enough to show how a column is written

_MONEY = r"(?:US|R|A|C)?\$|[€£¥₹]|USD|EUR|GBP|CHF"
_POINT_MONEY = ("$", "US$", "£", "¥", "₹", "USD", "GBP")  # written with decimal points
_UNIT = r"\d[\s\x{a0}]*(?P<unit>[\p{L}°][\p{L}°/²³]{0,7})$"
_MULTIPLIERS = ("k", "K", "M", "B", "bn", "mn")
_SURE_POINT = r"\.(\d{0,2}|\d{4,})$|^[+-]?(0?|\d{4,})\.|[eE]"  # which cannot mark thousands
_PADDED = r"0\d+"


def plain_numbers(text: pa.Array, notation: Notation) -> tuple[Array, Style] | None:
    """Read a column that a program wrote, in one quick pass; or return None if there is doubt."""
    blank = pc.is_in(text, pa.array(["", "NA"]))
    text = pc.if_else(blank, None, text) if blank.true_count else text
    sample = text[:SAMPLE].drop_null()
    try:
        floats(sample)  # which spares a long column of words the attempt
        values = floats(text)
    except pa.ArrowInvalid:
        return None
    if (np.abs(values) >= EXACT_INTEGERS).any() or matches(sample, _PADDED).any():
        return None
    if not pc.match_substring(text, ".").true_count:
        return values, Style()
    if notation.decimal == "," or not contains(sample, _SURE_POINT).any():
        return None
    return values, Style(".")


class Numbers:
    """Which of a column's words are numbers if the decimal mark is a point, and if a comma."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        words = pc.replace_substring(cells.words, "\u2212", "-")
        # Accounts write a negative number in brackets, or with the sign after it.
        words = pc.replace_substring_regex(words, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")
        (suffixes,) = extract(words, _UNIT)
        self._has_unit = contains(suffixes, ".")
        found = suffixes.filter(self._has_unit).unique().to_pylist()
        self.unit = found[0] if len(found) == 1 and cells.share(self._has_unit) > 0.5 else ""
        (self._signs,) = extract(words, f"(?P<sign>{_MONEY}|%)")
        ending = f"(?:%|{self.unit})$" if self.unit else "%$"
        trimmings = f"[ \u00a0]*(?:(?:{_MONEY})[ \u00a0]*|{ending})"
        self._bare = pc.replace_substring_regex(words, trimmings, "")
        self._under = {mark: matches(self._bare, _pattern(mark)) for mark in ".,"}
        self.readable = self._under["."] | self._under[","]
        self._marked = self.readable & contains(self._bare, "[.,]")

    def shown_mark(self) -> str | None:
        """Return the decimal mark that more of the numbers need, if they need one."""
        points, commas = (self.cells.share(self._under[mark]) for mark in ".,")
        return None if points == commas else "." if points > commas else ","

    def are_codes(self) -> bool:
        """Whether these are labels in digits, such as the postcode 01234."""
        words, counts = self.cells.words, self.cells.counts
        if not matches(words, r"-?\d+").all() or len(words) > counts.sum() / 2:
            return False
        lengths = pc.utf8_length(words).unique().to_pylist()
        if matches(words, _PADDED).any() and min(lengths) >= 5:
            return True
        # Two words for one number: 7 and 007 in a column of codes, or digits past float64's.
        return max(lengths) > 2 and have_ties(np.sort(floats(words)))

    def read(
        self, notation: Notation, earlier: Style, marks_elsewhere: Callable[[], set[str]]
    ) -> tuple[Array, Style]:
        """Return a value for each word, NaN for those that are no numbers, and their style."""
        cells, unit = self.cells, self._one_unit()
        if earlier.unit and unit not in ("", earlier.unit):
            raise DataError(
                f"Column {cells.name!r} is in {unit}, but the model was fitted on {earlier.unit}. "
                "Convert it."
            )
        mark = notation.decimal or self.shown_mark()
        mark = mark or self._choose_mark(notation, earlier, unit, marks_elsewhere)
        if (odd := self.readable & ~self._under[mark]).any():
            raise DataError(
                f"Column {cells.name!r} holds {cells.first(odd)}, which is no number if the "
                f"decimal mark is '{mark}'. Correct that cell, or pass another --decimal."
            )
        digits = pc.replace_substring_regex(self._bare.filter(self.readable), _group(mark), "")
        values = np.full(len(cells.words), np.nan)
        values[self.readable] = floats(pc.replace_substring(digits, ",", "."))
        values[matches(self._signs, "%")] /= 100
        return values, Style(mark if self._marked.any() else "", unit)

    def _one_unit(self) -> str:
        """Return the unit or the sign. Refuse two currencies, or a column partly in percent."""
        nonzero = self.readable & contains(self._bare, "[1-9]")
        signs = set(self._signs.filter(nonzero).unique().to_pylist())
        if self.unit in _MULTIPLIERS and not self._has_unit[nonzero].all():
            signs = {self.unit, ""}
        elif "%" not in signs:
            signs -= {""}
        if len(signs) > 1:
            mixed = " and ".join(sorted(sign or "bare numbers" for sign in signs))
            raise DataError(f"Column {self.cells.name!r} mixes {mixed}. Write it all in one unit.")
        return self.unit or "".join(signs)

    def _choose_mark(
        self, notation: Notation, earlier: Style, unit: str, elsewhere: Callable[[], set[str]]
    ) -> str:
        """Settle 1,234 or 1.234: by the table's other columns, an earlier table, or by custom."""
        marked, separator = self._marked, notation.separator
        plain = matches(self.cells.words.filter(self.readable), r"[+-]?[\d.]+").all()
        if not marked.any() or (plain and notation.from_workbook):
            return "."
        others = elsewhere()
        if len(others) == 1 and not (plain and separator == ","):
            return next(iter(others))
        if earlier.decimal and "." not in others:
            return earlier.decimal
        round_thousands = not marked[self.readable].all() and contains(self._bare, r"\.000$").any()
        if separator != ";" and (unit in _POINT_MONEY or (plain and not round_thousands)):
            return "."
        if (
            separator != ";"
            and unit
            and not contains(self._bare, ",").any()
            and not round_thousands
        ):
            return "."
        raise DataError(
            f"Column {self.cells.name!r} holds {self.cells.first(marked)}, which could be "
            "thousands or decimals. Pass --decimal . or --decimal , to say which mark is the "
            "decimal one; in Python, convert the column to numbers."
        )


def have_ties(ordered: Array) -> bool:
    """Whether any neighbours among some sorted numbers differ by no more than rounding."""
    return not steps(ordered).all()


def steps(ordered: Array) -> Array:
    """Return whether each of some sorted numbers lies above the last by more than rounding."""
    rises: Array = np.diff(ordered) > 4 * np.finfo(float).eps * np.abs(ordered[1:])
    return rises


def _group(mark: str) -> str:
    return f"[{GROUP_MARKS}{',' if mark == '.' else '.'}]"


def _pattern(mark: str) -> str:
    """Return the pattern of a number with a decimal mark, and perhaps groups of digits."""
    group, point = _group(mark), re.escape(mark)
    whole = rf"\d+|[1-9]\d{{0,2}}(?:(?:{group}\d\d)*{group}\d{{3}})+"
    return rf"[+-]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE](?:-\d+|\+?0*1?\d\d?))?"
