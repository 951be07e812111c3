"""Dates as days since 1970, from the ways that people write them."""

import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.tables.columns.cells import Cells, Notation, contains, extract, matches
from dualfit.tables.columns.times import share_of_day
from dualfit.tables.columns.values import Style

MOSTLY_DATES = 0.8  # the share of a column's words at which the rest are slips
SAMPLE = 40  # words that each format is first tried on
MANY_DATES, NARROWER = 20, 3  # so many, in a span this much narrower, show where the year is
LEAST_MONTHLY = 3  # years, and months, that show dates to be monthly
YEARS_AHEAD = 15  # a two-digit year that would lie further ahead is in the last century

_DAY_FIRST = ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y", "%d.%m.%y", "%d.%m.%Y")
_MONTH_FIRST = ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y")
_YEAR_FIRST = ("%y-%m-%d", "%y/%m/%d", "%y.%m.%d")
_ONE_WAY = (
    *("%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%d-%b-%y", "%d-%b-%Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%A, %B %d, %Y", "%d%b%Y"),
    *("%d/%b/%Y", "%a %b %d %Y", "%a, %d %b %Y"),
    *("%b %Y", "%Y, %B", "%B %Y", "%b-%Y", "%m/%Y", "%Y/%m"),
)
_ISO = r"\d{4}-\d\d?(?:-\d.*)?"
_DAY_AND_CLOCK = r"^(?P<day>.*?)(?:,? +(?P<clock>\d\d?:.*?)(?: GMT| UTC)?)?$"
_ZONE = r":\d\d(\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)$"


def days_of(moments: Any) -> Array:
    """Return pandas's moments as days since 1970, in UTC if they have a zone."""
    start = pd.Timestamp(0, tz=moments.tz and "UTC").as_unit("s")
    days: Array = ((moments - start) / pd.Timedelta(days=1).as_unit("s")).to_numpy(float, copy=True)
    return days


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
    return days, Style(
        date_format=form, last_year=last_year, zoned=bool(contains(sample, _ZONE).any())
    )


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
    spans = {form: np.fmax.reduce(days) - np.fmin.reduce(days) for form, days in readings.items()}
    if len(cells.words) >= MANY_DATES and readings.keys() & _YEAR_FIRST:
        # With the day taken for the year, dates would scatter over decades.
        readings = {
            f: days for f, days in readings.items() if not spans[f] > NARROWER * min(spans.values())
        }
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
    varied = min(moments.year.nunique(), moments.month.nunique()) >= LEAST_MONTHLY
    return bool(varied and (moments.day == 1).all())


def _days(words: pa.Array, form: str, last_year: int = 9999) -> Array:
    """Read words in ISO's format or in another, which a time may follow. The rest give NaN."""
    days, iso = np.full(len(words), np.nan), matches(words, _ISO)
    if iso.any():
        texts = pd.Index(pc.replace_substring(words.filter(iso), " UTC", "Z").to_pandas())
        days[iso] = days_of(pd.to_datetime(texts, errors="coerce", format="ISO8601", utc=True))
    if form and not iso.all():
        day, clock = extract(words.filter(~iso), _DAY_AND_CLOCK)
        moments = pd.to_datetime(pd.Index(day.to_pandas()), errors="coerce", format=form)
        moments = moments.where(~(moments.year > last_year), moments - pd.DateOffset(years=100))
        days[~iso] = days_of(moments) + share_of_day(clock)
    return days
