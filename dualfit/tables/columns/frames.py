"""Any frame, array or list of rows as Arrow columns, which keep their names and types."""

import collections
from typing import Any, NamedTuple

import narwhals
import numpy as np
import pandas as pd
import pyarrow as pa

from dualfit.data.frames import is_frame
from dualfit.errors import DataError
from dualfit.tables.columns.labels import spelling

_NOT_ONE_TYPE = (pa.ArrowException, OverflowError, TypeError, UnicodeError)


class RawTable(NamedTuple):
    """Columns as they came. `names` is None if they have none."""

    columns: list[pa.Array]
    names: list[str] | None

    def without_numbers_for_names(self) -> "RawTable":
        """Return the columns in the order of their names, if those are 0, 1, 2 and so on."""
        places = {name: place for place, name in enumerate(self.names or ())}
        numbers = [str(number) for number in range(len(self.columns))]
        if places.keys() != set(numbers):
            return self
        return RawTable([self.columns[places[number]] for number in numbers], None)

    def checked_names(self) -> list[str]:
        """Return the names, which must differ; or x0, x1 and so on, if there are none."""
        if self.names is None:
            return [f"x{place}" for place in range(len(self.columns))]
        _check_unique(self.names)
        return self.names


def _check_unique(names: list[str]) -> None:
    ((commonest, count),) = collections.Counter(names).most_common(1)
    if count > 1:
        raise DataError(f"Several columns are named {commonest!r}; rename all but one.")


def raw_table(table: Any) -> RawTable:
    """Take a table apart."""
    raw = _from_frame(table) if is_frame(table) else _from_array(table)
    if not raw.columns or not len(raw.columns[0]):
        raise DataError("The table is empty; it needs at least one row and one column.")
    return raw


def _from_frame(table: Any) -> RawTable:
    labels = None
    if isinstance(table, pd.DataFrame):  # whose labels may be anything, and may repeat
        labels, table = list(table.columns), table.set_axis(range(table.shape[1]), axis=1)
    if isinstance(table, pa.RecordBatch):
        table = pa.Table.from_batches([table])
    if isinstance(table, pa.Table) and table.num_columns:
        _check_unique(table.column_names)
    try:
        frame = narwhals.from_native(table, eager_only=True)
    except TypeError:
        kind = type(table).__name__
        raise DataError(f"The table is a {kind}, which holds no rows yet; collect it.") from None
    labels = frame.columns if labels is None else labels
    names = None if labels == list(range(len(labels))) else [str(label) for label in labels]
    return RawTable([_from_series(series) for series in frame.iter_columns()], names)


def _from_series(series: Any) -> pa.Array:
    native = series.to_native()
    if isinstance(native, pd.Series):
        return _from_pandas(native)
    if series.dtype in (narwhals.Object, narwhals.Int128, narwhals.UInt128):
        return _from_objects(series.to_list())
    return series.to_arrow()


def _from_pandas(series: pd.Series) -> pa.Array:
    """Convert a column, which may be of a type that only pandas has."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy()
        labels = pa.array([spelling(label) for label in series.cat.categories], pa.string())
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), labels)
    if isinstance(series.dtype, pd.IntervalDtype):
        return _from_pandas(series.astype("category"))
    if isinstance(series.dtype, pd.PeriodDtype):
        return pa.array(series.dt.to_timestamp())
    if series.dtype.kind == "c":
        raise DataError("The table holds complex numbers; give each part a column of its own.")
    return _from_objects(np.asarray(series) if isinstance(series.dtype, pd.SparseDtype) else series)


def _from_array(table: Any) -> RawTable:
    from sklearn.utils import check_array  # here, as `dualfit predict` has no need of it

    table = table.toarray() if hasattr(table, "toarray") else table
    try:
        if isinstance(table, list | tuple):
            table = np.array(table, dtype=object)  # or numbers beside text would become text
        if np.ma.isMaskedArray(table) or getattr(getattr(table, "dtype", None), "names", None):
            return _from_frame(pd.DataFrame(table))
        array = check_array(table, dtype=None, ensure_all_finite=False)
    except (ValueError, TypeError) as error:
        raise DataError(str(error)) from None
    return RawTable([_from_objects(column) for column in array.T], None)


def _from_objects(column: Any) -> pa.Array:
    """Convert a column; one of mixed types becomes text, to be read as a file's would be."""
    try:
        array = pa.array(column, from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType):
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    except _NOT_ONE_TYPE:
        pass
    texts = [None if pd.isna(value) is True else spelling(value) for value in column]
    return pa.array(texts, pa.large_string())
