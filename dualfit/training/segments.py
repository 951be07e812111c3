"""Checked rows that come a stretch at a time: from a stream, or from arrays by steps_per_epoch."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualfit.data.examples import Part, batch_count
from dualfit.data.streams import Batches, Stream
from dualfit.errors import DataError, warn
from dualfit.graph.checks import Array
from dualfit.trainer import MAX_TRAINERS
from dualfit.training.learner import Learner
from dualfit.training.options import FitOptions
from dualfit.training.preparation import Preparation
from dualfit.training.shuffling import Shuffle


class Segment(NamedTuple):
    """Some batches of an epoch, in order. Only the last may have fewer than `batch` rows."""

    part: Part
    batch: int
    first: int = 0  # the first one's number in the epoch


class StreamSegments:
    """A stream's batches, each stretch of which passes the same checks as a fit's arrays."""

    def __init__(
        self, learner: Learner, stream: Stream, training: bool, class_weight: object = None
    ) -> None:
        self.learner, self.stream = learner, stream
        self.training, self.class_weight = training, class_weight
        self._shapes: set[object] = set()
        self._has_warned = False

    def sample(self) -> Part:
        """Check the first batch, which builds the model if need be, and return it."""
        batches = self.stream.peek()
        with reported_in(self.stream, batches):
            if not self.training:
                return self._part(batches)
            part, _ = self._preparation(batches).parts(self.learner)
        self._has_warned = any(target.slip for target in part.examples.y)
        return part

    def epoch(self, number: int = 0, singly: bool = False) -> Iterator[Segment]:
        """Yield an epoch's batches."""
        for batches in self.stream.epoch(number, singly):
            with reported_in(self.stream, batches):
                part = self._part(batches)
            yield Segment(part, batches.size, batches.first)

    def _preparation(self, batches: Batches) -> Preparation:
        options = FitOptions(class_weight=self.class_weight, sample_weight=batches.sample_weight)
        return Preparation(batches.x, batches.y, options)

    def _part(self, batches: Batches) -> Part:
        part, _ = self._preparation(batches).whole(self.learner, self.training)
        slips = [target.slip for target in part.examples.y if target.slip]
        if slips and self.training and not self._has_warned:
            self._has_warned = True
            warn(slips[0])
        shapes = tuple(source.shape for source in part.examples.x)
        if len(self._shapes) <= MAX_TRAINERS and shapes not in self._shapes:
            self._shapes.add(shapes)
            if len(self._shapes) > MAX_TRAINERS:
                warn(
                    f"The batches come in more than {MAX_TRAINERS} lengths, and each is compiled "
                    "anew, which is slow. Pad them to one length, or to a multiple of 32."
                )
        return part


class ArraySegments:
    """Checked arrays, read as a stream of their row numbers, so that an epoch is not one pass."""

    def __init__(self, learner: Learner, part: Part, options: FitOptions) -> None:
        source = _RowBatches(part, options.batch_size, learner if options.shuffle else None)
        self.part = part
        self.stream = Stream("x", source, options.steps_per_epoch, "steps_per_epoch")

    def epoch(self, number: int) -> Iterator[Segment]:
        """Yield an epoch's batches."""
        for first, size, rows, *_ in self.stream.epoch(number):
            yield Segment(Part(self.part.examples, rows, self.part.weights), size, first)


Segments = StreamSegments | ArraySegments


class _RowBatches:
    def __init__(self, part: Part, batch: int, shuffler: Learner | None) -> None:
        self.part, self.batch, self.shuffler = part, batch, shuffler

    def __len__(self) -> int:
        return batch_count(len(self.part), self.batch)

    def __iter__(self) -> Iterator[Array]:
        order = np.arange(len(self.part))
        if learner := self.shuffler:
            epochs = range(learner.epoch, learner.epoch + 1)
            order = Shuffle(learner.seed, len(order)).positions(epochs, 0, len(order))[0]
        rows = self.part.locate(order)
        return (rows[start : start + self.batch] for start in range(0, len(rows), self.batch))


def one_by_one(part: Part, batch: int) -> Iterator[Segment]:
    """Yield each batch of some rows as a segment of its own."""
    for number, start in enumerate(range(0, len(part), batch)):
        yield Segment(part.stretch(start, start + batch), batch, number)


@contextlib.contextmanager
def reported_in(stream: Stream, batches: Batches) -> Iterator[None]:
    """Say where in a stream an error about some rows arose."""
    try:
        yield
    except DataError as error:
        raise DataError(
            f"In the batches of {stream.label} from number {batches.first} on: {error}"
        ) from None
