"""Building a torch module from a blueprint: an nn.Sequential if it is a chain, or else a class."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name, with_formulas
from dualfit.graph.tensors import Node, Tensor, mask_of
from dualfit.graph.trees import leaves, refill
from dualfit.losses.probabilistic import Crossentropy
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.code import (
    Assign,
    Call,
    Class,
    If,
    Name,
    Namer,
    Return,
    Statement,
    inline,
    listing,
)
from dualfit.porting.tidying import SHORT_NAMES, Line, tidied
from dualfit_torch import network
from dualfit_torch.convert import stock
from dualfit_torch.convert.channels import ends_with_channels
from dualfit_torch.convert.sequences import as_sequence
from dualfit_torch.forms import Form
from dualfit_torch.lowering import forms_in, has_module, lowered
from dualfit_torch.network import NAMES, Members

_MOVES = ("reshape", "squeeze", "expand_dims", "slice", "select")

Masks = dict[int, Tensor]  # of the outputs that have a loss, by place


class Style(NamedTuple):
    """Which module to make of a model."""

    channels_first: bool = False  # whether it takes and returns torch's layout
    is_script: bool = False  # if so it is always a class, and has torch's own recurrent modules
    trains_alike: bool = True  # if not, a stock module serves wherever it predicts alike


class Plan(NamedTuple):
    """How to make a model's module, and what it then holds."""

    style: Style
    definition: Class | None  # if it is no chain
    call: Call
    members: Members
    squashes: dict[int, str]  # the outputs whose logits can be had from them, by place
    adds_losses: bool  # if so, each call leaves them in the module's `losses`
    masks: Masks  # if there are any, each call leaves them in the module's `masks`
    moved: tuple[set[int], set[int]]  # the inputs and the outputs that have channels first


def build(blueprint: Blueprint, channels_first: bool = False) -> nn.Module:
    """Return the module, on the CPU, with its weights."""
    return module_of(blueprint, plan_of(blueprint, Style(channels_first)))


def module_of(blueprint: Blueprint, plan: Plan) -> nn.Module:
    """Make a planned module."""

    def construct() -> Any:
        if plan.definition:
            return network.Network(plan.definition)
        return plan.call.make({**NAMES, "TensorMethod": network.TensorMethod})

    with torch.inference_mode(False):
        module = network.make(construct, plan.members, blueprint.dtype)
        for name in _idle_parameters(plan, module):
            module.get_parameter(name).detach().zero_()
        for weight, place in plan.members.places.items():
            for path, values in place.parts(weight.array).items():
                network.put(module, path, torch.from_numpy(np.array(values, order="C")))
    for name in frozen_parameters(plan, module):
        module.get_parameter(name).requires_grad_(False)
    module.dualfit = plan.style  # type: ignore[assignment]
    return module


def _idle_parameters(plan: Plan, module: nn.Module) -> list[str]:
    """List the biases that torch's modules have and Keras's layers lack. They stay at 0."""
    used = {path for place in plan.members.places.values() for path in place.paths}
    return [name for name, _ in module.named_parameters() if name not in used and "bias" in name]


def frozen_parameters(plan: Plan, module: nn.Module) -> list[str]:
    """List the parameters that are not to train."""
    places = plan.members.places
    trained = {path for weight in places if weight.trainable for path in places[weight].paths}
    return [name for name, _ in module.named_parameters() if name not in trained]


def plan_of(blueprint: Blueprint, style: Style) -> Plan:
    """Trace a model for training and for inference, and plan a module that does both."""
    traced = [blueprint.trace(training, lambda *_: True) for training in (False, True)]
    moved = ends_with_channels(traced[0]) if style.channels_first else (set(), set())
    graphs = [_with_modules(blueprint, traced[training], training) for training in (False, True)]
    forms = stock.where_possible(
        forms_in(graphs), graphs, blueprint, style.is_script, style.trains_alike
    )
    squashes: dict[int, str] = {}
    classified = _classified(blueprint) if style.trains_alike else []
    for place in classified:
        for node in filter(None, (_squash(leaves(graph.outputs[0])[place]) for graph in graphs)):
            squashes[place] = name = str(op_name(node))
            settings = {"dim": -1} if name == "softmax" else {}
            forms[node] = Form(Call(f"Output{name.title()}", **settings))
    graphs = [lowered(graph, blueprint.dtype, forms, _picked(graph, moved)) for graph in graphs]

    adds_losses, masks = any(graph.losses for graph in graphs), graphs[0].outputs[1]
    facts = (squashes, adds_losses, masks, moved)
    if not (style.is_script or adds_losses or masks):
        inference, training = map(as_sequence, graphs)
        if inference and inline(inference) == inline(training):
            members = Members([])
            for place, node in enumerate(graphs[0].nodes):
                if layer_of(node):
                    members.note_weights(str(place), node)
            return Plan(style, None, Call("nn.Sequential", *inference), members, *facts)
    members = Members(graphs)
    definition = _class(blueprint, graphs, members, adds_losses)
    return Plan(style, definition, Call(definition.name), members, *facts)


def _with_modules(blueprint: Blueprint, traced: Graph, training: bool) -> Graph:
    """Keep the layers whose modules act rightly in a mode. The outputs come with their masks."""

    def stays(node: Node) -> bool:
        follows_mode = node.kwargs["training"] == (training and layer_of(node).acts_in_training())
        return follows_mode and has_module(node)

    outputs, scored = leaves(traced.outputs), [head.place for head in blueprint.heads if head.loss]
    masks = {place: mask for place in scored if (mask := mask_of(outputs[place])) is not None}
    both = Graph(traced.inputs, [traced.outputs, masks], traced.losses, traced.updates)
    return with_formulas(both, blueprint.dtype, stays)


def _picked(graph: Graph, places: tuple[set[int], set[int]]) -> set[Tensor]:
    ends = leaves(graph.inputs), leaves(graph.outputs[0])
    return {tensors[place] for tensors, own in zip(ends, places, strict=True) for place in own}


def _classified(blueprint: Blueprint) -> list[int]:
    """List the outputs whose loss may be a cross-entropy of their logits."""
    heads = [(head.place, head.loss) for head in blueprint.heads if head.loss]
    return [place for place, loss in heads if isinstance(loss, Crossentropy) or not loss.built_in]


def _squash(output: Tensor) -> Node | None:
    """Return the sigmoid or the softmax of which an output is a view."""
    node, name = output.node, op_name(output.node)
    if node is None:
        return None
    if name == "sigmoid" or (name == "softmax" and node.kwargs["axis"] == output.ndim - 1):
        return node
    if name in _MOVES or getattr(layer_of(node), "only_reshapes", False):
        found = _squash(node.inputs[0])
        unchanged = node.inputs[0].dims == output.dims
        return found if unchanged or op_name(found) == "sigmoid" else None
    return None


def _class(
    blueprint: Blueprint, graphs: Sequence[Graph], members: Members, adds_losses: bool
) -> Class:
    is_lone = len(blueprint.inputs.names) == 1 and not isinstance(blueprint.inputs.tree, dict)
    parameters = list(map(Namer(NAMES), ["x"] if is_lone else blueprint.inputs.names))
    inference, training = (_body(graph, parameters, members, adds_losses) for graph in graphs)
    for weight in blueprint.model.weights:  # even one that only a penalty or the loss reads
        if not weight.is_statistic:
            members.weight(weight)
    body: list[Statement] = [*inference]
    if listing(inference) != listing(training):
        body.insert(0, If(Name("self.training"), training))
    return network.class_of(members, parameters, body)


def _body(graph: Graph, parameters: list[Name], members: Members, adds_losses: bool) -> list[Line]:
    name = Namer([*NAMES, *SHORT_NAMES, *parameters])
    body, values = network.statements(graph, refill(graph.inputs, parameters), members, name)
    outputs, masks = values(graph.outputs)
    if adds_losses:
        body.append(Assign("self.losses", values(graph.losses)))
    if masks:
        body.append(Assign("self.masks", masks))
    alone = len(leaves(outputs)) == 1 and not isinstance(outputs, dict)
    return tidied([*body, Return(leaves(outputs)[0] if alone else outputs)], parameters)
