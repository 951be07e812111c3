"""Telling which of a model's inputs and outputs torch would have with their channels first."""

from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.tensors import Node, Tensor
from dualfit.graph.trees import leaves
from dualfit.layers import Dense
from dualfit.layers.windows import Spatial


def ends_with_channels(graph: Graph) -> tuple[set[int], set[int]]:
    """Return their places. They are images, volumes, and signals that meet a convolution.

    Other sequences, as for an LSTM, have their features last in torch too.
    """
    signals: set[Tensor] = set()
    for node in [*graph.nodes, *reversed(graph.nodes), *graph.nodes]:
        tensors = {x for x in (*node.inputs, *leaves(node.outputs)) if x.ndim == 3}
        if _wants_channels_first(node) or (_keeps_layout(node) and tensors & signals):
            signals |= tensors
    inputs, outputs = (
        {place for place, x in enumerate(leaves(ends)) if x.ndim > 3 or x in signals}
        for ends in (graph.inputs, graph.outputs)
    )
    return inputs, outputs


def _wants_channels_first(node: Node) -> bool:
    layer = layer_of(node)
    return isinstance(layer, Spatial) and not type(layer).__name__.startswith("Global")


def _keeps_layout(node: Node) -> bool:
    layer = layer_of(node)
    if layer is None:
        return op_name(node) not in ("matrix_product", "einsum", "transpose", "reshape")
    return not (layer.is_recurrent or layer.only_reshapes or isinstance(layer, Dense))
