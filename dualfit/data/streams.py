"""Data that arrives in batches: from tf.data, a DataLoader, a PyDataset or a generator."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dualfit.data import frames
from dualfit.data.arrays import to_numpy
from dualfit.errors import DataError, warn
from dualfit.graph.randomness import generator
from dualfit.graph.trees import Tree, leaves, refill

# Batches are joined up to these limits, so that a backend takes many steps a call.
MAX_JOINED, MAX_JOINED_VALUES = 256, 2**22
_ENDLESS = -1  # the cardinality of a tf.data.Dataset that repeats for ever


class NoBatchesError(DataError):
    """A source gave nothing."""


class Batches(NamedTuple):
    """Batches joined end to end. Each has `size` rows, but the last may have fewer."""

    first: int  # the first one's number in its epoch
    size: int
    x: Tree
    y: Tree = None
    sample_weight: Tree = None


class _Batch(NamedTuple):
    parts: tuple[Tree, ...]  # x, and perhaps y and sample_weight
    arrays: list[Any]  # their leaves
    rows: int
    form: object  # what batches must have in common to be joined


class Stream:
    """Reads a source an epoch at a time, as Keras does.

    An epoch is a pass over the source. With `steps`, it is that many batches, and the next epoch
    goes on from there. `seed` shuffles the batches of a PyDataset; other sources order their own.
    """

    def __init__(
        self,
        label: str,
        source: Any,
        steps: int | None = None,
        steps_label: str = "steps",
        seed: int | None = None,
    ) -> None:
        self.label, self.source, self.seed = label, source, seed
        self.steps, self.steps_label = steps, steps_label
        self._is_indexed = hasattr(source, "on_epoch_end")  # a PyDataset
        self.length = self._length()
        self._pass: Iterator[Any] | None = None
        self._taken = 0  # batches of this pass

    def _length(self) -> int | None:
        source = self.source
        if hasattr(source, "cardinality"):
            count = int(source.cardinality())
            is_endless, length = count == _ENDLESS, count if count >= 0 else None
        elif self._is_indexed:
            length = source.num_batches if hasattr(source, "num_batches") else len(source)
            is_endless = length is None
        else:
            try:
                return len(source)
            except TypeError:
                return None
        if is_endless and self.steps is None:
            raise DataError(
                f"{self.label} repeats for ever, so say how many batches to take with "
                f"{self.steps_label}=."
            )
        return length

    @property
    def epoch_steps(self) -> int | None:
        """How many batches an epoch has, if that is known."""
        return self.steps or self.length

    def peek(self) -> Batches:
        """Return the first batch, without using it up."""
        if self._is_indexed:
            found = [] if self.length == 0 else [self.source[0]]
        else:
            rest = self._pass or iter(self.source)
            found = list(itertools.islice(rest, 1))
            self._pass = itertools.chain(found, rest)
        if not found:
            raise self.empty_error()
        return _joined([self._read(found[0], 0)], 0)

    def empty_error(self) -> NoBatchesError:
        """Return the error for a source that gives nothing."""
        spent = isinstance(self.source, Iterator)
        return NoBatchesError(
            f"{self.label} gives no batches. "
            + (
                "A generator can be read only once: make a new one, let it loop for ever and pass "
                f"{self.steps_label}=, or use a PyDataset, a DataLoader or a tf.data.Dataset."
                if spent
                else "Check that it holds at least one whole batch."
            )
        )

    def rewind(self) -> None:
        """Let the next epoch begin a new pass."""
        self._pass, self._taken = None, 0

    def epoch(self, number: int = 0, singly: bool = False) -> Iterator[Batches]:
        """Yield an epoch's batches: as many at once as can be joined, unless `singly`."""
        waiting: list[_Batch] = []
        first = room = 0
        for place, given in enumerate(self._epoch(number)):
            batch = self._read(given, place)
            if waiting and (batch.form != waiting[0].form or batch.rows > waiting[0].rows):
                yield _joined(waiting, first)
                waiting = []
            if not waiting:
                values = sum(np.size(array) for array in batch.arrays)
                first, room = place, min(MAX_JOINED, MAX_JOINED_VALUES // values)
            waiting.append(batch)
            if singly or len(waiting) >= room or batch.rows < waiting[0].rows:
                yield _joined(waiting, first)
                waiting = []
        if waiting:
            yield _joined(waiting, first)

    def _epoch(self, number: int) -> Iterator[Any]:
        self._tell("on_epoch_begin")
        count = yield from self._take(number)
        if not count and self._taken:  # the last epoch ended just where its pass did
            self.rewind()
            count = yield from self._take(number)
        if self.steps and 0 < count < self.steps:
            warn(
                f"{self.label} ran out of data before {self.steps_label}={self.steps}, so an epoch "
                f"is cut short, as in Keras. Leave {self.steps_label} out, or repeat the data."
            )
        pass_goes_on = count == self.steps and self._taken != self.length
        if not pass_goes_on:
            self.rewind()
        self._tell("on_epoch_end")

    def _take(self, number: int) -> Generator[Any, None, int]:
        """Yield an epoch's share of the present pass, and return how many batches that was."""
        self._pass, before = self._pass or self._new_pass(number), self._taken
        for batch in itertools.islice(self._pass, self.steps):
            self._taken += 1
            yield batch
        return self._taken - before

    def _new_pass(self, number: int) -> Iterator[Any]:
        if not self._is_indexed:
            batches: Iterable[Any] = self.source
            return iter(batches)
        self.length = self._length()  # its own hooks may have changed that
        order: Iterable[int] = itertools.count() if self.length is None else range(self.length)
        if self.length and self.seed is not None:
            order = generator(self.seed, "batches", number).permutation(self.length).tolist()
        return (self.source[place] for place in order)

    def _tell(self, hook: str) -> None:
        method: Callable[[], None] | None = getattr(self.source, hook, None)
        if method:
            method()

    def _read(self, given: Any, number: int) -> _Batch:
        label = f"Batch {number} of {self.label}"
        given = given if isinstance(given, list | tuple) else (given,)
        if not 1 <= len(given) <= 3:
            raise DataError(
                f"{label} has {len(given)} parts; give x, (x, y) or (x, y, sample_weight). For "
                "several inputs, x is a tuple or a dict."
            )
        parts = tuple([_copied(label, part) for part in given])
        arrays = [array for array in leaves(parts) if array is not None]
        lengths = sorted({array.shape[0] if array.shape else 0 for array in arrays})
        if len(lengths) != 1 or not lengths[0] or not all(map(np.size, arrays)):
            shapes = [tuple(array.shape) for array in arrays]
            raise DataError(
                f"{label} has arrays of shapes {shapes}, but each needs an entry for each row of "
                "the batch. If these are single rows, batch them, as with dataset.batch(32)."
            )
        if any(map(frames.is_frame, arrays)):  # matched by their columns' names, so never joined
            return _Batch(parts, arrays, lengths[0], object())
        form = refill(parts, [a if a is None else (a.shape[1:], a.dtype) for a in leaves(parts)])
        return _Batch(parts, arrays, lengths[0], form)


def _copied(label: str, part: Any) -> Tree:
    """Return arrays of our own, since a source may write its next batch over this one."""
    if part is None or frames.is_frame(part):
        return part
    if isinstance(part, Mapping):
        return {key: _copied(label, value) for key, value in part.items()}
    if isinstance(part, list | tuple) and part and all(map(_is_array_or_group, part)):
        return [_copied(label, value) for value in part]
    return np.array(to_numpy(label, part))


def _is_array_or_group(value: Any) -> bool:
    return isinstance(value, Mapping) or len(getattr(value, "shape", ())) > 0


def _joined(batches: list[_Batch], first: int) -> Batches:
    parts = batches[0].parts
    if len(batches) > 1:
        columns = zip(*(leaves(batch.parts) for batch in batches), strict=True)
        parts = refill(parts, [None if own[0] is None else np.concatenate(own) for own in columns])
    return Batches(first, batches[0].rows, *parts)
