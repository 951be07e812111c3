"""Building a torch module from a blueprint: an nn.Sequential if it is a chain, or else a class."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from dualfit.graph.checks import Shape
from dualfit.graph.context import Trace
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name, with_formulas
from dualfit.graph.shapes import ROWS, row_shape
from dualfit.graph.tensors import Node, Tensor, mask_of
from dualfit.graph.tracing import trace_graph
from dualfit.graph.trees import leaves, refill
from dualfit.layers import Layer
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
from dualfit_torch import network
from dualfit_torch.network import NAMES, Members

_MOVES = ("reshape", "squeeze", "expand_dims", "slice", "select")


Masks = dict[int, Tensor]  # of the outputs that have a loss, by place


class Plan(NamedTuple):
    """How to make a model's module, and what it then holds."""

    definition: Class | None  # if it is no chain
    call: Call
    members: Members
    squashes: dict[int, str]  # the outputs whose logits can be had from them, by place
    adds_losses: bool  # if so, each call leaves them in the module's `losses`
    masks: Masks  # if there are any, each call leaves them in the module's `masks`
    layers: list[Layer]  # the built-in ones, in the order of their calls


def build(blueprint: Blueprint) -> nn.Module:
    """Return the module, on the CPU, with its weights."""
    return module_of(blueprint, plan_of(blueprint))


def module_of(blueprint: Blueprint, plan: Plan) -> nn.Module:
    """Make a planned module."""

    def construct() -> Any:
        return network.Network(plan.definition) if plan.definition else plan.call.make(NAMES)

    with torch.inference_mode(False):
        module = network.make(construct, plan.members, blueprint.dtype)
        for weight, place in plan.members.places.items():
            values = np.array(place.lay_out(weight.array), order="C")
            network.put(module, place.path, torch.from_numpy(values))
    for call in freeze_calls(plan, module):
        call.make({**NAMES, "model": module})
    return module


def freeze_calls(plan: Plan, module: nn.Module) -> list[Call]:
    """Return the calls that freeze every parameter of `model` that is not to train."""
    trained = {place.path for weight, place in plan.members.places.items() if weight.trainable}
    names = [name for name, _ in module.named_parameters() if name not in trained]
    return [
        Call("nn.Parameter.requires_grad_", Call("model.get_parameter", n), False) for n in names
    ]


def plan_of(blueprint: Blueprint) -> Plan:
    """Trace a model for training and for inference, and plan a module that does both."""
    traces = [_traced(blueprint, training) for training in (False, True)]
    graphs, masks = [graph for graph, _ in traces], traces[0][1]
    heads = [
        {p: _squash(leaves(graph.outputs)[p]) for p in _classified(blueprint)} for graph in graphs
    ]
    marked = {node for own in heads for node in own.values() if node}
    squashes = {place: op_name(node) or "" for place, node in heads[0].items() if node}

    def call(node: Node) -> Call | None:
        found = network.module_call(node)
        if found and node in marked:
            return Call(f"Output{found.target.removeprefix('nn.')}", **found.kwargs)
        return found

    adds_losses = any(graph.losses for graph in graphs)
    layers = [layer for layer in map(layer_of, graphs[0].nodes) if layer]
    chains = [_as_chain(graph, call) for graph in graphs]
    if chains[0] and inline(chains[0]) == inline(chains[1]) and not (adds_losses or masks):
        members = Members([], call)
        for place, node in enumerate(graphs[0].nodes):
            if layer := layer_of(node):
                members.note_weights(str(place), layer, row_shape(node.inputs[0].dims))
        return Plan(None, Call("nn.Sequential", *chains[0]), members, squashes, False, {}, layers)

    members = Members(graphs, call)
    parameters = list(map(Namer(NAMES), blueprint.inputs.names))
    inference, training = (_body(*own, parameters, members, adds_losses) for own in traces)
    for weight in blueprint.model.weights:  # even one that only a penalty or the loss reads
        if not weight.is_statistic:
            members.weight(weight)
    body = (
        inference
        if listing(inference) == listing(training)
        else [If(Name("self.training"), training), *inference]
    )
    definition = network.class_of(members, parameters, body)
    return Plan(definition, Call(definition.name), members, squashes, adds_losses, masks, layers)


def _traced(blueprint: Blueprint, training: bool) -> tuple[Graph, Masks]:
    """Trace a model, keeping the layers whose modules will act rightly in that mode."""

    def has_module(node: Node) -> bool:
        follows_mode = node.kwargs["training"] == (training and layer_of(node).acts_in_training())
        return follows_mode and network.module_call(node) is not None

    traced = blueprint.trace(training, lambda *_: True)
    outputs, scored = leaves(traced.outputs), [head.place for head in blueprint.heads if head.loss]
    masks = {place: mask for place in scored if (mask := mask_of(outputs[place])) is not None}
    both = Graph(traced.inputs, [traced.outputs, masks], traced.losses, traced.updates)
    graph = with_formulas(both, blueprint.dtype, has_module)
    graph.outputs, masks = graph.outputs  # the masks' nodes stay, for the loss to read
    return graph, masks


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


def _as_chain(graph: Graph, call: Any) -> list[Call] | None:
    """Return the calls for an nn.Sequential, if a graph is one module after another."""
    tensor = graph.inputs
    held = [layer for layer in map(layer_of, graph.nodes) if layer and layer.own_weights]
    for node in graph.nodes:
        alone = len(node.inputs) == len(leaves(node.outputs)) == 1
        if not alone or node.args[:1] == () or node.args[0] is not tensor or call(node) is None:
            return None
        tensor = node.outputs
    whole = tensor is graph.outputs and len(set(held)) == len(held) and not graph.updates
    return [call(node) for node in graph.nodes] if whole else None


def _body(
    graph: Graph, masks: Masks, parameters: list[Name], members: Members, adds_losses: bool
) -> list[Statement]:
    name = Namer([*NAMES, *parameters])
    body, values = network.statements(graph, refill(graph.inputs, parameters), members, name)
    if adds_losses:
        body.append(Assign("self.losses", values(graph.losses)))
    if masks:
        body.append(Assign("self.masks", values(masks)))
    outputs = values(graph.outputs)
    alone = len(leaves(graph.outputs)) == 1 and not isinstance(outputs, dict)
    return [*body, Return(leaves(outputs)[0] if alone else outputs)]


def module_calls(layer: Layer, shape: Shape) -> list[Call]:
    """Return the calls that make the modules for one layer, given the shape of its input."""
    graph = trace_graph(layer, Tensor((ROWS, *shape), "float32"), Trace("float32"))
    calls = [call for call in map(network.module_call, graph.nodes) if call]
    # A module among the ops of a formula, such as the relu in hard_sigmoid, is not the layer.
    whole = calls and len(calls) == len(graph.nodes)
    given = {k: v for k, v in layer.given().items() if k == "activation"}
    return calls if whole else [Call(type(layer).__name__, **given)]
