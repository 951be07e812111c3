"""Columns' names: matching them, telling them apart, and listing them in a message."""

import collections
import unicodedata
from collections.abc import Sequence

import numpy as np

MAX_LISTED = 8  # in one sentence


def name_key(name: object) -> str:
    """Return what is left of a name without its case and spacing."""
    return " ".join(unicodedata.normalize("NFC", str(name)).replace("_", " ").split()).casefold()


def unique_names(names: Sequence[str]) -> list[str]:
    """Tell apart columns of the same name, by a number after the later ones."""
    counts: collections.Counter[str] = collections.Counter()
    result, taken = [], set(names)
    for name in names:
        counts[name] += 1
        own = name
        while counts[name] > 1 and (own := f"{name} ({counts[name]})") in taken:
            counts[name] += 1
        result.append(own)
    return result


def shown(text: str) -> str:
    """Quote a user's text for a message, cutting it if it is long."""
    return repr(text if len(text) <= 50 else f"{text[:47]}...")


def listed(names: Sequence[str]) -> str:
    """Write names as a phrase, folding a long list."""
    parts = [shown(name) for name in names[:MAX_LISTED]]
    if len(names) > MAX_LISTED:
        parts.append(f"{len(names) - MAX_LISTED:,} more")
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def counted(count: int | np.integer, noun: str) -> str:
    """Write "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
