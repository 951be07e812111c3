"""Fitting many models at once: as stacks, and across processes or machines."""

import collections
import contextlib
import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dualfit.callbacks.base import Callback, check_callbacks
from dualfit.callbacks.history import History
from dualfit.errors import SettingError, warn
from dualfit.graph import checks
from dualfit.training import workers
from dualfit.training.fitting import Fold, prepared
from dualfit.training.learner import Learner
from dualfit.training.loop import train
from dualfit.training.options import FitOptions

if TYPE_CHECKING:
    from dualfit.models.model import Model


def fit_many(
    models: "Sequence[Model]",
    x: Any,
    y: Any = None,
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
    Models may share layers that training does not change, such as frozen ones.
    """
    listed = isinstance(models, list | tuple)
    if not listed or not all(isinstance(getattr(m, "learner", None), Learner) for m in models):
        raise checks.refuse("models", "a list of dualfit models", models)
    if len(set(models)) < len(models):
        raise SettingError("models holds a model twice; pass copies.")
    if n_jobs is not None and (type(n_jobs) is not int or n_jobs == 0):
        raise checks.refuse("n_jobs", "a number of workers, or -1 for all", n_jobs)
    options = FitOptions(**fit_arguments)
    each = (_each("rows", rows, models), _each("validation_rows", validation_rows, models))
    folds = list(map(Fold, *each))
    hooks = callbacks_for_each(callbacks, models)
    with prepared([model.learner for model in models], x, y, options, hooks, folds) as runs:
        for number, run in enumerate(runs):
            run.journal.lines.label = f"Model {number}: "
        if n_jobs is None or n_jobs == 1:
            train(runs, options.verbose)
        else:
            workers.spread(runs, folds, x, y, options, n_jobs)
    histories = [run.journal.history for run in runs]
    for number, history in enumerate(histories):
        if history.error:
            warn(f"models[{number}] stopped early. {history.error}")
    return histories


def callbacks_for_each(callbacks: Any, models: "Sequence[Model]") -> list[list[Callback]]:
    """Return a list of callbacks for each model. Any that several would share is copied."""
    if isinstance(callbacks, list | tuple) and callbacks and isinstance(callbacks[0], list | tuple):
        lists = [check_callbacks(own) for own in _each("callbacks", callbacks, models)]
    else:
        lists = [check_callbacks(callbacks)] * len(models)
    flat = [callback for own in lists for callback in own]
    paths = [str(c.filepath) for c in flat if hasattr(c, "filepath")]
    if len(set(paths)) < len(paths):
        raise SettingError(
            "Several models would write to one file. Pass a list of callbacks for each model, "
            "with a path of its own."
        )
    uses = collections.Counter(map(id, flat))
    if len(uses) == len(flat):
        return lists
    # What a callback holds of the models must stay theirs.
    kept = {id(part): part for model in models for part in (*model.all_layers(), *model.weights)}
    kept |= {id(model.optimizer): model.optimizer for model in models}
    return [[_copy(c, dict(kept)) if uses[id(c)] > 1 else c for c in own] for own in lists]


def _copy(callback: Callback, memo: dict[int, Any]) -> Callback:
    """Copy a callback with its state. Its functions, and what cannot be copied, stay shared."""
    twin = memo[id(callback)] = copy.copy(callback)
    for name, value in vars(callback).items():
        own_method = getattr(value, "__self__", None) is callback
        if name != "model" and (own_method or not callable(value)):
            with contextlib.suppress(TypeError):  # such as an open file or a lock
                vars(twin)[name] = copy.deepcopy(value, memo)
    return twin


def _each(label: str, values: Any, models: Sequence[object]) -> Sequence[Any]:
    if values is None:
        return [None] * len(models)
    if not hasattr(values, "__len__") or len(values) != len(models):
        raise checks.refuse(label, f"a list with an entry for each of {len(models)} models", values)
    return list(values)
