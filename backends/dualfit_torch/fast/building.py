"""Making loop nests from formulas on NumPy arrays.

The arrays are never computed on. They are views that say where values are, so slicing, transposing
and broadcasting come from NumPy.
"""

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualfit.graph.checks import Array, Shape
from dualfit_torch.fast import NotCompilableError
from dualfit_torch.fast.expressions import Expr, value
from dualfit_torch.fast.nests import ITEM_SIZES, Access, Buffer, Code, Instruction, Nest, address

# A longer reduction goes in parts. It loses fewer digits so, and threads can share it.
LONG_REDUCTION = 512
_DTYPES = {np.dtype(name): name for name in ITEM_SIZES}

type Arrange = Callable[[Array], Array]


class Lookup(NamedTuple):
    """The values of an array at the places along one axis that an index gives."""

    first: Array  # those at place 0
    indices: Array
    spacing: int
    length: int

    @classmethod
    def of(cls, array: Array, axis: int, indices: Array) -> "Lookup":
        """The indices are broadcast against the other axes."""
        return cls(along(array, axis, slice(1)), indices, array.strides[axis], array.shape[axis])


def along(array: Array, axis: int, part: slice | int) -> Array:
    """Return a view of part of one axis."""
    return array[(*[slice(None)] * (axis % array.ndim), part, ...)]


class Builder:
    """Gathers nests. Every array must lie within memory that was declared, or made here."""

    def __init__(self) -> None:
        self.nests: list[Nest] = []
        self._starts: list[int] = []
        self._buffers: dict[int, Buffer] = {}

    def declare(self, values: Array, role: Any) -> Buffer:
        """Make a buffer of a contiguous array."""
        bisect.insort(self._starts, address(values))
        self._buffers[address(values)] = Buffer(role, values.nbytes, values)
        return self._buffers[address(values)]

    def temporary(self, shape: Shape, dtype: str = "float32") -> Array:
        """Return new memory."""
        values = np.empty(shape, dtype)
        self.declare(values, "temporary")
        return values

    def assign(self, out: Array | Lookup, formula: Any) -> None:
        """Store a formula's values, which are broadcast to the shape of `out`."""
        shape = _shape_of(out)
        target = self._access(out, shape, None)
        if target.buffer.role == "constant":
            raise NotCompilableError("a change to memory that is not the step's own")
        body = self._code(Expr(target.dtype, formula), shape, None)
        self.nests.append(Nest(shape, len(shape), body, ((target, len(body) - 1),)).coalesced())

    def reduce(
        self, reduction: str, term: Any, axes: Sequence[int], dtype: str = "float32"
    ) -> Array:
        """Reduce a term by "add", "maximum" or "minimum" over some axes, which become 1 long."""
        shape = _shape_of(term)
        axes = sorted(axis % len(shape) for axis in axes if shape and shape[axis] > 1)
        out = self.temporary(tuple(1 if axis in axes else n for axis, n in enumerate(shape)), dtype)
        if not axes:
            self.assign(out, term)
            return out
        parts = _parts(term, shape, axes, out.size)
        if parts == 1:
            self._reduce(out, reduction, term, shape, axes, lambda array: array)
            return out

        axis, (size, rest) = axes[0], divmod(shape[axes[0]], parts)

        def in_parts(array: Array) -> Array:
            split = (*shape[:axis], parts, size, *shape[axis + 1 :])
            whole = along(array, axis, slice(parts * size))
            return np.moveaxis(whole.reshape(split, copy=False), axis, 0)

        def remainder(array: Array) -> Array:
            return along(array, axis, slice(parts * size, None))

        partial = self.temporary((parts + bool(rest), *out.shape), dtype)
        self._reduce(partial[:parts], reduction, term, shape, [n + 1 for n in axes], in_parts)
        if rest:
            self._reduce(partial[parts], reduction, term, shape, axes, remainder)
        return along(self.reduce(reduction, partial, [0], dtype), 0, 0)

    def sum(self, term: Any, axes: Sequence[int]) -> Expr:
        """Return the sum over some axes, which become 1 long."""
        return value(self.reduce("add", term, axes))

    def mean(self, term: Any, axes: Sequence[int]) -> Expr:
        """Return the mean over some axes, which become 1 long."""
        shape = _shape_of(term)
        return self.sum(term, axes) / math.prod(shape[axis] for axis in axes)

    def product(self, subscripts: str, left: Array, right: Array) -> Array:
        """Return a sum of products, as `np.einsum` with an arrow would."""
        given, kept = subscripts.split("->")
        labels = list(dict.fromkeys(kept + given.replace(",", "")))

        def lined_up(array: Array, own: str) -> Array:
            order = [own.index(label) for label in labels if label in own]
            return array.transpose(order)[tuple(slice(None) if n in own else None for n in labels)]

        left, right = map(lined_up, (left, right), given.split(","))
        total = self.reduce("add", value(left) * right, range(len(kept), len(labels)))
        return total.reshape(total.shape[: len(kept)])

    def _reduce(
        self, out: Array, kind: str, term: Any, shape: Shape, axes: list[int], arrange: Arrange
    ) -> None:
        order = [axis for axis in range(out.ndim) if axis not in axes] + axes

        def reduced_last(array: Array) -> Array:
            return arrange(array).transpose(order)

        own = reduced_last(np.broadcast_to(0, shape)).shape
        head = self._code(Expr(out.dtype.name, term), shape, reduced_last)
        stores = ((self._access(out.transpose(order), own, None), 0),)
        nest = Nest(own, len(own) - len(axes), (Instruction("total"),), stores, head, kind)
        self.nests.append(nest.coalesced())

    def _code(self, formula: Expr, shape: Shape, arrange: Arrange | None) -> Any:
        code, places = Code(), dict[int, int]()

        def add(x: Any) -> int:
            if id(x) in places:
                return places[id(x)]
            if isinstance(x, Expr) and x.op == "value":
                place = add(x.operands[0])
            elif isinstance(x, Expr):
                place = code.add(Instruction(x.op, tuple(map(add, x.operands))))
            elif isinstance(x, np.ndarray | Lookup):
                place = code.add(Instruction("load", (), self._access(x, shape, arrange)))
            elif isinstance(x, float):
                place = code.add(Instruction("float", (), x.hex()))  # 0.0 and -0.0 must stay apart
            elif isinstance(x, int):
                place = code.add(Instruction("int", (), x))
            else:
                raise NotCompilableError(f"an operand of {x!r}")
            places[id(x)] = place
            return place

        add(formula)
        return tuple(code.places)

    def _access(self, array: Array | Lookup, shape: Shape, arrange: Arrange | None) -> Access:
        if isinstance(array, Lookup):
            first, index = (self._access(each, shape, arrange) for each in array[:2])
            return first._replace(indices=index, spacing=array.spacing, choices=array.length)
        if array.dtype not in _DTYPES:
            raise NotCompilableError(f"values of {array.dtype}")
        array = array if array.shape == shape else np.broadcast_to(array, shape)
        array = arrange(array) if arrange else array
        place = address(array)
        start = self._starts[bisect.bisect(self._starts, place) - 1]
        buffer = self._buffers[start]
        assert 0 <= place - start < buffer.size, "the array's memory was not declared"
        return Access(buffer, _DTYPES[array.dtype], place - start, array.strides)


def _arrays(formula: Any) -> Iterator[Array]:
    if isinstance(formula, np.ndarray):
        yield formula
    elif isinstance(formula, Lookup | Expr):
        for operand in formula.operands if isinstance(formula, Expr) else formula:
            yield from _arrays(operand)


def _shape_of(formula: Any) -> Shape:
    shapes = {array.shape for array in _arrays(formula)}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _parts(term: Any, shape: Shape, axes: Sequence[int], results: int) -> int:
    """Choose a power of two, such that the parts' results are few beside the values read."""
    terms = math.prod(shape[axis] for axis in axes)
    if terms < LONG_REDUCTION:
        return 1
    read = sum(array.size for array in _arrays(term))
    most = min(terms // 128, shape[axes[0]], read // (4 * results))
    return 1 << max(0, most.bit_length() - 1)
