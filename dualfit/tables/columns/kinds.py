"""Deciding what each column holds. These rules serve files and frames alike."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.tables.columns import dates, numbers, times
from dualfit.tables.columns.cells import MOST, Cells, Notation, contains, floats, matches
from dualfit.tables.columns.labels import exact_labels, tidy_labels
from dualfit.tables.columns.names import counted, shown
from dualfit.tables.columns.numbers import Numbers
from dualfit.tables.columns.rounding import TIE, is_only_rounding
from dualfit.tables.columns.values import Style, Values

LARGEST, SMALLEST = 1e150, 1e-140  # sizes whose squares float64 holds
MOSTLY_NUMBERS = 0.9  # the share of cells at which words among numbers are surely slips
FEW_NUMBERS = 10  # so few, beside words that recur, are levels: 1, 2, 3 and "more"
RECURS = 3  # times, for a word
FEW_SLIPS = 2  # distinct words that are slips even if they fill much of a column

_TRUE, _FALSE = r"(?i)true|1(?:\.0)?", r"(?i)false|0(?:\.0)?"


class Reader:
    """Reads the columns of one table, which may settle each other's decimal mark."""

    def __init__(self, columns: Sequence[pa.Array], notation: Notation) -> None:
        self._columns, self._notation = columns, notation

    def read(self, place: int, name: str, kind: str | None = None) -> Values:
        """Read a column to learn from: as what it seems to hold, or as a "category"."""
        column = _whole(self._columns[place])
        values = None if kind == "category" else self._read(name, column, None, None)
        if values is None or values.kind == "category":
            labels = exact_labels(name, column)
            # A Categorical's labels are the user's own choice.
            if not pa.types.is_dictionary(column.type) or self._notation.missing:
                labels = tidy_labels(labels, self._notation)
            labels.notes[:0] = values.notes if values else []
            return labels
        if values.style.decimal == ".":
            values.notes += _merged_spellings(name, column)
        return _without_rounding(values, str(column.type))

    def read_as(self, place: int, name: str, kind: str, earlier: Style) -> Values:
        """Read a column to predict from, as the kind that it was in the fit."""
        column = _whole(self._columns[place])
        if kind == "category":
            return exact_labels(name, column)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        values = self._read(name, column, kind, earlier)
        if values.kind != kind and not values.missing.all():
            raise DataError(
                f"Column {name!r} held {kind}s, but now holds {values.kind}s; pass {kind}s."
            )
        return values

    def _read(self, name: str, column: pa.Array, kind: str | None, earlier: Style | None) -> Values:
        """Return a column as numbers, dates or times; or an empty category, if it is none."""
        if _is_text(column):
            values = self._from_text(name, column, kind, earlier)
        else:
            values = _from_typed(name, column, kind)
        if values.kind == "number":
            values.data = self._without_codes_for_missing(values.data)
            if (huge := np.abs(values.data) > LARGEST).any():
                raise DataError(
                    f"Column {name!r} holds {values.data[huge][0]} in data row "
                    f"{huge.argmax() + 1:,}; make it a missing value."
                )
        return values

    def _without_codes_for_missing(self, data: Array) -> Array:
        if not self._notation.missing:
            return data
        return np.where(np.isin(data, codes_for_missing(self._notation.missing)), np.nan, data)

    def _from_text(
        self, name: str, text: pa.Array, kind: str | None, earlier: Style | None
    ) -> Values:
        notation = self._notation
        if kind in (None, "number") and (plain := numbers.plain_numbers(text, notation)):
            return Values(name, "number", plain[0], style=plain[1])
        cells = Cells(name, text, (*notation.missing, *(earlier.strays if earlier else ())))
        if not len(cells.words):
            return Values(name, "number", np.full(len(text), np.nan))
        true = matches(cells.words, _TRUE)
        if kind in (None, "number") and (true | matches(cells.words, _FALSE)).all():
            return Values(name, "number", cells.by_row(true))
        if kind is None and _is_words(cells, text, notation):
            return _category(name)
        if kind in (None, "number") and (days := times.read_durations(cells.words)) is not None:
            return Values(name, "number", cells.by_row(days))
        hours, minutes_first = times.read_times(
            cells.words, earlier.minutes_first if earlier else None
        )
        if kind == "time" or (kind is None and np.isfinite(hours).mean() >= dates.MOSTLY_DATES):
            return self._with_strays(cells, "time", hours, Style(minutes_first=minutes_first))
        found = Numbers(cells)
        may_be_dates = kind == "date" or (kind is None and not found.readable.all())
        if may_be_dates and (moments := dates.read_dates(cells, notation, earlier)):
            return self._with_strays(cells, "date", *moments)
        if kind is None and (category := _as_category(found)):
            return category
        read = found.read(notation, earlier or Style(), lambda: self._marks)
        return self._with_strays(cells, "number", *read)

    @functools.cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the table's columns of numbers show."""
        samples = (_whole(c[: numbers.SAMPLE]) for c in self._columns if _is_text(c))
        cells = (Cells("", sample, self._notation.missing) for sample in samples)
        found = (Numbers(each) for each in cells if len(each.words))
        return {mark for each in found if each.readable.all() and (mark := each.shown_mark())}

    def _with_strays(self, cells: Cells, kind: str, by_word: Array, style: Style) -> Values:
        """Return a column in which some words may not have been read."""
        values = Values(cells.name, kind, cells.by_row(by_word), style=style)
        strays = np.isnan(by_word)
        if strays.any():
            found = f"Column {cells.name!r} holds {kind}s, but also {cells.first(strays)}"
            if self._notation.strict:
                raise DataError(
                    f"{found}. Correct that cell, or pass --missing WORD; dualfit fit also takes "
                    "--text COLUMN. In Python, make it a missing value."
                )
            words = tuple(cells.words.filter(strays).to_pylist())
            values.style = dataclasses.replace(style, strays=words)
            rows = counted(cells.counts[strays].sum(), "row")
            values.notes.append(
                f"{found}. Such cells count as missing ({rows}). For categories, give the column "
                "a categorical type."
            )
        return values


def codes_for_missing(missing: Sequence[str]) -> Array:
    """Return the numbers among some words for a missing value, also as float32 rounds them."""
    words = pd.Series([word.replace(",", ".") for word in missing], dtype=object)
    codes = pd.to_numeric(words, errors="coerce").dropna().to_numpy(float)
    with np.errstate(over="ignore"):
        return np.union1d(codes, codes.astype(np.float32))


def _whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column in one piece, with any text in one type."""
    if _is_text(column):
        column = column.cast(pa.large_string())
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _is_text(column: pa.Array) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def _category(name: str, *notes: str) -> Values:
    return Values(name, "category", np.empty(0), notes=list(notes))


def _from_typed(name: str, column: pa.Array, kind: str | None) -> Values:
    types, own = pa.types, column.type
    if types.is_timestamp(own) or types.is_date(own):
        moments = column if types.is_timestamp(own) else column.cast(pa.timestamp("ms"))
        style = Style(zoned=moments.type.tz is not None)
        return Values(
            name, "date", dates.days_of(pd.DatetimeIndex(moments.to_pandas())), style=style
        )
    if types.is_time(own):
        return Values(name, "time", floats(column.cast(pa.time64("ns")).cast(pa.int64())) / 3.6e12)
    if types.is_duration(own):
        return Values(name, "number", (column.to_pandas() / pd.Timedelta(days=1)).to_numpy(float))
    numeric = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    if not types.is_null(own) and not any(test(own) for test in numeric):
        return _category(name)
    data = floats(column)
    may_tie = kind is None and types.is_integer(own) and (np.abs(data) * TIE >= 1).any()
    if may_tie and Numbers(Cells(name, column.cast(pa.large_string()))).are_codes():
        return _category(name)
    return Values(name, "number", data)


def _is_words(cells: Cells, text: pa.Array, notation: Notation) -> bool:
    """Whether a column is plainly text, or has a label that passes for missing: None, 1, 2."""
    if cells.share(contains(cells.words, r"\d")) < MOST:
        return True
    declared = pc.is_in(text, pa.array(notation.labels, text.type)).true_count > 0
    few = len(cells.words) <= min(FEW_NUMBERS, cells.counts.sum() / 2)
    return declared or (few and pc.equal(text, "None").true_count >= RECURS)


def _merged_spellings(name: str, text: pa.Array) -> list[str]:
    """Say so if a few words that could be labels, such as 1.1 and 1.10, are one number."""
    words = text[: numbers.SAMPLE].drop_null().unique()
    if len(words) > 2 * FEW_NUMBERS:
        return []
    decimals = set(words.filter(matches(words, r"\d+\.\d*[1-9]0*")).to_pylist())
    longer = sorted(word for word in decimals if word[-1] == "0" and word[:-1] in decimals)
    return [
        f"In {shown(name)}, {word[:-1]!r} and {word!r} are read as one number. If they are labels, "
        "pass --text; in Python, give the column a categorical type."
        for word in longer[:1]
    ]


def _as_category(found: Numbers) -> Values | None:
    """Return an empty category, with what to say of it, unless a column is numbers."""
    cells, readable = found.cells, found.readable
    name, share = shown(cells.name), cells.share(readable)
    if readable.all():
        note = f"{name} holds codes in digits, so it is read as text."
        return _category(cells.name, note) if found.are_codes() else None
    if share < MOST:
        return _category(cells.name)
    words, rows = cells.counts[~readable], cells.counts[readable].sum()
    levels = readable.sum() <= min(FEW_NUMBERS, rows / 2) and words.max() >= RECURS
    if not levels and (share >= MOSTLY_NUMBERS or len(words) <= FEW_SLIPS):
        return None
    note = f"{name} mixes {counted(rows, 'number')} with words, so it is read as text."
    return _category(cells.name, note)


def _without_rounding(values: Values, arrow_type: str) -> Values:
    """Make a column constant if it varies only by rounding."""
    low, high = float(np.fmin.reduce(values.data)), float(np.fmax.reduce(values.data))
    if is_only_rounding(low, high, arrow_type):
        values.data = np.where(values.missing, np.nan, low)
    elif 0 < high - low < SMALLEST:
        raise DataError(f"Column {values.name!r} varies by only {high - low:.3g}; scale it up.")
    return values
