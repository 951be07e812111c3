"""Data frames of any library, with their columns matched by name."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dualfit.errors import DataError
from dualfit.graph.checks import Array


def is_frame(value: object) -> bool:
    """Whether something is a table with named columns: pandas's, polars's, Arrow's and so on."""
    return hasattr(type(value), "columns")


class Frame:
    """Some columns of a frame, in a given order. `columns` is None if they have no names."""

    ndim = 2

    def __init__(self, label: str, native: Any, wanted: Sequence[str] | None) -> None:
        import narwhals  # here, to keep `import dualfit` quick

        try:
            frame = narwhals.from_native(native, eager_only=True)
        except narwhals.exceptions.DuplicateError:
            labels = [str(name) for name in getattr(native, "column_names", native.columns)]
            twice = max(labels, key=labels.count)
            raise DataError(f"{label} has two columns named {twice!r}; rename one.") from None
        except TypeError:
            kind = type(native).__name__
            raise DataError(f"{label} is a {kind}, which holds no rows yet; collect it.") from None
        labels = frame.columns
        self.columns: tuple[str, ...] | None = None
        if labels != list(range(len(labels))):  # pandas's default
            frame = frame[:, self._places(label, [str(name) for name in labels], wanted)]
        self._frame, self._schema = frame, frame.schema
        self.shape = frame.shape
        integers = all(dtype.is_integer() for dtype in self._schema.values())
        self.dtype = np.dtype(np.int64 if integers else np.float64)

    def _places(self, label: str, names: list[str], wanted: Sequence[str] | None) -> Any:
        places = {name: place for place, name in enumerate(names)}
        if len(places) < len(names):
            twice = max(names, key=names.count)
            raise DataError(f"{label} has two columns named {twice!r}; rename one.")
        self.columns = tuple(wanted or names)
        if missing := [name for name in self.columns if name not in places]:
            raise DataError(
                f"{label} lacks the column {missing[0]!r}; pass the columns that the model was "
                f"fitted on: {list(self.columns[:20])}."
            )
        return slice(None) if list(self.columns) == names else [places[n] for n in self.columns]

    def columns_of_other_kinds(self) -> Iterator[tuple[str, Array]]:
        """Yield the name and the values of each column whose type is not one of numbers."""
        for place, (name, dtype) in enumerate(self._schema.items()):
            if not (dtype.is_numeric() or dtype.is_boolean()):
                yield name, self._frame[:, place].to_numpy()

    def read(self, rows: slice | Array) -> Array:
        """Return some rows in float64, with NaN for a missing value; or in int64 if all are."""
        part = self._frame[rows]
        if part.implementation.is_pandas_like():  # which can convert all its columns at once
            native = part.to_native()
            whole = self.dtype.kind == "i" and not native.isna().to_numpy().any()
            values: Array = (
                native.to_numpy(np.int64) if whole else native.to_numpy(np.float64, na_value=np.nan)
            )
            return values
        values = part.to_numpy()
        return np.asarray(values, None if values.dtype.kind in "iu" else np.float64)
