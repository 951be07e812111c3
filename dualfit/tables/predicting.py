"""What `dualfit predict` does: write a file's rows again, with predictions, in bounded memory."""

import dataclasses
import itertools
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from dualfit.display.progress import printable
from dualfit.errors import warn
from dualfit.saving.files import FORMULA, NUMBER, replacing, spreadsheet_text
from dualfit.tables import layout
from dualfit.tables.cells import Reader
from dualfit.tables.loading import unique_names
from dualfit.tables.model import TableModel
from dualfit.tables.sheet import Format, Sheet, open_sheet, quoted

WINDOW = 2**21  # values read at a time


def predict_file(model: TableModel, path: Path, form: Format, output: Path | None) -> None:
    """Write CSV to a file, or to standard output. Nothing is written unless every row works."""
    columns = model.plan.columns
    form = dataclasses.replace(form, missing=(*form.missing, *model.missing))
    with open_sheet(path, form) as sheet:
        found = layout.tidy(sheet, form, [column.name for column in columns])
        for note in found.notes:
            warn(note)
        names = unique_names(found.names, [])
        chosen = model.select(names if found.header else list(range(len(names))))
        reader = Reader(sheet, form, dict(zip(found.places, names, strict=True)))
        values = [
            reader.read(found.places[n], c.kind, model.styles.get(c.name)).sql
            for n, c in zip(chosen, columns, strict=True)
        ]
        added = _predict(model, sheet, values)
        header = unique_names([*added, *names], [])  # an earlier prediction gives up the name
        cells = [_safe(f"c{place}") for place in found.places]
        cells += [f"p{number}" for number in range(len(added))]
        ready = sheet.folder / "predictions.csv"
        # DuckDB would rename columns that differ only in case, so it writes no header.
        sheet.ask(
            f"COPY (SELECT {', '.join(cells)} FROM cells POSITIONAL JOIN predictions) "
            f"TO {quoted(str(ready))} (FORMAT csv, HEADER false)"
        )
        titles = map(spreadsheet_text, [*header[len(added) :], *added])
        _deliver(
            pd.DataFrame(columns=list(titles)).to_csv(index=False, lineterminator="\n"),
            ready,
            output,
        )


def _predict(model: TableModel, sheet: Sheet, values: list[str]) -> list[str]:
    """Fill the table `predictions`, a window at a time. Return the names of its columns."""
    if model.classes is not None:
        names = ["prediction", *(f"probability_{label}" for label in model.classes)]
        labels = np.array([spreadsheet_text(str(label)) for label in model.classes], object)
    else:
        names = (
            [f"prediction_{name}" for name in model.targets]
            if model.targets[1:]
            else ["prediction"]
        )
    kinds = ["VARCHAR" if model.classes else "DOUBLE", *["DOUBLE"] * (len(names) - 1)]
    sheet.ask(f"CREATE TABLE predictions ({', '.join(f'p{n} {k}' for n, k in enumerate(kinds))})")
    end, size = (
        sheet.ask("SELECT max(rowid) FROM cells")[0][0],
        max(1, WINDOW // (len(values) + len(names))),
    )
    for start in range(0, end + 1, size):
        query = f"SELECT {', '.join(values)} FROM cells WHERE rowid >= ? AND rowid < ?"
        window = sheet.db.execute(query, (start, start + size)).df()
        if not len(window):
            continue
        window.columns = [column.name for column in model.plan.columns]
        if model.classes is None:
            found = pd.DataFrame(model.predict(window))
        else:
            found = pd.DataFrame(probabilities := model.predict_proba(window))
            found.insert(0, "label", labels[probabilities.argmax(1)])
        sheet.db.from_df(found.rename(columns=str)).insert_into("predictions")
    return names


def _safe(cell: str) -> str:
    """Return SQL for a cell as `spreadsheet_text` would write it."""
    runs = f"regexp_matches({cell}, {quoted(FORMULA)})"
    runs += f" AND NOT regexp_full_match({cell}, {quoted(NUMBER)})"
    return f"CASE WHEN {runs} THEN '''' || {cell} ELSE nullif({cell}, '') END"


def _deliver(header: str, body: Path, output: Path | None) -> None:
    if output:
        with replacing(output) as draft, draft.open("wb") as out, body.open("rb") as rows:
            out.write(header.encode())
            shutil.copyfileobj(rows, out)
        return
    if sys.stdout.isatty():
        with body.open(encoding="utf-8") as lines:
            for line in itertools.chain([header], lines):
                print(printable(line.rstrip("\n")))
        return
    with body.open("rb") as rows:
        sys.stdout.buffer.writelines(itertools.chain([header.encode()], rows))
