"""Opening pickles from release 0.1.0, which named its classes. Later ones carry a model file."""

import contextlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dualfit import optimizers
from dualfit.errors import FileError, require
from dualfit.graph.checks import Array
from dualfit.saving.checkpoint import Checkpoint

# The modules that classes are in today, by where they were.
_MOVED = {
    "dualfit.training.history": "dualfit.callbacks.history",
    "dualfit.tables.cells": "dualfit.tables.columns.values",
    "dualfit.tables.columns": "dualfit.tables.columns.plan",
    "dualfit.tables.linear": "dualfit.tables.fitting.least_squares",
}


class _Old:
    """Takes the attributes of an object whose class is gone."""


def load(path: Path, restore: Callable[[Checkpoint, Any, str], Any]) -> Any:
    """Return what a pickle or a file of `joblib.dump` holds, with each model in it restored."""
    import joblib.numpy_pickle  # here, to keep `import dualfit` quick

    models: list[Any] = []
    tables: list[Any] = []

    class OldModel(_Old):
        def __setstate__(self, attributes: dict[str, Any]) -> None:
            vars(self).update(attributes)
            models.append(self)

    class OldTableModel(_Old):
        def __setstate__(self, attributes: dict[str, Any]) -> None:
            vars(self).update(attributes)
            tables.append(self)

    class Unpickler(joblib.numpy_pickle.NumpyUnpickler):  # type: ignore[misc]
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == ("dualfit.model", "Sequential"):
                return OldModel
            if (module, name) == ("dualfit.training.learner", "State"):
                return type("State", (tuple,), {"__new__": lambda cls, *parts: parts})
            if module.startswith("dualfit.spec.") or module == "dualfit.training.metrics":
                return type(name, (_Old,), {})
            if (module, name) == ("dualfit.tables.model", "TableModel"):
                return OldTableModel
            return super().find_class(_MOVED.get(module, module), name)

    try:
        with path.open("rb") as file, _decompressed(file, path) as stream:
            found = Unpickler(str(path), stream, True).load()
    except OSError as error:
        raise FileError(f"Cannot open {str(path)!r}: {error.strerror or error}.") from error
    except (
        pickle.UnpicklingError,
        EOFError,
        LookupError,
        ValueError,
        AttributeError,
        ImportError,
    ) as error:
        raise FileError(f"{str(path)!r} cannot be unpickled ({error!r}); dump it again.") from None
    # Each is changed in place, so that whatever holds it has the restored model.
    restored = [
        restore(_as_version_1(old), vars(old)["_backend"], vars(old)["_device"]) for old in models
    ]
    for old, model in zip(models, restored, strict=True):
        model.history = old.history
        old.__class__, old.__dict__ = type(model), vars(model)
        old.learner.move_to(old)
    for old in tables:
        estimator = _as_estimator(dict(vars(old)))
        old.__class__, old.__dict__ = type(estimator), vars(estimator)
    return found


def _as_estimator(attributes: dict[str, Any]) -> Any:
    """Return the estimator for what was a TableModel, which kept its columns' styles apart."""
    network, plan, styles = (attributes.pop(name, {}) for name in ("network", "plan", "styles"))
    for column in plan.columns:
        column.style = styles.get(column.name, column.style)
    model = require("dualfit.tables.model", "tables").TableModel.of(network, plan, attributes)
    return require("dualfit.tables.estimators", "tables").estimator_of(model)


@contextlib.contextmanager
def _decompressed(file: Any, path: Path) -> Any:
    import joblib.numpy_pickle_utils as utilities

    with utilities._validate_fileobject_and_memmap(file, str(path)) as (stream, _):
        yield stream


def _serialize(value: Any) -> Any:
    if not isinstance(value, _Old):
        return list(value) if isinstance(value, tuple) else value
    config = {k: _serialize(v) for k, v in vars(value).items() if not k.startswith("_")}
    return {"class_name": type(value).__name__, "config": config}


def _config(model: Any) -> dict[str, Any]:
    own = vars(model)
    entries = [
        {"class_name": "Sequential", "config": _config(item)}
        if _is_model(item)
        else _serialize(item)
        for item in own["_layers"]
    ]
    settings = {"name": own["name"], "seed": own["seed"], "dtype": own["_dtype"]}
    return settings | {"input_shape": _serialize(own["_input_shape"]), "layers": entries}


def _is_model(item: Any) -> bool:
    return "_layers" in vars(item)


def _plain_layers(model: Any) -> list[Any]:
    items = vars(model)["_layers"]
    return [
        layer for item in items for layer in (_plain_layers(item) if _is_model(item) else [item])
    ]


def _weights(layer: Any) -> dict[str, Array]:
    own = vars(layer)
    if own.get("_adapted"):
        return dict(zip(("mean", "variance", "count"), own["_statistics"], strict=True))
    names = ["kernel", "bias"] if "units" in own else ["gamma"] * own.get("scale", 0)
    names += ["beta"] * own.get("center", 0) + ["moving_mean", "moving_variance"]
    return dict(zip(names, own["_values"], strict=False))


def _as_version_1(model: Any) -> Checkpoint:
    """Return the file that the model's own `save` would have written."""
    own = vars(model)
    tensors = {
        f"layers.{number}.{name}": values
        for number, layer in enumerate(_plain_layers(model))
        for name, values in _weights(layer).items()
    }
    values, step, epoch = own["_state"]
    optimizer = _serialize(own["optimizer"])
    size = sum(array.size for layer in _plain_layers(model) for array in vars(layer)["_values"])
    for place, name in enumerate(optimizers.get(optimizer).slots if optimizer else (), 1):
        fresh = values.shape[1:] != (size,) or len(values) <= place
        tensors[f"optimizer.{name}"] = np.zeros(size, own["_dtype"]) if fresh else values[place]
    metadata = {key: _serialize(own[key]) for key in ("loss", "columns", "target_columns")}
    metadata |= {"format_version": 1, "model": _config(model), "optimizer": optimizer}
    metadata |= {"metrics": list(map(_serialize, own["metrics"])), "step": step, "epoch": epoch}
    return Checkpoint(metadata, tensors)
