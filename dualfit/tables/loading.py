"""A user's file as a DataFrame of features and one of targets, with an account of what was read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dualfit.errors import DataError, SettingError, nearest
from dualfit.tables import layout
from dualfit.tables.cells import Reader, Reading
from dualfit.tables.sheet import Format, Sheet, open_sheet
from dualfit.tables.values import name_key

# Four numbers in a row, which no one cell holds.
_UNSPLIT = re.compile(r"^\s*[-+]?\d[\d.]*(?:(?:\s+|[;|])[-+]?\d[\d.]*){3}")


@dataclass(frozen=True)
class Choice:
    """Which columns the user has named, each by name, unique prefix, or number from 1."""

    targets: Sequence[str]
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    text: Sequence[str] = ()


@dataclass
class Table:
    """The rows of a file that have a target."""

    features: pd.DataFrame
    targets: pd.DataFrame
    names: list[str]  # of all the file's columns
    readings: dict[str, Reading]
    left_out: dict[str, str]  # columns, each with the reason
    notes: list[str]
    missing: Sequence[str]  # the user's own words for a missing value


def find_columns(words: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the places of some columns. A word that is no column's name may list several."""
    places: list[int] = []
    for word in words:
        whole = any(name_key(name).startswith(name_key(word)) for name in names)
        places += [_find_column(part, names) for part in ([word] if whole else word.split(","))]
    return list(dict.fromkeys(places))


def _find_column(word: str, names: Sequence[str]) -> int:
    key, keys = name_key(word), [name_key(name) for name in names]
    numbered = key.isdecimal() and 1 <= int(key) <= len(names)
    for found in (
        [n for n, name in enumerate(names) if name == word],
        [n for n, own in enumerate(keys) if own == key],
        [int(key) - 1] if numbered else [],
        [n for n, own in enumerate(keys) if key and own.startswith(key)],
    ):
        if len(found) > 1:
            matches = ", ".join(repr(names[n]) for n in found[:6])
            raise SettingError(
                f"{word!r} could be any of {matches}; give more of it, or its number."
            )
        if found:
            return found[0]
    raise SettingError(
        f"There is no column {word!r} among the {len(names)}. {nearest(word, names)}"
    )


def load_table(path: Path, form: Format, choice: Choice) -> Table:
    """Read the columns that a fit needs."""
    with open_sheet(path, form) as sheet:
        found = layout.tidy(sheet, form, [*choice.targets, *choice.features, *choice.drop])
        names, notes = unique_names(found.names, found.notes), found.notes
        if form.sep is None:
            _check_split(sheet, found)
        if not found.header:
            notes.append("There is no header, so the columns are named column1, column2 and so on.")
        targets, dropped = find_columns(choice.targets, names), find_columns(choice.drop, names)
        wanted = find_columns(choice.features, names)
        for n in set(targets) & {*wanted, *dropped}:
            raise SettingError(
                f"{names[n]!r} is the target, so it cannot be a feature or be dropped."
            )
        left_out = {names[n]: "dropped" for n in dropped}
        left_out |= {
            name: "not among --features"
            for n, name in enumerate(names)
            if wanted and n not in wanted + targets
        }
        used = [n for n, name in enumerate(names) if name not in left_out]
        reader = Reader(sheet, form, dict(zip(found.places, names, strict=True)))
        texts = find_columns(choice.text, names)
        readings = {
            names[n]: reader.read(found.places[n], "category" if n in texts else None) for n in used
        }
        frame = pd.DataFrame(
            {name: fetch(sheet, own) for name, own in readings.items()}, copy=False
        )
    notes += [reading.note for reading in readings.values() if reading.note]

    target_names = [names[n] for n in targets]
    unnamed = (
        found.header
        and names[0] in ("column1", "Unnamed: 0")
        and 0 in used
        and 0 not in wanted + targets
    )
    if unnamed and frame[names[0]].dtype.kind == "f" and frame[names[0]].is_unique:
        left_out[names[0]] = "it has no name, and numbers the rows"
    known = frame[target_names].notna().all(axis=1)
    if not known.all():
        notes.append(f"Left out {(~known).sum():,} of {len(frame):,} rows, which have no target.")
        frame = frame[known].reset_index(drop=True)
    if len(frame) < 2:
        raise DataError(
            f"Only {len(frame)} rows have a value for {target_names[0]!r}; a fit needs 2."
        )
    for name in frame.columns.difference([*target_names, *left_out], sort=False):
        column = frame[name]
        if column.isna().all() or (column == column.iloc[0]).all():
            left_out[name] = "it is empty" if column.isna().all() else "it never changes"
    features = frame[[name for name in frame if name not in (*target_names, *left_out)]]
    if not features.shape[1]:
        raise DataError("No column is left to learn from: each is a target, dropped or constant.")
    return Table(features, frame[target_names], names, readings, left_out, notes, form.missing)


def unique_names(names: Sequence[str], notes: list[str]) -> list[str]:
    """Tell apart columns of the same name, by a number after the later ones."""
    result: list[str] = []
    for name in names:
        own, count = name, 1
        while own in result:
            count += 1
            own = f"{name} ({count})"
        if own != name:
            notes.append(f"A later column is also named {name!r}; it is called {own!r} here.")
        result.append(own)
    return result


def _check_split(sheet: Sheet, found: layout.Layout) -> None:
    """Refuse a file whose columns have not come apart."""
    if sheet.separator is None:
        return
    rows = sheet.ask(f"SELECT {', '.join(f'c{n}' for n in found.places)} FROM cells LIMIT 20")
    for cells in zip(*rows, strict=True):
        if len(found.places) == 1 or all(_UNSPLIT.search(cell or "") for cell in cells):
            advice = "space" if len(cells[0].split()) > 1 else "with the character between them"
            raise DataError(
                f"The file has one column, or its columns have not come apart: a cell reads "
                f"{cells[0][:40]!r}. Pass --sep {advice}."
            )


def fetch(sheet: Sheet, reading: Reading) -> pd.Series:
    """Return a column's values."""
    column = sheet.db.execute(f"SELECT {reading.sql} AS value FROM cells").df()["value"]
    return column.astype("category") if reading.kind == "category" else column
