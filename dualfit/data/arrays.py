"""Reading whatever users pass as data: lists, arrays, memory maps, DataFrames and tensors."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dualfit.data import frames
from dualfit.errors import DataError
from dualfit.graph.checks import Array, Shape
from dualfit.graph.tensors import Tensor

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
        self._values: Any = value
        if type(value) is not np.ndarray and frames.is_frame(value):
            self._values = frames.Frame(label, value, columns)
            self.columns = self._values.columns
            for name, column in self._values.columns_of_other_kinds():
                _as_array(f"Column {name!r} of {label}", column)
        else:
            self._values = _as_array(label, value)
        self.flat: bool = self._values.ndim == 1
        if self.flat:
            self._values = self._values[:, None]
        self.rows: int = self._values.shape[0]
        self.shape: Shape = self._values.shape[1:]
        self.width = math.prod(self.shape)
        if not self.rows or not self.width:
            raise DataError(f"{label} is empty; it needs at least one row and one column.")

    @property
    def holds_integers(self) -> bool:
        """Whether its type, or that of each of its columns, is one of whole numbers."""
        return bool(self._values.dtype.kind in "iu")

    @property
    def array(self) -> Array | None:
        """The user's own array, if the rows are read from one."""
        return self._values if isinstance(self._values, np.ndarray) else None

    def read(self, rows: slice | Array) -> Array:
        """Return some rows as (rows, width), with all their digits."""
        if isinstance(self._values, frames.Frame):
            return self._values.read(rows)
        values = pick(self._values, rows)
        return values if values.ndim == 2 else values.reshape(len(values), self.width)

    def windows(self, width: int = 1) -> Iterator[tuple[int, Array]]:
        """Yield each window with its first row. They are shorter for work of a greater `width`."""
        size = max(1, WINDOW // max(width, self.width))
        for start in range(0, self.rows, size):
            yield start, self.read(slice(start, start + size))

    def column(self, number: int | np.integer) -> str:
        """Name a column."""
        return f"column {self.columns[number]!r}" if self.columns else f"column {number}"

    def where(self, row: int | np.integer, column: int | np.integer) -> str:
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


def is_stream(value: object) -> bool:
    """Whether data is a source of batches: tf.data, a DataLoader, a PyDataset or a generator."""
    if type(value) is np.ndarray or frames.is_frame(value):
        return False
    marks = ("element_spec", "collate_fn", "on_epoch_end")
    return isinstance(value, Iterator) or any(
        hasattr(type(value), m) or m in getattr(value, "__dict__", ()) for m in marks
    )


def to_numpy(label: str, value: Any) -> Array:
    """Return a list, a column or any framework's tensor as an array."""
    if isinstance(value, Tensor):
        raise DataError(f"{label} is a symbolic tensor, which has no values; pass an array.")
    if hasattr(value, "toarray"):
        raise DataError(f"{label} is a sparse matrix; pass {label}.toarray().")
    try:
        if hasattr(value, "detach"):  # a torch tensor, perhaps on a GPU or in a type NumPy lacks
            value = value.detach().cpu()
            is_half = value.is_floating_point() and value.element_size() < 4
            value = (value.float() if is_half else value).numpy()
        elif isinstance(value, np.ma.MaskedArray):
            value = np.where(np.ma.getmaskarray(value), None, value.data)  # type: ignore[call-overload]
        elif hasattr(value, "iloc") and value.hasnans:
            value = value.to_numpy(object, na_value=None)
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(
            f"{label} is not a table of numbers; give every row the same length, as "
            f"utils.pad_sequences does. ({error})"
        ) from None


def _as_array(label: str, value: Any) -> Array:
    if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.ndim:
        return value
    if value is None:
        raise DataError(f"{label} is missing; pass a list, an array or a DataFrame.")
    if is_stream(value):
        raise DataError(
            f"{label} is a {type(value).__name__}, but here it must be an array. Only fit, "
            "evaluate, predict and adapt read batches, from one source that gives (x, y) together."
        )
    if (
        type(value).__name__.endswith("Dataset")
        and hasattr(value, "__getitem__")
        and not hasattr(value, "shape")
    ):
        raise DataError(f"{label} gives single rows; pass DataLoader({label}, batch_size=32).")
    array = np.atleast_1d(to_numpy(label, value))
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
