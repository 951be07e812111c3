"""One of a recipe's graphs as Keras layers and ops, which are called on weights they do not own."""

from collections.abc import Set
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dualfit.graph import lowering
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of
from dualfit.graph.tensors import Node, Size
from dualfit.graph.trees import Tree, map_leaves, refill
from dualfit.graph.variables import Variable
from dualfit.layers import Layer, Rescaling
from dualfit.porting.code import evaluate
from dualfit_tensorflow.calls import NAMES, layer_call
from dualfit_tensorflow.ops import op_call

Weights = dict[Variable, tf.Tensor]


class Program:
    """Any member's weights can go through it."""

    def __init__(self, graph: Graph, dtype: str) -> None:
        self.graph, self.dtype = lowering.with_formulas(graph, dtype, _keras_is_exact), dtype
        self._layers: dict[Layer, keras.Layer] = {}
        for node in self.graph.nodes:
            if (layer := layer_of(node)) and layer not in self._layers:
                self._layers[layer] = self._build(layer, node)

    def _build(self, layer: Layer, node: Node) -> keras.Layer:
        # Its own weights are never used, and zeros leave Python's random generator alone.
        plain: dict[str, Any] = {k: "zeros" for k in layer.settings if k.endswith("_initializer")}
        plain |= {k: None for k in layer.settings if k.endswith(("_regularizer", "activation"))}
        # An unnamed layer would use up one of Keras's numbered names.
        plain |= {"name": f"dualfit_{len(self._layers)}", "dtype": self.dtype, "trainable": True}
        theirs = layer_call(layer, **plain).make(NAMES)
        shapes = [tensor.shape for tensor in node.inputs]
        theirs.build(shapes if isinstance(node.args[0], list) else shapes[0])
        return theirs

    def __call__(
        self, weights: Weights, inputs: list[tf.Tensor], inert: Set[Variable] = frozenset()
    ) -> Tree:
        """Compute the graph's outputs from the leaves of its inputs.

        New running statistics go into `weights`. The layers give the `inert` weights no gradient.
        """

        def read(value: Any) -> Any:
            if isinstance(value, Variable):
                return weights[value]
            is_float = np.asarray(value).dtype.kind == "f"
            return tf.constant(np.asarray(value, self.dtype) if is_float else value)

        def apply(node: Node, args: tuple[Tree, ...], kwargs: dict[str, Any]) -> Any:
            if layer := layer_of(node):
                return self._call_layer(layer, weights, inert, args[0], kwargs["training"])
            operands = [read(x) if isinstance(x, float) else x for x in args]
            result = evaluate(op_call(node, operands, kwargs, self.dtype), NAMES)
            if isinstance(node.outputs, Size) or result.dtype == node.outputs.dtype:
                return result
            assert not result.dtype.is_floating, (
                f"Keras computed {node.operation} as {result.dtype}"
            )
            return tf.cast(result, node.outputs.dtype)

        values = self.graph.run(refill(self.graph.inputs, inputs), apply, read)
        weights |= {weight: values[tensor] for weight, tensor in self.graph.updates.items()}
        return map_leaves(tf.convert_to_tensor, values(self.graph.outputs))

    def _call_layer(
        self, layer: Layer, weights: Weights, inert: Set[Variable], inputs: Tree, training: bool
    ) -> tf.Tensor:
        theirs, own = self._layers[layer], layer.own_weights
        if not own:
            return theirs.call(inputs)
        learned = [
            tf.stop_gradient(weights[w]) if w in inert else weights[w] for w in own if w.learned
        ]
        fixed = [weight for weight in own if not weight.learned]
        mode = {"training": True} if training else {}
        outputs, moved = theirs.stateless_call(learned, [weights[w] for w in fixed], inputs, **mode)
        weights |= dict(zip(fixed, moved, strict=True))
        return outputs


def _keras_is_exact(node: Node) -> bool:
    """Whether Keras's layer gives just what dualfit's formula does, with or without XLA."""
    layer = layer_of(node)
    name, settings = type(layer).__name__, layer.settings
    if isinstance(layer, Rescaling) or settings.get("interpolation") == "bilinear":
        return False  # they round their numbers to float32
    if name.startswith("MaxPooling") and any(
        map(any, layer.window.ends(node.inputs[0].shape[1:-1]))
    ):
        return False  # beside padding, XLA gives the gradient to another of some equal values
    # The rest lack a kernel on a CPU.
    if name in ("MaxPooling3D", "AveragePooling3D"):
        return False
    if name.endswith("Transpose") or name == "Conv3D":
        unusual = layer.given().keys() & {"groups", "output_padding"}
        return set(layer.window.dilation) == {1} and not unusual
    if "depth_multiplier" in settings:
        return len(set(layer.window.strides)) == 1
    return settings.get("convention") != "torch" and not settings.get("normalize")
