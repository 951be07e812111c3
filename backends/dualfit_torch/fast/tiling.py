"""Choosing how to run each nest: along which axis its vectors lie, in what tiles, in what order.

Costs are rough counts of a processor's cycles.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dualfit_torch.fast.formulas import FORMULAS
from dualfit_torch.fast.nests import Access, Instruction, Nest, loads

_COSTS = {"div": 4, "sqrt": 5, "float32": 0, "float": 0, "int": 0} | dict.fromkeys(FORMULAS, 12)
_COSTS |= {"maximum": 1, "minimum": 1}
_SUMMING_LANES = 8


class Processor(NamedTuple):
    """What matters of it here."""

    lanes: int  # the floats in a vector
    registers: int

    @property
    def panel_width(self) -> int:
        """The width of a tile that has six rows, and fills the registers."""
        return self.lanes * self.registers // 8


class Tiling(NamedTuple):
    """A tile is `rows` along one axis, by `width` along that of the vectors, kept or reduced."""

    vector_axis: int
    width: int
    row_axis: int
    rows: int
    order: tuple[int, ...]  # of the loops over tiles, from the outermost
    cost: float


def lies_across(nest: Nest, load: Any, axis: int) -> bool:
    """Whether a load is scattered along the vectors, and used often enough to repay a copy."""
    return uses_of_each(nest, load) >= 4 and load.is_scattered(axis)


def uses_of_each(nest: Nest, load: Any) -> float:
    """How often the head uses each value of a load; or 0, for what cannot be copied."""
    can_copy = isinstance(load, Access) and load.dtype == "float32" and not load.indices
    return math.prod(nest.shape) / nest.footprint(load) if can_copy else 0


def best_vector_axis(nest: Nest, lanes: int) -> int:
    """Choose the axis along which a nest's vectors lie."""
    return min(reversed(range(len(nest.shape))), key=lambda axis: _cost(nest, axis, lanes))


def _cost(nest: Nest, axis: int, lanes: int) -> float:
    """Estimate a nest's time, with its vectors along some axis."""
    length, points = nest.shape[axis], math.prod(nest.shape)
    kept = math.prod(nest.shape[: nest.kept])
    if length > 1 and any(
        store.indices and store.indices.strides[axis] for store, _ in nest.stores
    ):
        return math.inf  # two lanes might store to one place
    if axis < nest.kept:
        vectors = math.ceil(length / lanes) / length  # for each point
    else:
        vectors = (length // lanes + length % lanes) / length

    head = points * vectors * _arithmetic(nest.head) / 3
    for load in loads(nest.head):
        if load.is_scattered(axis):
            head += 2 * nest.footprint(load) if lies_across(nest, load, axis) else points
    body = _arithmetic(nest.body) + len(nest.stores)
    if axis >= nest.kept:
        return head + kept * (body + _SUMMING_LANES)
    scattered = sum(load.is_scattered(axis) for load in loads(nest.body))
    scattered += sum(2 * store.is_scattered(axis) for store, _ in nest.stores)
    return head + kept * (vectors * body + scattered)


def _arithmetic(code: Sequence[Instruction]) -> float:
    return sum(_COSTS.get(instruction.op, 0.5) for instruction in code)


def best_tiling(nest: Nest, axis: int, processor: Processor) -> Tiling:
    """Choose the rest, given the axis of the vectors."""
    lanes, length = processor.lanes, nest.shape[axis]
    scattered = [load for load in loads(nest.body) if load.is_scattered(axis)]
    if not nest.head:
        row_axis, rows = 0, 1
        width = 16 if scattered else lanes * (4 if _arithmetic(nest.body) < 8 else 2)
    elif axis >= nest.kept:
        row_axis = max(range(nest.kept), key=nest.shape.__getitem__)
        rows, width = 4, lanes
    else:
        _, row_axis, rows, width = min(_register_tiles(nest, axis, processor))
    width, rows = min(width, length), min(rows, nest.shape[row_axis])

    # The loop that moves furthest through the largest arrays goes outermost.
    def reach(own: int) -> int:
        accesses = scattered or [use.access for use in nest.uses]
        return sum(nest.footprint(access) * abs(access.strides[own]) for access in accesses)

    order = tuple(sorted(range(nest.kept), key=reach, reverse=True))
    return Tiling(axis, width, row_axis, rows, order, _cost(nest, axis, lanes))


def _register_tiles(
    nest: Nest, axis: int, processor: Processor
) -> Iterator[tuple[float, int, int, int]]:
    """Yield the cost, row axis, rows and width of each tile whose totals fit the registers."""
    length = math.ceil(nest.shape[axis] / processor.lanes)
    # An operand that is too large for the nearest cache comes at a slower pace.
    is_far = any(load.strides[axis] and nest.footprint(load) > 2**13 for load in loads(nest.head))
    for row_axis in {0, *range(nest.kept)} - {axis} or {0}:
        height = nest.shape[row_axis] if row_axis != axis else 1
        varies = [(bool(x.strides[row_axis]), bool(x.strides[axis])) for x in loads(nest.head)]
        for rows, vectors in itertools.product(range(1, 13), range(1, 9)):
            if rows > height or vectors > length or (rows + 1) * vectors >= processor.registers:
                continue
            cycles = 0.0
            for (down, high), (across, wide) in itertools.product(
                _cut(height, rows), _cut(length, vectors)
            ):
                loaded = sum((high if a else 1) * (wide if b else 1) for a, b in varies)
                streams = high * varies.count((True, True))
                # Two loads and two sums start in a cycle, and a sum is ready after four.
                cycles += (
                    down
                    * across
                    * (
                        max(high * wide, loaded, 4 * wide * is_far, 9) / 2
                        + loaded / 8
                        + streams / 4
                    )
                )
            yield cycles / height, row_axis, rows, vectors * processor.lanes


def _cut(length: int, size: int) -> list[tuple[int, int]]:
    """Return how many whole pieces there are, and their size; then the same for any remainder."""
    whole, rest = divmod(length, size)
    return [(whole, size), (1, rest)] if rest else [(whole, size)]
