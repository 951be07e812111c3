"""Finding a model's weights in one of Keras's files, in either of its two layouts."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from dualfit.errors import FileError
from dualfit.graph.checks import Array
from dualfit.graph.description import is_built_in, snake_case
from dualfit.graph.trees import leaves
from dualfit.graph.variables import Variable
from dualfit.layers import Bidirectional, Layer, MultiHeadAttention, Normalization
from dualfit.layers.recurrent import Recurrent
from dualfit.saving.hdf5 import Hdf5
from dualfit.saving.keras_files import KerasFile

LEAST_VARIANCE = 1e-14  # Keras's Normalization divides by at least 1e-7, even a constant column
Paths = dict[Variable, str]


def read_weights(
    file: KerasFile, model: Layer, by_name: bool = False, skip_mismatch: bool = False
) -> dict[Variable, Array]:
    """Return the values for a model's weights, having checked every shape first.

    With `by_name`, layers that the file does not name are left out.
    """
    arrays = file.arrays
    if arrays is None:
        raise FileError(f"{file.name} holds a model's config, but no weights; pass their file.")
    group = "model_weights" if "model_weights" in arrays else ""
    if stored := arrays.names(group, "layer_names"):
        paths = _by_layer(file, group, stored, model, by_name, skip_mismatch)
    elif by_name:
        raise FileError(f"{file.name} does not keep layers by name, so leave by_name out.")
    else:
        paths = dict(_by_attribute(arrays, model, "", set()))
    found = {}
    for layer in model.all_layers():
        for weight in (weight for weight in layer.own_weights if weight in paths):
            shape = arrays.shape(paths[weight]) if paths[weight] in arrays else None
            if shape == weight.shape:
                found[weight] = paths[weight]
            elif not skip_mismatch:
                raise FileError(
                    f"{layer.label} has a {weight.name} of shape {weight.shape}, for which "
                    f"{file.name} has {shape or 'nothing'}. Build the model that the file was "
                    "saved from, or pass skip_mismatch=True."
                )
    values = {weight: arrays.read(path) for weight, path in found.items()}
    for layer in model.all_layers():
        for weight in (weight for weight in layer.own_weights if weight in values):
            values[weight] = converted_values(layer, weight, values[weight], file.version.backend)
    return values


def converted_values(layer: Layer, weight: Variable, values: Array, backend: str = "") -> Array:
    """Return the values under which a layer computes as Keras's did."""
    if isinstance(layer, Normalization) and weight.name == "variance":
        return np.maximum(values, LEAST_VARIANCE, dtype=float)
    if backend == "theano" and weight.name == "kernel" and layer.type_name.startswith("Conv"):
        return np.flip(values, tuple(range(values.ndim - 2)))  # it turned its kernels round
    return values


def read_optimizer(file: KerasFile) -> list[Array]:
    """Return the values of the optimizer's variables, in Keras's order."""
    arrays = file.arrays
    assert arrays
    if "optimizer_weights" in arrays:
        names = arrays.names("optimizer_weights", "weight_names")
        return [arrays.read(f"optimizer_weights/{name}") for name in names]
    paths = (f"optimizer/vars/{number}" for number in itertools.count())
    return list(map(arrays.read, itertools.takewhile(arrays.__contains__, paths)))


# The older layout has a group for each of the model's own layers, which lists its weights.


def _by_layer(
    file: KerasFile, group: str, stored: list[str], model: Layer, by_name: bool, skip: bool
) -> Paths:
    arrays = file.arrays
    assert arrays

    def listed(name: str) -> list[str]:
        own = f"{group}/{name}".lstrip("/")
        names = arrays.names(own, "weight_names") if own in arrays else []
        return [f"{own}/{each}" for each in names]

    theirs = {name: paths for name in stored if (paths := listed(name))}
    ours = [layer for layer in model.sublayers if layer.weights]
    if by_name or {layer.name for layer in ours} == theirs.keys():
        pairs = [(layer, theirs[layer.name]) for layer in ours if layer.name in theirs]
    elif len(ours) == len(theirs):
        pairs = list(zip(ours, theirs.values(), strict=True))
    else:
        raise FileError(
            f"{file.name} has {len(theirs)} layers with weights, but the model has {len(ours)}. "
            "Build the model that it was saved from, or pass by_name=True."
        )
    found = dict(
        zip(_trainable_first(model.own_weights), listed("top_level_model_weights"), strict=False)
    )
    for layer, paths in pairs:
        if len(paths) == len(layer.weights):
            found |= _by_weight_name(layer, paths) or dict(
                zip(_trainable_first(layer.weights), paths, strict=True)
            )
        elif not skip:
            raise FileError(
                f"{layer.label} has {len(layer.weights)} weights, for which {file.name} has "
                f"{len(paths)}. Build the model that it was saved from, or pass skip_mismatch=True."
            )
    return found


def _trainable_first(weights: Sequence[Variable]) -> list[Variable]:
    return sorted(weights, key=lambda weight: not weight.trainable)


def _by_weight_name(model: Layer, paths: list[str]) -> Paths:
    """Match a nested model's weights by name, as their order depends on what was frozen."""
    named = {tuple(re.sub(r":\d+$", "", path).split("/")[-2:]): path for path in paths}
    found = {w: named.get((str(x.name), w.name)) for x in model.all_layers() for w in x.own_weights}
    is_whole = set(found.values()) == set(paths)
    return {weight: str(path) for weight, path in found.items()} if is_whole else {}


# The newer one follows the attributes that lead from the model to each layer.


def _by_attribute(
    arrays: Hdf5, layer: Layer, path: str, seen: set[Layer]
) -> Iterator[tuple[Variable, str]]:
    if layer in seen:
        return
    seen.add(layer)
    if isinstance(layer, MultiHeadAttention):
        for weight in layer.own_weights:
            part, _, kind = weight.name.partition("_")
            own = _either(arrays, path, f"{part}_dense", f"_{part}_dense")
            yield weight, f"{own}/vars/{int(kind == 'bias')}"
        return
    own = f"{path}cell/" if isinstance(layer, Recurrent) else path
    yield from ((weight, f"{own}vars/{n}") for n, weight in enumerate(layer.own_weights))
    for name, held in _attributes(layer):
        inner = _either(
            arrays, path, name, *(["_layer_checkpoint_dependencies"] * (name == "layers"))
        )
        yield from _within(arrays, held, inner, seen)


def _either(arrays: Hdf5, path: str, *names: str) -> str:
    """Return the path of a group that some versions had another name for."""
    return next((path + name for name in names if path + name in arrays), path + names[0])


def _attributes(layer: Layer) -> list[tuple[str, object]]:
    """List the attributes that hold a layer's own layers, in the order that Keras saves them."""
    if isinstance(layer, Bidirectional):
        return [("backward_layer", layer.backward_layer), ("forward_layer", layer.forward_layer)]
    found = dict(layer.settings if is_built_in(layer) else vars(layer))
    found = {
        k: v
        for k, v in found.items()
        if k[0] != "_" and any(isinstance(x, Layer) for x in leaves(v))
    }
    if not hasattr(layer, "layers"):
        return sorted(found.items())
    if getattr(layer, "graph", None) or layer.is_sequential:
        return [("layers", layer.layers), *sorted(found.items())]
    return sorted((found | {"layers": layer.layers}).items())


def _within(
    arrays: Hdf5, held: object, path: str, seen: set[Layer]
) -> Iterator[tuple[Variable, str]]:
    if isinstance(held, Layer):
        yield from _by_attribute(arrays, held, f"{path}/", seen)
    elif isinstance(held, list | tuple | dict):
        counts: collections.Counter[str] = collections.Counter()
        for item in held.values() if isinstance(held, dict) else held:
            stem = _class_name(item) if isinstance(item, Layer) else "container"
            name = f"{stem}_{counts[stem]}" if counts[stem] else stem
            counts[stem] += 1
            yield from _within(arrays, item, f"{path}/{name}", seen)


def _class_name(layer: Layer) -> str:
    return "functional" if layer.type_name == "Model" else snake_case(layer.type_name)
