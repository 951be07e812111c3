"""The columns that the user has named, each by name, unique prefix, or number from 1."""

from collections.abc import Sequence
from dataclasses import dataclass

from dualfit.errors import SettingError, nearest
from dualfit.tables.columns.names import listed, name_key


@dataclass(frozen=True)
class Choice:
    """The words that the user gave for each use of a column."""

    targets: Sequence[str]
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    text: Sequence[str] = ()
    time: str | None = None
    group: str | None = None


def find_columns(words: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the places of some columns. A word that is no column's name may list several."""
    places: list[int] = []
    keys, exact = [name_key(name) for name in names], {n: p for p, n in enumerate(names)}
    for word in words:
        whole = word in exact or _begins_any(name_key(word), keys)
        parts = [word] if whole else word.split(",")
        places += [exact[part] if part in exact else _find(part, names, keys) for part in parts]
    return list(dict.fromkeys(places))


def _begins_any(start: str, keys: Sequence[str]) -> bool:
    return any(key.startswith(start) for key in keys)


def find_column(word: str | None, names: Sequence[str]) -> int | None:
    """Return the place of one column, if one is asked for."""
    return None if word is None else _find(word, names, [name_key(name) for name in names])


def _find(word: str, names: Sequence[str], keys: Sequence[str]) -> int:
    key = name_key(word)
    numbered = key.isdecimal() and 1 <= int(key) <= len(names)
    for found in (
        [n for n, name in enumerate(names) if name == word],
        [n for n, own in enumerate(keys) if own == key],
        [int(key) - 1] if numbered else [],
        [n for n, own in enumerate(keys) if key and own.startswith(key)],
    ):
        if len(found) > 1:
            matches = listed([names[n] for n in found])
            raise SettingError(
                f"{word!r} could be any of {matches}; give more of it, or its number."
            )
        if found:
            return found[0]
    raise SettingError(
        f"There is no column {word!r} among the {len(names):,}. {nearest(word, names)}"
    )
