"""Reading whatever users pass as data: lists, arrays, memory maps, DataFrames and tensors."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dualfit.errors import DataError
from dualfit.graph.checks import Array, Shape

# Data is read this many values at a time, which bounds the memory that reading it takes.
WINDOW = 2**20

_TO_ESTIMATORS = "Encode it as numbers, or use DenseRegressor or DenseClassifier, which do."


class Source:
    """Rows of numbers, left where the user keeps them and read a window at a time.

    `columns` are the names that a DataFrame must have; they are read in that order.
    """

    def __init__(self, label: str, value: Any, columns: Sequence[str] | None = None) -> None:
        self.label = label
        self.columns: tuple[str, ...] | None = None
        self.mapped = isinstance(value, np.memmap)
        self._frame = hasattr(value, "iloc") and value.ndim == 2
        self._values: Any = (
            self._from_frame(value, columns) if self._frame else _as_array(label, value)
        )
        self.flat: bool = self._values.ndim == 1
        if self.flat:
            self._values = self._values[:, None]
        self.rows: int = self._values.shape[0]
        self.shape: Shape = self._values.shape[1:]
        self.width = math.prod(self.shape)
        if not self.rows or not self.width:
            raise DataError(f"{label} is empty; it needs at least one row and one column.")

    def _from_frame(self, frame: Any, wanted: Sequence[str] | None) -> Any:
        names = [str(name) for name in frame.columns]
        if list(frame.columns) != list(range(len(names))):  # pandas's default is no name at all
            places = {name: place for place, name in enumerate(names)}
            if len(places) < len(names):
                twice = next(name for place, name in enumerate(names) if places[name] != place)
                raise DataError(f"{self.label} has two columns named {twice!r}; rename one.")
            self.columns = tuple(wanted or names)
            if missing := [name for name in self.columns if name not in places]:
                raise DataError(
                    f"{self.label} lacks the column {missing[0]!r}; pass the columns that the "
                    f"model was fitted on: {list(self.columns[:20])}."
                )
            if list(self.columns) != names:
                frame = frame.iloc[:, [places[name] for name in self.columns]]
        for place, dtype in enumerate(frame.dtypes):
            if dtype.kind not in "biuf":
                label = f"Column {frame.columns[place]!r} of {self.label}"
                _as_array(label, frame.iloc[:, place])
        return frame

    def read(self, rows: slice | Array) -> Array:
        """Return some rows as (rows, width), with all their digits."""
        if self._frame:
            values: Array = self._values.iloc[rows].to_numpy(np.float64, na_value=np.nan)
            return values
        values = pick(self._values, rows)
        return values if values.ndim == 2 else values.reshape(len(values), self.width)

    def windows(self, width: int = 1) -> Iterator[tuple[int, Array]]:
        """Yield each window with its first row. They are shorter for work of a greater `width`."""
        size = max(1, WINDOW // max(width, self.width))
        for start in range(0, self.rows, size):
            yield start, self.read(slice(start, start + size))

    def column(self, number: int) -> str:
        """Name a column."""
        return f"column {self.columns[number]!r}" if self.columns else f"column {number}"

    def where(self, row: int, column: int) -> str:
        """Name one value's place."""
        return f"row {row}, {self.column(column)} (counting from 0)"

    def check_finite(self, start: int, window: Array) -> None:
        """Refuse a window that holds NaN or infinity."""
        if window.dtype.kind == "f" and not np.isfinite(window).all():
            row, column = np.argwhere(~np.isfinite(window))[0]
            what = "NaN (a missing value)" if np.isnan(window[row, column]) else "infinity"
            raise DataError(
                f"{self.label} holds {what} at {self.where(start + row, column)}. Drop or fill "
                "it; DenseRegressor and DenseClassifier fill missing inputs themselves."
            )


def pick(values: Array, rows: slice | Array) -> Array:
    """Return `values[rows]`. `take` is faster, but would first copy an array with gaps in it."""
    if isinstance(rows, slice) or not values.flags.c_contiguous:
        return values[rows]
    return values.take(rows, 0)


def _as_array(label: str, value: Any) -> Array:
    if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.ndim:
        return value
    kind = type(value).__name__
    if value is None:
        raise DataError(f"{label} is missing; pass a list, an array or a DataFrame.")
    if hasattr(value, "element_spec") or isinstance(value, Iterator) or "DataLoader" in kind:
        raise DataError(
            f"{label} is a {kind}, but dualfit takes arrays, not tf.data, loaders or generators. "
            "Pass the arrays it was made from, with batch_size= and shuffle=; for data larger "
            "than memory, pass a numpy.memmap."
        )
    if hasattr(value, "toarray"):
        raise DataError(f"{label} is a sparse matrix; pass {label}.toarray().")
    if hasattr(value, "detach"):  # a torch tensor, perhaps on a GPU or in a type that NumPy lacks
        value = value.detach().cpu()
        value = value.float() if value.element_size() < 4 else value
    elif isinstance(value, np.ma.MaskedArray):
        value = np.where(np.ma.getmaskarray(value), None, value.data)  # type: ignore[call-overload]
    elif hasattr(value, "iloc") and value.hasnans:
        value = value.to_numpy(object, na_value=None)
    try:
        array = np.atleast_1d(np.asarray(value))
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(
            f"{label} is not a table of numbers; give every row the same length. ({error})"
        ) from None
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "O" and not any(isinstance(item, str | bytes) for item in array.flat):
        try:
            return array.astype(np.float64)  # None becomes NaN, which is reported with its place
        except (ValueError, TypeError, OverflowError):
            pass
    odd = (item for item in array.flat if not isinstance(item, int | float | None))
    example = str(next(odd, "")).strip()[:40]
    raise DataError(
        f"{label} holds text or other non-numbers, such as {example!r}. {_TO_ESTIMATORS}"
    )
