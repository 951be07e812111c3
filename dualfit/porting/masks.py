"""Where Keras 3.16 loses a mask that dualfit goes on using."""

from dualfit.graph.tensors import Node, mask_of
from dualfit.graph.trees import leaves
from dualfit.layers import Bidirectional, Layer, MultiHeadAttention, TimeDistributed, masks
from dualfit.layers.recurrent import Recurrent
from dualfit.porting.blueprint import Blueprint


def lost_masks(blueprint: Blueprint) -> list[str]:
    """Return a note of the first such layer, if there is any."""
    for graph in [*blueprint.graphs.values(), *leaves(list(blueprint.definitions.values()))]:
        for place, node in enumerate(graph.nodes):
            if isinstance(node.operation, Layer) and _loses_mask(node, graph.nodes[place + 1 :]):
                return [
                    f"Keras drops the mask at layer {node.operation.name!r}, so there padding "
                    "counts in what follows, where in dualfit it changes nothing. For rows without "
                    "padding the two agree."
                ]
    return []


def _loses_mask(node: Node, later: list[Node]) -> bool:
    masked = {x for x in node.inputs if mask_of(x) is not None}
    if isinstance(node.operation, MultiHeadAttention):  # Keras takes them off its inputs
        return any(masked.intersection(other.inputs) for other in later)
    if isinstance(node.operation, Recurrent | Bidirectional | TimeDistributed):
        has_state = len(node.inputs) > 1 and "mask" not in node.kwargs
        return masks.of(node.outputs) is not None or (bool(masked) and has_state)
    return False
