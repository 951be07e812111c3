"""A lowered graph as the modules of an nn.Sequential, where it is one step after another."""

from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.tensors import Node, Tensor
from dualfit.porting.code import Call, Method, Name
from dualfit_torch import network
from dualfit_torch.ops import OPS

_WITH_A_NUMBER = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}


def as_sequence(graph: Graph) -> list[Call] | None:
    """Return the calls that make the modules; or None, if the graph is no chain."""
    tensor, calls = graph.inputs, []
    for node in graph.nodes:
        follows = len(node.inputs) == 1 and node.args[:1] != () and node.args[0] is tensor
        call = (network.module_call(node) or _method(node)) if follows else None
        if call is None or not isinstance(node.outputs, Tensor):
            return None
        tensor = node.outputs
        calls.append(call)
    held = [layer for layer in map(layer_of, graph.nodes) if layer and layer.own_weights]
    is_whole = tensor is graph.outputs[0] and len(set(held)) == len(held) and not graph.updates
    return calls if is_whole else None


def _method(node: Node) -> Call | None:
    """Return the module for an op that is a method of its one tensor."""
    name, others = str(op_name(node)), node.args[1:]
    if name in _WITH_A_NUMBER and isinstance(others[0], int | float):
        return Call("TensorMethod", _WITH_A_NUMBER[name], *others)
    if others or name not in OPS or name == "size" or node.kwargs.get("dtype") == "float":
        return None
    code = OPS[name](Name("x"), **node.kwargs)
    if isinstance(code, Method):
        return Call("TensorMethod", code.name, *code.args, **code.kwargs)
    return None
