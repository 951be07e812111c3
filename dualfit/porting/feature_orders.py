"""Following the order of flat features, which differs between the frameworks next to an image.

Keras flattens an image with its channels last, and torch with them first. Each value of a batch of
one row is numbered by its place in Keras's order, and the numbers are put through whatever moves
the values about.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from dualfit.graph.checks import Array, Shape
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.shapes import Rows, known
from dualfit.graph.tensors import Node, Tensor
from dualfit.graph.trees import leaves
from dualfit.graph.variables import Variable
from dualfit.layers import Concatenate, Dense, Embedding, Permute, RepeatVector
from dualfit.layers.windows import Spatial

_RESHAPES = ("reshape", "squeeze", "expand_dims")
_PRODUCTS = ("matrix_product", "einsum")


class Orders(NamedTuple):
    """Where values lie in another order than Keras's."""

    numbers: dict[Tensor, Array]
    outputs: dict[Node, Array]  # what sorts the units of a layer whose output becomes an image
    is_lost: bool  # whether some features in another order went where they could not be followed

    def of_input(self, node: Node) -> Array | None:
        """Return the numbers of what a node's weights work on."""
        return self.numbers.get(node.inputs[0]) if node.inputs else None

    def of_weight(self, weight: Variable, node: Node, graph: Graph) -> Array:
        """Return the flat places of a weight's values, laid out as Keras would meet them.

        The weight is one of your own, which `node` is the first to read.
        """
        places = np.arange(weight.size).reshape(weight.shape)
        while not any(map(_has_rows, node.inputs)):
            if op_name(node) == "transpose":
                places = places.transpose(node.kwargs["axes"])
            users = [own for own in graph.nodes if any(x is node.outputs for x in own.inputs)]
            if not users or math.prod(known(node.outputs.dims)) != weight.size:
                return places
            places, node = places.reshape(known(node.outputs.dims)), users[0]
        x = next(filter(_has_rows, node.inputs))
        numbers = self.numbers.get(x, _in_order(x))
        if places.size == numbers.size and op_name(node) not in _PRODUCTS:
            return places.ravel()[numbers.argsort(None)]
        axis = -2 if op_name(node) == "matrix_product" and places.ndim > 1 else -1
        order = last_axis_order(numbers)
        return places.take(order, axis) if places.shape[axis:][:1] == order.shape else places


def feature_orders(graph: Graph, moved: Collection[int] = ()) -> Orders:
    """Follow a graph's. The outputs whose places are in `moved` have their channels first."""
    nodes = [node for node in graph.nodes if _has_rows(node.outputs)]
    images = [y for place, y in enumerate(leaves(graph.outputs)) if place in moved and _has_rows(y)]
    numbers = _before_images(nodes, images)
    outputs = {n: last_axis_order(numbers[n.outputs]) for n in nodes if n.outputs in numbers}
    for node in nodes:
        if (found := _carried_on(node, numbers)) is not None:
            numbers[node.outputs] = found
    return Orders(numbers, outputs, any(_loses_order(node, numbers) for node in nodes))


def last_axis_order(numbers: Array) -> Array:
    """Return what sorts the last axis of some numbered values."""
    return np.argsort(numbers.reshape(-1, numbers.shape[-1])[0], kind="stable")


def _has_rows(x: object) -> bool:
    """Whether it is a tensor with one axis of rows, and others whose lengths are known."""
    if not isinstance(x, Tensor) or x.ndim < 2 or None in x.dims:
        return False
    return len(known(x.dims)) == x.ndim - 1


def _shape(x: Tensor) -> Shape:
    return tuple(length.times if isinstance(length, Rows) else length or 0 for length in x.dims)


def _in_order(x: Tensor) -> Array:
    return np.arange(math.prod(_shape(x))).reshape(_shape(x))


def _rearranged(node: Node, numbers: Array) -> Array | None:
    """Return the numbers after a node that keeps each value once; or None for any other."""
    name, layer = op_name(node), layer_of(node)
    if name == "transpose" or isinstance(layer, Permute):
        return numbers.transpose(node.kwargs["axes"] if name else (0, *layer.dims))
    if name in _RESHAPES or getattr(layer, "only_reshapes", False):
        return numbers.reshape(_shape(node.outputs))
    return None


def _joining_axis(node: Node) -> int | None:
    """Return the axis along which a node joins whole tensors, if it does."""
    layer = layer_of(node)
    if op_name(node) != "concatenate" and not isinstance(layer, Concatenate):
        return None
    is_whole = sum(map(_has_rows, node.inputs)) == len(node.operands) - len(node.kwargs)
    axis: int = layer.axis if layer else node.kwargs["axis"]
    return axis % node.outputs.ndim if is_whole else None


def _mixes_features(node: Node) -> bool:
    weights = getattr(layer_of(node), "own_weights", ())
    return op_name(node) in _PRODUCTS or any("kernel" in weight.name for weight in weights)


def _alike_inputs(node: Node) -> list[Tensor]:
    """List the inputs whose values a node changes in place, if it is one that does so."""
    alike = [x for x in node.inputs if x.dims == node.outputs.dims]
    return [] if _mixes_features(node) else alike


def _before_images(nodes: list[Node], images: list[Tensor]) -> dict[Tensor, Array]:
    """Number the outputs of each Dense or Embedding by the places that they get in an image."""
    wanted: dict[Tensor, Array | None] = {}  # None stands for the plain order
    for image in images:
        rows, channels, *cells = _shape(image)
        wanted[image] = np.moveaxis(_in_order(image).reshape(rows, *cells, channels), -1, 1)
    found = {}
    for node in reversed(nodes):
        sources, layer = list(filter(_has_rows, node.inputs)), layer_of(node)
        if isinstance(layer, Spatial):
            wanted |= dict.fromkeys(sources)
        elif node.outputs in wanted and isinstance(layer, Dense | Embedding):
            found[node.outputs] = wanted[node.outputs]
        elif node.outputs in wanted and sources:
            wanted |= _carried_back(node, sources, wanted[node.outputs])
    return {x: numbers for x, numbers in found.items() if numbers is not None}


def _carried_back(
    node: Node, sources: list[Tensor], wanted: Array | None
) -> dict[Tensor, Array | None]:
    numbers = _in_order(node.outputs) if wanted is None else wanted
    if (places := _rearranged(node, _in_order(sources[0]))) is not None:
        return {sources[0]: numbers.ravel()[places.argsort(None)].reshape(_shape(sources[0]))}
    if axis := _joining_axis(node):
        parts = np.split(numbers, np.cumsum([x.shape[axis] for x in sources[:-1]]), axis)
        ranks = (part.argsort(None).argsort().reshape(part.shape) for part in parts)
        return dict(zip(sources, ranks, strict=True))
    if op_name(node) in ("take", "slice") and sources[0].ndim == numbers.ndim:  # such as padding
        order = np.argsort([-np.diff(numbers, axis=n).max(initial=0) for n in range(numbers.ndim)])
        in_order = _in_order(sources[0]).reshape(np.take(_shape(sources[0]), order))
        return {sources[0]: in_order.transpose(order.argsort())}
    return dict.fromkeys(_alike_inputs(node), wanted)


def _carried_on(node: Node, numbers: dict[Tensor, Array]) -> Array | None:
    """Return the numbers of a node's output; or None, if they are in the plain order."""
    sources, name, layer = list(filter(_has_rows, node.inputs)), op_name(node), layer_of(node)
    transposes = name == "transpose" or isinstance(layer, Permute)
    if not sources or not (transposes or any(x in numbers for x in sources)):
        return None
    each = [numbers[x] if x in numbers else _in_order(x) for x in sources]
    if axis := _joining_axis(node):
        starts = np.cumsum([0, *(own.max() + 1 for own in each[:-1])])
        return np.concatenate([own + start for own, start in zip(each, starts, strict=True)], axis)
    if name == "broadcast_to" or isinstance(layer, RepeatVector):
        return np.broadcast_to(each[0] if name else each[0][:, None], _shape(node.outputs))
    if name in ("sum", "mean", "max", "min"):
        return np.asarray(each[0].min(**node.kwargs))
    if (moved := _rearranged(node, each[0])) is not None:
        return moved
    return next((numbers[x] for x in _alike_inputs(node) if x in numbers), None)


def _loses_order(node: Node, numbers: dict[Tensor, Array]) -> bool:
    def is_unsorted(x: Tensor) -> bool:
        return x in numbers and bool((np.diff(last_axis_order(numbers[x])) != 1).any())

    if op_name(node) == "einsum":  # whose subscripts may transpose a weight
        return not all(map(_has_rows, node.operands[: len(node.args)]))
    if _mixes_features(node) or not any(map(is_unsorted, node.inputs)):
        return False
    return node.outputs not in numbers or not all(map(is_unsorted, _alike_inputs(node)))
