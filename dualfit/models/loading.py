"""Opening a saved model."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dualfit.errors import BackendError, DualfitError, FileError, SettingError, require
from dualfit.graph import checks, clock
from dualfit.graph.checks import Array, strict
from dualfit.graph.shapes import known
from dualfit.models.assembling import Assembler, column_names
from dualfit.models.model import Model
from dualfit.saving import checkpoint, migrations
from dualfit.saving.checkpoint import Checkpoint, weight_names
from dualfit.saving.files import PathLike, check_path
from dualfit.trainer import Backend, choose_backend
from dualfit.training.objective import Objective

_count = checks.whole(0, 2**53)
_DAMAGE = (DualfitError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


@strict
def load(
    path: PathLike,
    backend: Backend | None = None,
    *,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
) -> Any:
    """Open a saved model on any backend, ready to predict or to go on training.

    It also opens Keras's files, as `from_keras` does; only those can need `custom_objects`. A file
    from an estimator or from `dualfit fit` gives the fitted estimator. Without `compile`, the
    optimizer and the loss are left behind.
    """
    path, backend = check_path("path", path), choose_backend(backend)
    supplied, compile = checks.custom_objects(custom_objects), checks.flag("compile", compile)
    found = open_file(path, backend, supplied, compile)
    if isinstance(found, Model):
        return found
    estimators = require("dualfit.tables.estimators", "tables")
    with reported_as_damage(repr(str(path))):
        return estimators.estimator_of(found)


def open_file(path: Path, backend: Backend, supplied: dict[str, Any], compile: bool = True) -> Any:
    """Return the Model in a file; or for tables, the TableModel."""
    saved = checkpoint.read(path)
    if saved is None:
        from dualfit.porting.keras import files  # which builds on this package

        return files.read(path, None, supplied, compile, backend=backend)
    with reported_as_damage(repr(str(path))):
        saved = migrations.upgrade(saved)
        model = restore(saved, backend)
        model.ensure_inputs()
        if "table" not in saved.metadata:
            if not compile:
                model.learner.compile(None, None)
            return model
        table = require("dualfit.tables.model", "tables").TableModel
        return table.restore(saved, model)


def load_own(path: Path, backend: Backend | None) -> Model | None:
    """Return the network in one of dualfit's files; or None for a file of Keras's own."""
    saved = checkpoint.read(path)
    with reported_as_damage(repr(str(path))):
        return saved and restore(saved, backend)


def from_config(config: Any, backend: Backend | None) -> Model:
    """Build an untrained model from the result of `get_config`, in this release or an earlier."""
    try:
        return Assembler(migrations.upgrade_config(config), backend).model()
    except DualfitError:
        raise
    except _DAMAGE as error:
        raise SettingError(f"config is not a result of a model's get_config(): {error!r}") from None


def restore(saved: Checkpoint, backend: Backend | None) -> Model:
    """Rebuild a model from a checkpoint, which may be damaged: see `reported_as_damage`.

    Every weight must be in the file, so a small file cannot make a large model.
    """
    metadata, tensors = migrations.upgrade(saved)
    unused = {name: own for name, own in tensors.items() if name != checkpoint.TABLE_PLAN}

    def take(name: str) -> Array:
        if name not in unused:
            raise ValueError(f"it lacks the tensor {name}")
        return unused.pop(name)

    assembler = Assembler(metadata["model"], backend, take)
    model = assembler.model()
    optimizer = (
        None if metadata["optimizer"] is None else assembler.optimizer(metadata["optimizer"])
    )
    stamp = clock.tick()
    for number, layer in assembler.layers.items():
        weights = layer.own_weights
        names = [f"{number}.{name}" for name in weight_names(weight.name for weight in weights)]
        if all(w.is_statistic for w in weights) and not any(
            f"layers.{n}" in unused for n in names[:1]
        ):
            continue  # a Normalization that is not adapted yet
        for name, weight in zip(names, weights, strict=True):
            label = f"the tensor layers.{name} of {layer.label.lower()}"
            weight.hold(
                weight.checked(_typed(take(f"layers.{name}"), weight.dtype.name), label), stamp
            )
            if optimizer and f"optimizer.{name}" in unused:
                slots = _typed(take(f"optimizer.{name}"), weight.dtype.name)
                if slots.shape != (len(optimizer.slots), *weight.shape):
                    raise ValueError(f"the tensor optimizer.{name} does not fit its weight")
                optimizer.set_slots(weight, slots)

    objective = entry = metadata["objective"]
    if entry is not None:
        objective = Objective.of(
            assembler.tree(entry["loss"], assembler.loss),
            assembler.decoder.value(entry["loss_weights"]),
            assembler.tree(entry["metrics"], assembler.metric),
        )
    if unused:
        raise ValueError(f"nothing uses the tensor {min(unused)}")
    step = _count("step", metadata["step"])
    if optimizer:
        optimizer.step_count = step
    model.learner.compile(optimizer, objective)
    _restore_notes(model, metadata)
    return model


def _typed(values: Array, dtype: str) -> Array:
    if values.dtype != dtype or not np.isfinite(values).all():
        raise ValueError(f"a tensor does not hold finite {dtype} numbers")
    return values


def _restore_notes(model: Model, metadata: dict[str, Any]) -> None:
    """Restore what the model had learned of its data."""
    learner = model.learner
    learner.epoch = _count("epoch", metadata["epoch"])
    for place, names in metadata["columns"].items():
        learner.columns.inputs[int(place)] = column_names(names)
        if len(names) != math.prod(known(model.inputs[int(place)].dims)):
            raise ValueError("its column names do not fit the model")
    for place, names in metadata["target_columns"].items():
        learner.columns.targets[int(place)] = column_names(names)
    if metadata["target_shapes"] is not None:
        learner.target_shapes = tuple(
            checks.open_shape("A shape", s) for s in metadata["target_shapes"]
        )


@contextlib.contextmanager
def reported_as_damage(name: str) -> Iterator[None]:
    """Report whatever is wrong with a checkpoint's contents as a fault of its file."""
    try:
        yield
    except (BackendError, FileError):
        raise
    except (*_DAMAGE, RecursionError, StopIteration) as error:
        cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else str(error)
        raise FileError(
            f"{name} is inconsistent, so save it again: {cause.rstrip('.')[:400]}."
        ) from None
