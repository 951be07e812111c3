"""The form in which a step is compiled: a list of loop nests over strided memory."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from dualfit.graph.checks import Array

ITEM_SIZES = {"float32": 4, "int64": 8, "int32": 4, "bool": 1}


@dataclasses.dataclass(eq=False)
class Buffer:
    """Some memory. That of a given one is the caller's, and may differ from step to step."""

    role: Literal["temporary", "constant", "given"]
    size: int
    values: Array | None = None


class Access(NamedTuple):
    """Where a nest finds a value at each of its points. Offsets and strides are in bytes.

    With `indices`, one of those is loaded first, and picks among `choices`, `spacing` apart.
    """

    buffer: Any
    dtype: str
    offset: int
    strides: tuple[int, ...]
    indices: "Access | None" = None
    spacing: int = 0
    choices: int = 1

    def moved(self, move: Callable[["Access"], "Access"]) -> "Access":
        """Change it, and its index alike."""
        return move(self)._replace(indices=move(self.indices)) if self.indices else move(self)

    def is_scattered(self, axis: int) -> bool:
        """Whether neighbours along an axis must be reached one by one."""
        looked_up = self.indices is not None and self.indices.strides[axis] != 0
        return looked_up or self.strides[axis] not in (0, ITEM_SIZES[self.dtype])


class Instruction(NamedTuple):
    """An op on the results of earlier instructions; or a load, a number or the nest's total."""

    op: str
    operands: tuple[int, ...] = ()
    source: Any = None  # a load's Access, an integer, or a float in hexadecimal


class Code:
    """Instructions that are being put together. None is there twice."""

    def __init__(self) -> None:
        self.places: dict[Instruction, int] = {}

    def add(self, instruction: Instruction) -> int:
        """Return the place of an instruction, which is added if it is new."""
        return self.places.setdefault(instruction, len(self.places))

    def add_again(self, instruction: Instruction, places: Any) -> int:
        """Add an instruction from other code, given the places that its operands have here."""
        operands = tuple([places[operand] for operand in instruction.operands])
        return self.add(Instruction(instruction.op, operands, instruction.source))


class Use(NamedTuple):
    """An access, and the bytes of its buffer between which it stays."""

    access: Access
    start: int
    stop: int
    writes: bool
    is_pointwise: bool  # whether it touches just one value at each point of the kept axes

    def overlaps(self, other: "Use") -> bool:
        """Whether the two may have values in common."""
        same = self.access.buffer is other.access.buffer
        return same and self.start < other.stop and other.start < self.stop


class Axis(NamedTuple):
    """An axis of a rearranged nest: a step along it is `times` steps along the old `source`."""

    length: int
    source: int = 0
    times: int = 0


@dataclasses.dataclass(frozen=True)
class Nest:
    """At each point of the `kept` axes: reduce the `head` over the rest, run the `body`, and store.

    A point's loads all come before its stores. Points may go in any order, unless a store has an
    index. The head's last instruction casts its term; a nest with no reduction has no head.
    """

    shape: tuple[int, ...]
    kept: int
    body: tuple[Instruction, ...]
    stores: tuple[tuple[Access, int], ...]
    head: tuple[Instruction, ...] = ()
    reduction: str = ""

    @functools.cached_property
    def uses(self) -> list[Use]:
        """All its loads and stores, those of indices too."""
        found = [(load, False, False) for load in loads(self.head)]
        found += [(load, False, not load.indices) for load in loads(self.body)]
        found += [(store, True, not store.indices) for store, _ in self.stores]
        found += [(access.indices, False, False) for access, _, _ in found if access.indices]
        return [Use(access, *self._extent(access), *rest) for access, *rest in found]

    def _extent(self, access: Access) -> tuple[int, int]:
        start, stop = access.offset, access.offset + ITEM_SIZES[access.dtype]
        for length, stride in zip(self.shape, access.strides, strict=True):
            if stride < 0:
                start += (length - 1) * stride
            else:
                stop += (length - 1) * stride
        return start, stop + (access.choices - 1) * access.spacing

    @property
    def is_serial(self) -> bool:
        """Whether its points must go in turn, since several may store to one place."""
        return any(store.indices for store, _ in self.stores)

    def footprint(self, access: Access) -> int:
        """How many values an access reaches, if it reaches none twice."""
        return math.prod(n for n, stride in zip(self.shape, access.strides, strict=True) if stride)

    def moved(self, move: Callable[[Access], Access], **changes: Any) -> "Nest":
        """Return it with each access changed."""

        def moved(code: Sequence[Instruction]) -> tuple[Instruction, ...]:
            return tuple(
                [
                    Instruction("load", (), i.source.moved(move)) if i.op == "load" else i
                    for i in code
                ]
            )

        stores = tuple([(store.moved(move), place) for store, place in self.stores])
        return dataclasses.replace(
            self, head=moved(self.head), body=moved(self.body), stores=stores, **changes
        )

    def with_axes(self, kept: Sequence[Axis], reduced: Sequence[Axis]) -> "Nest":
        """Return it with its axes in another order, split, joined or added to."""
        axes = [*kept, *reduced]
        if len(kept) == self.kept and axes == self.axes(range(len(self.shape))):
            return self

        def move(access: Access) -> Access:
            strides = [times and access.strides[source] * times for _, source, times in axes]
            return access._replace(strides=tuple(strides))

        return self.moved(move, shape=tuple([axis.length for axis in axes]), kept=len(kept))

    def axes(self, numbers: Iterable[int]) -> list[Axis]:
        """Return some of its axes as they are."""
        return [Axis(self.shape[number], number, 1) for number in numbers]

    @property
    def reduced(self) -> range:
        """The numbers of the axes that the head is reduced over."""
        return range(self.kept, len(self.shape))

    def narrowed(self, axis: int, span: slice) -> "Nest":
        """Return the part of it within a span of one of its kept axes."""
        return self.moved(
            lambda access: access._replace(
                offset=access.offset + span.start * access.strides[axis]
            ),
            shape=(*self.shape[:axis], span.stop - span.start, *self.shape[axis + 1 :]),
        )

    def coalesced(self) -> "Nest":
        """Return it with no axis of 1, and with axes joined where every access allows."""
        by_axis = list(zip(*(use.access.strides for use in self.uses), strict=True))

        def joined(numbers: range) -> list[Axis]:
            axes = [axis for axis in self.axes(numbers) if axis.length > 1]
            axes.sort(key=lambda axis: sum(map(abs, by_axis[axis.source])))
            found: list[Axis] = []
            for axis in axes:
                for place, (length, source, _) in enumerate(found):
                    if by_axis[axis.source] == tuple([s * length for s in by_axis[source]]):
                        found[place] = Axis(length * axis.length, source, 1)
                        break
                else:
                    found.append(axis)
            return found[::-1]

        return self.with_axes(joined(range(self.kept)), joined(self.reduced))


def loads(code: Sequence[Instruction]) -> list[Access]:
    """Return what some instructions load."""
    return [instruction.source for instruction in code if instruction.op == "load"]


def address(array: Array) -> int:
    """Return where an array's first value is."""
    found: int = array.__array_interface__["data"][0]
    return found
