"""Beginning a run for each of some models, on data that stays as it was."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dualfit.callbacks.base import Callback
from dualfit.data.arrays import is_stream
from dualfit.data.examples import Part, batch_count
from dualfit.data.streams import Stream
from dualfit.errors import SettingError
from dualfit.training.evaluation import Evaluation, refuse_beside_stream
from dualfit.training.hooks import Hooks
from dualfit.training.learner import Learner
from dualfit.training.options import FitOptions
from dualfit.training.preparation import Preparation
from dualfit.training.run import Run
from dualfit.training.segments import ArraySegments, Segments, StreamSegments
from dualfit.training.stepwise import StepwiseRun


class Fold(NamedTuple):
    """Which rows a model trains on, and which it validates on. None leaves that to the fit."""

    rows: Any = None
    validation_rows: Any = None


@contextlib.contextmanager
def prepared(
    learners: Sequence[Learner],
    x: Any,
    y: Any,
    options: FitOptions,
    callbacks: Sequence[Sequence[Callback]],
    folds: Sequence[Fold] | None = None,
) -> Iterator[list[Run]]:
    """Check the data for every model, and only then yield a run for each.

    A fit trains on the data as it was at the start, whatever its callbacks do. So if they run the
    user's code, it works on a copy; or if that would be too large, makes the arrays read-only.
    """
    guarded = any(callback.runs_users_code() for own in callbacks for callback in own)
    data = Preparation(x, y, options, own_copy=guarded)
    if (len(learners) > 1 or folds) and (is_stream(x) or is_stream(options.validation_data)):
        raise SettingError(
            "Several models cannot read one source of batches together. Pass arrays (a "
            "numpy.memmap, if they are large), or call fit on each model."
        )
    with contextlib.ExitStack() as building:
        for learner in (learner for learner in learners if not learner.model.has_inputs):
            building.enter_context(learner.model.unbuilt_on_error())
        pairs = zip(learners, folds or [Fold()] * len(learners), strict=True)
        rows = [_rows(learner, data, fold) for learner, fold in pairs]
    each = zip(learners, rows, callbacks, strict=True)
    runs = [_run(learner, own_rows, options, hooks) for learner, own_rows, hooks in each]
    parts = [part for own in rows for part in own[:2] if isinstance(part, Part)]
    too_large = [part.examples for part in parts if part.examples.resident is None]
    arrays = [source.array for examples in too_large for source in examples.sources if guarded]
    locked = [array for array in arrays if array is not None and array.flags.writeable]
    try:
        for array in locked:
            array.flags.writeable = False
        yield runs
    finally:
        for array in locked:
            array.flags.writeable = True


class _Rows(NamedTuple):
    training: Part  # only a sample, if they come from a stream
    validation: Part | StreamSegments | None
    segments: Segments | None


def _rows(learner: Learner, data: Preparation, fold: Fold) -> _Rows:
    options, steps = data.options, data.options.steps_per_epoch
    validation: Part | StreamSegments | None = None
    segments: Segments | None = None
    if is_stream(data.x):
        split = options.validation_split or None
        refuse_beside_stream(y=data.y, sample_weight=options.sample_weight, validation_split=split)
        seed = learner.seed if options.shuffle else None
        stream = Stream("x", data.x, steps, "steps_per_epoch", seed)
        segments = StreamSegments(learner, stream, True, options.class_weight)
        training = segments.sample()
        validation = data.validation(learner, training.examples)
    else:
        training, validation = data.parts(learner, *fold)
        if steps and steps != batch_count(len(training), options.batch_size):
            segments = ArraySegments(learner, training, options)
    if is_stream(source := options.validation_data):
        stream = Stream("validation_data", source, options.validation_steps, "validation_steps")
        validation = StreamSegments(learner, stream, training=False)
        validation.sample()
    return _Rows(training, validation, segments)


def _run(learner: Learner, rows: _Rows, options: FitOptions, callbacks: Sequence[Callback]) -> Run:
    validation = None
    if rows.validation is not None:
        validation = Evaluation(
            learner, rows.validation, options.validation_batch_size, options.validation_steps
        )
    hooks = Hooks(learner, callbacks)
    validates_singly = validation and (validation.is_streamed or hooks.follow_validation)
    if rows.segments or validates_singly or (hooks and hooks.batch_intervals):
        return StepwiseRun(learner, rows.training, validation, options, hooks, rows.segments)
    return Run(learner, rows.training, validation, options, hooks)
