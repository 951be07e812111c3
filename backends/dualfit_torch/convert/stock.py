"""torch's own modules in place of ours, where they do as well."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

from dualfit import ops
from dualfit.activations import Nonlinearity
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.shapes import OpenShape
from dualfit.graph.tensors import Node, Tensor, Value
from dualfit.graph.trees import Tree
from dualfit.graph.variables import Variable
from dualfit.layers import GRU, LSTM, BatchNormalization, Layer
from dualfit.layers.activations import nonlinearity_of
from dualfit.layers.builtin import BuiltIn
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.code import Call, inline
from dualfit_torch.forms import Form
from dualfit_torch.layers import form_of
from dualfit_torch.layouts import GRU_GATES, Place
from dualfit_torch.ops import ACTIVATIONS

_RELU6 = {"ceiling": 6, "slope": 0, "threshold": 0}
_OTHER_ACTIVATIONS = {"selu": "SELU", "softsign": "Softsign", "mish": "Mish", "relu6": "ReLU6"}
_OTHER_ACTIVATIONS |= {"hard_silu": "Hardswish", "hard_sigmoid": "Hardsigmoid", "swish": "SiLU"}


def where_possible(
    forms: dict[Node, Form],
    graphs: Sequence[Graph],
    blueprint: Blueprint,
    recurrent: bool,
    trains_alike: bool,
) -> dict[Node, Form]:
    """Return the forms with stock modules: for `recurrent` layers too, if that is asked for.

    Unless they must train alike, it is enough that they predict alike.
    """
    calls = collections.defaultdict(list)
    for node in forms:
        calls[layer_of(node)].append(node)
    nodes = [node for graph in graphs for node in graph.nodes]
    # Code that reads a weight needs it whole, and with its gates in Keras's order.
    read = {each for node in nodes for each in node.operands if isinstance(each, Variable)}
    if trains_alike:
        by_weight = bool(blueprint.optimizer and blueprint.optimizer.clipnorm)
        own_loss = any(head.loss and not head.loss.built_in for head in blueprint.heads)
        weights = blueprint.model.weights
        read |= {w for w in weights if w.regularizer or w.constraint or by_weight or own_loss}

    found = dict(forms)
    for layer, own in calls.items():
        form = None
        if isinstance(layer, BatchNormalization):
            form = _batch_norm(forms[own[0]], own, trains_alike)
        elif layer.is_recurrent and recurrent and read.isdisjoint(layer.own_weights):
            form = _recurrent(layer, own)
        found |= dict.fromkeys(own, form) if form else {}
    if trains_alike:
        return found
    for node in nodes:  # they differ only in the slope at a corner
        if op_name(node) == "selu":
            found[node] = Form(Call("nn.SELU"), "anywhere")
        elif op_name(node) == "bounded_relu" and node.kwargs == _RELU6:
            found[node] = Form(Call("nn.ReLU6"), "anywhere")
    return found


def _batch_norm(form: Form, nodes: list[Node], trains_alike: bool) -> Form | None:
    settings = dict(form.call.kwargs)
    ranks = {max(node.inputs[0].ndim - 2, 1) for node in nodes}
    is_enough = settings.pop("unbiased", False) or not trains_alike
    if settings.get("frozen") or not is_enough or len(ranks) > 1 or max(ranks) > 3:
        return None
    return form._replace(call=Call(f"nn.BatchNorm{ranks.pop()}d", *form.call.args, **settings))


def _recurrent(layer: Any, nodes: list[Node]) -> Form | None:
    kind = {LSTM: "LSTM", GRU: "GRU"}.get(type(layer), "RNN")
    usual = [["tanh"], ["relu"]] if kind == "RNN" else [["tanh", "sigmoid"]]
    keywords = {name for node in nodes for name in node.kwargs} - {"training", "initial_state"}
    if keywords or layer.activations not in usual or not layer.settings.get("reset_after", True):
        return None
    settings: dict[str, Any] = {"nonlinearity": "relu"} if layer.activation == "relu" else {}
    settings |= {} if layer.use_bias else {"bias": False}
    gates = GRU_GATES if kind == "GRU" else (0,)
    second = "bias_hh_l0" if layer.has_two_biases else None
    places = {
        "kernel": Place("weight_ih_l0", layer.kernel.shape, gates=gates),
        "recurrent_kernel": Place("weight_hh_l0", layer.recurrent_kernel.shape, gates=gates),
        "bias": Place("bias_ih_l0", gates=gates, second=second),
    }
    call = Call(f"nn.{kind}", layer.kernel.shape[0], layer.units, **settings, batch_first=True)
    return Form(call, places=places, adapter=_apply_recurrent)


def _apply_recurrent(
    layer: Any, module: Callable[..., Tree], x: Value, initial_state: list[Value] | None = None
) -> Tree:
    """torch's states have a first axis for layers, and an LSTM's two come as a pair."""

    def grouped(states: list[Value]) -> Tree:
        return tuple(states) if len(states) > 1 else states[0]

    rows, steps, _ = x.dims
    state = Tensor((1, rows, layer.units), x.dtype)
    like = (Tensor((rows, steps, layer.units), x.dtype), grouped([state] * layer.state_count))
    start = {"hx": grouped([own[None] for own in initial_state])} if initial_state else {}
    outputs, states = module(ops.flip(x, 1) if layer.go_backwards else x, like, **start)
    output = outputs if layer.return_sequences else outputs[:, -1]
    states = states if isinstance(states, tuple) else (states,)
    return (output, *(own[0] for own in states)) if layer.return_state else output


def module_code(layer: Layer, shape: OpenShape) -> str | None:
    """Return the code for the stock module that does a layer's job on rows of a shape, if any."""
    if found := nonlinearity_of(layer) if not layer.own_weights else None:
        return _activation_code(found)
    if not isinstance(layer, BuiltIn) or (form := form_of(layer, shape)) is None:
        return None
    call = form.call
    if call.target == "KerasBatchNorm":
        settings = {name: call.kwargs[name] for name in ("eps", "momentum")}
        call = Call(f"nn.BatchNorm{max(len(shape) - 1, 1)}d", *call.args, **settings)
    parts = [part for part in (form.before, call, form.after) if part]
    if not all(part.target.startswith("nn.") for part in parts):
        return None
    return inline(Call("nn.Sequential", *parts) if len(parts) > 1 else call)


def _activation_code(function: Nonlinearity) -> str | None:
    name, slope, ceiling, threshold = function
    if name in ("leaky_relu", "elu"):
        return inline(ACTIVATIONS[name](slope))
    if name == "bounded_relu":
        return None if slope or threshold else inline(Call("nn.Hardtanh", 0.0, ceiling))
    if name in ("softmax", "log_softmax"):
        return inline(ACTIVATIONS[name](-1))
    if name in _OTHER_ACTIVATIONS:
        return f"nn.{_OTHER_ACTIVATIONS[name]}()"
    return inline(ACTIVATIONS[name]()) if name in ACTIVATIONS else None
