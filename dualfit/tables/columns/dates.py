"""Dates as days since 1970, and times of day as hours, from the ways that people write them."""

import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.tables.columns.cells import Cells, Notation, extract, floats, matches
from dualfit.tables.columns.values import Style

MOSTLY_DATES = 0.8  # the share of a column's words at which the rest are slips
SAMPLE = 40  # words that each format is first tried on
YEARS_AHEAD = 15  # a two-digit year that would lie further ahead is in the last century

_DAY_FIRST = ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y", "%d.%m.%y", "%d.%m.%Y")
_MONTH_FIRST = ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y")
_YEAR_FIRST = ("%y-%m-%d",)
_ONE_WAY = (
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%d-%b-%y", "%d-%b-%Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%A, %B %d, %Y", "%d%b%Y"),
    *("%b %Y", "%Y, %B", "%B %Y", "%b-%Y", "%m/%Y", "%Y/%m"),
)
_CLOCK = (
    r"(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?(?P<rest>\.\d+)?"
    r" ?(?P<half>[AaPp])?(?:\.?[Mm]\.?)?"
)
_DOTTED = r"[0-2]?\d\.[0-5]\d\.[0-5]\d"
_DURATION = r"-?\d+ days?,?(?: \+?\d\d?:\d\d:\d\d(?:\.\d+)?)?"
_ISO = r"\d{4}-\d\d?(?:-\d.*)?"
_HOURS = 24


def days_of(moments: Any) -> Array:
    """Return pandas's moments as days since 1970, in UTC if they have a zone."""
    start = pd.Timestamp(0, tz=moments.tz and "UTC").as_unit("s")
    days: Array = ((moments - start) / pd.Timedelta(days=1).as_unit("s")).to_numpy(float, copy=True)
    return days


def read_durations(cells: Cells) -> Array | None:
    """Return each word in days, if all are durations as Python and pandas write them."""
    if not matches(cells.words, _DURATION).all():
        return None
    days: Array = (pd.to_timedelta(cells.words.to_pylist()) / pd.Timedelta(days=1)).to_numpy()
    return days


def read_times(words: pa.Array) -> Array:
    """Return each word as hours, or NaN if it is no time."""
    words = pc.replace_substring_regex(words, r"^(\d\d?)( ?[AaPp][Mm])$", r"\1:00\2")
    if matches(words, _DOTTED).all() and matches(words, r".*00\..*").any():  # which no date has
        words = pc.replace_substring(words, ".", ":")
    valid = matches(words, _CLOCK)
    *parts, half = extract(words.filter(valid), _CLOCK)
    short = matches(parts[2], "")
    first, second, third, rest = (floats(pc.utf8_lpad(part, 1, "0")) for part in parts)
    first = np.where(matches(half, ""), first, first % 12 + 12 * matches(half, "[Pp]"))
    # Beside 1:02:10, or with tenths, 59:30 is minutes and seconds.
    beside_hours = not short.all() and (first[short] > _HOURS).any()
    minutes = short & (beside_hours or rest[short].any())
    seconds = np.where(minutes, 60 * first + second, 3600 * first + 60 * second + third) + rest
    hours = np.full(len(words), np.nan)
    hours[valid] = seconds / 3600
    return hours


def read_dates(
    cells: Cells, notation: Notation, earlier: Style | None
) -> tuple[Array, Style] | None:
    """Return each word in days, NaN for those that are no dates, and their style.

    With no `earlier` style to say that these are dates, return None unless most words are.
    """
    words = pc.replace_substring_regex(cells.words, r"^(\d{4})[- ]?Q([1-4])$", r"\1-Q\2")
    for quarter in range(4):
        words = pc.replace_substring(words, f"-Q{quarter + 1}", f"-{3 * quarter + 1:02}")
    sample = words[:: 1 + len(words) // SAMPLE]
    if earlier is None and matches(sample, r".*\d.*\d.*\d.*").mean() < MOSTLY_DATES:
        return None
    formats = _formats(notation.day_first)
    hits = {form: np.isfinite(_days(sample, form)).mean() for form in ["", *formats]}
    most = max(hits.values())
    if earlier is None and most < MOSTLY_DATES:
        return None
    # Every format takes ISO's dates too, so where those are all that the sample shows, try ISO's.
    likely = [form for form, share in hits.items() if share == most]
    readings = {"": _days(words, "")} if "" in likely else {}
    if not readings or np.isnan(readings[""]).any():
        readings |= {form: _days(words, form) for form in likely if form}
    fewest = min(np.isnan(days).sum() for days in readings.values())
    best = {form: days for form, days in readings.items() if np.isnan(days).sum() == fewest}
    if earlier is None and fewest and matches(words, r"\d{4}-\d\d?").any():
        return None  # seasons such as 2012-13, or codes
    form = _choose_format(cells, best, earlier)
    last_year = earlier.last_year if earlier else datetime.date.today().year + YEARS_AHEAD
    days = _days(words, form, last_year) if "%y" in form else best[form]
    return days, Style(date_format=form, last_year=last_year)


def _formats(day_first: bool | None) -> list[str]:
    if day_first is None:
        return [*_ONE_WAY, *_DAY_FIRST, *_MONTH_FIRST, *_YEAR_FIRST]
    dotted = ("%m.%d.%y", "%m.%d.%Y")
    return [*_ONE_WAY, *(_DAY_FIRST if day_first else (*_MONTH_FIRST, *dotted))]


def _choose_format(cells: Cells, readings: dict[str, Array], earlier: Style | None) -> str:
    """Pick one of the formats that read a column equally well, or refuse if they disagree."""
    if earlier:
        for form in readings:
            if form and earlier.date_format[:2] == form[:2]:  # the same part comes first
                return form
    (form, days), *others = readings.items()
    if len(days) == 1 and earlier is None:  # a constant is of no use either way
        return form
    monthly = [form for form, days in readings.items() if _is_monthly(days)]
    if others and len(monthly) == 1:
        return monthly[0]
    for _, other in others:
        if (differs := np.abs(days - other) > 0).any():
            raise DataError(
                f"Column {cells.name!r} holds {cells.first(differs)}, which could be either way "
                "round. Pass --day-first or --month-first, or write it as 2024-12-31; in Python, "
                "convert the column to dates."
            )
    return form


def _is_monthly(days: Array) -> bool:
    """Whether dates are firsts of months over several years, rather than the starts of Januarys."""
    moments = pd.to_datetime(days[np.isfinite(days)], unit="D")
    return bool((moments.day == 1).all() and moments.year.nunique() > 2 < moments.month.nunique())


def _days(words: pa.Array, form: str, last_year: int = 9999) -> Array:
    """Read words in ISO's format or in another, which a time may follow. The rest give NaN."""
    days, iso = np.full(len(words), np.nan), matches(words, _ISO)
    if iso.any():
        texts = pd.Index(pc.replace_substring(words.filter(iso), " UTC", "Z").to_pandas())
        days[iso] = days_of(pd.to_datetime(texts, errors="coerce", format="ISO8601", utc=True))
    if form and not iso.all():
        day, clock = extract(words.filter(~iso), r"^(?P<day>.*?)(?:,? +(?P<clock>\d\d?:.*))?$")
        moments = pd.to_datetime(pd.Index(day.to_pandas()), errors="coerce", format=form)
        moments = moments.where(~(moments.year > last_year), moments - pd.DateOffset(years=100))
        hours = np.where(matches(clock, ""), 0, read_times(clock))
        days[~iso] = days_of(moments) + hours / _HOURS
    return days
