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

OPSET, IR_VERSION = 18, 8


def to_onnx(blueprint: Blueprint, columns: Sequence[str] | None) -> onnx.ModelProto:
    """Return a graph for any number of rows: from "input" to "output", or by several's names."""
    traced = blueprint.trace(False, lambda layer, training: not layer.only_reshapes)
    inputs, outputs = leaves(traced.inputs), leaves(traced.outputs)
    feeds = lowering.find_feeds(traced, inputs)
    graph = lowering.rewritten(Graph(list(feeds), outputs), blueprint.dtype, lambda *_: False)

    input_names = list(blueprint.inputs.names) if len(inputs) > 1 else ["input"]
    output_names = list(blueprint.outputs.names) if len(outputs) > 1 else ["output"]
    output_names = [f"{name}_output" if name in input_names else name for name in output_names]
    nodes = Nodes(blueprint.dtype)
    fed = [_feed(nodes, input_names[feed.input], feed, x) for x, feed in feeds.items()]
    results = graph.run(fed, nodes.apply)(graph.outputs)
    for result, name in zip(results, output_names, strict=True):
        nodes.nodes.append(helper.make_node("Identity", [result], [name]))

    ends = [list(map(_end, *pair)) for pair in ((input_names, inputs), (output_names, outputs))]
    model = helper.make_model(
        helper.make_graph(nodes.nodes, "dualfit", ends[0], ends[1], nodes.constants),
        producer_name="dualfit",
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    if columns:
        helper.set_model_props(model, {"columns": json.dumps(list(columns))})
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
