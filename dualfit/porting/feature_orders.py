"""Following the order of flat features, which differs between the frameworks next to an image.

Keras flattens an image with its channels last, and torch with them first. Each value is numbered
by its place in Keras's order, and the numbers are put through whatever moves the values about.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from dualfit.graph.checks import Array
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.shapes import is_by_row, known
from dualfit.graph.tensors import Node, Tensor
from dualfit.graph.trees import leaves
from dualfit.graph.variables import Variable
from dualfit.layers import Concatenate, Dense, Permute
from dualfit.layers.windows import Spatial


class Orders(NamedTuple):
    """Where values lie in another order than Keras's."""

    numbers: dict[Tensor, Array]  # for each value of a row, its place in Keras's
    outputs: dict[Node, Array]  # what sorts the units of a Dense whose output becomes an image

    def of_input(self, node: Node) -> Array | None:
        """Return the numbers of what a node's weights work on."""
        return self.numbers.get(node.inputs[0]) if node.inputs else None

    def of_weight(self, weight: Variable, node: Node, graph: Graph) -> Array:
        """Return the flat places of a weight's values, laid out as Keras would meet them.

        The weight is one of your own, which `node` is the first to read.
        """
        places = np.arange(weight.size).reshape(weight.shape)
        while not any(map(_is_plain, node.inputs)):
            if op_name(node) == "transpose":
                places = places.transpose(node.kwargs["axes"])
            users = [own for own in graph.nodes if any(x is node.outputs for x in own.inputs)]
            if not users or math.prod(known(node.outputs.dims)) != weight.size:
                return places
            places, node = places.reshape(known(node.outputs.dims)), users[0]
        x = next(filter(_is_plain, node.inputs))
        numbers = self.numbers.get(x, _in_order(x))
        is_product = op_name(node) == "matrix_product" and places.ndim > 1
        if places.size == numbers.size and op_name(node) not in ("matrix_product", "einsum"):
            return places.ravel()[numbers.argsort(None)]
        axis, order = -2 if is_product else -1, last_axis_order(numbers)
        return places.take(order, axis) if places.shape[axis:][:1] == order.shape else places


def feature_orders(graph: Graph, moved: Collection[int] = ()) -> Orders:
    """Follow a graph's. The outputs whose places are in `moved` have their channels first."""
    nodes = [node for node in graph.nodes if _is_plain(node.outputs)]
    images = [y for place, y in enumerate(leaves(graph.outputs)) if place in moved and _is_plain(y)]
    numbers = _before_images(nodes, images)
    outputs = {n: last_axis_order(numbers[n.outputs]) for n in nodes if n.outputs in numbers}
    for node in nodes:
        if (found := _carried_on(node, numbers)) is not None:
            numbers[node.outputs] = found
    return Orders(numbers, outputs)


def last_axis_order(numbers: Array) -> Array:
    """Return what sorts the last axis of some numbered values."""
    return np.argsort(numbers.reshape(-1, numbers.shape[-1])[0])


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


def _joining_axis(node: Node) -> int | None:
    """Return the axis along which a node joins whole tensors, if it does."""
    layer = layer_of(node)
    if op_name(node) != "concatenate" and not isinstance(layer, Concatenate):
        return None
    is_whole = sum(map(_is_plain, node.inputs)) == len(node.operands) - len(node.kwargs)
    axis: int = layer.axis if layer else node.kwargs["axis"]
    return axis % node.outputs.ndim if is_whole else None


def _alike_inputs(node: Node) -> list[Tensor]:
    """List the inputs whose values a node changes in place, if it is one that does so."""
    weights = getattr(layer_of(node), "own_weights", ())
    mixes = op_name(node) in ("matrix_product", "einsum") or any(
        "kernel" in w.name for w in weights
    )
    return [] if mixes else [x for x in node.inputs if x.dims == node.outputs.dims]


def _before_images(nodes: list[Node], images: list[Tensor]) -> dict[Tensor, Array]:
    """Number the outputs of each Dense by the places that they get in an image."""
    wanted: dict[Tensor, Array | None] = {}  # None stands for the plain order
    for image in images:
        channels, *cells = known(image.dims)
        wanted[image] = np.moveaxis(_in_order(image).reshape(*cells, channels), -1, 0)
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
        elif axis := _joining_axis(node):
            ends = np.cumsum([x.shape[axis] for x in sources[:-1]])
            parts = np.split(
                _in_order(node.outputs) if numbers is None else numbers, ends, axis - 1
            )
            for x, part in zip(sources, parts, strict=True):
                wanted[x] = part.argsort(None).argsort().reshape(part.shape)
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
    if axis := _joining_axis(node):
        starts = np.cumsum([0, *(own.max() + 1 for own in each[:-1])])
        joined = [own + start for own, start in zip(each, starts, strict=True)]
        return np.concatenate(joined, axis - 1)
    if (moved := _moved(node, each[0])) is not None:
        return moved
    return next((numbers[x] for x in _alike_inputs(node) if x in numbers), None)
