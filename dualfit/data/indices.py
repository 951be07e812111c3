"""Checking that the indices which data gives to an Embedding or a lookup are in range."""

import numpy as np

from dualfit.errors import DataError
from dualfit.graph.checks import Array


def check_indices(indices: Array, allowed: range, user: str, label: str, start: int | None) -> None:
    """Refuse any index that is not a whole number in a range.

    `start` is the number of the first row, or None if the indices are not arranged by row.
    """
    wrong = (indices < allowed.start) | (indices >= allowed.stop)
    if indices.dtype.kind == "f":
        wrong |= indices != np.floor(indices)
    if not wrong.any():
        return
    place = tuple(np.argwhere(wrong)[0])
    row = "" if start is None else f" in row {start + place[0]} (counting from 0)"
    raise DataError(
        f"{user} takes whole numbers from {allowed.start} to {allowed.stop - 1}, but gets the "
        f"index {indices[place]:.12g}{row} of {label}. Number the categories from 0, and make the "
        "table (an Embedding's input_dim) longer than the largest."
    )
