"""A model's layers with their shapes and their sources, as summaries and diagrams show them."""

import collections
from typing import NamedTuple

from dualfit.graph.context import Trace
from dualfit.graph.graphs import Graph
from dualfit.graph.tensors import Tensor
from dualfit.graph.tracing import is_tensor, trace_graph
from dualfit.graph.trees import leaves
from dualfit.layers import Layer
from dualfit.losses.base import function_name
from dualfit.models.naming import name_all
from dualfit.models.network import Network

Names = list[str]


class Item(NamedTuple):
    """One layer. That of a nested model which is opened out has a name such as "encoder/dense"."""

    name: str
    layer: Layer
    outputs: list[Tensor]  # of all its calls
    sources: Names  # the inputs and the layers that feed it, looking through ops


def outline(model: Network, expand_nested: bool) -> list[Item]:
    """List a model's layers. A Sequential within a Sequential is always opened out."""
    names = model.ends()[0].names if model.has_inputs else ()
    return _outline(model, "", [[name] for name in names], expand_nested)[0]


def _outline(
    model: Network, prefix: str, feeding: list[Names], expand: bool
) -> tuple[list[Item], list[Names]]:
    """Return the items, and the sources of each output, given those of each input."""
    names = {layer: prefix + name for layer, name in name_all(model.sublayers).items()}
    graph = _graph(model)
    sources = dict(zip(leaves(graph.inputs), feeding, strict=True)) if graph else {}
    outputs: dict[object, list[Tensor]] = collections.defaultdict(list)
    behind: dict[object, Names] = collections.defaultdict(list)
    opened: dict[object, list[Item]] = {}
    for x in sources:
        outputs[x.node and x.node.operation].append(x)
    for node in graph.nodes if graph else ():
        layer, made = node.operation, list(filter(is_tensor, leaves(node.outputs)))
        given = [sources[x] for x in node.inputs]
        joined = list(dict.fromkeys(name for own in given for name in own))
        outputs[layer] += made
        behind[layer] += joined
        ends = [[names[layer]] if layer in names else joined] * len(made)
        if _opens(model, layer, expand) and layer.has_inputs and len(layer.inputs) == len(given):
            opened[layer], ends = _outline(layer, f"{names[layer]}/", given, expand)
        sources |= dict(zip(made, ends, strict=True))
    items = []
    for layer in model.layers:
        if layer in opened:
            items += opened[layer]
        elif not (prefix and layer.is_input):
            items.append(Item(names[layer], layer, outputs[layer], [*dict.fromkeys(behind[layer])]))
    return items, [sources[x] for x in leaves(graph.outputs)] if graph else []


def _opens(model: Network, layer: object, expand: bool) -> bool:
    is_nested = isinstance(layer, Network) and bool(layer.layers)
    return is_nested and (
        expand or (model.is_sequential and getattr(layer, "is_sequential", False))
    )


def _graph(model: Network) -> Graph | None:
    if model.graph or not model.has_inputs:
        return model.graph
    trace = Trace(model.dtype, layer_nodes=[])
    return trace_graph(lambda x: model.run_call((x,), {"training": False}), model.input, trace)


def activation_name(layer: Layer) -> str | None:
    """Return the name of a layer's activation, if it has one."""
    activation = layer.settings.get("activation")
    if isinstance(activation, Layer):
        return activation.type_name
    return function_name(activation) if callable(activation) else activation


def shapes_of(item: Item) -> str:
    """Return the shapes of a layer's outputs, each once."""
    return ", ".join(dict.fromkeys(str(x.shape) for x in item.outputs))
