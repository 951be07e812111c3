"""A clock that ticks at each change to any weight or layer.

What was worked out from a model at one time still holds if nothing in the model has a later stamp.
If the clock has not moved at all, there is no need even to look.
"""

import itertools

_ticks = itertools.count(1)
now = 0


def tick() -> int:
    """Move the clock on, and return the stamp for a change."""
    global now
    now = stamp = next(_ticks)
    return stamp
