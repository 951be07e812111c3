"""Traced code for an optimizer's step hooks: a user's schedule, and constraints on weights."""

from dualfit.graph.graphs import Graph
from dualfit.graph.recipe import constraints_of
from dualfit.graph.variables import Variable
from dualfit.porting.code import Assign, Call, Function, Method, Name, Namer, Return, Statement
from dualfit_torch import network
from dualfit_torch.convert.inline import Inline, Places

_TAKEN = [*network.NAMES, "model", "optimizer", "like", "step", "args", "kwargs"]


def schedule_function(graph: Graph) -> Function:
    """Return `rate(step)`."""
    members = Inline({}, name := Namer(_TAKEN))
    body, values = network.statements(graph, Name("step"), members, name)
    start = [
        Assign("like", Call("torch.empty", 0, dtype=Name("torch.float64"))),
        Assign("step", Call("torch.tensor", [Name("step")])),
    ]
    return Function("rate", ["step"], [*start, *members.made, *body, Return(values(graph.outputs))])


def constraint_function(weights: list[Variable], places: Places, dtype: str) -> Function:
    """Return `constrain`, which puts some weights of `model` back within their constraints."""
    graph, members = constraints_of(weights, dtype), Inline(places, name := Namer(_TAKEN))
    assert graph
    given = [Call("torch.detach", members.weight(weight)) for weight in weights]
    like = Assign("like", Method(given[0], "new_empty", 0))
    body, values = network.statements(graph, given, members, name)
    copies: list[Statement] = []
    for weight, allowed in zip(weights, values(graph.outputs), strict=True):
        own = Call("torch.detach", Call("model.get_parameter", places[weight].path))
        copies.append(Assign(None, Method(own, "copy_", places[weight].laid_out(allowed))))
    return Function(
        "constrain", ["optimizer", "args", "kwargs"], [*members.made, like, *body, *copies]
    )
