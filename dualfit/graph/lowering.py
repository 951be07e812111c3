"""Preparing a traced graph for a backend, by taking off what the core does itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dualfit.errors import SettingError
from dualfit.graph.checks import Array, Shape
from dualfit.graph.context import Trace
from dualfit.graph.graphs import Apply, Graph, call_again
from dualfit.graph.operations import Op, kind_of
from dualfit.graph.shapes import is_by_row, known
from dualfit.graph.tensors import Node, Tensor
from dualfit.graph.tracing import trace_graph
from dualfit.graph.trees import Tree, leaves

Scaling = tuple[tuple[Array, Array], ...]  # means and divisors, for each value of a flat row


class Feed(NamedTuple):
    """One array that a backend is given: a model's input, standardised and cast by the core."""

    input: int  # which of the model's
    shape: Shape  # of a row
    dtype: str
    scaling: Scaling = ()


class Noise(NamedTuple):
    """Random numbers that a backend is given."""

    distribution: str
    rate: float  # dropout's
    seed: int | None  # if it does not follow the model's
    shape: Shape  # of a row if `by_row`, or else of the whole
    by_row: bool


def op_name(node: Node | None) -> str | None:
    """Return the name of the op that a node applies, or None for a layer."""
    return node.operation.name if node and isinstance(node.operation, Op) else None


def layer_of(node: Node | None) -> Any:
    """Return the built-in layer that a node of a traced graph applies, or None for an op."""
    return getattr(node and node.operation, "layer", None)


def rewritten(
    graph: Graph,
    dtype: str,
    keeps: Callable[[Any, bool], bool] = lambda layer, training: True,
    apply: Apply = call_again,
) -> Graph:
    """Trace a graph again: with formulas for the layers that it is not to keep."""
    return trace_graph(lambda inputs: graph(inputs, apply), graph.inputs, Trace(dtype, keeps=keeps))


def with_formulas(graph: Graph, dtype: str, stays: Callable[[Node], bool]) -> Graph:
    """Return a graph in which each layer that is not to stay has become its formula."""
    spelled = {node for node in graph.nodes if layer_of(node) and not stays(node)}

    def apply(node: Node, args: tuple[Tree, ...], kwargs: dict[str, Tree]) -> Tree:
        if node in spelled:
            return layer_of(node).spelled_out(*args, **kwargs)
        return call_again(node, args, kwargs)

    return rewritten(graph, dtype, apply=apply) if spelled else graph


def find_feeds(graph: Graph, inputs: list[Tensor]) -> dict[Tensor, Feed]:
    """Find the tensors that the core can compute from each input, and that the rest starts from.

    Those are what casts, reshapes and Normalization layers at the very front make of it. So the
    core can standardise in float64, and models that differ only in that share compiled code.
    """
    front = {x: Feed(place, known(x.dims), x.dtype) for place, x in enumerate(inputs)}
    needed = [tensor for tensor in leaves(graph.outputs) if isinstance(tensor, Tensor)]
    for node in graph.nodes:
        source = node.args[0] if node.args and isinstance(node.args[0], Tensor) else None
        feed = front.get(source) if source is not None else None
        if feed is not None and (later := _carried_on(feed, node)):
            front[node.outputs] = later
        else:
            needed += node.inputs
    needed += graph.updates.values()
    return {tensor: front[tensor] for tensor in needed if tensor in front}


def _carried_on(feed: Feed, node: Node) -> Feed | None:
    output, name, layer = node.outputs, op_name(node), layer_of(node)
    if name == "cast" and (kind_of(output) == "float" or (feed.dtype, output.dtype) in _WIDENING):
        return feed._replace(dtype=output.dtype)
    if name == "reshape" and is_by_row(output.dims) and not node.operation.mixes_rows(node):
        return feed._replace(shape=known(output.dims))
    if layer and is_by_row(node.inputs[0].dims) and (scaling := layer.scaling(feed.shape)):
        return feed._replace(scaling=(*feed.scaling, scaling))
    return None


_WIDENING = {("bool", "int32"), ("bool", "int64"), ("int32", "int64")}


def find_noise(graph: Graph) -> dict[Tensor, Noise]:
    """Find the tensors that are drawn at random, in order."""
    found, is_fixed = {}, all(is_by_row(x.dims) for x in leaves(graph.inputs))
    for node in graph.nodes:
        if op_name(node) != "noise":
            continue
        dims, settings = node.outputs.dims, node.kwargs
        if is_fixed and not is_by_row(dims) and known(dims) != dims:
            raise SettingError(
                f"Random numbers of shape {dims} need the rows first, and no other unknown length. "
                "Draw them that way, and then reshape or transpose."
            )
        found[node.outputs] = Noise(
            settings["distribution"],
            settings["rate"],
            settings["seed"],
            known(dims),
            is_by_row(dims),
        )
    return found


def cut(graph: Graph, inputs: Tree) -> Graph:
    """Return the part of a graph that follows some of its tensors."""
    return Graph(inputs, graph.outputs, updates=graph.updates)
