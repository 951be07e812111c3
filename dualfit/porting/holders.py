"""A graph's weights in groups that mean the same on either side of a port, in one layout."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dualfit.graph.checks import Array, Shape
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of
from dualfit.graph.tensors import Node
from dualfit.graph.trees import leaves
from dualfit.graph.variables import Variable
from dualfit.layers import Layer, PReLU
from dualfit.layers.builtin import BuiltIn
from dualfit.porting.feature_orders import feature_orders

_NORMS = ("BatchNormalization", "LayerNormalization", "GroupNormalization")


@dataclass(eq=False)
class Holder:
    """The weights of a layer; or of one half of a separable convolution; or one of your own.

    In the common layout, a kernel's rows and columns go by the order that the features have in a
    flattened image with its channels last.
    """

    layer: Layer
    kind: str
    weights: dict[str, Variable]  # by role
    shapes: dict[str, Shape] = field(default_factory=dict)  # where the common layout has another
    depth: int = 0  # the most kernels on any path from the inputs to it
    inputs: frozenset[int] = frozenset()  # the places of those that reach it
    input_order: Array | None = None
    output_order: Array | None = None

    @property
    def shape(self) -> Shape:
        """That of its kernel, or of its first weight."""
        role, weight = next(iter(self.weights.items()))
        return self.shapes.get(role, weight.shape)

    def __str__(self) -> str:
        return f"{self.layer.name!r} ({self.kind} of {self.shape})"

    def to_common(self, role: str, values: Array) -> Array:
        """Return one of its weights in the common layout."""
        for axis, order in self._orders(role):
            values = values.take(order, axis)
        return values.reshape(self.shapes.get(role, values.shape))

    def from_common(self, role: str, values: Array) -> Array:
        """Return one of its weights in its own layout."""
        values = values.reshape(self.weights[role].shape)
        for axis, order in self._orders(role):
            values = values.take(np.argsort(order), axis)
        return values

    def _orders(self, role: str) -> Iterator[tuple[int, Array]]:
        takes_features = role == "kernel" or self.kind in _NORMS or self.kind == "weight"
        if self.input_order is not None and takes_features:
            axis = -2 if role == "kernel" else -1
            if self.weights[role].shape[axis:][:1] == self.input_order.shape:
                yield axis, self.input_order
        if self.output_order is not None:
            yield -1, self.output_order


def holders_of(graph: Graph, layers: Iterable[Layer]) -> list[Holder]:
    """List those of a traced graph, in an order that does not depend on how it was written."""
    owners = {weight: layer for layer in layers for weight in layer.own_weights}
    inputs_order, outputs_order = feature_orders(graph)
    depths = depths_in(graph, _kernels)
    reach = {x: frozenset([place]) for place, x in enumerate(leaves(graph.inputs))}
    found: dict[object, list[Holder]] = {}
    for node in in_common_order(graph, depths):
        reached = frozenset[int]().union(*(reach.get(x, ()) for x in node.inputs))
        reach |= dict.fromkeys(leaves(node.outputs), reached)
        for weight in _weights_of(node):
            layer = owners[weight]
            is_whole = isinstance(layer, BuiltIn) and not isinstance(layer, PReLU)
            if (key := layer if is_whole else weight) in found:
                continue
            found[key] = _of_layer(layer) if is_whole else [_of_weight(layer, weight)]
            for later, holder in enumerate(reversed(found[key])):
                holder.depth, holder.inputs = depths[node] - later, reached
                holder.input_order = inputs_order.get(node.inputs[0]) if node.inputs else None
                holder.output_order = outputs_order.get(node)
    return [holder for own in found.values() for holder in own]


def _weights_of(node: Node) -> list[Variable]:
    own = getattr(layer_of(node), "own_weights", [])
    return [*own, *(operand for operand in node.operands if isinstance(operand, Variable))]


def _kernels(node: Node) -> int:
    """Count those that a node applies one after another."""
    names = ("kernel", "embeddings", "depthwise_kernel", "pointwise_kernel", "output_kernel")
    return sum(weight.name in names for weight in _weights_of(node))


def _of_weight(layer: Layer, weight: Variable) -> Holder:
    shape = tuple(length for length in weight.shape if length > 1)
    return Holder(layer, "weight", {"weight": weight}, {"weight": shape})


def _of_layer(layer: Layer) -> list[Holder]:
    kind, weights = type(layer).__name__, {weight.name: weight for weight in layer.own_weights}
    if kind == "GRU" and not layer.settings["reset_after"]:
        kind = "GRU without reset_after"
    if not kind.startswith(("Depthwise", "Separable")):
        return [Holder(layer, kind, weights)]
    plain = f"Conv{kind[-2:]}"
    first = weights["kernel"] if "kernel" in weights else weights.pop("depthwise_kernel")
    grouped = {"kernel": (*first.shape[:-2], 1, math.prod(first.shape[-2:]))}
    if kind.startswith("Depthwise"):
        return [Holder(layer, plain, weights, grouped)]
    second = {"kernel": weights.pop("pointwise_kernel"), **weights}
    return [Holder(layer, plain, {"kernel": first}, grouped), Holder(layer, plain, second)]


def depths_in(graph: Graph, counts: Callable[[Node], int]) -> dict[Node, int]:
    """Return for each node the largest total of some counts on any path to it, with its own."""
    depths: dict[Any, int] = {}
    for node in graph.nodes:
        depths[node] = max((depths.get(x.node, 0) for x in node.inputs), default=0) + counts(node)
    return depths


def in_common_order(graph: Graph, depths: dict[Node, int]) -> list[Node]:
    """List the nodes with each after its inputs, of which the deepest comes first."""
    done: dict[Node, None] = {}
    ends = [getattr(x, "node", None) for x in leaves(graph.outputs)]
    waiting = [node for node in [*graph.nodes[::-1], *ends[::-1]] if node in depths]
    while waiting:
        node = waiting[-1]
        before = [x.node for x in node.inputs if x.node in depths and x.node not in done]
        if before:
            waiting.append(max(before, key=depths.__getitem__))
        else:
            done[waiting.pop()] = None
    return list(done)
