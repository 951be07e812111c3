"""Telling numbers that differ from numbers that were only rounded differently."""

import numpy as np

from dualfit.graph.checks import Array

_EPSILON = np.finfo(np.float64).eps
TIE = 4 * _EPSILON  # between neighbours, as a share of their size
# Across a whole column, such as sums that should all be 1, by Arrow's name for its type.
SPREAD = {"double": 32 * _EPSILON, "float": 2 * float(np.finfo(np.float32).eps)}


def rises(ordered: Array) -> Array:
    """Return whether each of some sorted numbers lies above the last by more than rounding."""
    found: Array = np.diff(ordered) > TIE * np.abs(ordered[1:])
    return found


def ranks(values: Array) -> Array:
    """Number a column's distinct values from 0, in order, with missing ones last."""
    distinct, places = np.unique(values, return_inverse=True)
    found: Array = np.append(0, (rises(distinct) | np.isnan(distinct[1:])).cumsum())[places]
    return found


def is_only_rounding(low: float, high: float, arrow_type: str) -> bool:
    """Whether a column's range is no more than rounding. Whole numbers are exact."""
    spread = SPREAD.get(arrow_type, SPREAD["double"])
    return bool(0 < high - low <= spread * max(-low, high) and (low % 1 or high % 1))
