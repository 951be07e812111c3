"""Beginning a run for each of some models, on data that stays as it was."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dualfit.callbacks.base import Callback
from dualfit.training.learner import Learner
from dualfit.training.options import FitOptions
from dualfit.training.preparation import Preparation
from dualfit.training.run import Run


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
    with contextlib.ExitStack() as building:
        for learner in (learner for learner in learners if not learner.model.has_inputs):
            building.enter_context(learner.model.unbuilt_on_error())
        pairs = zip(learners, folds or [Fold()] * len(learners), strict=True)
        parts = [data.parts(learner, *fold) for learner, fold in pairs]
    each = zip(learners, parts, callbacks, strict=True)
    runs = [Run(learner, own_parts, options, hooks) for learner, own_parts, hooks in each]

    too_large = [p.examples for own in parts for p in own if p and p.examples.resident is None]
    arrays = [source.array for examples in too_large for source in examples.sources if guarded]
    locked = [array for array in arrays if array is not None and array.flags.writeable]
    try:
        for array in locked:
            array.flags.writeable = False
        yield runs
    finally:
        for array in locked:
            array.flags.writeable = True
