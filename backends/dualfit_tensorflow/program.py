"""One of a recipe's graphs as Keras layers and ops, which are called on weights they do not own."""

from collections.abc import Hashable, Set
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
from dualfit.layers import Rescaling
from dualfit.layers.builtin import BuiltIn
from dualfit.porting.code import evaluate
from dualfit_tensorflow import recurrence
from dualfit_tensorflow.calls import NAMES, layer_call
from dualfit_tensorflow.ops import op_call

Weights = dict[Variable, tf.Tensor]


class Program:
    """Any member's weights can go through it."""

    def __init__(self, graph: Graph, dtype: str) -> None:
        self.graph, self.dtype = lowering.with_formulas(graph, dtype, _keras_is_exact), dtype
        self._layers: dict[Hashable, keras.Layer] = {}
        for node in self.graph.nodes:
            if layer_of(node) and _key(node) not in self._layers:
                self._layers[_key(node)] = self._build(layer_of(node), node)

    def _build(self, layer: BuiltIn, node: Node) -> keras.Layer:
        # Its own weights are never used, and zeros leave Python's random generator alone.
        plain: dict[str, Any] = {k: "zeros" for k in layer.settings if k.endswith("_initializer")}
        plain |= {k: None for k in layer.settings if k.endswith(("_regularizer", "_constraint"))}
        plain |= {"mask_zero": False} if "mask_zero" in layer.settings else {}  # the graph has it
        # An unnamed layer would use up one of Keras's numbered names.
        plain |= {"name": f"dualfit_{len(self._layers)}", "dtype": self.dtype, "trainable": True}
        if layer.is_recurrent:
            plain |= recurrence.plain_settings(layer, node.kwargs)
        elif "activation" in layer.settings:
            plain["activation"] = None
        theirs = layer_call(layer, **plain).make(NAMES)
        theirs.build(map_leaves(lambda tensor: tensor.shape, node.args[0]))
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
            if layer_of(node):
                return self._call_layer(node, weights, inert, args[0], **kwargs)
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
        self,
        node: Node,
        weights: Weights,
        inert: Set[Variable],
        inputs: Tree,
        training: bool,
        **extras: Any,
    ) -> Tree:
        theirs, own = self._layers[_key(node)], layer_of(node).own_weights
        if not own:
            return theirs.call(inputs)
        learned = [
            tf.stop_gradient(weights[w]) if w in inert else weights[w] for w in own if w.learned
        ]
        if layer_of(node).is_recurrent:
            return recurrence.call(theirs, learned, inputs, **extras)
        fixed = [weight for weight in own if not weight.learned]
        mode = {"training": True} if training else {}
        outputs, moved = theirs.stateless_call(learned, [weights[w] for w in fixed], inputs, **mode)
        weights |= dict(zip(fixed, moved, strict=True))
        return outputs


def _key(node: Node) -> Hashable:
    """Return what the calls have in common that can share one of Keras's layers."""
    return layer_of(node), *sorted(node.kwargs)


def _keras_is_exact(node: Node) -> bool:
    """Whether Keras's layer gives just what dualfit's formula does, with or without XLA."""
    layer = layer_of(node)
    name, settings = type(layer).__name__, layer.settings
    if layer.is_recurrent:
        return all(each in recurrence.EXACT_ACTIVATIONS for each in layer.activations)
    if name == "Masking":
        return False  # its mask is the graph's to carry, and Keras would attach one too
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
