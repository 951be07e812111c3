"""Reading a model without nonlinearities as one straight line."""

from typing import Any, NamedTuple

import numpy as np

from dualfit.data.arrays import WINDOW
from dualfit.errors import SettingError
from dualfit.graph import lowering
from dualfit.graph.checks import Array
from dualfit.graph.context import Trace
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.shapes import known
from dualfit.graph.tensors import Node, Tensor
from dualfit.graph.tracing import trace_graph
from dualfit.graph.trees import Tree, leaves
from dualfit.layers import LayerNormalization
from dualfit.models.network import Network

# Ops that are straight in all their operands together, and those that are so in any one.
_SUMS = ("add", "subtract", "concatenate")
_STRAIGHT: tuple[str, ...] = (
    "negative",
    "sum",
    "mean",
    "cumsum",
    "identity",
    "stop_gradient",
    "flip",
    "slice",
)
_STRAIGHT += ("select", "reshape", "transpose", "squeeze", "expand_dims", "broadcast_to")
_PRODUCTS = ("multiply", "matrix_product", "einsum")


class Line(NamedTuple):
    """`y = x @ slope + intercept`.

    Floats for one input and one output; otherwise arrays of (inputs, outputs) and (outputs,).
    """

    slope: Any
    intercept: Any

    def __repr__(self) -> str:
        if isinstance(self.slope, float):
            return f"Line(slope={self.slope:.6g}, intercept={self.intercept:.6g})"
        return f"Line(slope={self.slope!r}, intercept={self.intercept!r})"


def line_of(model: Network) -> Line:
    """Multiply a model out, in float64, and then take it back to the data's own units."""
    if len(model.inputs) > 1 or len(model.outputs) > 1:
        raise SettingError("A line has one input and one output; use predict.")
    traced = trace_graph(lambda x: leaves(model(x, training=False)), model.input, Trace("float64"))
    if any(isinstance(layer_of(node), LayerNormalization) for node in traced.nodes):
        raise SettingError(
            "The model is not a line, because of its LayerNormalization; use predict."
        )
    feeds = lowering.find_feeds(traced, leaves(traced.inputs))
    graph = lowering.rewritten(Graph(list(feeds), traced.outputs), "float64", lambda *_: False)
    varying = _varying(graph)

    zeros = [np.zeros((1, *feed.shape)) for feed in feeds.values()]
    intercept = _evaluate(graph, zeros, None).ravel()
    slope = np.zeros((int(np.prod(known(model.inputs[0].dims))), len(intercept)))
    for place, feed in enumerate(feeds.values()):
        own = np.empty_like(slope)
        size = max(1, WINDOW // len(slope))
        for start in range(0, len(slope), size):
            units = np.eye(min(size, len(slope) - start), len(slope), start)
            inputs = [np.zeros((len(units), *other.shape)) for other in feeds.values()]
            inputs[place] = units.reshape(-1, *feed.shape)
            own[start : start + size] = _evaluate(graph, inputs, varying).reshape(len(units), -1)
        for mean, divisor in reversed(feed.scaling):
            own = own / divisor[:, None]
            intercept = intercept - mean @ own
        slope += own
    return Line(slope.item(), intercept.item()) if slope.size == 1 else Line(slope, intercept)


def _varying(graph: Graph) -> set[Tensor]:
    """Return the tensors that depend on the input, having checked that each is straight in it."""
    varying = set(graph.inputs)
    for node in graph.nodes:
        name = op_name(node)
        uses = [isinstance(x, Tensor) and x in varying for x in node.args]
        if name == "noise" or (any(uses) and name != "size"):
            product = (name in _PRODUCTS and sum(uses) == 1) or (name == "divide" and not uses[1])
            if node.operation.mixes_rows(node) or not (product or name in _SUMS + _STRAIGHT):
                raise SettingError(f"The model is not a line, because of its {name}; use predict.")
            varying.add(node.outputs)
    return varying


def _evaluate(graph: Graph, inputs: list[Array], varying: set[Tensor] | None) -> Array:
    """Compute the output. Given the `varying` tensors, leave out all that is added to them."""

    def compute(node: Node, args: tuple[Tree, ...], kwargs: dict[str, Any]) -> Tree:
        if varying is not None and node.outputs in varying and op_name(node) in _SUMS:
            pairs = zip(node.args, args, strict=True)
            args = tuple(v if isinstance(x, Tensor) and x in varying else v * 0 for x, v in pairs)
        return node.operation.compute(*map(np.asarray, args), **kwargs)

    (output,) = graph.run(
        inputs, compute, lambda x: np.asarray(x, float if x.dtype == "float32" else None)
    )(graph.outputs)
    result: Array = output if varying is None or graph.outputs[0] in varying else output * 0
    return result
