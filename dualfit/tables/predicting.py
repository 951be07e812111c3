"""What `dualfit predict` does: write a file's rows again, with predictions."""

import dataclasses
import sys
from pathlib import Path

import pyarrow as pa

from dualfit.display.progress import printable
from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.saving.files import replacing
from dualfit.tables.columns.changes import warn_of
from dualfit.tables.columns.names import unique_names
from dualfit.tables.model import TableModel, outputs
from dualfit.tables.reading.files import File, reader_of
from dualfit.tables.reading.layout import FileTable
from dualfit.tables.reading.options import Format
from dualfit.tables.reading.text import EncodingError
from dualfit.tables.writing import csv_text


def predict_file(model: TableModel, path: Path, form: Format, output: Path | None) -> None:
    """Write CSV to a file, or to standard output. Nothing is written unless every row works."""
    form = dataclasses.replace(form, missing=(*form.missing, *model.missing))
    table, places = _find_table(model, File(path), form)
    warn_of(table.notes)
    values = model.plan.read(reader_of(table, form, places), places)
    added = _columns(model, outputs(model.plan, model.network, values, form.missing))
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
        return model.select(table.names if table.header else None, len(table.names))

    remembered = dict(model.options or {})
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


def _columns(model: TableModel, found: Array) -> dict[str, pa.Array]:
    """Return the columns to add, by name."""
    if model.classes is not None:
        labels = model.class_labels()
        chances = {
            f"probability_{label}": pa.array(p) for label, p in zip(labels, found.T, strict=True)
        }
        return {"prediction": pa.array(labels).take(found.argmax(1)), **chances}
    names = (
        [f"prediction_{name}" for name in model.targets] if model.targets[1:] else ["prediction"]
    )
    return {name: pa.array(values) for name, values in zip(names, found.T, strict=True)}
