"""What `dualfit predict` does: write a file's rows again, with predictions."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

from dualfit.display.progress import printable
from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.saving.files import replacing
from dualfit.tables.columns.changes import warn_of
from dualfit.tables.columns.names import unique_names
from dualfit.tables.model import TableModel
from dualfit.tables.reading.class_options import read_threshold
from dualfit.tables.reading.files import File, reader_of
from dualfit.tables.reading.layout import FileTable
from dualfit.tables.reading.options import Format
from dualfit.tables.reading.text import EncodingError
from dualfit.tables.writing import csv_text


def predict_file(
    model: TableModel,
    path: Path,
    form: Format,
    output: Path | None,
    coverage: float | None,
    threshold: str | None,
) -> None:
    """Write CSV to a file, or to standard output. Nothing is written unless every row works."""
    form = dataclasses.replace(form, missing=(*form.missing, *model.origin.missing))
    if threshold is not None:
        labels = ["0", "1"] if model.classes and model.targets[1:] else model.class_labels()
        model = dataclasses.replace(model, threshold=read_threshold(threshold, labels))
    table, places = _find_table(model, File(path), form)
    warn_of(table.notes)
    values = model.plan.read(reader_of(table, form, places), places)
    if coverage is None:
        columns = _columns(model, model.outputs(values, form.missing))
    else:
        found, bounds = model.outputs_and_bounds(values, form.missing, coverage)
        columns = _columns(model, found)
        for prefix, ends in zip(("lower", "upper"), bounds.T, strict=True):
            columns |= dict(zip(model.output_names(prefix), ends, strict=True))
    added = {name: pa.array(own) for name, own in columns.items()}
    # An earlier prediction gives up its name.
    names = [*unique_names([*added, *table.names])[len(added) :], *added]
    pieces = csv_text(names, [*table.columns, *added.values()])
    if output:
        with replacing(output) as draft, draft.open("wb") as file:
            file.writelines(piece.encode() for piece in pieces)
    elif sys.stdout.isatty():
        for piece in pieces:
            print(*map(printable, piece.split("\n")), sep="\n", end="")
    else:
        sys.stdout.buffer.writelines(piece.encode() for piece in pieces)


def _find_table(model: TableModel, file: File, form: Format) -> tuple[FileTable, list[int]]:
    """Read a file as it stands; or if that fails, with the options that the fit's file needed."""

    def places(table: FileTable) -> list[int]:
        return model.origin.select(
            model.plan, table.names if table.header else None, len(table.names)
        )

    remembered = dict(model.origin.options or {})
    sheet, expected = remembered.pop("sheet", None), [c.name for c in model.plan.columns]
    alike = remembered.pop("signature", None) == file.signature
    # A later file may need only some of them, such as the encoding but not the rows to skip.
    attempts = [form, *(form.completed({name: value}) for name, value in remembered.items())]
    attempts.append(form.completed(remembered))
    if alike:  # though UTF-8 comes first, as another encoding would take it and garble it
        layout = {name: value for name, value in remembered.items() if name != "encoding"}
        attempts[:0] = [form.completed(layout), attempts[-1]]
    errors = []
    for attempt in dict.fromkeys(attempts):
        try:
            table = file.table(attempt, expected, places, sheet)
            return table, places(table)
        except DataError as error:
            errors.append(error)
    raise next((error for error in errors if not isinstance(error, EncodingError)), errors[0])


def _columns(model: TableModel, found: Array) -> dict[str, Array]:
    """Return the columns to add, by name."""
    if model.classes is None:
        return dict(zip(model.output_names("prediction"), found.T, strict=True))
    chosen, found = model.decisions(found)
    if model.has_one_class_a_row:
        chosen = np.array(model.class_labels(), object)[chosen]
    names = [*model.output_names("prediction"), *model.probability_names()]
    return dict(zip(names, [*chosen.T, *found.T], strict=True))
