"""Logging a fit to a file."""

import csv
import io
from typing import Any

from dualfit.callbacks.base import Callback, Logs
from dualfit.errors import FileError
from dualfit.graph import checks
from dualfit.graph.checks import strict
from dualfit.saving.files import (
    PathLike,
    append_whole,
    check_path,
    check_writable,
    replacing,
    spreadsheet_text,
)


class CSVLogger(Callback):
    """Write each epoch's logs to a CSV file as it ends."""

    @strict
    def __init__(self, filename: PathLike, separator: str = ",", append: bool = False) -> None:
        self.filepath = check_path("filename", filename)
        if not isinstance(separator, str) or len(separator) != 1:
            raise checks.refuse("separator", "one character", separator)
        self.separator, self.append = separator, checks.flag("append", append)
        self._names: list[str] = []

    def on_train_begin(self, logs: Logs | None = None) -> None:
        check_writable(self.filepath)
        self._names = []

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        assert logs is not None
        if not self._names:
            self._begin(sorted({*logs, *self.model.history.history}))  # not all epochs validate
        line = self._line([epoch, *(logs.get(name, "NA") for name in self._names)])
        append_whole(self.filepath, line)

    def _begin(self, names: list[str]) -> None:
        header = self._line(["epoch", *map(spreadsheet_text, names)])
        if self.append and self.filepath.is_file() and self.filepath.stat().st_size:
            with self.filepath.open("rb") as file:
                if file.readline().rstrip() != header.rstrip():
                    raise FileError(
                        f"{str(self.filepath)!r} has other columns than this fit's {names}, so "
                        "appending would mix them up. Log to another file."
                    )
        else:
            with replacing(self.filepath) as draft:
                draft.write_bytes(header)
        self._names = names

    def _line(self, cells: list[Any]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self.separator).writerow(cells)
        return text.getvalue().encode()
