"""Keeping indices in range, where one framework would raise and the other silently clamp."""

import math
from typing import Any, NamedTuple

from dualfit.graph.context import Trace
from dualfit.graph.graphs import Graph, call_again, nodes_behind
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.operations import dims_of, kind_of
from dualfit.graph.tensors import OPS, Node, Tensor
from dualfit.graph.tracing import trace_graph
from dualfit.graph.trees import Tree, leaves, map_leaves
from dualfit.graph.variables import Variable

_MOVES = ("slice", "select", "reshape", "squeeze", "expand_dims", "transpose")


class Lookup(NamedTuple):
    """Indices that follow from the data alone, so that the core can check them beforehand."""

    indices: Graph  # from a recipe's `x` and `y`
    allowed: range
    user: str  # what takes them


class _Site(NamedTuple):
    place: int  # of the indices among a node's arguments
    allowed: range
    user: str


def _site(node: Node) -> _Site | None:
    name, layer = op_name(node), layer_of(node)
    if layer and (limit := layer.index_limit()):
        return _Site(0, range(limit), layer.label)
    if name not in ("take", "take_along_axis", "sparse_from_logits"):
        return None
    length = dims_of(node.args[0])[node.kwargs.get("axis", -1)]
    if not isinstance(length, int) or not isinstance(node.args[1], Tensor):
        return None
    if name == "sparse_from_logits":
        return _Site(1, range(length), "sparse_categorical_crossentropy")
    if isinstance(node.args[0], Variable) and node.args[0].is_embedding:
        return _Site(1, range(length), "An Embedding")
    return _Site(1, range(-length, length), f"ops.{name}")


def _depends_on_more_than_data(node: Node) -> bool:
    if layer := layer_of(node):
        return bool(layer.weights)
    reads_weight = any(isinstance(operand, Variable) for operand in node.operands)
    return reads_weight or op_name(node) == "noise" or node.operation.mixes_rows(node)


def _unchecked_sites(graph: Graph) -> set[Node]:
    """Find the lookups whose indices depend on weights, noise or other rows."""
    unknown: set[Node | None] = set()
    found = set()
    for node in graph.nodes:
        if (site := _site(node)) and node.args[site.place].node in unknown:
            found.add(node)
        if any(tensor.node in unknown for tensor in node.inputs) or _depends_on_more_than_data(
            node
        ):
            unknown.add(node)
    return found


def guarded(graph: Graph, dtype: str) -> Graph:
    """Return a graph that gives NaN if an index that the core cannot check is out of range."""
    sites, flags = _unchecked_sites(graph), []

    def apply(node: Node, args: tuple[Tree, ...], kwargs: dict[str, Any]) -> Tree:
        if node in sites and (site := _site(node)):
            indices = args[site.place]
            valid = (indices >= site.allowed.start) & (indices < site.allowed.stop)
            flags.append(OPS["all"](valid))
            args = (*args[: site.place], OPS["where"](valid, indices, 0), *args[site.place + 1 :])
        return call_again(node, args, kwargs)

    def results(inputs: Tree) -> Tree:
        outputs = graph(inputs, apply)
        mark = OPS["where"](OPS["all"](flags), 0.0, math.nan)
        return map_leaves(lambda x: x + mark if kind_of(x) == "float" else x, outputs)

    return trace_graph(results, graph.inputs, Trace(dtype)) if sites else graph


def find_lookups(graph: Graph, data: Tree, noise: list[Tensor]) -> list[Lookup]:
    """List the lookups that can be checked on a graph's `data`."""
    found = []
    for node in graph.nodes:
        if not (site := _site(node)):
            continue
        indices = node.args[site.place]
        behind = nodes_behind([indices], [*leaves(data), *noise])
        used = {indices, *(tensor for earlier in behind for tensor in earlier.inputs)}
        if any(map(_depends_on_more_than_data, behind)) or any(each in used for each in noise):
            continue
        # Floats that are taken for indices just as they came must be whole numbers.
        if (
            behind
            and op_name(behind[-1]) == "cast"
            and all(op_name(n) in _MOVES for n in behind[:-1])
        ):
            indices = behind[-1].args[0]
        found.append(Lookup(Graph(data, indices), site.allowed, site.user))
    return found
