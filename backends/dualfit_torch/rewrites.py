"""Shortening a recording: by leaving out calls, and having others write where it is wanted.

These know nothing of layers. They see only which memory each call reads and writes.
"""

import collections
import dataclasses
from collections.abc import Collection

import torch

from dualfit_torch.recording import Kernel, View

Storage = torch.UntypedStorage


def needed(kernels: list[Kernel], outside: Collection[Storage]) -> list[Kernel]:
    """Return the calls that matter to the `outside` memory, which others read and write."""
    return _without_unused(_without_constants(kernels, outside), outside)


def shortened(kernels: list[Kernel], outside: Collection[Storage]) -> list[Kernel]:
    """Return calls with the same effect on the `outside` memory, that make fewer copies."""
    return _Mover(kernels, outside).run()


def _without_constants(kernels: list[Kernel], outside: Collection[Storage]) -> list[Kernel]:
    """Leave out calls whose results are the same every time. The recording has left those there."""
    varying = {*outside, *(view.storage for kernel in kernels for view in kernel.changes)}
    kept = []
    for kernel in kernels:
        if any(view.storage in varying for view in kernel.reads + kernel.writes):
            varying.update(view.storage for view in kernel.writes)
            kept.append(kernel)
    return kept


def _without_unused(kernels: list[Kernel], outside: Collection[Storage]) -> list[Kernel]:
    wanted, kept = set(outside), []
    for kernel in reversed(kernels):
        if any(view.storage in wanted for view in kernel.writes):
            wanted.update(view.storage for view in kernel.reads)
            kept.append(kernel)
    return kept[::-1]


class _Mover:
    """Moves the results of calls to other memory, to save a copy or to stay in the cache."""

    def __init__(self, kernels: list[Kernel], outside: Collection[Storage]) -> None:
        self.kernels: dict[int, Kernel] = dict(enumerate(kernels))
        self.outside = outside
        self.users: dict[Storage, set[int]] = collections.defaultdict(set)
        self.makers: dict[Storage, int] = {}  # of the temporaries that only one call writes to
        for place, kernel in self.kernels.items():
            for view in kernel.reads + kernel.writes:
                self.users[view.storage].add(place)
            self.makers |= {view.storage: place for view in kernel.results if view}
        for view in (view for kernel in kernels for view in kernel.changes):
            self.makers.pop(view.storage, None)

    def run(self) -> list[Kernel]:
        for place, kernel in list(self.kernels.items()):
            if (
                kernel.name == "mul"
                and not isinstance(kernel.args[1], View)
                and kernel.args[1] == 1
            ):
                self._drop_times_one(place)
        for place in list(self.kernels):
            if self.kernels[place].name == "copy_":
                self._drop_copy(place)
        temporaries = set(self.makers)
        for place in self.kernels:
            self._work_in_place(place, temporaries)
        return list(self.kernels.values())

    def _drop_times_one(self, place: int) -> None:
        """Have calls read the argument of a product with 1, of which `vmap` makes many."""
        source, (result,) = self.kernels[place].args[0], self.kernels[place].results
        if result is None or result.storage not in self.makers or source.dtype != result.dtype:
            return
        readers = self.users[result.storage] - {place}
        later = [self.kernels[n] for n in self.users[source.storage] if n > place]
        views = {
            view
            for n in readers
            for view in self.kernels[n].reads
            if view.storage is result.storage
        }
        if any(view.overlaps(source) for kernel in later for view in kernel.writes):
            return
        if source.shape != result.shape or any(view.layout != result.layout for view in views):
            return

        def from_source(view: View) -> View:
            if view.storage is not result.storage:
                return view
            strides = iter(stride for _, stride in source.layout)
            own = tuple([next(strides) if length > 1 else 1 for length in view.shape])
            return View(source.storage, source.dtype, source.offset, view.shape, own)

        for reader in readers:
            self.kernels[reader] = self.kernels[reader].moved(from_source)
        del self.kernels[place], self.makers[result.storage], self.users[result.storage]
        self.users[source.storage] = self.users[source.storage] - {place} | readers

    def _drop_copy(self, place: int) -> None:
        """Have the call that makes a copy's source write to its destination instead."""
        target, source = self.kernels[place].args[:2]
        maker = self.makers.get(source.storage) if isinstance(source, View) else None
        if maker is None or not _is_whole(source) or not _alike(source, target):
            return
        for other in self.users[target.storage] - {place}:
            kernel = self.kernels[other]
            touched = [view for view in kernel.reads + kernel.writes if view.overlaps(target)]
            if other == maker and touched and not _can_overwrite(kernel, target):
                return
            if maker < other < place and touched:
                return
            if other > place and any(view.overlaps(target) for view in kernel.writes):
                return
        del self.kernels[place]
        self.users[source.storage].discard(place)
        self.users[target.storage].discard(place)
        self._move(source, target)

    def _work_in_place(self, place: int, temporaries: set[Storage]) -> None:
        """Have a call on each value overwrite an argument that nothing later needs."""
        kernel = self.kernels[place]
        result = kernel.results[0]
        if result is None or result.storage not in self.makers:
            return
        for view in kernel.reads:
            finished = view.storage in temporaries and max(self.users[view.storage]) == place
            if finished and _is_whole(view) and _can_overwrite(kernel, view):
                self._move(result, view)
                return

    def _move(self, old: View, new: View) -> None:
        def moved(view: View) -> View:
            if view.storage is not old.storage:
                return view
            if view.offset == old.offset and _alike(view, new):
                return new  # torch takes other strides, even on an axis of 1, for a partial overlap
            return dataclasses.replace(view, storage=new.storage, offset=view.offset + new.offset)

        places = self.users.pop(old.storage)
        for place in places:
            self.kernels[place] = self.kernels[place].moved(moved)
        self.users[new.storage] |= places
        del self.makers[old.storage]


def _is_whole(view: View) -> bool:
    """Whether a view covers all its memory, each value once."""
    size = view.storage.nbytes() // view.dtype.itemsize
    return view.offset == 0 and view.end == size == torch.Size(view.shape).numel()


def _alike(this: View, that: View) -> bool:
    return (this.dtype, this.shape, this.layout) == (that.dtype, that.shape, that.layout)


def _can_overwrite(kernel: Kernel, view: View) -> bool:
    """Whether a call may put its result over a view that it reads."""
    result, *others = kernel.results
    if result is None or others or torch.Tag.pointwise not in kernel.op.tags:
        return False
    reads = [each for each in kernel.reads if each.overlaps(view)]
    same = all(each.offset == view.offset and _alike(each, result) for each in reads)
    return same and _is_whole(result) and (result.dtype, result.layout) == (view.dtype, view.layout)
