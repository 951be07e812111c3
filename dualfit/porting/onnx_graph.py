"""A model's predictions as an ONNX graph. Layers become their formulas, and each op some nodes."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from dualfit.graph import lowering
from dualfit.graph.checks import Array
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import Feed
from dualfit.graph.tensors import Tensor
from dualfit.graph.trees import leaves
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.onnx_ops import Nodes, element_type

OPSET = 18


def to_onnx(blueprint: Blueprint, columns: Sequence[str] | None) -> onnx.ModelProto:
    """Return a graph for any number of rows: from "input" to "output", or by several's names."""
    traced = trace(blueprint)
    inputs, outputs = leaves(traced.inputs), leaves(traced.outputs)
    input_names = list(blueprint.inputs.names) if len(inputs) > 1 else ["input"]
    output_names = list(blueprint.outputs.names) if len(outputs) > 1 else ["output"]
    output_names = [f"{name}_output" if name in input_names else name for name in output_names]
    nodes = Nodes(blueprint.dtype)
    for result, name in zip(add_graph(nodes, traced, input_names), output_names, strict=True):
        nodes.nodes.append(helper.make_node("Identity", [result], [name]))
    ends = [list(map(_end, *pair)) for pair in ((input_names, inputs), (output_names, outputs))]
    return model_of(
        nodes, ends[0], ends[1], {"": OPSET}, {"columns": list(columns)} if columns else {}
    )


def trace(blueprint: Blueprint) -> Graph:
    """Return the graph of a model's predictions, as `add_graph` takes it."""
    return blueprint.trace(False, lambda layer, training: not layer.only_reshapes)


def add_graph(nodes: Nodes, traced: Graph, inputs: Sequence[str]) -> list[str]:
    """Add the nodes for a graph, on the values of some names. Return the names of its outputs."""
    feeds = lowering.find_feeds(traced, leaves(traced.inputs))
    graph = Graph(list(feeds), leaves(traced.outputs))
    graph = lowering.rewritten(graph, nodes.dtype, lambda *_: False)
    fed = [_feed(nodes, inputs[feed.input], feed, x) for x, feed in feeds.items()]
    return list(graph.run(fed, nodes.apply)(graph.outputs))


def model_of(
    nodes: Nodes,
    inputs: list[onnx.ValueInfoProto],
    outputs: list[onnx.ValueInfoProto],
    opsets: dict[str, int],
    metadata: dict[str, Any],
) -> onnx.ModelProto:
    """Put some nodes in a model, with metadata as JSON."""
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    model = helper.make_model(
        helper.make_graph(nodes.nodes, "dualfit", inputs, outputs, nodes.constants),
        producer_name="dualfit",
        opset_imports=imports,
        ir_version=helper.find_min_ir_version_for(imports),
    )
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model


def run(model: onnx.ModelProto, inputs: list[Array]) -> list[Array]:
    """Return a graph's outputs, by ONNX's own reference implementation."""
    names = [given.name for given in model.graph.input]
    with np.errstate(all="ignore"):
        outputs: Any = ReferenceEvaluator(model).run(None, dict(zip(names, inputs, strict=True)))
    return list(outputs)


def _feed(nodes: Nodes, x: str, feed: Feed, tensor: Tensor) -> str:
    """Do to an input what the core does: standardise it in float64, then cast it."""
    x = x if None in tensor.shape[1:] else nodes("Reshape", x, np.array([-1, *feed.shape]))
    for moments in feed.scaling:
        mean, divisor = (nodes.constant(each.reshape(feed.shape), "float64") for each in moments)
        x = nodes("Div", nodes("Sub", nodes.cast(x, "float64"), mean), divisor)
    return nodes.cast(x, feed.dtype)


def _end(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, element_type(tensor.dtype), ["rows", *tensor.shape[1:]]
    )
