"""Joining nests, so that values pass from one to the next in registers.

A nest sinks to the first later one that it must precede. If that takes its values point by point,
the two become one. So a product gets its bias and activation, and a gradient its update.
"""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

from dualfit_torch.fast.nests import Access, Axis, Buffer, Code, Nest, Use

MAX_USES = 24  # beyond this, a loop's addresses and values no longer fit the registers


def fused(nests: Sequence[Nest]) -> list[Nest]:
    """Return fewer nests, with the same effect on all but temporary memory."""
    fuser = _Fuser(nests)
    # Reductions go first, as a nest has room for only one. The last round tries all again.
    for reductions_only in (True, False, False):
        for place in sorted(fuser.nests, reverse=True):
            if place in fuser.nests and (fuser.nests[place].head or not reductions_only):
                fuser.sink(place)
    return [fuser.nests[place] for place in sorted(fuser.nests)]


def without_unused(nests: Sequence[Nest]) -> list[Nest]:
    """Leave out the stores to temporary memory that nothing later loads, and all behind them."""
    needed: dict[Buffer, list[Use]] = collections.defaultdict(list)
    kept = []
    for nest in reversed(nests):
        live = {
            use.access
            for use in nest.uses
            if use.access.buffer.role == "given"
            or any(map(use.overlaps, needed[use.access.buffer]))
        }
        stores = [store for store in nest.stores if store[0] in live]
        if stores:
            kept.append(nest if len(stores) == len(nest.stores) else _storing(nest, stores))
            for use in kept[-1].uses:
                if not use.writes:
                    needed[use.access.buffer].append(use)
    return kept[::-1]


def _storing(nest: Nest, stores: Sequence[tuple[Access, int]]) -> Nest:
    """Return a nest with other stores, and only the instructions that those need."""
    needed = {place for _, place in stores}
    for place in reversed(range(len(nest.body))):
        if place in needed:
            needed.update(nest.body[place].operands)
    code, places = Code(), dict[int, int]()
    for place in sorted(needed):
        places[place] = code.add_again(nest.body[place], places)
    own = tuple([(access, places[place]) for access, place in stores])
    return dataclasses.replace(nest, body=tuple(code.places), stores=own)


class _Fuser:
    def __init__(self, nests: Sequence[Nest]) -> None:
        self.nests: dict[int, Nest] = {}
        self.readers: dict[Buffer, set[int]] = collections.defaultdict(set)
        self.writers: dict[Buffer, set[int]] = collections.defaultdict(set)
        for place, nest in enumerate(nests):
            self._put(place, nest)

    def _put(self, place: int, nest: Nest) -> None:
        self.nests[place] = nest
        for use in nest.uses:
            (self.writers if use.writes else self.readers)[use.access.buffer].add(place)

    def _take(self, place: int) -> None:
        for use in self.nests.pop(place).uses:
            (self.writers if use.writes else self.readers)[use.access.buffer].discard(place)

    def sink(self, place: int) -> None:
        """Join a nest to later ones for as long as that is possible."""
        while (later := self._first_dependent(place)) is not None:
            nest = _joined(self.nests[place], self.nests[later])
            if nest is None:
                return
            self._take(place)
            self._take(later)
            stores = [store for store in nest.stores if self._is_needed(store[0], later)]
            self._put(later, _storing(nest, stores or nest.stores))
            place = later

    def _is_needed(self, store: Access, place: int) -> bool:
        readers = self.readers[store.buffer]
        return store.buffer.role == "given" or any(reader > place for reader in readers)

    def _first_dependent(self, place: int) -> int | None:
        uses, candidates = self.nests[place].uses, set[int]()
        for use in uses:
            candidates |= self.writers[use.access.buffer]
            if use.writes:
                candidates |= self.readers[use.access.buffer]
        later = sorted(candidate for candidate in candidates if candidate > place)
        return next((n for n in later if _conflicts(uses, self.nests[n].uses)), None)


def _conflicts(these: Sequence[Use], those: Sequence[Use]) -> list[tuple[Use, Use]]:
    """Return the pairs of uses whose order matters."""
    return [
        (this, that)
        for this in these
        for that in those
        if (this.writes or that.writes) and this.overlaps(that)
    ]


def _joined(first: Nest, second: Nest) -> Nest | None:
    if (first.head and second.head) or first.is_serial or second.is_serial:
        return None
    pairs = _conflicts(first.uses, second.uses)
    if not all(this.is_pointwise and that.is_pointwise for this, that in pairs):
        return None
    if len(first.uses) + len(second.uses) - len(pairs) > MAX_USES:
        return None
    lined_up = _lined_up(first, pairs[0][0].access, second, pairs[0][1].access)
    if lined_up is None:
        return None
    first, second = lined_up
    if any(this.access != that.access for this, that in _conflicts(first.uses, second.uses)):
        return None

    code, stored = Code(), dict[Access, int]()
    for nest in (first, second):
        places: list[int] = []
        for instruction in nest.body:
            if instruction.op == "load" and instruction.source in stored:
                places.append(stored[instruction.source])
            else:
                places.append(code.add_again(instruction, places))
        stored |= {access: places[place] for access, place in nest.stores}
    reducing = first if first.head else second
    return dataclasses.replace(reducing, body=tuple(code.places), stores=tuple(stored.items()))


def _lined_up(first: Nest, this: Access, second: Nest, that: Access) -> tuple[Nest, Nest] | None:
    """Give two nests the same axes, such that an access of each goes through memory alike."""
    cuts = {*this.strides[: first.kept], *that.strides[: second.kept]}
    these, those = _pieces(first, this, cuts), _pieces(second, that, cuts)
    if this.offset != that.offset or these is None or those is None or these.keys() != those.keys():
        return None

    def arranged(nest: Nest, pieces: dict[tuple[int, int], Axis], other: Nest) -> Nest:
        reduced = nest.axes(nest.reduced) or [Axis(other.shape[n]) for n in other.reduced]
        return nest.with_axes([pieces[key] for key in sorted(pieces, reverse=True)], reduced)

    return arranged(first, these, second), arranged(second, those, first)


def _pieces(nest: Nest, access: Access, cuts: set[int]) -> dict[tuple[int, int], Axis] | None:
    """Split a nest's kept axes at some strides of an access. The keys are strides and lengths."""
    pieces = {}
    for axis in range(nest.kept):
        stride, length = access.strides[axis], nest.shape[axis]
        if stride <= 0:
            return None
        edges = [*sorted(cut for cut in cuts if stride <= cut < stride * length), stride * length]
        for low, high in itertools.pairwise(edges):
            if high % low or (low, high // low) in pieces:
                return None
            pieces[low, high // low] = Axis(high // low, axis, low // stride)
    return pieces
