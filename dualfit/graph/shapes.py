"""The axes of symbolic tensors, of which some have a length that is not known yet.

Users see None for any such axis. Inside, an axis as long as the batch is told from other unknown
ones, because that shows whether some code mixes a batch's rows. A model whose input has an axis
of any length is traced again for each length that data brings, so a backend knows them all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dualfit.errors import SettingError
from dualfit.graph.checks import Shape, refuse

MAX_RANK = 9
MAX_ROW_VALUES = 2**26  # such as an image of 1,024 by 1,024 in 64 channels
MAX_VALUES = 2**28  # in a tensor that has no axis of rows


@dataclass(frozen=True)
class Rows:
    """The length of the batch, or a multiple of it."""

    times: int = 1

    def __repr__(self) -> str:
        return "None"


ROWS = Rows()

type Length = int | Rows | None
type Dims = tuple[Length, ...]
type OpenShape = tuple[int | None, ...]  # as users see it


def open_shape(dims: Dims) -> OpenShape:
    """Return a shape with None for each unknown length."""
    return tuple([length if isinstance(length, int) else None for length in dims])


def known(dims: Dims) -> Shape:
    """Return the lengths that are known."""
    return tuple([length for length in dims if isinstance(length, int)])


def is_by_row(dims: Dims) -> bool:
    """Whether the first axis is the batch, and the length of every other is known."""
    return dims[:1] == (ROWS,) and len(known(dims)) == len(dims) - 1


def has_rows(dims: Dims) -> bool:
    """Whether the first axis is the batch, and no other is. The others may be of any length."""
    return dims[:1] == (ROWS,) and not any(isinstance(length, Rows) for length in dims[1:])


def row_shape(dims: Dims) -> OpenShape:
    """Return the shape of one row, with None for each axis of any length."""
    return open_shape(dims[1:])


def fitted_shape(given: OpenShape, wanted: OpenShape) -> OpenShape | None:
    """Return a row's shape as an input takes it, if it fits. As in Keras, a last 1 is free."""
    for shape in (given, (*given, 1), *([given[:-1]] if given[-1:] == (1,) else [])):
        pairs = zip(shape, wanted, strict=False)
        if len(shape) == len(wanted) and all(None in pair or pair[0] == pair[1] for pair in pairs):
            return shape
    return None


def check_size(dims: Dims) -> None:
    """Refuse a tensor that is past the limits."""
    lengths = known(dims)
    limit = MAX_VALUES if len(lengths) == len(dims) else MAX_ROW_VALUES
    if len(dims) > MAX_RANK or math.prod(lengths) > limit or 0 in lengths:
        raise SettingError(
            f"A tensor of shape {dims} is empty or too large: it can have {MAX_RANK} axes, and "
            f"from 1 to {limit:,} values{' a row' if limit == MAX_ROW_VALUES else ''}."
        )


def check_axis(axis: Any, rank: int) -> int:
    """Return an axis counted from the front."""
    if isinstance(axis, bool) or not hasattr(axis, "__index__") or not -rank <= axis < rank:
        raise refuse("axis", f"a whole number from {-rank} to {rank - 1}", axis)
    return int(axis) % rank


def check_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """Return one axis or several, counted from the front. None stands for all."""
    if axes is None:
        return tuple(range(rank))
    listed = axes if isinstance(axes, list | tuple | range) else [axes]
    found = tuple([check_axis(axis, rank) for axis in listed])
    if len(set(found)) < len(found):
        raise refuse("axis", "a list without repeats", axes)
    return found


def same_length(lengths: Sequence[Length]) -> Length:
    """Return the length of some axes that must be equally long."""
    distinct = set(lengths) - {None}
    if len(distinct) > 1:
        raise SettingError(f"axes of lengths {', '.join(map(str, lengths))} must be equally long.")
    return distinct.pop() if distinct else None


def broadcast(*shapes: Dims) -> Dims:
    """Return the shape that some shapes broadcast to, as in NumPy."""
    longest = max(shapes, key=len)
    if all(shape == longest or not shape for shape in shapes):
        return longest
    padded = [(1,) * (len(longest) - len(shape)) + shape for shape in shapes]
    return tuple(
        same_length([length for length in lengths if length != 1] or [1])
        for lengths in zip(*padded, strict=True)
    )
