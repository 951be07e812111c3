"""Making a model like another, with weights of its own."""

import copy
import json
from collections.abc import Callable
from typing import Any

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.shapes import row_shape
from dualfit.graph.tensors import Node
from dualfit.graph.trees import Tree, leaves, refill
from dualfit.layers import Input, Layer
from dualfit.models.model import Model
from dualfit.models.ownership import Ownership
from dualfit.models.sequential import Sequential
from dualfit.trainer import Backend
from dualfit.training.learner import Learner


@checks.strict
def clone_model(
    model: Model, input_tensors: Tree = None, clone_function: Callable[[Layer], Layer] | None = None
) -> Any:
    """Return a model of the same layers, not compiled, with a new seed and newly drawn weights.

    A Normalization keeps its statistics. `clone_function` takes each layer and returns the one to
    use in its place, and `input_tensors` replace the inputs; both need a model that has a graph.
    """
    if not isinstance(model, Model):
        raise checks.refuse("model", "a dualfit model", model)
    twin = _started_afresh(copy.deepcopy(model))
    if input_tensors is None and clone_function is None:
        return twin
    if model.graph is None and not model.is_sequential:
        raise SettingError(
            f"{type(model).__name__}'s own call connects its layers, so it can be cloned "
            "only whole; leave out input_tensors and clone_function."
        )
    copies = dict(zip(model.layers, twin.layers, strict=True))
    if clone_function:
        copies = {layer: clone_function(layer) for layer in model.layers if not layer.is_input}
    return _connected(model, copies, input_tensors)


def _started_afresh(twin: Model) -> Model:
    for weight in twin.weights:
        if not weight.is_statistic:
            weight.undraw()
    for layer in twin.all_layers():
        if isinstance(layer, Model):
            chosen = layer.ownership.dtype_is_chosen
            layer.ownership = Ownership(None, layer.ownership.dtype)
            layer.ownership.dtype_is_chosen = chosen
            layer.learner = Learner(layer, layer.ownership.seed, layer.learner.placement)
            layer.history = None
    twin.take_ownership()
    return twin


def _connected(model: Model, layers: dict[Layer, Layer], inputs: Tree) -> Model:
    placement = model.learner.placement
    settings: dict[str, Any] = {"name": model.name, "dtype": model.dtype}
    settings |= {"backend": placement.backend, "device": placement.device}
    starts = leaves(inputs) if inputs is not None else []
    if inputs is None and model.has_inputs:
        pairs = zip(model.inputs, model.ends()[0].names, strict=True)
        starts = [Input(row_shape(x.dims), dtype=x.dtype, name=name) for x, name in pairs]
    if model.is_sequential:
        return Sequential([*starts, *(layers[layer] for layer in model.layers)], **settings)
    if len(starts) != len(model.inputs):
        raise checks.refuse("input_tensors", f"{len(model.inputs)} results of Input", inputs)

    def apply(node: Node, args: tuple[Tree, ...], kwargs: dict[str, Tree]) -> Tree:
        return layers.get(node.operation, node.operation)(*args, **kwargs)

    assert model.graph
    inputs = refill(model.input, starts)
    return Model(inputs, model.graph(inputs, apply), **settings)


@checks.strict
def model_from_json(
    json_string: str | bytes, custom_objects: Any = None, *, backend: Backend | None = None
) -> Any:
    """Build an untrained model, with a new seed, from dualfit's `to_json` or from Keras's.

    Only Keras's can need `custom_objects`.
    """
    supplied = checks.custom_objects(custom_objects)
    try:
        config = json.loads(json_string)
    except (TypeError, ValueError, RecursionError):
        raise checks.refuse("json_string", "the result of model.to_json()", json_string) from None
    if isinstance(config, dict) and "class_name" in config:
        from dualfit.porting.keras import files  # which builds on this package

        return files.from_json(json_string, supplied, backend=backend)
    return _started_afresh(Model.from_config(config, backend=backend))
