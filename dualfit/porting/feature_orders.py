"""Following the order of flat features, which differs between the frameworks next to an image.

Keras flattens an image with its channels last, and torch with them first. Each value is numbered
by its place in Keras's order, and the numbers are put through whatever moves the values about.
"""

import math
from typing import Any

import numpy as np

from dualfit.graph.checks import Array
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.shapes import is_by_row, known
from dualfit.graph.tensors import Node, Tensor
from dualfit.layers import Concatenate, Dense, Permute
from dualfit.layers.windows import Spatial


def feature_orders(graph: Graph) -> tuple[dict[Tensor, Array], dict[Node, Array]]:
    """Return what sorts the last axis into Keras's order, wherever it is in another.

    The first result is by tensor. The second is for each Dense whose output becomes an image.
    """
    nodes = [node for node in graph.nodes if _is_plain(node.outputs)]
    numbers = _before_images(nodes)
    outputs = {node: numbers[node.outputs] for node in nodes if node.outputs in numbers}
    for node in nodes:
        if (found := _carried_on(node, numbers)) is not None:
            numbers[node.outputs] = found
    return _sorting(numbers), _sorting(outputs)


def _sorting(numbers: dict[Any, Array]) -> dict[Any, Array]:
    orders = {key: np.argsort(own.reshape(-1, own.shape[-1])[0]) for key, own in numbers.items()}
    return {key: order for key, order in orders.items() if (np.diff(order) != 1).any()}


def _is_plain(x: object) -> bool:
    return isinstance(x, Tensor) and x.ndim > 1 and is_by_row(x.dims)


def _in_order(x: Tensor) -> Array:
    return np.arange(math.prod(known(x.dims))).reshape(known(x.dims))


def _moved(node: Node, numbers: Array) -> Array | None:
    """Return the numbers of a row after a node that only moves values; or None for any other."""
    name, layer = op_name(node), layer_of(node)
    if name == "transpose" or isinstance(layer, Permute):
        axes = node.kwargs["axes"][1:] if name else layer.dims
        return numbers.transpose([axis - 1 for axis in axes])
    if name in ("reshape", "squeeze", "expand_dims") or getattr(layer, "only_reshapes", False):
        return numbers.reshape(known(node.outputs.dims))
    return None


def _alike_inputs(node: Node) -> list[Tensor]:
    """List the inputs whose values a node changes in place, if it is one that does so."""
    weights = getattr(layer_of(node), "own_weights", ())
    mixes = op_name(node) in ("matrix_product", "einsum") or any(
        "kernel" in w.name for w in weights
    )
    return [] if mixes else [x for x in node.inputs if x.dims == node.outputs.dims]


def _before_images(nodes: list[Node]) -> dict[Tensor, Array]:
    """Number the outputs of each Dense by the places that they get in an image."""
    wanted: dict[Tensor, Array | None] = {}  # None stands for the plain order
    found = {}
    for node in reversed(nodes):
        sources, layer = list(filter(_is_plain, node.inputs)), layer_of(node)
        if isinstance(layer, Spatial):
            wanted |= dict.fromkeys(sources)
        if isinstance(layer, Spatial) or node.outputs not in wanted or not sources:
            continue
        numbers = wanted[node.outputs]
        if isinstance(layer, Dense) and numbers is not None:
            found[node.outputs] = numbers
        elif (places := _moved(node, _in_order(sources[0]))) is not None:
            numbers = _in_order(node.outputs) if numbers is None else numbers
            wanted[sources[0]] = numbers.ravel()[places.ravel().argsort()].reshape(
                known(sources[0].dims)
            )
        else:
            wanted |= dict.fromkeys(_alike_inputs(node), numbers)
    return found


def _carried_on(node: Node, numbers: dict[Tensor, Array]) -> Array | None:
    """Return the numbers of a node's output; or None, if they are in the plain order."""
    sources, layer = list(filter(_is_plain, node.inputs)), layer_of(node)
    is_numbered = any(x in numbers for x in sources)
    if not sources or not (
        is_numbered or op_name(node) == "transpose" or isinstance(layer, Permute)
    ):
        return None
    each = [numbers[x] if x in numbers else _in_order(x) for x in sources]
    if op_name(node) == "concatenate" or isinstance(layer, Concatenate):
        axis = (layer.axis if layer else node.kwargs["axis"]) % node.outputs.ndim
        starts = np.cumsum([0, *(own.max() + 1 for own in each[:-1])])
        is_whole = len(sources) == len(node.operands) - len(node.kwargs)
        joined = [own + start for own, start in zip(each, starts, strict=True)]
        return np.concatenate(joined, axis - 1) if is_whole and axis else None
    if (moved := _moved(node, each[0])) is not None:
        return moved
    return next((numbers[x] for x in _alike_inputs(node) if x in numbers), None)
