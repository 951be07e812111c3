"""One of a recipe's graphs as a module, which is called on weights that it does not own."""

from collections.abc import Mapping, Sequence, Set

import torch
from torch import Tensor

from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import with_formulas
from dualfit.graph.tensors import Node
from dualfit.graph.trees import Tree, leaves, refill
from dualfit.graph.variables import Variable
from dualfit.porting.code import Call, Namer, Return
from dualfit_torch import network


class Program:
    """Any member's weights can go through it, or with `torch.vmap`, those of several at once."""

    def __init__(self, graph: Graph, dtype: str, device: torch.device) -> None:
        graph = with_formulas(graph, dtype, lambda node: bool(_module_call(node)))
        members, name = network.Members([graph], _module_call), Namer(network.NAMES)
        # Ops get weights under names of their own, and not from within the modules.
        self._in_modules, members.places = members.places, {}
        parameters = [name("x") for _ in leaves(graph.inputs)]
        body, values = network.statements(graph, refill(graph.inputs, parameters), members, name)
        plan = network.class_of(members, parameters, [*body, Return(values(graph.outputs))])
        self.module = network.make(lambda: network.Network(plan), members, dtype)
        self._read_by_ops = members.places
        for place in (*self._in_modules.values(), *members.places.values()):
            network.put(self.module, place.path, torch.empty(0, device="cpu"))
        self.module.to(device).requires_grad_(False)

    def __call__(
        self,
        weights: Mapping[Variable, Tensor],
        inputs: Sequence[Tensor],
        inert: Set[Variable] = frozenset(),
    ) -> Tree:
        """Compute the graph's outputs from the leaves of its inputs, and weights in Keras's layout.

        The modules give the `inert` weights no gradient. Ops that read them still do.
        """
        own = {place.path: weights[weight] for weight, place in self._read_by_ops.items()}
        for weight, place in self._in_modules.items():
            own[place.path] = place.lay_out(
                weights[weight].detach() if weight in inert else weights[weight]
            )
        if not own:
            return self.module(*inputs)
        return torch.func.functional_call(self.module, own, tuple(inputs), tie_weights=False)


def _module_call(node: Node) -> Call | None:
    """Choose modules that do the same whatever their mode, and take a batch of one row."""
    call = network.module_call(node)
    if call is None or call.target not in ("nn.BatchNorm1d", "KerasBatchNorm"):
        return call
    if not node.kwargs["training"]:
        return None
    unbiased = call.target == "nn.BatchNorm1d" or call.kwargs.get("unbiased", False)
    return Call("KerasBatchNorm", *call.args, **call.kwargs | {"unbiased": unbiased})
