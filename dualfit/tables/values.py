"""What one column of a DataFrame holds: numbers, dates or labels."""

import numbers
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from dualfit.errors import DataError, warn
from dualfit.graph.checks import Array

# Ways of writing that a value is missing, in lower case. "None" is too often a real category.
MISSING = ("", "na", "n/a", "n.a.", "nan", "null", "?", "-", "--", ".", "#n/a", "<na>", "nat")

_ISO_DATE = r"\d{4}-\d\d-\d\d"
_DAY = pd.Timedelta(days=1)


def name_key(name: object) -> str:
    """Return what is left of a column's name without its case and spacing."""
    return label_of(str(name).replace("_", " "))


def label_of(value: object) -> str:
    """Spell a category one way, whatever its case, its padding, or its type as a number."""
    if (
        isinstance(value, numbers.Real)
        and not isinstance(value, bool)
        and float(value).is_integer()
    ):
        return str(int(float(value)))
    return " ".join(unicodedata.normalize("NFC", str(value)).strip("\0").split()).casefold()


def as_labels(column: pd.Series) -> pd.Categorical:
    """Return a column as labels, in order."""
    try:
        codes, found = pd.factorize(column)
    except TypeError:  # it holds lists or the like
        codes, found = pd.factorize(column.map(str))
    labels = [label_of(value) for value in found]
    names = sorted(set(labels) - set(MISSING))
    places = np.append(pd.Index(names).get_indexer(labels), -1)
    return pd.Categorical.from_codes(places[codes], names)


def as_numbers(name: str, column: pd.Series, strict: bool = True) -> Array:
    """Return a column as float64, with NaN where a value is missing."""
    if column.dtype.kind == "m":
        column = column / _DAY
    elif column.dtype.kind not in "biuf":
        parsed = _parsed(column)
        if len(words := _strays(column, parsed)):
            found = f"Column {name!r} holds numbers, but also {str(words.iloc[0])[:40]!r}"
            if strict:
                raise DataError(f"{found}. Make that a number, or a missing value.")
            warn(f"{found}, which is taken as missing. For categories, use astype('category').")
        column = parsed
    values: Array = column.to_numpy(np.float64, na_value=np.nan)
    for row in np.flatnonzero(np.abs(values) > 1e150)[:1]:
        raise DataError(
            f"Column {name!r} holds {values[row]} at row {row}; make it a missing value."
        )
    return values


def as_days(name: str, column: pd.Series) -> Array:
    """Return dates as days since 1970, in UTC if they have a zone."""
    if column.dtype.kind in "biuf" and column.notna().any():
        raise DataError(f"Column {name!r} held dates, but now holds numbers; pass dates.")
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    times = pd.to_datetime(column, errors="coerce", format="ISO8601", utc=True)
    for word in _strays(column, times)[:1]:
        raise DataError(f"Column {name!r} holds dates, but also {word!r}; write it as 2024-12-31.")
    days: Array = ((times - pd.Timestamp(0, tz="UTC").as_unit("s")) / _DAY).to_numpy(
        np.float64, na_value=np.nan
    )
    return days


def kind_of(column: pd.Series) -> str:
    """Decide what a column holds: "number", "date" or "category"."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if isinstance(column.dtype, pd.PeriodDtype):
        return "date"
    if column.dtype.kind != "O":
        return {"M": "date", "S": "category", "U": "category"}.get(column.dtype.kind, "number")
    present = column.dropna()
    texts = present.iloc[:: 1 + len(present) // 2000].map(label_of)
    texts = texts[~texts.isin(MISSING)]
    if len(texts) and texts.str.match(_ISO_DATE).mean() >= 0.9:
        return "date"
    numeric = _parsed(texts).notna()
    # A few kinds of word among numbers are slips. Among few kinds of number, they are categories.
    slips = numeric.mean() >= 0.9 or (numeric.mean() >= 0.5 and texts[~numeric].nunique() == 1)
    return "number" if slips or not len(texts) else "category"


def _parsed(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column.astype(object), errors="coerce").astype("float64")


def _strays(column: pd.Series, parsed: pd.Series) -> Any:
    failed = column[parsed.isna().to_numpy() & column.notna().to_numpy()].astype(object)
    return failed[~failed.map(label_of).isin(MISSING)]
