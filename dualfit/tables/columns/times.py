"""Times of day as hours, and durations as days."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.graph.checks import Array
from dualfit.tables.columns.cells import extract, floats, matches

HOURS = 24

_CLOCK = (
    r"(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?(?P<rest>\.\d+)?"
    r" ?(?P<half>[AaPp])?(?:\.?[Mm]\.?)?"
)
_DOTTED = r"[0-2]?\d\.[0-5]\d\.[0-5]\d"
_DURATION = r"(?P<days>-?\d+) days?,?(?: \+?(?P<clock>\d\d?:\d\d:\d\d(?:\.\d+)?))?"


def read_durations(words: pa.Array) -> Array | None:
    """Return each word in days, if all are durations as Python and pandas write them."""
    if not matches(words, _DURATION).all():
        return None
    days, clock = extract(words, _DURATION)
    return floats(days) + share_of_day(clock)


def share_of_day(clocks: pa.Array) -> Array:
    """Return times of day in days. An empty one is midnight."""
    shares: Array = np.where(matches(clocks, ""), 0, read_times(clocks, False)[0]) / HOURS
    return shares


def read_times(words: pa.Array, minutes_first: bool | None) -> tuple[Array, bool]:
    """Return each word as hours, or NaN if it is no time; and whether 20:00 is twenty minutes.

    The words settle that, unless `minutes_first` does.
    """
    words = pc.replace_substring_regex(words, r"^(\d\d?)( ?[AaPp][Mm])$", r"\1:00\2")
    no_dates = minutes_first is not None or matches(words, r".*00\..*").any()
    if no_dates and matches(words, _DOTTED).all():
        words = pc.replace_substring(words, ".", ":")
    valid = matches(words, _CLOCK)
    *parts, half = extract(words.filter(valid), _CLOCK)
    short = matches(parts[2], "")
    first, second, third, rest = (floats(pc.utf8_lpad(part, 1, "0")) for part in parts)
    first = np.where(matches(half, ""), first, first % 12 + 12 * matches(half, "[Pp]"))
    if minutes_first is None:  # as it is for 59:30 beside 1:02:10, or with tenths
        beside_hours = not short.all() and (first[short] > HOURS).any()
        minutes_first = bool(beside_hours or rest[short].any())
    seconds = np.where(
        short & minutes_first, 60 * first + second, 3600 * first + 60 * second + third
    )
    hours = np.full(len(words), np.nan)
    hours[valid] = (seconds + rest) / 3600
    return hours, minutes_first
