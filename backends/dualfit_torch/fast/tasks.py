"""Making nests ready to compile. A product gets a copy of an operand that lies badly for it."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from dualfit_torch.fast.nests import ITEM_SIZES, Access, Axis, Buffer, Instruction, Nest, Use, loads
from dualfit_torch.fast.tiling import (
    Processor,
    Tiling,
    best_tiling,
    best_vector_axis,
    lies_across,
    uses_of_each,
)

# An operand goes in panels if it has this many values, each of which is used this often.
PANEL_VALUES, PANEL_USES = 2**14, 64
FAR_APART = 512  # bytes: values with this stride compete for a few sets of the cache


class Task(NamedTuple):
    """One call of a compiled function."""

    nest: Nest
    numbered: Nest  # with numbers for buffers and no offsets, as its function is compiled
    tiling: Tiling
    places: tuple[tuple[Buffer, int], ...]  # the buffer and offset that each number stands for


def tasks_for(nests: Sequence[Nest], processor: Processor) -> list[Task]:
    """Return the tasks for some nests, with those that make copies among them."""
    planner = _Planner(processor)
    for nest in nests:
        planner.add(nest)
    return planner.tasks


class _Planner:
    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.tasks: list[Task] = []
        # The steps of a recurrence are alike, so most choices have been made before.
        self._vector_axis = functools.cache(best_vector_axis)
        self._tiling = functools.cache(best_tiling)
        # The copies that are up to date and what each was made from, by the nest that makes it.
        self._copies: dict[Nest, tuple[Buffer, Use]] = {}

    def add(self, nest: Nest) -> None:
        nest = nest.coalesced()
        # An axis of 1 comes first, for a tile that has no other to lie along.
        nest = nest.with_axes([Axis(1), *nest.axes(range(nest.kept))], nest.axes(nest.reduced))
        axis = self._vector_axis(_numbered(nest)[0], self.processor.lanes)
        layouts = {
            n: axis for n, own in enumerate(nest.head) if lies_across(nest, own.source, axis)
        }
        if _is_large_product(nest, axis, self.processor):
            whole = nest.shape[axis] - nest.shape[axis] % self.processor.panel_width
            if whole < nest.shape[axis]:
                self.add(nest.narrowed(axis, slice(whole, nest.shape[axis])))
            nest = nest.narrowed(axis, slice(0, whole))
            nest, axis, layouts = _in_panels(nest, axis, self.processor)
        head = list(nest.head)
        for place, innermost in layouts.items():
            head[place] = Instruction("load", (), self._copied(nest, head[place].source, innermost))
        nest = dataclasses.replace(nest, head=tuple(head))

        numbered, places = _numbered(nest)
        self.tasks.append(
            Task(nest, numbered, self._tiling(numbered, axis, self.processor), places)
        )
        stores = [use for use in nest.uses if use.writes]
        for copy, (_, source) in list(self._copies.items()):
            if any(map(source.overlaps, stores)):
                del self._copies[copy]

    def _copied(self, nest: Nest, load: Access, innermost: int) -> Access:
        """Return the access to a copy of a load's values, which is made unless there is one."""
        copy, read = _copying(nest, load, innermost)
        if copy not in self._copies:
            (source, target), size = copy.uses, math.prod(copy.shape) * ITEM_SIZES[load.dtype]
            buffer = Buffer("temporary", size)
            self._copies[copy] = (buffer, source)
            self.add(
                dataclasses.replace(copy, stores=((target.access._replace(buffer=buffer), 0),))
            )
        return read._replace(buffer=self._copies[copy][0])


def _numbered(nest: Nest) -> tuple[Nest, tuple[tuple[Buffer, int], ...]]:
    """Take the places out of a nest, so that those that differ only in them share their code."""
    places: dict[tuple[Buffer, int], int] = {}

    def move(access: Access) -> Access:
        number = places.setdefault((access.buffer, access.offset), len(places))
        return access._replace(buffer=number, offset=0)

    return nest.moved(move), tuple(places)


def _is_large_product(nest: Nest, axis: int, processor: Processor) -> bool:
    """Whether the operand that lies along the vectors is far larger than the nearest cache."""
    width, length = processor.panel_width, nest.shape[axis]
    if axis >= nest.kept or length < 4 * width:
        return False
    along = [load for load in loads(nest.head) if load.strides[axis]]
    return (
        len(along) == 1
        and nest.footprint(along[0]) >= PANEL_VALUES
        and uses_of_each(nest, along[0]) >= PANEL_USES
    )


def _in_panels(nest: Nest, axis: int, processor: Processor) -> tuple[Nest, int, dict[int, int]]:
    """Split the axis of the vectors, so that copies can put what a tile loads in one stretch.

    Return also the new axis of the vectors, and the axis that each copied load is to lie along.
    """
    width, kept = processor.panel_width, nest.axes(range(nest.kept))
    kept[axis] = Axis(nest.shape[axis] // width, axis, width)
    nest = nest.with_axes([*kept, Axis(width, axis, 1)], nest.axes(nest.reduced))
    layouts = {}
    for place, (op, _, load) in enumerate(nest.head):
        if op == "load" and load.strides[axis]:
            layouts[place] = len(kept)
        elif uses_of_each(nest, load) >= PANEL_USES and abs(load.strides[-1]) >= FAR_APART:
            layouts[place] = len(nest.shape) - 1
    return nest, len(kept), layouts


def _copying(nest: Nest, load: Access, axis: int) -> tuple[Nest, Access]:
    """Return a nest that copies a load's values to lie along an axis, and how to load the copy."""
    varying = [own for own, stride in enumerate(load.strides) if stride and nest.shape[own] > 1]
    order = sorted(
        varying, key=lambda own: (own == axis, own >= nest.kept, -abs(load.strides[own]))
    )
    strides, size = [0] * len(nest.shape), ITEM_SIZES[load.dtype]
    for own in reversed(order):
        strides[own], size = size, size * nest.shape[own]
    read = Access(None, load.dtype, 0, tuple(strides))
    copy = Nest(nest.shape, len(nest.shape), (Instruction("load", (), load),), ((read, 0),))
    return copy.with_axes(nest.axes(order), []), read
