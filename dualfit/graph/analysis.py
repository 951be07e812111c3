"""What can be told of a traced graph without running it."""

import collections
import hashlib
from collections.abc import Iterable, Mapping

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.shapes import ROWS
from dualfit.graph.tensors import Node, Size, Tensor, Value
from dualfit.graph.trees import Tree, leaves
from dualfit.graph.variables import Variable

# Settings that a traced graph shows as nodes of their own, or that no arithmetic depends on.
_NOT_COMPUTED: tuple[str, ...] = ("name", "trainable", "input_shape")
_NOT_COMPUTED += ("_initializer", "_regularizer", "_constraint")


def mixes_rows(nodes: Iterable[Node]) -> bool:
    """Whether a row's results can depend on the other rows of its batch, or on their number."""
    return any(
        layer.mixes_rows(node.kwargs["training"])
        if (layer := layer_of(node))
        else node.operation.mixes_rows(node)
        for node in nodes
    )


def check_lined_up(label: str, targets: Tensor, results: Tree) -> None:
    """Refuse code that broadcasts flat targets against a column of outputs, or the reverse."""
    found: set[Node] = set()
    waiting = [each for each in leaves(results) if isinstance(each, Tensor)]
    while waiting:
        if (node := waiting.pop().node) and node not in found:
            found.add(node)
            waiting += node.inputs
    from_targets, from_others = {targets}, set[Tensor]()
    for node in sorted(found, key=lambda node: node.serial):
        inputs = [tensor for tensor in node.inputs if not isinstance(tensor, Size)]
        sides = {(x in from_targets, x not in from_targets or x in from_others) for x in inputs}
        shapes = {tensor.dims for tensor in inputs}
        apart = sides == {(True, False), (False, True)} and shapes == {(ROWS,), (ROWS, 1)}
        if apart and node.outputs.dims == (ROWS, ROWS):
            raise SettingError(
                f"{label} joins shapes (rows,) and (rows, 1), which pairs each row's target with "
                "every row's output. Give both one shape, with ops.reshape(y_true, (-1, 1)) or "
                "ops.reshape(y_pred, (-1, 1))."
            )
        for side, group in enumerate((from_targets, from_others)):
            if any(each[side] for each in sides):
                group.update(leaves(node.outputs))


def weights_with_gradient(graph: Graph, terms: list[Value]) -> set[Variable]:
    """Find the weights that the terms of a loss are connected to."""
    reached = {term for term in terms if isinstance(term, Tensor)}
    found = {term for term in terms if isinstance(term, Variable)}
    for node in reversed(graph.nodes):
        floats = [x for x in leaves(node.outputs) if x.dtype.startswith("float")]
        if op_name(node) != "stop_gradient" and not reached.isdisjoint(floats):
            reached.update(node.inputs)
            found.update(each for each in node.operands if isinstance(each, Variable))
            found.update(getattr(node.operation, "own_weights", ()))
    return found


def inert_weights(graph: Graph) -> set[Variable]:
    """Find the biases whose true gradient is zero, because batch normalisation takes them away.

    They must get exactly none, or Adam would blow the rounding noise up into steps.
    """
    # For each tensor: whether, in each of its uses, a constant added to a feature has no effect.
    harmless: dict[Tensor, bool] = collections.defaultdict(lambda: True)
    for result in leaves([graph.outputs, list(graph.updates.values())]):
        if isinstance(result, Tensor):
            harmless[result] = False
    verdicts: dict[Variable, bool] = {}
    for node in reversed(graph.nodes):
        layer, later = layer_of(node), all(harmless[x] for x in leaves(node.outputs))
        effect = "stays" if op_name(node) in ("add", "subtract") else None
        if layer:
            effect = layer.effect_on_shift(leaves(node.outputs)[0].ndim, node.kwargs["training"])
            if (shift := layer.shift()) is not None:
                verdicts[shift] = verdicts.get(shift, True) and later
        if op_name(node) != "size":
            for tensor in node.inputs:
                harmless[tensor] &= effect == "vanishes" or (effect == "stays" and later)
    return {weight for weight, inert in verdicts.items() if inert}


def fingerprint(graph: Graph, places: Mapping[Variable, object]) -> str:
    """Return text that is the same for graphs that compute the same from their weights."""
    numbers: dict[Tensor, int] = {}

    def described(tree: Tree) -> object:
        if isinstance(tree, Tensor):
            return f"tensor {numbers.setdefault(tree, len(numbers))}"
        if isinstance(tree, list | tuple):
            return [described(branch) for branch in tree]
        if isinstance(tree, dict):
            return {key: described(branch) for key, branch in tree.items()}
        if isinstance(tree, np.ndarray):
            return tree.shape, tree.dtype.name, hashlib.blake2b(tree.tobytes()).hexdigest()
        return ("weight", places[tree]) if isinstance(tree, Variable) else tree

    parts: list[object] = [[(described(x), x.dims, x.dtype) for x in leaves(graph.inputs)]]
    for node in graph.nodes:
        what: object = node.operation
        if layer := layer_of(node):
            settings = [(k, v) for k, v in layer.settings.items() if not k.endswith(_NOT_COMPUTED)]
            settings = [(k, v) for k, v in settings if k != "activation" or layer.is_recurrent]
            what = (type(layer).__name__, settings, described(layer.own_weights))
        parts.append((what, described([node.args, node.kwargs, node.outputs])))
    return repr((parts, described(graph.outputs), described(list(graph.updates.items()))))


def used_as_integers(graph: Graph) -> list[bool]:
    """Say of each input whether it is looked up, matched or divided with a remainder."""
    exact = ("take", "take_along_axis", "mod", "floor_divide", "equal", "not_equal")
    needed: set[Tensor] = set()
    for node in reversed(graph.nodes):
        layer = layer_of(node)
        passed_on = not needed.isdisjoint(leaves(node.outputs))
        if op_name(node) in exact or (layer and layer.index_limit()) or passed_on:
            needed.update(tensor for tensor in node.inputs if tensor.dtype.startswith("int"))
    return [tensor in needed for tensor in leaves(graph.inputs)]
