"""From probabilities to classes."""

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array

# For a threshold or a coverage.
check_probability = checks.number("a probability above 0 and below 1", lambda value: 0 < value < 1)


def check_threshold(threshold: object, classes: int) -> float | None:
    """Check a threshold, which only two classes can have."""
    if threshold is None:
        return None
    if classes > 2:
        raise SettingError(
            f"A threshold is for two classes, and there are {classes:,}. Use class weights."
        )
    return check_probability("threshold", threshold)


def decide(probabilities: Array, threshold: float | None) -> Array:
    """Return each row's likeliest class; or the second of two, if it reaches a threshold."""
    if threshold is None or probabilities.shape[1] < 2:
        return np.argmax(probabilities, 1)
    return (probabilities[:, 1] >= threshold).astype(np.intp)


def decide_each(probabilities: Array, threshold: float | None) -> Array:
    """Return a 0 or a 1 for each of several labels."""
    return (probabilities > 0.5 if threshold is None else probabilities >= threshold).astype(int)
