"""Taking a model apart into JSON and arrays, and putting it together again."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dualfit import losses, optimizers
from dualfit.data.inputs import known_columns
from dualfit.errors import BackendError, DualfitError, FileError, SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.description import resolve, serialize
from dualfit.graph.network import MAX_LAYERS
from dualfit.layers.base import Input, Layer
from dualfit.layers.normalization import Normalization
from dualfit.metrics import base as metrics
from dualfit.saving.checkpoint import Checkpoint
from dualfit.trainer import Backend
from dualfit.training.learner import Learner, State

M = TypeVar("M", bound=Learner)

MAX_NESTING = 16
_STATISTICS = ("mean", "variance", "count")


def describe(model: Learner) -> dict[str, Any]:
    """Return a model's layers and settings, without its weights or what compile gave it."""
    return {
        "name": model.name,
        "seed": model.seed,
        "dtype": model.dtype,
        "input_shape": serialize(model._input_shape),
        "layers": [
            serialize(item)
            if isinstance(item, Layer)
            else {"class_name": "Sequential", "config": describe(item)}
            for item in model.layers
        ],
    }


def assemble(
    kind: type[M],
    config: Any,
    backend: Backend | None,
    fill: Callable[[Layer], None] = lambda layer: None,
    depth: int = 0,
) -> M:
    """Build a model from `describe`'s result. `fill` sees each layer before any weight is drawn."""
    keys = {"name", "seed", "dtype", "input_shape", "layers"}
    if not isinstance(config, dict) or config.keys() != keys or type(config["layers"]) is not list:
        raise checks.refuse("config", "a result of a dualfit model's get_config()", config)
    if depth > MAX_NESTING or len(config["layers"]) > MAX_LAYERS:
        raise SettingError(f"A model can have {MAX_LAYERS:,} layers, nested {MAX_NESTING} deep.")
    items: list[Any] = [Input(config["input_shape"])] if config["input_shape"] else []
    for entry in config["layers"]:
        if isinstance(entry, dict) and entry.get("class_name") == "Sequential":
            items.append(assemble(kind, entry.get("config"), backend, fill, depth + 1))
        else:
            items.append(resolve(Layer, "A layer", entry))
            fill(items[-1])
    seed = checks.index("seed", config["seed"])
    return kind(items, name=config["name"], backend=backend, seed=seed, dtype=config["dtype"])


def record(model: Learner) -> Checkpoint:
    """Return everything that a model needs to carry on as if it had never been saved."""
    state = model.state
    tensors: dict[str, Array] = {}
    for number, layer in enumerate(model.flat_layers()):
        named = zip((spec.name for spec in layer.weight_specs(1)), layer._values, strict=True)
        if isinstance(layer, Normalization) and layer._adapted:
            named = zip(_STATISTICS, layer._statistics, strict=True)
        tensors |= {f"layers.{number}.{name}": value for name, value in named}
    slots = zip(model.optimizer.slots if model.optimizer else (), state.values[1:], strict=True)
    tensors |= {f"optimizer.{name}": values for name, values in slots}
    metadata = {
        "model": describe(model),
        "optimizer": serialize(model.optimizer),
        "loss": serialize(model.loss),
        "metrics": [serialize(metric) for metric in model.metrics],
        "step": state.step,
        "epoch": state.epoch,
        "columns": serialize(known_columns(model)),
        "target_columns": serialize(model.target_columns),
    }
    return Checkpoint(metadata, tensors)


def restore(kind: type[M], checkpoint: Checkpoint, backend: Backend | None) -> M:
    """Rebuild a model from a checkpoint, which may be damaged in any way. See `blaming`.

    Every weight must be in the file, so a small file cannot make a large model.
    """
    metadata, unused = checkpoint.metadata, dict(checkpoint.tensors)
    numbers = itertools.count()

    def take(name: str, dtype: str) -> Array:
        if name not in unused:
            raise ValueError(f"it lacks the tensor {name}")
        values = unused.pop(name)
        if values.dtype != dtype or not np.isfinite(values).all():
            raise ValueError(f"the tensor {name} does not hold finite {dtype} numbers")
        return values

    def fill(layer: Layer) -> None:
        number, dtype = next(numbers), metadata["model"]["dtype"]
        if number == MAX_LAYERS:
            raise ValueError(f"it has more than {MAX_LAYERS:,} layers")
        layer._values = tuple(
            take(f"layers.{number}.{s.name}", dtype) for s in layer.weight_specs(1)
        )
        if isinstance(layer, Normalization) and f"layers.{number}.mean" in unused:
            kinds = zip(_STATISTICS, ("float64", "float64", "int64"), strict=True)
            layer._assign([take(f"layers.{number}.{name}", dtype) for name, dtype in kinds])

    model = assemble(kind, metadata["model"], backend, fill)
    model._set_training(
        None if metadata["optimizer"] is None else optimizers.get(metadata["optimizer"]),
        None if metadata["loss"] is None else losses.get(metadata["loss"]),
        metrics.get_all(metadata["metrics"]),
    )
    names = model.optimizer.slots if model.optimizer else ()
    values = np.stack(
        [model.state.values[0], *(take(f"optimizer.{n}", model.dtype) for n in names)]
    )
    if unused:
        raise ValueError(f"nothing uses the tensor {min(unused)}")
    counter = checks.whole(0, 2**53)
    model.state = State(
        values, counter("step", metadata["step"]), counter("epoch", metadata["epoch"])
    )
    columns = _names(metadata["columns"], model.network.inputs)
    model._note_columns(columns, _names(metadata["target_columns"], None))
    return model


def _names(names: Any, count: int | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    texts = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not texts or count not in (None, len(names)):
        raise ValueError("its column names do not fit the model")
    return tuple(names)


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Report whatever is wrong with a checkpoint's contents as a fault of its file."""
    try:
        yield
    except (BackendError, FileError):
        raise
    except (
        DualfitError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
    ) as error:
        cause = f"it lacks the entry {error}" if isinstance(error, KeyError) else str(error)
        raise FileError(
            f"{str(path)!r} is inconsistent, so save it again: {cause.rstrip('.')[:400]}."
        ) from None
