"""Putting a functional model's nodes and layers in Keras's order, on which `get_weights` rests."""

import collections
from collections.abc import Hashable

from dualfit.graph.graphs import Graph
from dualfit.graph.tensors import Node, Tensor
from dualfit.graph.trees import leaves
from dualfit.layers import Layer


def in_keras_order(graph: Graph) -> tuple[list[Node], list[Layer]]:
    """Order by distance from the outputs, furthest first; and then as a search from them finds.

    The nodes of one call of an op count as one, as they are in Keras.
    """
    starts = [x.node for x in leaves(graph.inputs) if x.node and x.node.operation.is_input]
    calls: dict[Hashable, list[Node]] = collections.defaultdict(list)
    for node in [*starts, *graph.nodes]:
        calls[_call(node)].append(node)
    inner = {node for nodes in calls.values() for node in nodes}

    def sources(tensors: list[Tensor], own: Hashable = None) -> list[Hashable]:
        found = (_call(tensor.node) for tensor in tensors if tensor.node and tensor.node in inner)
        return [call for call in found if call is not own]

    parents = {
        call: sources([tensor for node in nodes for tensor in node.inputs], call)
        for call, nodes in calls.items()
    }
    owner = {
        call: nodes[0].operation if isinstance(nodes[0].operation, Layer) else call
        for call, nodes in calls.items()
    }
    entered, finished = _search(sources(leaves(graph.outputs)), parents)

    depths: dict[Hashable, int] = {}
    owner_depths: dict[Hashable, int] = {}
    for call in reversed(finished):
        depth = max(depths.setdefault(call, 0), owner_depths.get(owner[call], 0))
        depths[call] = owner_depths[owner[call]] = depth
        for parent in parents[call]:
            depths[parent] = max(depth + 1, depths.get(parent, 0))

    unused = [node.operation for node in starts if node.operation not in owner_depths]
    found = dict.fromkeys([*unused, *(owner[call] for call in entered)])
    owners = sorted(found, key=lambda each: -owner_depths.get(each, 0))
    ordered = sorted(depths, key=lambda call: -depths[call])
    nodes = [node for call in ordered for node in calls[call] if node not in starts]
    return nodes, [each for each in owners if isinstance(each, Layer)]


def _call(node: Node) -> Hashable:
    return node if isinstance(node.operation, Layer) else node.call or node


def _search(
    roots: list[Hashable], parents: dict[Hashable, list[Hashable]]
) -> tuple[list[Hashable], list[Hashable]]:
    """Search depth first. Return the calls in the order they are entered, and are finished."""
    entered: dict[Hashable, None] = {}
    finished: list[Hashable] = []
    path = [(None, iter(roots))]
    while path:
        call, remaining = path[-1]
        parent = next((each for each in remaining if each not in entered), None)
        if parent is None:
            path.pop()
            finished.append(call)
        else:
            entered[parent] = None
            path.append((parent, iter(parents[parent])))  # type: ignore[arg-type]
    return list(entered), finished[:-1]
