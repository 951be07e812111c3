"""What lies around each layer with a kernel, in terms that both sides of a port share.

Two branches may have layers of the same shapes. They differ in what is done with their results.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.tensors import Node, Tensor
from dualfit.graph.trees import leaves
from dualfit.layers.activations import nonlinearity_of
from dualfit.layers.merging import Merge

# Where the order of the operands matters.
_ORDERED = ("concatenate", "stack", "subtract", "divide", "power", "matrix_product", "einsum")
_TELLING = "add multiply maximum minimum exp log sqrt square abs sum mean max"
_ACTIVATIONS = "relu leaky_relu tanh sigmoid gelu silu selu elu softplus softmax log_softmax"
_SAME_AS = {"dot": "matrix_product"}


class Surroundings(NamedTuple):
    """A node's neighbours with kernels, and what is done to its result on the way to those."""

    before: frozenset[Node]
    after: frozenset[Node]
    uses: frozenset[Hashable]


def surroundings(graph: Graph, has_kernel: Callable[[Node], object]) -> dict[Node, Surroundings]:
    """Return those of each node of a traced graph."""
    before: dict[Node, frozenset[Node]] = {}
    for node in graph.nodes:
        sources = [x.node for x in node.inputs if x.node in before]
        nearest = ({own} if has_kernel(own) else before[own] for own in sources)
        before[node] = frozenset[Node]().union(*nearest)

    after: dict[Node, set[Node]] = {node: set() for node in graph.nodes}
    uses = {node: set(_own_uses(node)) for node in graph.nodes}
    for place, output in enumerate(leaves(graph.outputs)):
        if getattr(output, "node", None) in uses:
            uses[output.node].add(("output", place))
    for node in reversed(graph.nodes):
        for place, x in enumerate(node.inputs):
            if x.node is None or x.node not in uses:
                continue
            uses[x.node].update(_uses_as_operand(node, place, bool(has_kernel(node))))
            if has_kernel(node):
                after[x.node].add(node)
            else:
                after[x.node] |= after[node]
                uses[x.node] |= uses[node]
    return {
        node: Surroundings(before[node], frozenset(after[node]), frozenset(uses[node]))
        for node in graph.nodes
    }


def _name_of(node: Node) -> str:
    """Return an op's name, or that of the op which a merging layer stands for."""
    layer = layer_of(node)
    name = type(layer).__name__.lower() if isinstance(layer, Merge) else op_name(node) or ""
    return _SAME_AS.get(name, name)


def _own_uses(node: Node) -> Iterator[Hashable]:
    layer, name = layer_of(node), _name_of(node)
    if layer and (function := nonlinearity_of(layer)):
        yield function.name
    if layer and "Pooling" in type(layer).__name__:
        yield "max" if "Max" in type(layer).__name__ else "mean"
    if name in _TELLING.split() or name in _ACTIVATIONS.split():
        yield name
    if name in ("add", "multiply"):
        numbers = (x for x in node.args if isinstance(x, int | float))
        yield from ((name, f"{number:.5g}") for number in numbers)


def _uses_as_operand(node: Node, place: int, has_kernel: bool) -> Iterator[Hashable]:
    name, tensors = _name_of(node), [x for x in node.operands if isinstance(x, Tensor)]
    if len(tensors) > 1 and (name in _ORDERED or has_kernel):
        yield name, place
