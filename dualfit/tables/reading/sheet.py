"""A file's cells, as a column of text for each of its columns."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
import pyarrow as pa

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.tables.columns.names import counted

MAX_COLUMNS = 5000
BATCH_CELLS, BATCH_ROWS = 2**17, 256  # the least that is turned into columns at a time

Row = list[str]


@dataclasses.dataclass
class Sheet:
    """The rows that hold anything. One that is too short is filled up with empty cells."""

    columns: list[pa.ChunkedArray]
    lengths: Array  # how many cells each row really has
    separator: str | None = None  # of a text file
    title: str | None = None  # of a workbook's sheet
    notes: list[str] = dataclasses.field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lengths)

    def rows(self, start: int, stop: int) -> list[Row]:
        """Return some rows, without the padding of their cells."""
        columns = (column[start:stop].to_pylist() for column in self.columns)
        return [[cell.strip() for cell in row] for row in zip(*columns, strict=True)]

    def between(self, start: int, stop: int) -> Self:
        """Return the sheet with only some rows."""
        columns = [column[start:stop] for column in self.columns]
        return dataclasses.replace(self, columns=columns, lengths=self.lengths[start:stop])

    def without(self, rows: Array) -> Self:
        """Return the sheet without the rows that a mask marks."""
        kept = pa.array(~rows)
        columns = [column.filter(kept) for column in self.columns]
        return dataclasses.replace(self, columns=columns, lengths=self.lengths[~rows])


def check_width(width: int) -> None:
    """Refuse a file of too many columns."""
    if width > MAX_COLUMNS:
        raise DataError(
            f"The file has {width:,} columns, past the limit of {MAX_COLUMNS:,}; leave some out."
        )


def sheet_of(rows: Iterable[Row]) -> Sheet:
    """Gather rows of any length."""
    notes: list[str] = []
    batches = [_transposed(batch) for batch in _batches(rows, notes)]
    if not batches:
        raise DataError("The file has no rows.")
    width = max(len(columns) for columns, _ in batches)
    for columns, lengths in batches:
        columns += [pa.repeat("", len(lengths))] * (width - len(columns))
    chunks = zip(*(columns for columns, _ in batches), strict=True)
    return Sheet(
        [pa.chunked_array(own) for own in chunks],
        np.concatenate([lengths for _, lengths in batches]),
        notes=notes,
    )


def _batches(rows: Iterable[Row], notes: list[str]) -> Iterator[list[Row]]:
    batch, cells = [], 0
    empty = empty_above = 0  # rows of empty cells, so far and before the last row that was kept
    for row in rows:
        if not row or not (row[0].strip() or "".join(row).strip()):
            empty += len(row) > 1
            continue
        empty_above = empty
        if len(row) > MAX_COLUMNS:  # a spreadsheet may save thousands of empty cells
            row = row[: max(place for place, cell in enumerate(row, 1) if cell.strip())]
            check_width(len(row))
        batch.append(row)
        cells += len(row)
        if cells >= BATCH_CELLS and len(batch) >= BATCH_ROWS:
            yield batch
            batch, cells = [], 0
    if batch:
        yield batch
    if empty_above:
        notes.append(f"Left out {counted(empty_above, 'empty row')}.")


def _transposed(rows: list[Row]) -> tuple[list[pa.Array], Array]:
    """Return some rows as columns, and their lengths."""
    lengths = np.fromiter(map(len, rows), np.int32, len(rows))
    cells = pa.array([*itertools.chain.from_iterable(rows), ""], pa.string())
    across = np.arange(lengths.max())[:, None]
    places = np.where(across < lengths, lengths.cumsum() - lengths + across, len(cells) - 1)
    by_column = cells.take(places.ravel())
    return [by_column.slice(n * len(rows), len(rows)) for n in range(len(across))], lengths
