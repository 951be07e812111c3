"""From a fit's arguments to the checked rows that each model trains and validates on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dualfit.data import inputs, targets
from dualfit.data.arrays import Source, is_stream
from dualfit.data.examples import RESIDENT, Examples, Part, Target
from dualfit.errors import DataError, SettingError, warn
from dualfit.graph.checks import Array
from dualfit.graph.lowering import Feed
from dualfit.graph.shapes import known
from dualfit.losses.probabilistic import Crossentropy
from dualfit.training.learner import Learner
from dualfit.training.options import FitOptions
from dualfit.training.sources import Sources
from dualfit.training.tasks import Task


class Preparation:
    """The data of one call. Models that would read it alike share one checked copy.

    With `own_copy`, what the user does to the arrays afterwards does not reach it.
    """

    def __init__(self, x: Any, y: Any, options: FitOptions, own_copy: bool = False) -> None:
        self.x, self.y, self.options, self.own_copy = x, y, options, own_copy
        self._sources = Sources()
        self._shared: dict[object, tuple[Part, Part | None]] = {}
        self._resolved: set[Examples] = set()
        self._kept = 0  # values held, over all copies

    def whole(self, learner: Learner, training: bool) -> tuple[Part, Part | None]:
        """Return all of x and y, and any validation_data. This builds the model if need be."""
        learner.require("loss")
        x = self._sources.inputs(learner, "x", self.x)
        y = self._sources.targets(learner, "y", self.y)
        task = _task_for(learner, x, y, training)
        recipe = task.recipe
        checked = [(type(s.loss), s.shape, s.target_shape) for s in task.scored]
        key = (
            *x,
            *y,
            *task.input_shapes,
            recipe.scaling_key,
            *checked,
            recipe if recipe.lookups else None,
        )
        if key not in self._shared:
            self._shared[key] = self._check(learner, x, y, task)
        examples = self._shared[key][0].examples
        for head, scored, target in zip(task.heads, task.scored, examples.y, strict=True):
            for metric in head.metrics.values():
                metric.check(scored, target.binary)
        learner.note_target_shapes(examples.target_shapes)
        return self._shared[key]

    def _check(
        self, learner: Learner, x: list[Source], y: list[Source], task: Task
    ) -> tuple[Part, Part | None]:
        options = self.options
        self._kept += sum(source.rows * source.width for source in x)
        keep = not self._shared or self._kept < RESIDENT // 4
        examples = self._examples(x, y, task, keep)
        weights = _row_weights(learner, examples, options.sample_weight, options.class_weight)
        return Part(examples, None, weights), self.validation(learner, examples)

    def validation(self, learner: Learner, like: Examples) -> Part | None:
        """Return any arrays of validation_data, with the columns of the rows they are `like`."""
        given = self.options.validation_data
        if given is None or is_stream(given):
            return None
        val_x, val_y, val_weights = [*given, None, None][:3]
        x = self._sources.inputs(learner, "validation x", val_x, like.x)
        y = self._sources.targets(learner, "validation y", val_y, [own.source for own in like.y])
        held = self._examples(x, y, _task_for(learner, x, y, False), True)
        return Part(held, None, _row_weights(learner, held, val_weights))

    def _examples(self, x: list[Source], y: list[Source], task: Task, keep: bool) -> Examples:
        inputs.check_rows([*x, *y])
        each = zip(y, task.scored, task.recipe.targets, strict=True)
        wanted = [
            Target(source, scored.loss, scored.width, Feed(0, known(tensor.dims), tensor.dtype))
            for source, scored, tensor in each
        ]
        return Examples(x, wanted, task.recipe, keep, self.own_copy)

    def parts(
        self, learner: Learner, rows: Any = None, validation_rows: Any = None
    ) -> tuple[Part, Part | None]:
        """Return what a model trains on and what it validates on, after a fit's own checks."""
        learner.require("optimizer")
        whole, validation = self.whole(learner, True)
        examples, options = whole.examples, self.options
        self._check_trainable(learner.task_on(examples, True), examples)

        chosen = whole.rows if rows is None else _check_rows("rows", rows, len(whole))
        held: range | Array | None = None
        if validation_rows is not None:
            if options.validation_data is not None or options.validation_split:
                raise SettingError("validation_rows replaces validation_data and validation_split.")
            held = _check_rows("validation_rows", validation_rows, len(whole))
        elif options.validation_split:
            cut = math.floor(len(chosen) * (1 - options.validation_split))
            if not 0 < cut < len(chosen):
                raise DataError(
                    f"validation_split={options.validation_split} of {len(chosen)} rows leaves "
                    "none on one side; pass more rows or another share."
                )
            chosen, held = chosen[:cut], chosen[cut:]
        training = Part(examples, chosen, whole.weights)
        if held is not None:
            recipe = learner.task_on(examples, False).recipe
            if (
                recipe.scaling_key != examples.scaling_key
            ):  # the model reads x otherwise in training
                examples = self.whole(learner, False)[0].examples
            # Class weights are for training alone.
            validation = Part(
                examples, held, _row_weights(learner, examples, options.sample_weight)
            )
            for target in examples.y if options.validation_split else ():
                _warn_of_unseen_classes(target, training, validation)
        return training, validation

    def _check_trainable(self, task: Task, examples: Examples) -> None:
        recipe = task.recipe
        if not recipe.size:
            raise SettingError("The model has no weights to train; add a Dense layer.")
        if not any(parameter.variable.trainable for parameter in recipe.parameters):
            warn("Every layer is frozen, so this fit changes nothing. Set a layer's trainable.")
        elif not any(parameter.trainable for parameter in recipe.parameters):
            raise SettingError(
                "The loss has no gradient for any weight, so nothing could be learned. Ops such "
                "as argmax, comparisons and stop_gradient pass none."
            )
        if examples not in self._resolved:
            for feed in recipe.feeds:
                inputs.check_resolution(examples.x[feed.input], feed.scaling, feed.dtype)
            for target in examples.y:
                inputs.check_resolution(target.source, (), target.feed.dtype)
            self._resolved.add(examples)
        for slip in [*task.slips, *(target.slip for target in examples.y if target.slip)]:
            warn(slip)
        for target, output in zip(examples.y, recipe.outputs, strict=True):
            targets.warn_if_unreachable(target.low, target.high, target.loss, output)


def _task_for(learner: Learner, x: Sequence[Source], y: Sequence[Source], training: bool) -> Task:
    input_shapes = learner.derived.entry.settled_shapes(x)
    outputs = learner.output_shapes(input_shapes)
    shapes = [
        targets.target_shape(source, head.loss, outputs[head.output], head.has_own_code)
        for source, head in zip(y, learner.heads, strict=True)
    ]
    return learner.task(training, shapes, input_shapes)


def _row_weights(
    learner: Learner, examples: Examples, sample_weight: Any, class_weight: Any = None
) -> list[Array | None]:
    """Return the weights of the rows for each head. One array of them serves for all."""
    if sample_weight is None and class_weight is None:
        return [None] * len(examples.y)
    if not examples.y:
        raise SettingError(
            "The model's only loss is from add_loss, which takes no weights of rows."
        )
    if class_weight is not None and len(examples.y) > 1:
        raise SettingError("class_weight is for one output; give each its own sample_weight.")
    outputs = learner.outputs
    each = [sample_weight] * len(outputs.names)
    listed = isinstance(sample_weight, list | tuple) and len(sample_weight) == len(each)
    if isinstance(sample_weight, Mapping) or (listed and not any(map(np.isscalar, sample_weight))):
        each = outputs.arrange("sample_weight", sample_weight, optional=True)
    return [
        targets.row_weights(target.source, each[head.output], class_weight, _classes(target))
        for head, target in zip(learner.heads, examples.y, strict=True)
    ]


def _classes(target: Target) -> int:
    return max(2, target.classes) if isinstance(target.loss, Crossentropy) else 0


def _check_rows(label: str, rows: Any, count: int) -> Array:
    source = Source(label, rows)
    chosen = source.read(slice(None)).ravel()
    if chosen.dtype.kind == "b" and len(chosen) == count and chosen.any():
        return np.flatnonzero(chosen)
    numbers = source.flat and chosen.dtype.kind in "iu"
    if not numbers or chosen.min() < 0 or chosen.max() >= count:
        raise DataError(f"Each entry of {label} must list row numbers from 0 to {count - 1}.")
    return chosen.astype(np.intp)


def _warn_of_unseen_classes(target: Target, training: Part, validation: Part) -> None:
    def classes(part: Part) -> set[int]:
        found: set[int] = set()
        for start in range(0, len(part), 2**16):
            rows = part.locate(np.arange(start, min(start + 2**16, len(part))))
            found.update(np.unique(targets.labels(target.source.read(rows))).tolist())
        return found

    one_class_a_row = target.source.width in (1, target.classes) and len(target.feed.shape) < 2
    if not isinstance(target.loss, Crossentropy) or not one_class_a_row:
        return
    if unseen := sorted(classes(validation) - classes(training)):
        named = ", ".join(map(str, unseen[:10]))
        warn(
            f"validation_split holds out the last rows, and class {named} is only among them, so "
            "it is never trained on. Shuffle the rows before fit."
        )
