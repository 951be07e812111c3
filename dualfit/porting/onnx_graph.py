"""A model's predictions as an ONNX graph."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dualfit.errors import warn
from dualfit.graph.blueprint import Blueprint
from dualfit.graph.checks import Array
from dualfit.graph.network import Stage
from dualfit.layers.base import (
    SELU_ALPHA,
    SELU_SCALE,
    BatchNormalization,
    Dense,
    Function,
    LayerNormalization,
)

OPSET, IR_VERSION = 18, 8
_DIRECT = {"relu": "Relu", "tanh": "Tanh", "sigmoid": "Sigmoid", "softmax": "Softmax"}
_DIRECT["log_softmax"] = "LogSoftmax"


class _Graph:
    """Collects nodes. An argument is the name of a value, or else a constant."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        inputs = [value if isinstance(value, str) else self.constant(value) for value in arguments]
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: str | None = None) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype or self.dtype), name))
        return name

    def cast(self, x: str, dtype: str) -> str:
        return self("Cast", x, to=_element(dtype))


def to_onnx(blueprint: Blueprint, columns: Sequence[str] | None) -> onnx.ModelProto:
    """Return a graph from "input" to "output", for any number of rows."""
    network, weights, g = blueprint.network, blueprint.weights, _Graph(blueprint.dtype)
    x = g("Flatten", "input")
    for moments in network.scaling:
        mean, divisor = (g.constant(values, "float64") for values in moments)
        x = g.cast(g("Div", g("Sub", g.cast(x, "float64"), mean), divisor), g.dtype)
    for stage in network.stages:
        own = {name: weights[p.span].reshape(p.shape) for name, p in stage.parameters.items()}
        x = _activation(g, stage.function, x) if stage.function else _layer(g, stage, own, x)
    shape = g.constant([0, *network.shapes[-1]], "int64")
    g.nodes.append(helper.make_node("Reshape", [x, shape], ["output"]))
    ends = [
        [helper.make_tensor_value_info(name, _element(g.dtype), ["rows", *sizes])]
        for name, sizes in (("input", network.input_shape), ("output", network.shapes[-1]))
    ]
    graph = helper.make_graph(g.nodes, "dualfit", ends[0], ends[1], g.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        graph, producer_name="dualfit", opset_imports=opsets, ir_version=IR_VERSION
    )
    if columns:
        helper.set_model_props(model, {"columns": json.dumps(list(columns))})
    return model


def _element(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _layer(g: _Graph, stage: Stage, own: dict[str, Array], x: str) -> str:
    layer = stage.layer
    if isinstance(layer, Dense):
        return g("Gemm", x, *own.values())
    if stage.moments:
        return g("Div", g("Sub", x, stage.moments[0]), stage.moments[1])
    if isinstance(layer, BatchNormalization):
        x = g(
            "Div", g("Sub", x, own["moving_mean"]), np.sqrt(own["moving_variance"] + layer.epsilon)
        )
    elif isinstance(layer, LayerNormalization):
        axis = g.constant([1], "int64")
        x = g("Sub", x, g("ReduceMean", x, axis))
        x = g("Div", x, g("Sqrt", g("Add", g("ReduceMean", g("Mul", x, x), axis), layer.epsilon)))
    x = g("Mul", x, own["gamma"]) if "gamma" in own else x
    return g("Add", x, own["beta"]) if "beta" in own else x


def _activation(g: _Graph, f: Function, x: str) -> str:
    """Spell most activations out, as runtimes lack float64 forms of their own operators."""
    if f.name in _DIRECT:
        return g(_DIRECT[f.name], x)
    if f.name == "silu":
        return g("Mul", x, g("Sigmoid", x))
    if f.name == "softplus":
        return g("Add", g("Relu", x), g("Log", g("Add", g("Exp", g("Neg", g("Abs", x))), 1)))
    if f.name == "gelu":
        if g.dtype == "float64":
            warn("ONNX runtimes have erf only in float32, so gelu will differ by about 1e-7.")
        erf = g.cast(g("Erf", g.cast(g("Mul", x, math.sqrt(0.5)), "float32")), g.dtype)
        return g("Mul", g("Mul", x, g("Add", erf, 1)), 0.5)
    if f.name in ("elu", "selu"):
        alpha, scale = (f.slope, 1) if f.name == "elu" else (SELU_ALPHA, SELU_SCALE)
        below = g("Mul", g("Sub", g("Exp", g("Min", x, 0)), 1), alpha)
        return g("Mul", g("Add", g("Relu", x), below), scale)
    above = x if f.ceiling is None else g("Min", x, f.ceiling)
    below = g("Mul", g("Sub", x, f.threshold), f.slope)
    return g("Where", g("Greater", x, f.threshold), above, below)
