"""Computing a graph with NumPy, for the core's own needs: metrics and checks on data."""

from typing import Any

import numpy as np

from dualfit.graph.graphs import Graph
from dualfit.graph.operations import Op
from dualfit.graph.tensors import Node
from dualfit.graph.trees import Tree


def evaluate(graph: Graph, inputs: Tree) -> Tree:
    """Return a graph's outputs for some arrays."""
    with np.errstate(all="ignore"):
        return graph.run(inputs, _compute, np.asarray)(graph.outputs)


def _compute(node: Node, args: tuple[Tree, ...], kwargs: dict[str, Any]) -> Tree:
    if isinstance(node.operation, Op):
        return node.operation.compute(*map(np.asarray, args), **kwargs)
    return np.asarray(node.operation(*args, **kwargs))
