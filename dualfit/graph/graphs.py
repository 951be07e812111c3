"""A graph: the nodes that lead from some symbolic tensors to others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph.context import active_trace
from dualfit.graph.operations import as_symbolic
from dualfit.graph.tensors import Node, Tensor, Value
from dualfit.graph.trees import Tree, leaves, map_leaves
from dualfit.graph.variables import Variable

Apply = Callable[[Node, tuple[Tree, ...], dict[str, Tree]], Tree]


class Values(dict[Tensor, Value]):
    """What each tensor came to in one run. `read` gives that of a variable or a constant."""

    def __init__(self, read: Callable[[Value], Value] | None = None) -> None:
        super().__init__()
        self.read = read

    def __call__(self, tree: Tree) -> Tree:
        """Return a tree with values in place of its tensors."""
        return map_leaves(self._value, tree)

    def _value(self, leaf: Value) -> Value:
        if isinstance(leaf, Tensor):
            return self[leaf]
        return self.read(leaf) if self.read and hasattr(leaf, "shape") else leaf


class Graph:
    """The nodes between `inputs` and `outputs`, each a tree, in the order they were made.

    A traced graph also has the `losses` that its layers added, and the `updates` that they
    assigned to variables. The `kept` nodes stay even if no result depends on them.
    """

    def __init__(
        self,
        inputs: Tree,
        outputs: Tree,
        losses: Sequence[Value] = (),
        updates: Mapping[Variable, Tensor] | None = None,
        kept: Sequence[Node] = (),
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.losses, self.updates = list(losses), dict(updates or {})
        results = leaves([outputs, self.losses, list(self.updates.values())])
        results += [tensor for node in kept for tensor in node.inputs]
        self.nodes = nodes_behind(results, leaves(inputs))
        if kept:
            self.nodes = sorted({*self.nodes, *kept}, key=lambda node: node.serial)

    @property
    def variables(self) -> list[Variable]:
        """The variables that its ops read or that it updates, and those of its layers."""
        found = [*self.updates, *leaves([self.outputs, self.losses])]
        for node in self.nodes:
            found += [*node.operands, *getattr(node.operation, "own_weights", ())]
        return list(dict.fromkeys(each for each in found if isinstance(each, Variable)))

    def run(
        self, inputs: Tree, apply: Apply, read: Callable[[Value], Value] | None = None
    ) -> Values:
        """Apply each node in turn. This one loop serves NumPy, the backends and the exports."""
        values = Values(read)
        values.update(_paired(self.inputs, inputs))
        for node in self.nodes:
            values.update(
                _paired(node.outputs, apply(node, values(node.args), values(node.kwargs)))
            )
        return values

    def __call__(self, inputs: Tree, apply: Apply | None = None) -> Tree:
        """Call each node's op or layer again: on arrays, or on other symbolic tensors."""
        if trace := active_trace():  # even constants, so that tracing computes nothing large
            inputs = map_leaves(
                lambda x: as_symbolic(x) if isinstance(x, np.ndarray) else x, inputs
            )
        values = self.run(inputs, apply or call_again)
        if trace:
            trace.losses += values(self.losses)
            for variable, tensor in self.updates.items():
                variable.assign(values[tensor])
        return values(self.outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy it as a flat list, as a copy that followed each tensor back would run too deep."""
        tensors: list[Tensor] = []

        def define(tensor: Value) -> Value:
            if not isinstance(tensor, Tensor):
                return tensor
            tensors.append(tensor)
            return _Defined(len(tensors) - 1, type(tensor), vars(tensor.like()))

        steps = []

        def step(node: Node, args: Tree, kwargs: Tree) -> Tree:
            outputs = map_leaves(define, node.outputs)
            steps.append((node.operation, args, kwargs, outputs))
            return outputs

        inputs = map_leaves(define, self.inputs)
        sources = [getattr(tensor.node, "operation", None) for tensor in tensors]
        values = self.run(inputs, step)
        results = values([self.outputs, self.losses, list(self.updates.values())])
        return _rebuild, (inputs, sources, steps, results, list(self.updates))


class _Defined:
    """Stands for a tensor in the flat form of a graph."""

    def __init__(self, number: int, kind: type[Tensor], state: dict[str, Any]) -> None:
        self.number, self.kind, self.state = number, kind, state


def _rebuild(
    inputs: Tree, sources: list[Any], steps: list[Any], results: Tree, updated: list[Variable]
) -> Graph:
    tensors: dict[int, Tensor] = {}

    def tensor(leaf: Value) -> Value:
        if not isinstance(leaf, _Defined):
            return leaf
        if leaf.number not in tensors:
            tensors[leaf.number] = object.__new__(leaf.kind)
            vars(tensors[leaf.number]).update(leaf.state)
        return tensors[leaf.number]

    inputs = map_leaves(tensor, inputs)
    starts: list[Any] = [
        (source, (), {}, tensors[number])
        for number, source in enumerate(sources)
        if getattr(source, "is_input", False)
    ]
    nodes = [Node(operation, *map_leaves(tensor, parts)) for operation, *parts in starts + steps]
    for node in nodes:
        if hasattr(node.operation, "note_call"):
            node.operation.note_call(node)
    outputs, losses, updates = map_leaves(tensor, results)
    assigned = dict(zip(updated, updates, strict=True))
    return Graph(inputs, outputs, losses, assigned, nodes[len(starts) :])


def call_again(node: Node, args: tuple[Tree, ...], kwargs: dict[str, Tree]) -> Tree:
    """Apply a node by calling its op or its layer."""
    return node.operation(*args, **kwargs)


def _paired(tensors: Tree, values: Tree) -> Iterable[tuple[Tensor, Value]]:
    if isinstance(tensors, Tensor):
        return [(tensors, values)]
    pairs = zip(leaves(tensors), leaves(values), strict=True)
    return [(tensor, value) for tensor, value in pairs if isinstance(tensor, Tensor)]


def nodes_behind(results: Iterable[Value], inputs: Iterable[Value]) -> list[Node]:
    """List the nodes that some tensors depend on, as far back as some inputs."""
    given = {tensor for tensor in inputs if isinstance(tensor, Tensor)}
    waiting = [tensor for tensor in results if isinstance(tensor, Tensor)]
    found: set[Node] = set()
    while waiting:
        tensor = waiting.pop()
        if tensor in given or tensor.node in found:
            continue
        if tensor.node is None or getattr(tensor.node.operation, "is_input", False):
            raise SettingError(
                f"The result depends on {tensor!r}, which is not among the inputs. List every "
                "Input in the model's inputs. In a layer or a loss, use only the tensors that it "
                "is given, and keep none from one call to the next; a layer can call add_loss."
            )
        found.add(tensor.node)
        waiting += tensor.node.inputs
    return sorted(found, key=lambda node: node.serial)
