"""Numbers as people write them: with decimal commas, grouped digits, currencies and units."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.tables.columns.cells import MOST, Cells, Notation, contains, extract, floats, matches
from dualfit.tables.columns.rounding import rises
from dualfit.tables.columns.values import Style

EXACT_INTEGERS = 2**53  # past this, float64 takes neighbours for one number
GROUP_MARKS = " '\u2019\u00a0\u202f"  # between groups of digits, beside a point or a comma
CODE_DIGITS = 4  # from so many, digits with leading zeros are a code
SAMPLE = 1000  # cells that are enough to show how a column is written

_MONEY = r"(?:US|R|A|C)?\$|[€£¥₹]|USD|EUR|GBP|CHF"
_POINT_MONEY = ("$", "US$", "£", "¥", "₹", "USD", "GBP")  # written with decimal points
_UNIT = r"\d[\s\x{a0}]*(?P<unit>[\p{L}°][\p{L}°/²³]{0,7})$"
MULTIPLIERS = ("k", "K", "M", "B", "bn", "mn")
_SURE_POINT = r"\.(\d{0,2}|\d{4,})$|^[+-]?(0?|\d{4,})\.|[eE]"  # which cannot mark thousands
_PADDED = r"0\d+"
_CLOCK_IN_DIGITS = r"[0-2]\d[0-5]\d"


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
    if (np.abs(values) >= EXACT_INTEGERS).any():
        return None
    if not pc.match_substring(text, ".").true_count:
        padded = pc.and_(pc.starts_with(text, "0"), pc.not_equal(text, "0"))
        return None if padded.true_count else (values, Style())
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
        self.unit = found[0] if len(found) == 1 and cells.share(self._has_unit) > MOST else ""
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
        padded = matches(words, _PADDED).any() and not matches(words, _CLOCK_IN_DIGITS).all()
        if padded and min(lengths) >= CODE_DIGITS:
            return True
        # Two words for one number: 7 and 007, though not 7 and 07; or digits past float64's.
        return max(lengths) > len("07") and not rises(np.sort(floats(words))).all()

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
        if self.unit in MULTIPLIERS and not self._has_unit[nonzero].all():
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
        if earlier.decimal:
            if (
                not others
                or earlier.decimal in others
                or (plain and separator == "," and earlier.decimal == ".")
            ):
                return earlier.decimal
        elif len(others) == 1 and not (plain and separator == ","):
            return next(iter(others))
        elif separator != ";" and self._has_customary_points(unit, bool(plain)):
            return "."
        raise DataError(
            f"Column {self.cells.name!r} holds {self.cells.first(marked)}, which could be "
            "thousands or decimals. Pass --decimal . or --decimal , to say which mark is the "
            "decimal one; in Python, convert the column to numbers."
        )

    def _has_customary_points(self, unit: str, plain: bool) -> bool:
        """Whether these are written as in English: $1,234, or 1.234 but not 900 beside 1.000."""
        if unit in _POINT_MONEY:
            return True
        some_bare = not self._marked[self.readable].all()
        round_thousands = some_bare and contains(self._bare, r"\.000$").any()
        return bool(plain or unit) and not (round_thousands or contains(self._bare, ",").any())


def _group(mark: str) -> str:
    return f"[{GROUP_MARKS}{',' if mark == '.' else '.'}]"


def _pattern(mark: str) -> str:
    """Return the pattern of a number with a decimal mark, and perhaps groups of digits."""
    group, point = _group(mark), re.escape(mark)
    whole = rf"\d+|[1-9]\d{{0,2}}(?:(?:{group}\d\d)*{group}\d{{3}})+"
    return rf"[+-]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE](?:-\d+|\+?0*1?\d\d?))?"
