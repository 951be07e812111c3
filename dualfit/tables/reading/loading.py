"""A user's file as columns to learn from and a target, with an account of what was read."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dualfit.errors import DataError, SettingError
from dualfit.graph.checks import Array
from dualfit.tables.columns import selection
from dualfit.tables.columns.kinds import Reader
from dualfit.tables.columns.values import Style, Table, Values
from dualfit.tables.reading import targets
from dualfit.tables.reading.choosing import Choice, find_column, find_columns
from dualfit.tables.reading.files import File, reader_of
from dualfit.tables.reading.layout import FileTable, check_split
from dualfit.tables.reading.options import Format
from dualfit.tables.reading.targets import Target


@dataclass
class Dataset:
    """The rows of a file that have a target."""

    inputs: Table
    target: Target
    names: list[str]  # of all the file's columns
    columns: dict[int, Values]  # all that were read, by place
    time: int | None  # the places of the columns that the user chose to split by
    group: int | None
    missing: Sequence[str]  # the user's own words for a missing value
    options: dict[str, str | int]  # what a model remembers of the file
    notes: list[str]


def load_table(path: Path, form: Format, choice: Choice, task: str | None = None) -> Dataset:
    """Read the columns that a fit needs."""

    def check(table: FileTable) -> None:
        if form.sep is None:
            check_split(table)
        find_columns(choice.targets, table.names)

    file = File(path)
    found = file.table(form, [*choice.targets, *choice.features, *choice.drop], check)
    names, notes = found.names, found.notes
    if not found.header:
        notes.append("There is no header, so the columns are named column1, column2 and so on.")
    wanted = find_columns(choice.targets, names)
    time, group = find_column(choice.time, names), find_column(choice.group, names)
    if time is not None and time == group:
        raise SettingError("--time and --group need different columns.")
    asked_for = find_columns(choice.features, names)
    unused = _unused(found, choice, wanted, asked_for, group)
    used = [n for n in range(len(names)) if n not in unused or n in (time, group)]
    reader, texts = reader_of(found, form, used), {*find_columns(choice.text, names), group}
    columns = {n: reader.read(n, names[n], "category" if n in texts else None) for n in used}
    notes += [note for values in columns.values() for note in values.notes]
    for place in unused.keys() - used:  # even if it is no input, it may show which rows are alike
        if selection.is_named_as_group(names[place]):
            columns[place] = reader.read(place, names[place], "category")
    if time is not None and columns[time].kind == "category":
        raise SettingError(f"--time needs dates or numbers, but {names[time]!r} holds text.")

    known = ~np.logical_or.reduce([columns[n].missing for n in wanted])
    if known.sum() < 2:
        raise DataError(f"Fewer than 2 rows have a value for {names[wanted[0]]!r}; a fit needs 2.")
    if not known.all():
        notes.append(f"Left out {(~known).sum():,} of {len(known):,} rows, which have no target.")
        columns = {n: values.take(np.flatnonzero(known)) for n, values in columns.items()}
    target = _target(reader, {n: columns[n] for n in wanted}, known, task)

    if found.unnamed_first and 0 not in {*wanted, *asked_for, *unused}:
        index = dataclasses.replace(columns[0], name="")
        if reason := selection.why_row_numbers(index, None):
            unused[0] = reason
    inputs = {n: values for n, values in columns.items() if n not in unused and n not in wanted}
    table = _selected(
        Table(inputs, len(names), {names[n]: why for n, why in unused.items()}),
        target,
        bool(asked_for),
    )
    options = dataclasses.replace(form, sheet=found.sheet).remembered(file.signature)
    return Dataset(table, target, names, columns, time, group, form.missing, options, notes)


def _unused(
    found: FileTable, choice: Choice, wanted: list[int], asked_for: list[int], group: int | None
) -> dict[int, str]:
    """Return the columns that are no inputs, by the user's choice or the file's, and why."""
    dropped = find_columns(choice.drop, found.names)
    if both := set(wanted) & {*asked_for, *dropped, group}:
        raise SettingError(
            f"{found.names[min(both)]!r} is the target, so it cannot be a feature or a group, or "
            "be dropped."
        )
    unused = dict(found.aside)
    if group is not None:
        unused[group] = "it names the groups"
    if asked_for:
        unused = dict.fromkeys(range(len(found.names)), "not among --features")
    for place in (*wanted, *asked_for):
        unused.pop(place, None)
    return unused | dict.fromkeys(dropped, "dropped")


def _target(reader: Reader, columns: dict[int, Values], known: Array, task: str | None) -> Target:
    classifies, reason = targets.is_classification(list(columns.values()), task)
    if not classifies:
        y = np.column_stack([values.data for values in columns.values()])
        return Target([values.name for values in columns.values()], y, reason)
    ((place, values),) = columns.items()
    written = reader.read_as(place, values.name, "category", Style())
    return targets.classes_of(values, written.take(np.flatnonzero(known)), reason)


def _selected(table: Table, target: Target, asked_for: bool) -> Table:
    """Leave out what is useless. A counter that the user has asked for stays."""
    if table.columns:
        classes = target.y[:, 0] if target.classes else None
        spare = selection.ROW_NUMBERS if asked_for else ()
        table = selection.select(table, np.arange(len(target.y)), classes, spare)
    if all(selection.why_useless(own) in selection.UNCHANGING for own in table.columns.values()):
        raise DataError("No column is left to learn from: each is a target, dropped or constant.")
    return table
