"""A tiled nest as a function in LLVM's language.

The function takes `(places, step, share, shares)`. `places` has an address for each of the nest's
buffers, and how far that moves with each step. It computes one of `shares` parts of the tiles.
Each value comes from the same instructions however many parts there are, so threads change no bit.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from dualfit_torch.fast import vectors
from dualfit_torch.fast.nests import ITEM_SIZES, Access, Instruction, Nest
from dualfit_torch.fast.tiling import Tiling
from dualfit_torch.fast.vectors import BOOLEAN, FLOAT, INTEGER, WORD

POINTER, BYTE = ir.PointerType(), ir.IntType(8)
SIGNATURE = ir.FunctionType(ir.VoidType(), [POINTER, INTEGER, INTEGER, INTEGER])

_IN_MEMORY = {"float32": FLOAT, "int64": INTEGER, "int32": WORD, "bool": BYTE}
_IN_REGISTERS = {"float32": FLOAT, "int64": INTEGER, "int32": INTEGER, "bool": BOOLEAN}
_NEUTRAL: dict[str, dict[str, float]] = {
    "float32": {"add": 0.0, "maximum": -math.inf, "minimum": math.inf},
    "int64": {"add": 0, "maximum": -(2**63), "minimum": 2**63 - 1},
}

type Point = dict[int, Any]  # a place along each axis


class _Cell(NamedTuple):
    """One vector of a tile."""

    point: Point
    lanes: int


@contextlib.contextmanager
def loop(b: Any, start: Any, stop: Any) -> Iterator[Any]:
    """Repeat what is built within, for each integer of a range."""
    before = b.block
    test, body, after = (b.append_basic_block() for _ in range(3))
    b.branch(test)
    b.position_at_end(test)
    counter = b.phi(INTEGER)
    counter.add_incoming(start, before)
    b.cbranch(b.icmp_signed("<", counter, stop), body, after)
    b.position_at_end(body)
    yield counter
    counter.add_incoming(b.add(counter, INTEGER(1)), b.block)
    b.branch(test)
    b.position_at_end(after)


def entry(b: Any, table: Any, place: Any) -> Any:
    """Return the address of one of a table's integers."""
    return b.gep(table, [INTEGER(place) if isinstance(place, int) else place], source_etype=INTEGER)


def define(module: Any, name: str, nest: Nest, tiling: Tiling, lanes: int) -> None:
    """Add the function for a nest whose buffers are numbers."""
    _Function(ir.Function(module, SIGNATURE, name), nest, tiling, lanes)


class _Function:
    def __init__(self, function: Any, nest: Nest, tiling: Tiling, lanes: int) -> None:
        self.nest, self.tiling, self.lanes = nest, tiling, lanes
        self.variables = ir.IRBuilder(function.append_basic_block())
        b = self.b = ir.IRBuilder(start := function.append_basic_block())
        places, step, share, shares = function.args
        self.bases = {}
        for number in sorted({use.access.buffer for use in nest.uses}):
            first, move = (b.load(entry(b, places, 2 * number + n), typ=INTEGER) for n in (0, 1))
            self.bases[number] = b.inttoptr(b.add(first, b.mul(step, move)), POINTER)

        self.reduces_lanes = tiling.vector_axis >= nest.kept
        self.sizes = dict.fromkeys(range(nest.kept), 1) | {tiling.row_axis: tiling.rows}
        if not self.reduces_lanes:
            self.sizes[tiling.vector_axis] = tiling.width
        counts = {axis: math.ceil(nest.shape[axis] / size) for axis, size in self.sizes.items()}
        tiles = INTEGER(math.prod(counts.values()))
        ends = [b.udiv(b.mul(tiles, n), shares) for n in (share, b.add(share, INTEGER(1)))]
        with loop(b, *ends) as tile:
            corner = {}
            for axis in reversed(tiling.order):
                corner[axis] = b.mul(b.urem(tile, INTEGER(counts[axis])), INTEGER(self.sizes[axis]))
                tile = b.udiv(tile, INTEGER(counts[axis]))
            for rows in self._lengths(corner, tiling.row_axis):
                for width in self._lengths(corner, tiling.vector_axis):
                    self._tile(corner, rows, width)
        b.ret_void()
        self.variables.branch(start)

    def _lengths(self, corner: Point, axis: int) -> Iterator[int]:
        """Yield each length that a tile may have along an axis, within a branch of its own."""
        size = self.sizes.get(axis, 1)
        rest = self.nest.shape[axis] % size
        if not rest:
            yield size
            return
        is_whole = self.b.icmp_signed("<", corner[axis], INTEGER(self.nest.shape[axis] - rest))
        with self.b.if_else(is_whole) as branches:
            for branch, length in zip(branches, (size, rest), strict=True):
                with branch:
                    yield length

    def _tile(self, corner: Point, rows: int, width: int) -> None:
        nest, tiling = self.nest, self.tiling
        cells = []
        for row in range(rows):
            first = self._moved(corner, tiling.row_axis, row)
            for lane in range(0, width, self.lanes):
                point = self._moved(first, tiling.vector_axis, lane)
                cells.append(_Cell(point, min(self.lanes, width - lane)))
        totals: Sequence[Any] = [None] * len(cells)
        if nest.head:
            totals = self._across_lanes(cells) if self.reduces_lanes else self._reduced(cells)
        for cell, total in zip(cells, totals, strict=True):
            results = self._run(nest.body, cell, total)
            for access, place in nest.stores:
                self._store(access, cell, results[place])

    def _reduced(self, cells: list[_Cell], span: range | None = None) -> list[Any]:
        """Return the head's total for each cell. `span` limits the axis of the vectors."""
        b, nest = self.b, self.nest
        neutral = _NEUTRAL[nest.head[-1].op][nest.reduction]
        starts = [vectors.number(neutral, cell.lanes) for cell in cells]
        totals = [self.variables.alloca(start.type) for start in starts]
        for total, start in zip(totals, starts, strict=True):
            b.store(start, total)
        with contextlib.ExitStack() as loops:
            within = {}
            for axis in nest.reduced:
                own = span if span and axis == self.tiling.vector_axis else range(nest.shape[axis])
                count = loops.enter_context(loop(b, INTEGER(0), INTEGER(len(own))))
                within[axis] = b.add(b.mul(count, INTEGER(own.step)), INTEGER(own.start))
            for cell, total in zip(cells, totals, strict=True):
                term = self._run(nest.head, _Cell(cell.point | within, cell.lanes))[-1]
                b.store(vectors.apply(b, nest.reduction, b.load(total), term), total)
        return [b.load(total) for total in totals]

    def _across_lanes(self, cells: list[_Cell]) -> list[Any]:
        """Reduce whole vectors and then their lanes; and any last values one by one."""
        b, reduction = self.b, self.nest.reduction
        length = self.nest.shape[self.tiling.vector_axis]
        lanes = 1 << (self.tiling.width.bit_length() - 1)
        whole = length - length % lanes
        totals = self._reduced([_Cell(cell.point, lanes) for cell in cells], range(0, whole, lanes))
        while lanes := lanes // 2:
            halves = [range(lanes), range(lanes, 2 * lanes)]
            totals = [
                vectors.apply(b, reduction, *(self._shuffled(total, half) for half in halves))
                for total in totals
            ]
        if whole < length:
            rest = self._reduced(cells, range(whole, length))
            totals = [vectors.apply(b, reduction, *pair) for pair in zip(totals, rest, strict=True)]
        return totals

    def _run(self, code: Sequence[Instruction], cell: _Cell, total: Any = None) -> list[Any]:
        results: list[Any] = []
        for op, operands, source in code:
            if op == "load":
                results.append(self._load(source, cell))
            elif op in ("float", "int"):
                number = float.fromhex(source) if op == "float" else source
                results.append(vectors.number(number, cell.lanes))
            elif op == "total":
                results.append(total)
            else:
                results.append(vectors.apply(self.b, op, *(results[place] for place in operands)))
        return results

    def _load(self, access: Access, cell: _Cell) -> Any:
        b, kind, axis = self.b, _IN_MEMORY[access.dtype], self.tiling.vector_axis
        if cell.lanes > 1 and access.is_scattered(axis):
            found = ir.Constant(ir.VectorType(kind, cell.lanes), ir.Undefined)
            for lane in range(cell.lanes):
                address = self._address(access, self._moved(cell.point, axis, lane))
                found = b.insert_element(found, b.load(address, typ=kind), WORD(lane))
        else:
            lanes = cell.lanes if access.strides[axis] else 1
            address, size = self._address(access, cell.point), ITEM_SIZES[access.dtype]
            found = b.load(address, typ=ir.VectorType(kind, lanes), align=size)
            found = found if lanes == cell.lanes else self._shuffled(found, [0] * cell.lanes)
        if kind == BYTE:
            return b.icmp_signed("!=", found, vectors.constant(BYTE, 0, cell.lanes))
        return vectors.cast(b, found, _IN_REGISTERS[access.dtype])

    def _store(self, access: Access, cell: _Cell, values: Any) -> None:
        b, axis = self.b, self.tiling.vector_axis
        values = vectors.cast(b, values, _IN_MEMORY[access.dtype])
        if cell.lanes > 1 and access.is_scattered(axis):
            for lane in range(cell.lanes):
                address = self._address(access, self._moved(cell.point, axis, lane))
                b.store(b.extract_element(values, WORD(lane)), address)
        else:
            b.store(values, self._address(access, cell.point), align=ITEM_SIZES[access.dtype])

    def _address(self, access: Access, point: Point) -> Any:
        b = self.b
        moves = [(place, access.strides[axis]) for axis, place in point.items()]
        if access.indices:
            index = b.extract_element(self._load(access.indices, _Cell(point, 1)), WORD(0))
            # Indices are checked beforehand. Even so, none is to lead past the choices.
            last = INTEGER(access.choices - 1)
            moves.append((b.select(b.icmp_unsigned("<", index, last), index, last), access.spacing))
        address = self.bases[access.buffer]
        for place, stride in moves:
            if stride:
                address = b.gep(address, [b.mul(place, INTEGER(stride))], source_etype=BYTE)
        return address

    def _moved(self, point: Point, axis: int, distance: int) -> Point:
        return point | {axis: self.b.add(point[axis], INTEGER(distance))} if distance else point

    def _shuffled(self, vector: Any, lanes: Sequence[int]) -> Any:
        chosen = ir.Constant(ir.VectorType(WORD, len(lanes)), list(lanes))
        return self.b.shuffle_vector(vector, vector, chosen)
