"""Fitting many models at once: as stacks, and across processes or machines."""

import copy
from collections.abc import Sequence
from typing import Any

from dualfit.callbacks.base import Callback, check_callbacks
from dualfit.callbacks.history import History
from dualfit.display.progress import Bar
from dualfit.errors import SettingError, warn
from dualfit.graph import checks
from dualfit.training.learner import Learner
from dualfit.training.loop import stacks, train
from dualfit.training.options import FitOptions
from dualfit.training.preparation import Preparation
from dualfit.training.run import Run


def fit_many(
    models: Sequence[Learner],
    x: Any,
    y: Any,
    *,
    callbacks: Any = None,
    rows: Sequence[Any] | None = None,
    validation_rows: Sequence[Any] | None = None,
    n_jobs: int | None = None,
    **fit_arguments: Any,
) -> list[History]:
    """Fit each model as `fit` would, but sooner. Return a History for each.

    Models that differ only in seed, learning rate, weight decay or rows train together as a stack.
    `rows` and `validation_rows` list, for each model, the row numbers of its fold. `callbacks` is
    one list, copied for each model, or a list for each. A model that diverges gets a warning and
    `history.error`; the others carry on. `n_jobs` spreads the stacks through joblib.
    """
    if not isinstance(models, list | tuple) or not all(isinstance(m, Learner) for m in models):
        raise checks.refuse("models", "a list of dualfit models", models)
    layers = [layer for model in models for layer in model.flat_layers()]
    if len(set(layers)) < len(layers):
        raise SettingError("models holds a model twice, or one inside another; pass copies.")
    if n_jobs is not None and (type(n_jobs) is not int or n_jobs == 0):
        raise checks.refuse("n_jobs", "a number of workers, or -1 for all", n_jobs)
    options = FitOptions(**fit_arguments)
    folds = list(
        zip(
            _each("rows", rows, models),
            _each("validation_rows", validation_rows, models),
            strict=True,
        )
    )
    runs = prepare(models, x, y, options, callbacks_for_each(callbacks, len(models)), folds)
    if n_jobs in (None, 1):
        train(runs, options.verbose)
    else:
        _spread(runs, folds, x, y, options, n_jobs)
    for number, run in enumerate(runs):
        if run.history.error:
            warn(f"models[{number}] stopped early. {run.history.error}")
    return [run.history for run in runs]


def prepare(
    models: Sequence[Learner],
    x: Any,
    y: Any,
    options: FitOptions,
    callbacks: Sequence[Sequence[Callback]],
    folds: Sequence[tuple[Any, Any]] | None = None,
) -> list[Run]:
    """Check the data for every model, and only then begin a run for each."""
    data = Preparation(x, y, options)
    pairs = zip(models, folds or [(None, None)] * len(models), strict=True)
    parts = [data.parts(model, *fold) for model, fold in pairs]
    runs = [Run(m, p, options, c) for m, p, c in zip(models, parts, callbacks, strict=True)]
    for number, run in enumerate(runs):
        run.label = f"Model {number}: "
    return runs


def callbacks_for_each(callbacks: Any, count: int) -> list[list[Callback]]:
    """Return a list of callbacks for each of some models."""
    if isinstance(callbacks, list | tuple) and callbacks and isinstance(callbacks[0], list | tuple):
        lists = [check_callbacks(own) for own in _each("callbacks", callbacks, range(count))]
    else:
        lists = [check_callbacks(callbacks)] * count
    flat = [callback for own in lists for callback in own]
    paths = [str(c.filepath) for c in flat if hasattr(c, "filepath")]
    if len(set(paths)) < len(paths):
        raise SettingError(
            "Several models would write to one file. Pass a list of callbacks for each model, "
            "with a path of its own."
        )
    shared = len(set(map(id, flat))) < len(flat)
    return [[copy.copy(c) for c in own] for own in lists] if shared else lists


def _each(label: str, values: Any, models: Sequence[object]) -> Sequence[Any]:
    if values is None:
        return [None] * len(models)
    if not hasattr(values, "__len__") or len(values) != len(models):
        raise checks.refuse(label, f"a list with an entry for each of {len(models)} models", values)
    return list(values)


def _spread(
    runs: list[Run], folds: list[tuple[Any, Any]], x: Any, y: Any, options: FitOptions, n_jobs: int
) -> None:
    import joblib  # here, to keep `import dualfit` quick

    groups = stacks(runs)
    ways = -(-joblib.effective_n_jobs(n_jobs) // max(1, len(groups)))  # so that no worker idles
    jobs = [group[n::ways] for group in groups for n in range(min(ways, len(group)))]
    fold_of = dict(zip(runs, folds, strict=True))
    tasks = (
        joblib.delayed(_work)(
            [(r.model, r.callbacks, fold_of[r], r.label) for r in job], x, y, options
        )
        for job in jobs
    )
    with Bar(options.verbose) as bar:
        results = joblib.Parallel(n_jobs, return_as="generator")(tasks)
        for number, (job, result) in enumerate(zip(jobs, results, strict=True), 1):
            for run, (model, callbacks) in zip(job, result, strict=True):
                _bring_home(run, model, callbacks)
            bar.show(number, len(jobs), "stack")


def _work(job: list[Any], x: Any, y: Any, options: FitOptions) -> list[tuple[Learner, Any]]:
    models, callbacks, folds, labels = zip(*job, strict=True)
    runs = prepare(models, x, y, options, callbacks, folds)
    for run, label in zip(runs, labels, strict=True):
        run.label = label
    train(runs, 0)
    return list(zip(models, callbacks, strict=True))


def _bring_home(run: Run, fitted: Learner, callbacks: Sequence[Callback]) -> None:
    """Make a model and its callbacks what their copies became in a worker."""
    model = run.model
    assert model.optimizer and fitted.optimizer and fitted.history
    for own, theirs in zip(model.flat_layers(), fitted.flat_layers(), strict=True):
        own.trainable = theirs.trainable
    model.optimizer.steer(fitted.optimizer.learning_rate)
    model.state = fitted.state._replace(values=fitted.state.values.copy())
    run.history = model.history = fitted.history
    for mine, others in zip(run.callbacks, callbacks, strict=True):
        vars(mine).update(vars(others), model=model)
