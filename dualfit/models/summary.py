"""The table that `Model.summary` prints."""

import collections
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dualfit.display.reports import Report
from dualfit.graph.context import Trace
from dualfit.graph.graphs import Graph
from dualfit.graph.tensors import Node, Tensor
from dualfit.graph.tracing import is_tensor, trace_graph
from dualfit.graph.trees import leaves
from dualfit.layers import Dense, Layer
from dualfit.losses.base import function_name
from dualfit.models.naming import name_all
from dualfit.models.network import Network
from dualfit.trainer import backend_name

if TYPE_CHECKING:
    from dualfit.models.model import Model

Row = tuple[str, ...]


def summarize(model: "Model") -> Report:
    """List a model's layers, with their output shapes and sizes once it is built."""
    if model.build_shape is not None:
        model.ensure_inputs()
    header: Row = ("Layer", "Type", "Output shape", "Params", "Sources")
    rows = list(_rows(model, ""))
    if model.is_sequential or not model.has_inputs:
        header, rows = header[:-1], [row[:-1] for row in rows]
    notes = ["Not built yet: the input width comes from an Input or from the first data."]
    if model.has_inputs:
        trained = sum(weight.size for weight in model.trainable_weights)
        notes = [f"Total params: {model.count_params():,} ({trained:,} trainable)"]
    if model.optimizer or model.loss:
        notes += [f"Optimizer: {model.optimizer!r}", f"Loss: {model.loss!r}"]
    title = f"Model: {model.name} ({backend_name(model.backend)}, {model.dtype}, seed {model.seed})"
    return Report(title, header, rows, "lllrl"[: len(header)], notes)


def _rows(model: Network, prefix: str) -> Iterator[Row]:
    """Yield a row for each layer. A Sequential within a Sequential is opened out."""
    names, graph = name_all(model.sublayers), _graph(model)
    calls = collections.defaultdict(list)
    for node in [*(x.node for x in leaves(graph.inputs) if x.node), *graph.nodes] if graph else ():
        calls[node.operation].append(node)
    sources = _sources(model, graph, names) if graph else {}
    if own := sum(weight.size for weight in model.own_weights):
        yield "(its own weights)", "", "", f"{own:,}", ""
    for layer in model.layers:
        name = f"{prefix}{names[layer]}"
        if isinstance(layer, Network) and layer.is_sequential and model.is_sequential:
            yield from _rows(layer, f"{name}/")
        elif graph is None:
            yield name, _kind(layer), "?", "?", ""
        else:
            nodes = calls[layer]
            shapes = (x.shape for node in nodes for x in leaves(node.outputs) if is_tensor(x))
            feeding = (source for node in nodes for x in node.inputs for source in sources[x])
            size = f"{sum(weight.size for weight in layer.weights):,}"
            yield (
                name,
                _kind(layer),
                _listed(map(str, shapes)) or "not called",
                size,
                _listed(feeding),
            )


def _listed(names: Iterator[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _graph(model: Network) -> Graph | None:
    if model.graph or not model.has_inputs:
        return model.graph
    trace = Trace(model.dtype, layer_nodes=[])
    return trace_graph(lambda x: model.run_call((x,), {"training": False}), model.input, trace)


def _sources(model: Network, graph: Graph, names: dict[Layer, str]) -> dict[Tensor, list[str]]:
    """Return the inputs or the layers that each tensor comes from, looking through ops."""
    found = {x: [name] for x, name in zip(leaves(graph.inputs), model.ends()[0].names, strict=True)}
    node: Node
    for node in graph.nodes:
        behind = list(dict.fromkeys(name for x in node.inputs for name in found[x]))
        own = [names[node.operation]] if node.operation in names else behind
        found |= {x: own for x in leaves(node.outputs) if is_tensor(x)}
    return found


def _kind(layer: Layer) -> str:
    activation = layer.settings.get("activation")
    details = [function_name(activation) if callable(activation) else activation]
    details += [layer.settings.get("rate")]
    details += ["no bias"] if isinstance(layer, Dense) and not layer.use_bias else []
    details += [] if layer.trainable else ["frozen"]
    return ", ".join([layer.type_name, *(str(detail) for detail in details if detail)])
