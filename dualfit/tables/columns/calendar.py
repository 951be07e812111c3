"""The Gregorian calendar as arithmetic on days since 1970, so that an export can do it too.

`xp` is NumPy or `dualfit.ops`.
"""

from collections.abc import Callable
from typing import Any

from dualfit.graph.tensors import Value

YEAR = 365.2425  # days, on average
SECONDS_A_DAY = 86_400
_DAYS_BEFORE_1970 = 719_162  # from the year 1


def new_year(xp: Any, year: Value) -> Value:
    """Return the first of January of a year."""
    past = year - 1
    leap_days = xp.floor(past / 4) - xp.floor(past / 100) + xp.floor(past / 400)
    return 365 * past + leap_days - _DAYS_BEFORE_1970


def days_of(xp: Any, year: Value, month: Value, day: Value) -> Value:
    """Return a date. Months and days count from 1, and month 13 is the next January."""
    start = new_year(xp, year)
    short_by = 367 - (new_year(xp, year + 1) - start)  # February, if it had 30 days
    before = xp.floor((367 * month - 362) / 12)
    return start + xp.where(month > 2, before - short_by, before) + day - 1


def weekday(xp: Any, days: Value) -> Value:
    """Count from Monday, as 0. The year 1970 began on a Thursday."""
    return xp.mod(xp.floor(days) + 3, 7)


def day_of_the_year(xp: Any, days: Value) -> Value:
    """Count from 0, as if every year were a leap year, so that a date keeps its number."""
    day = xp.floor(days)
    guess = xp.floor((day + 2) / YEAR) + 1970  # the year, or the next
    year = xp.where(new_year(xp, guess) > day, guess - 1, guess)
    start, end = new_year(xp, year), new_year(xp, year + 1)
    return xp.where(day - start < 31 + 28, day - start, day - end + 366)


def hour(xp: Any, days: Value) -> Value:
    """Return it to the second, so that rounding makes no two of one time."""
    return xp.round((days - xp.floor(days)) * SECONDS_A_DAY) / 3600


CALENDAR: dict[str, Callable[[Any, Value], Value]] = {
    "weekday": weekday,
    "day of the year": day_of_the_year,
    "hour": hour,
}
