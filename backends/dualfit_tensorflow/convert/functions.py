"""Writing traced graphs as Keras code: the bodies of models, layers, losses and the like."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dualfit.graph.graphs import Graph
from dualfit.graph.tensors import Node, Tensor
from dualfit.graph.trees import Tree, leaves
from dualfit.graph.variables import Variable
from dualfit.layers import Layer
from dualfit.porting.code import (
    Assign,
    Call,
    Function,
    If,
    Infix,
    Name,
    Namer,
    Return,
    Statement,
    listing,
    subscripts,
)
from dualfit_tensorflow.ops import op_call


class Scope:
    """What code may refer to: the names of a model's layers and weights."""

    def __init__(self, dtype: str, reserved: Sequence[str]) -> None:
        self.dtype, self.name = dtype, Namer(reserved)
        self.layers: dict[Layer, Name] = {}
        self.weights: dict[Variable, Name] = {}

    def operand(self, value: Any) -> Any:
        """Return the expression for a weight or a constant."""
        if isinstance(value, Variable):
            return self.weights[value]
        if isinstance(value, np.ndarray):
            dtype = self.dtype if value.dtype.kind == "f" else value.dtype.name
            return Call("np.array", value.tolist(), dtype)
        # Keras rounds a Python float to float32 in places.
        return (
            Call("np.float64", value) if type(value) is float and self.dtype == "float64" else value
        )

    def statements(self, graph: Graph, inputs: Tree, name: Namer) -> tuple[list[Statement], Tree]:
        """Return the code of a graph, and the expressions for its outputs."""
        body: list[Statement] = []

        def apply(node: Node, args: tuple[Tree, ...], kwargs: dict[str, Tree]) -> Tree:
            if isinstance(node.operation, Layer):
                stem, value = "x", Call(self.layers[node.operation], *args, **kwargs)
            else:
                operands = [self.operand(x) if type(x) is float else x for x in args]
                stem, value = node.operation.name, op_call(node, operands, kwargs, self.dtype)
            body.append(Assign(target := name(stem), value))
            return subscripts(target, node.outputs)

        values = graph.run(inputs, apply, self.operand)
        body += [Assign(None, Call("self.add_loss", loss)) for loss in values(graph.losses)]
        for weight, tensor in graph.updates.items():
            body.append(Assign(None, Call(f"{self.weights[weight]}.assign", values[tensor])))
        return body, values(graph.outputs)

    def function(
        self, name: str, parameters: Sequence[str], graphs: Sequence[Graph], is_method: bool = False
    ) -> Function:
        """Return a function that acts as whichever graph suits its arguments.

        Each graph's inputs are `(args, kwargs)`. `parameters` name the first of the args.
        """
        count = max((len(graph.inputs[0]) for graph in graphs), default=1)
        positional = [Name(each) for each in (*parameters, *(f"arg_{n}" for n in range(count)))][
            :count
        ]
        keywords = {key: Name(key) for graph in graphs for key in graph.inputs[1]}
        bodies = []
        for graph in graphs:
            args, kwargs = graph.inputs
            given = [subscripts(own, tree) for own, tree in zip(positional, args, strict=False)]
            named = {key: subscripts(keywords[key], tree) for key, tree in kwargs.items()}
            local = self.name.nested([*positional, *keywords])
            body, outputs = self.statements(graph, (given, named), local)
            bodies.append([*body, Return(outputs)])
        body = (
            _branches(graphs, bodies, positional, keywords) if graphs else [Return(positional[0])]
        )
        least = min((len(graph.inputs[0]) for graph in graphs), default=1)
        defaults = dict.fromkeys([*positional[least:], *keywords])
        return Function(name, ["self"] * is_method + positional[:least], body, defaults)


def _branches(
    graphs: Sequence[Graph],
    bodies: list[list[Statement]],
    positional: list[Name],
    keywords: Mapping[str, Name],
) -> list[Statement]:
    """Join the bodies of some graphs, each under the condition that tells its arguments apart."""
    modes = [graph.inputs[1].get("training", False) for graph in graphs]
    distinct = {(mode, listing(body)): body for mode, body in zip(modes, bodies, strict=True)}
    if len({text for _, text in distinct}) == 1:
        return bodies[0]
    if len(distinct) == len(set(modes)):
        return [If(keywords["training"], bodies[modes.index(True)]), *bodies[modes.index(False)]]
    given = [Call("bool", name) if key == "training" else name for key, name in keywords.items()]
    branches: list[Statement] = []
    for graph, body in zip(graphs[1:], bodies[1:], strict=True):
        args, kwargs = graph.inputs
        missing = [None] * (len(positional) - len(args))
        parts = leaves([args, missing, [kwargs.get(key) for key in keywords]])
        wanted = [x.shape[1:] if isinstance(x, Tensor) else x for x in parts]
        branches.append(If(Infix("==", Call("form", *positional, *given), wanted), body))
    return [*branches, *bodies[0]]
