"""A graph's weights in groups that mean the same on either side of a port, in one layout."""

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dualfit.graph.checks import Array, Shape
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of
from dualfit.graph.tensors import Node
from dualfit.graph.trees import leaves
from dualfit.graph.variables import Variable
from dualfit.layers import Layer, PReLU
from dualfit.layers.builtin import BuiltIn
from dualfit.porting.feature_orders import feature_orders, last_axis_order
from dualfit.porting.surroundings import surroundings

_NORMS = ("BatchNormalization", "LayerNormalization", "GroupNormalization")


@dataclass(eq=False, repr=False)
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
    # The nearest with kernels on either side, and what is done to its result before those.
    before: frozenset["Holder"] = frozenset()
    after: frozenset["Holder"] = frozenset()
    uses: frozenset[Hashable] = frozenset()
    rank: int = 0  # its layer's place among the model's, or among the calls of a forward
    input_order: Array | None = None  # the place that each value of a row has in Keras's
    output_order: Array | None = None
    places: Array | None = None  # of a weight of your own: its flat places, in the common order

    @property
    def shape(self) -> Shape:
        """That of its kernel, or of its first weight."""
        role, weight = next(iter(self.weights.items()))
        return self.shapes.get(role, weight.shape)

    def __str__(self) -> str:
        return f"{self.layer.name!r} ({self.kind} of {self.shape})"

    def to_common(self, role: str, values: Array) -> Array:
        """Return one of its weights in the common layout."""
        return self._ordered(role, values, lambda order: order).reshape(
            self.shapes.get(role, values.shape)
        )

    def from_common(self, role: str, values: Array) -> Array:
        """Return one of its weights in its own layout."""
        return self._ordered(role, values.reshape(self.weights[role].shape), np.argsort)

    def _ordered(self, role: str, values: Array, way: Callable[[Array], Array]) -> Array:
        if self.places is not None:
            return values.take(way(self.places)).reshape(values.shape)
        if self.output_order is not None:
            values = values.take(way(self.output_order), -1)
        if self.input_order is None or (role != "kernel" and self.kind not in _NORMS):
            return values
        if role != "kernel" and values.size == self.input_order.size:
            return values.take(way(self.input_order.argsort(None))).reshape(values.shape)
        order, axis = last_axis_order(self.input_order), -2 if role == "kernel" else -1
        return values.take(way(order), axis) if values.shape[axis] == len(order) else values


class Holders(NamedTuple):
    """A traced graph, and the groups of its weights, each after those that feed it."""

    graph: Graph
    groups: list[Holder]
    is_order_lost: bool  # see `Orders`

    def learning(self) -> "Holders":
        """Leave out a Normalization's statistics, which torch has no layer for."""
        return self._replace(groups=[own for own in self.groups if own.kind != "Normalization"])


def holders_of(graph: Graph, layers: Iterable[Layer], moved: Collection[int] = ()) -> Holders:
    """Find a traced graph's. The outputs whose places are in `moved` have their channels first."""
    ranks = {layer: rank for rank, layer in enumerate(dict.fromkeys(layers))}
    owners = {weight: layer for layer in ranks for weight in layer.own_weights}
    orders, depths = feature_orders(graph, moved), depths_in(graph, _kernels)
    reach = {x: frozenset([place]) for place, x in enumerate(leaves(graph.inputs))}
    found: dict[object, list[Holder]] = {}
    by_node: dict[Node, list[Holder]] = {}
    for node in in_common_order(graph, depths):
        reached = frozenset[int]().union(*(reach.get(x, ()) for x in node.inputs))
        reach |= dict.fromkeys(leaves(node.outputs), reached)
        for weight in _weights_of(node):
            layer = owners[weight]
            is_whole = isinstance(layer, BuiltIn) and not isinstance(layer, PReLU)
            key = layer if is_whole else weight
            if key not in found and not is_whole:
                found[key] = [_of_weight(layer, weight, orders.of_weight(weight, node, graph))]
            elif key not in found:
                found[key] = _of_layer(layer)
                for later, holder in enumerate(reversed(found[key])):
                    holder.depth, holder.inputs = depths[node] - later, reached
                    holder.rank, holder.input_order = ranks[layer], orders.of_input(node)
                    holder.output_order = orders.outputs.get(node)
            by_node[node] = found[key]
    _link(graph, by_node)
    return Holders(graph, [holder for own in found.values() for holder in own], orders.is_lost)


def _link(graph: Graph, by_node: dict[Node, list[Holder]]) -> None:
    """Tell the holders of their surroundings. A layer that is used twice goes by its first use."""
    around = surroundings(graph, _kernels)
    for node, holders in reversed(by_node.items()):
        before, after, uses = around[node]
        holders[0].before = frozenset(by_node[own][-1] for own in before)
        holders[-1].after = frozenset(by_node[own][0] for own in after)
        holders[-1].uses = uses
        for first, second in itertools.pairwise(holders):
            first.after, second.before = frozenset([second]), frozenset([first])


def _weights_of(node: Node) -> list[Variable]:
    own = getattr(layer_of(node), "own_weights", [])
    return [*own, *(operand for operand in node.operands if isinstance(operand, Variable))]


def _kernels(node: Node) -> int:
    """Count those that a node applies one after another."""
    names = ("kernel", "embeddings", "depthwise_kernel", "pointwise_kernel", "output_kernel")
    return sum(weight.name in names for weight in _weights_of(node))


def _of_weight(layer: Layer, weight: Variable, places: Array) -> Holder:
    shape = tuple(length for length in places.shape if length > 1)
    return Holder(layer, "weight", {"weight": weight}, {"weight": shape}, places=places.ravel())


def _of_layer(layer: Layer) -> list[Holder]:
    kind, weights = type(layer).__name__, {weight.name: weight for weight in layer.own_weights}
    if kind == "GRU" and not layer.settings["reset_after"]:
        kind = "GRU without reset_after"
    if not kind.startswith(("Depthwise", "Separable")):
        # A norm over several axes has a weight for each cell, whichever way they lie.
        flat: dict[str, Shape] = {
            role: (own.size,) for role, own in weights.items() if kind in _NORMS
        }
        return [Holder(layer, kind, weights, flat)]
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


def in_common_order(graph: Graph, depths: Mapping[Node, Any]) -> list[Node]:
    """List the nodes with each after its inputs, of which the deepest comes first."""
    done: dict[Node, None] = {}
    ends = [getattr(x, "node", None) for x in leaves(graph.outputs)]
    waiting: list[Any] = [node for node in [*graph.nodes[::-1], *ends[::-1]] if node in depths]
    while waiting:
        node = waiting[-1]
        before = [x.node for x in node.inputs if x.node in depths and x.node not in done]
        if before:
            waiting.append(max(before, key=depths.__getitem__))
        else:
            done[waiting.pop()] = None
    return list(done)
