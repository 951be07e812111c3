"""Columns as the text of a CSV file, in which no cell runs as a formula."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from dualfit.saving.files import FORMULA, NUMBER

WINDOW = 2**21  # cells written at a time


def csv_text(names: list[str], columns: list[pa.Array]) -> Iterator[str]:
    """Yield the text of a CSV file, in pieces. Arrow's own writer would quote every cell."""
    yield ",".join(_cells(pa.array(names)).to_pylist()) + "\n"
    size = max(1, WINDOW // len(columns))
    for start in range(0, len(columns[0]), size):
        cells = [_cells(column[start : start + size]) for column in columns]
        yield "\n".join(pc.binary_join_element_wise(*cells, ",").to_pylist()) + "\n"


def _cells(column: pa.Array) -> pa.Array:
    """Write a column's cells, with a mark before any that a spreadsheet would run as a formula."""
    try:
        text = column.cast(pa.string()).fill_null("")
    except pa.ArrowException:  # lists, or bytes that are not text
        text = pa.array(["" if value is None else str(value) for value in column.to_pylist()])
    if not pc.any(pc.match_substring_regex(text, r'[",\r\n]|^\s|^[=@+]|^-.*[^\d.]')).as_py():
        return text
    number = pc.match_substring_regex(text, f"^(?:{NUMBER})$")
    runs = pc.and_not(pc.match_substring_regex(text, FORMULA), number)
    text = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, r'[",\r\n]'), quoted, text)
