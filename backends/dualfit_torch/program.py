"""One of a recipe's graphs as a module, which is called on weights that it does not own."""

from collections.abc import Mapping, Sequence, Set

import torch
from torch import Tensor

from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, with_formulas
from dualfit.graph.tensors import Node
from dualfit.graph.trees import Tree, leaves, refill
from dualfit.graph.variables import Variable
from dualfit.layers import BatchNormalization
from dualfit.porting.code import Namer, Return
from dualfit_torch import network
from dualfit_torch.lowering import forms_in, has_module, lowered
from dualfit_torch.standalone import KerasRNN


class Program:
    """Any member's weights can go through it, or with `torch.vmap`, those of several at once."""

    def __init__(self, graph: Graph, dtype: str, device: torch.device) -> None:
        graph = with_formulas(graph, dtype, _keeps_module)
        graph = lowered(graph, dtype, forms_in([graph]))
        members, name = network.Members([graph]), Namer(network.NAMES)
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

    def unroll_recurrence(self) -> None:
        """Have recurrent layers make plain calls for each step, where they would use one kernel."""
        for module in self.module.modules():
            if isinstance(module, KerasRNN):
                module.is_plain = False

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


def _keeps_module(node: Node) -> bool:
    """Whether a layer has a module that is right here, where every module is in training mode."""
    is_norm = isinstance(layer_of(node), BatchNormalization)
    return has_module(node) and (node.kwargs["training"] or not is_norm)
