"""Evaluating and predicting as users ask for them: on arrays or streams, with callbacks."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dualfit.callbacks.base import Logs
from dualfit.data.arrays import is_stream
from dualfit.data.examples import Part, batch_count
from dualfit.data.streams import Stream
from dualfit.display.progress import Bar, Verbose
from dualfit.errors import DataError, SettingError
from dualfit.graph.checks import Array
from dualfit.training import inference
from dualfit.training.hooks import Hooks
from dualfit.training.learner import Learner
from dualfit.training.options import FitOptions
from dualfit.training.preparation import Preparation
from dualfit.training.scoring import Scores, score
from dualfit.training.segments import Segment, StreamSegments, one_by_one, reported_in
from dualfit.training.sources import Sources


class Evaluation:
    """The rows that a model is scored on: those of `evaluate`, or a fit's validation rows."""

    def __init__(
        self, learner: Learner, rows: Part | StreamSegments, batch: int, steps: int | None = None
    ) -> None:
        if steps and isinstance(rows, Part):
            rows = rows.stretch(0, steps * batch)
        self.learner, self.rows, self.batch = learner, rows, batch

    @property
    def is_streamed(self) -> bool:
        """Whether each scoring reads its rows anew."""
        return not isinstance(self.rows, Part)

    @property
    def row_count(self) -> int:
        """How many rows it holds ready."""
        return len(self.rows) if isinstance(self.rows, Part) else 0

    def scores(self, weights: Array, draw: int = 0) -> dict[str, Array]:
        """Return the losses and the metrics for each line of (members, size) weights."""
        if not isinstance(self.rows, Part):
            return self._add_up(Scores(self.learner, weights, draw=draw), self._segments(False))
        task = self.learner.task_on(self.rows.examples, False)
        return score(self.learner, task, weights, self.rows, self.batch, draw=draw)

    def run(self, hooks: Hooks, draw: int = 0) -> dict[str, Array]:
        """Score the model as it stands, calling back as Keras's `evaluate` does."""
        self.learner.model.stop_evaluating = False
        hooks.call("on_test_begin", {})
        weights = self.learner.weights()
        if hooks.has("on_test_batch_begin", "on_test_batch_end"):
            scores = Scores(self.learner, weights, draw=draw)
            for segment in self._segments(True):
                hooks.call("on_test_batch_begin", segment.first, {})
                found = self._add_up(scores, [segment])
                hooks.call("on_test_batch_end", segment.first, self.logs(found))
                if self.learner.model.stop_evaluating:
                    break
        else:
            found = self.scores(weights, draw)
        if hooks:
            hooks.call("on_test_end", self.logs(found))
        return found

    def logs(self, scores: dict[str, Array]) -> Logs:
        """Return one member's scores as plain numbers, in Keras's order."""
        return {name: scores[name][0].tolist() for name in self.learner.log_names}

    def _segments(self, singly: bool) -> Iterator[Segment]:
        if isinstance(self.rows, Part):
            yield from one_by_one(self.rows, self.batch)
            return
        is_empty = True
        try:
            for segment in self.rows.epoch(singly=singly):
                is_empty = False
                yield segment
        finally:
            self.rows.stream.rewind()
        if is_empty:
            raise self.rows.stream.empty_error()

    def _add_up(self, scores: Scores, segments: Iterable[Segment]) -> dict[str, Array]:
        for part, batch, _ in segments:
            scores.add(self.learner.task_on(part.examples, False), part, batch)
        return scores.results()


def refuse_beside_stream(**arguments: Any) -> None:
    """Refuse the arguments that a source of batches leaves no room for."""
    for name, value in arguments.items():
        if value is not None:
            cure = "Let each batch be (x, y) or (x, y, sample_weight)"
            if name == "validation_split":
                cure = "Pass a second source as validation_data"
            raise SettingError(f"x gives batches, so there can be no {name} beside it. {cure}.")


def evaluate(
    learner: Learner, x: Any, y: Any, options: FitOptions, steps: int | None, hooks: Hooks
) -> Logs:
    """Return a model's loss and metrics."""
    rows: Part | StreamSegments
    with learner.model.unbuilt_on_error():
        if is_stream(x):
            refuse_beside_stream(y=y, sample_weight=options.sample_weight)
            rows = StreamSegments(learner, Stream("x", x, steps), training=False)
            first, count = rows.sample(), rows.stream.epoch_steps
        else:
            rows = first = Preparation(x, y, options).whole(learner, training=False)[0]
            count = _steps_of(len(rows), options.batch_size, steps)
    draw = inference.next_draw(learner, learner.task_on(first.examples, False).recipe)
    hooks.introduce({"verbose": options.verbose, "epochs": 1, "steps": count})
    evaluation = Evaluation(learner, rows, options.batch_size, steps)
    return evaluation.logs(evaluation.run(hooks, draw))


def predict(
    learner: Learner, x: Any, batch: int, verbose: Verbose, steps: int | None, hooks: Hooks
) -> list[Array]:
    """Return each of a model's outputs."""
    stream = Stream("x", x, steps) if is_stream(x) else None
    if stream:
        count = stream.epoch_steps
    else:
        count = _steps_of(Sources().inputs(learner, "x", x)[0].rows, batch, steps)
    hooks.introduce({"verbose": verbose, "epochs": 1, "steps": count})
    learner.model.stop_predicting = False
    hooks.call("on_predict_begin", {})
    if stream:
        outputs = _predict_stream(learner, stream, verbose, hooks)
    else:
        outputs = inference.predict(learner, x, batch, verbose, False, steps=steps).outputs
        outputs = _report_batches(learner, outputs, 0, batch, hooks)
    hooks.call("on_predict_end", {})
    return outputs


def _steps_of(rows: int, batch: int, steps: int | None) -> int:
    return batch_count(min(rows, steps * batch) if steps else rows, batch)


def _predict_stream(
    learner: Learner, stream: Stream, verbose: Verbose, hooks: Hooks
) -> list[Array]:
    found = []
    with Bar(verbose) as bar:
        for batches in stream.epoch():
            with reported_in(stream, batches):
                outputs = inference.predict(learner, batches.x, batches.size, 0, False).outputs
            found.append(_report_batches(learner, outputs, batches.first, batches.size, hooks))
            if learner.model.stop_predicting:
                break
            done = batches.first + batch_count(len(found[-1][0]), batches.size)
            bar.show(done, stream.epoch_steps or done, "batch")
    if not found:
        raise stream.empty_error()
    each_output = list(zip(*found, strict=True))
    for pieces in each_output:
        if len(shapes := {piece.shape[1:] for piece in pieces}) > 1:
            raise DataError(
                f"The batches give rows of several shapes, such as {sorted(shapes)[:2]}, which no "
                "one array holds. Pad them to one length, or call predict on each batch."
            )
    return [np.concatenate(pieces) for pieces in each_output]


def _report_batches(
    learner: Learner, outputs: list[Array], first: int, batch: int, hooks: Hooks
) -> list[Array]:
    """Call back for each batch of some outputs. Return them as far as a callback lets it go on."""
    if not hooks.has("on_predict_batch_begin", "on_predict_batch_end"):
        return outputs
    for number, start in enumerate(range(0, len(outputs[0]), batch), first):
        own = learner.outputs.grouped([values[start : start + batch] for values in outputs])
        hooks.call("on_predict_batch_begin", number, {})
        hooks.call("on_predict_batch_end", number, {"outputs": own})
        if learner.model.stop_predicting:
            return [values[: start + batch] for values in outputs]
    return outputs
