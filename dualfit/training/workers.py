"""Spreading stacks of runs over other processes or machines, through joblib."""

import copyreg
import io
import pickle
from collections.abc import Sequence
from typing import Any

from dualfit.callbacks.base import Callback
from dualfit.display.progress import Bar
from dualfit.graph import clock
from dualfit.layers import Layer
from dualfit.training.fitting import Fold, prepared
from dualfit.training.learner import Learner
from dualfit.training.loop import shared_weights, stacks, train
from dualfit.training.options import FitOptions
from dualfit.training.run import Run


def spread(
    runs: list[Run], folds: list[Fold], x: Any, y: Any, options: FitOptions, n_jobs: int
) -> None:
    """Take some runs to their end in workers, and bring the results back."""
    import joblib  # here, to keep `import dualfit` quick

    shared_weights(runs)
    groups = stacks(runs)
    ways = -(-joblib.effective_n_jobs(n_jobs) // max(1, len(groups)))  # so that no worker idles
    jobs = [group[n::ways] for group in groups for n in range(min(ways, len(group)))]
    fold_of = dict(zip(runs, folds, strict=True))
    tasks = (
        joblib.delayed(_work)(
            _dumps(
                [(r.learner, r.hooks.callbacks, fold_of[r], r.journal.lines.label) for r in job]
            ),
            *(x, y, options),
        )
        for job in jobs
    )
    try:
        parallel = joblib.Parallel(n_jobs, return_as="generator")
    except ValueError:  # its multiprocessing backend gives results only all at once
        parallel = joblib.Parallel(n_jobs)
    with Bar(options.verbose) as bar:
        for number, (job, result) in enumerate(zip(jobs, parallel(tasks), strict=True), 1):
            for run, (learner, callbacks) in zip(job, pickle.loads(result), strict=True):
                _bring_home(run, learner, callbacks)
            bar.show(number, len(jobs), "stack")


def _dumps(value: object) -> bytes:
    """Pickle models as they are, not as their files: callbacks may hold or steer their layers."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: object) -> Any:
            if isinstance(item, Layer):
                return copyreg.__newobj__, (type(item),), item.__getstate__()  # type: ignore[attr-defined]
            return super().reducer_override(item)

    content = io.BytesIO()
    Pickler(content).dump(value)
    return content.getvalue()


def _work(job: bytes, x: Any, y: Any, options: FitOptions) -> bytes:
    learners, callbacks, folds, labels = zip(*pickle.loads(job), strict=True)
    with prepared(learners, x, y, options, callbacks, folds) as runs:
        for run, label in zip(runs, labels, strict=True):
            run.journal.lines.label = label
        train(runs, 0)
    return _dumps(list(zip(learners, callbacks, strict=True)))


def _bring_home(run: Run, fitted: Learner, callbacks: Sequence[Callback]) -> None:
    """Make a model and its callbacks what their copies became in a worker."""
    learner, model = run.learner, run.learner.model
    assert learner.optimizer and fitted.optimizer and fitted.model.history
    originals: dict[int, object] = {}
    for own, theirs in zip(model.all_layers(), fitted.model.all_layers(), strict=True):
        originals[id(theirs)] = own
        own.trainable = theirs.settings["trainable"]
    stamp = clock.tick()
    for weight, twin in zip(model.weights, fitted.model.weights, strict=True):
        weight.trainable = twin.trainable
        if not weight.is_statistic:
            weight.hold(twin.array, stamp)
        if (slots := fitted.optimizer.slots_of(twin)) is not None:
            learner.optimizer.set_slots(weight, slots)
    learner.optimizer.steer(fitted.optimizer.learning_rate)
    learner.optimizer.step_count, learner.epoch = fitted.optimizer.step_count, fitted.epoch
    run.journal.history = model.history = fitted.model.history
    for mine, others in zip(run.hooks.callbacks, callbacks, strict=True):
        state = {k: originals.get(id(v), v) for k, v in vars(others).items()}
        vars(mine).update(
            {k: v for k, v in state.items() if not callable(v) or isinstance(v, Layer)}
        )
