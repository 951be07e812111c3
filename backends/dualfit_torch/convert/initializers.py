"""The code that starts a module's weights as Keras's initializers do."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import nn

from dualfit import initializers
from dualfit.graph.variables import Variable
from dualfit.layers import LSTM, Layer
from dualfit.porting.code import Assign, Call, For, Method, Name, Statement, Subscript, listing
from dualfit_torch.layouts import Place
from dualfit_torch.network import MAX_WRITTEN_OUT, attribute

# As torch starts them too.
_ALREADY = {"gamma": "Ones", "beta": "Zeros", "moving_mean": "Zeros", "moving_variance": "Ones"}
_DIGITS = 6


def start_statements(
    model: Layer, places: dict[Variable, Place], module: nn.Module
) -> list[Statement]:
    """Return the end of `__init__`. Layers that start alike share a loop."""
    loops: dict[str, tuple[list[str], Layer]] = {}
    statements: list[Statement] = []
    for layer in model.all_layers():
        own = {w: places[w] for w in layer.own_weights if w in places}
        owner, dot, _ = next((place.path for place in own.values()), "").partition(".")
        if not dot:  # its formula reads parameters of the module's own
            statements += _starts(layer, own, "self", "", module)
        elif code := listing(list(_starts(layer, own, "layer", f"{owner}.", module))):
            loops.setdefault(code, ([], layer))[0].append(owner)
    for owners, layer in loops.values():
        own = {w: places[w] for w in layer.own_weights}
        subject = "layer" if len(owners) > 1 else f"self.{owners[0]}"
        body = list(_starts(layer, own, subject, f"{owners[0]}.", module))
        members = tuple(Name(f"self.{owner}") for owner in owners)
        statements += [For("layer", members, body)] if len(owners) > 1 else body
    return statements


def _starts(
    layer: Layer, places: dict[Variable, Place], subject: str, prefix: str, module: nn.Module
) -> Iterator[Statement]:
    for weight, place in places.items():
        tensors = [attribute(subject, path.removeprefix(prefix)) for path in place.paths]
        is_usual = prefix and _ALREADY.get(weight.name) == type(weight.initializer).__name__
        for tensor in tensors:
            if not is_usual and (call := _draw(weight, place, tensor)):
                yield Assign(None, call)
        if weight.name != "bias" or not getattr(layer, "is_recurrent", False):
            continue
        if isinstance(layer, LSTM) and layer.unit_forget_bias:
            forget = slice(layer.units, 2 * layer.units)
            key = (0, forget) if weight.ndim > len(tensors) else forget
            yield Assign(None, Call("nn.init.ones_", Subscript(tensors[0], key)))
        is_stock = isinstance(module.get_submodule(prefix.rstrip(".")), nn.RNNBase)
        if is_stock and not place.second:  # Keras has one bias, so the other is frozen at 0
            yield Assign(None, Call("nn.init.zeros_", Name(f"{subject}.bias_hh_l0")))


def _draw(weight: Variable, place: Place, tensor: Any) -> Call | Method | None:
    """Return the call that fills a tensor; or None, if the weight starts from an array."""
    rule: Any = weight.initializer
    if isinstance(rule, np.ndarray):
        return None
    rule = rule.plain(weight.shape)
    if place.kernel and not place.depthwise:  # torch counts inputs and outputs as Keras does
        if rule.settings == initializers.GlorotUniform().plain(weight.shape).settings:
            return Call("nn.init.xavier_uniform_", tensor)
        if rule.settings == initializers.HeUniform().plain(weight.shape).settings:
            return Call("nn.init.kaiming_uniform_", tensor, nonlinearity="relu")
    match rule:
        case initializers.Zeros() | initializers.Ones():
            return Call(f"nn.init.{type(rule).__name__.lower()}_", tensor)
        case initializers.Constant() if np.ndim(rule.value) == 0:
            return Call("nn.init.constant_", tensor, float(np.asarray(rule.value)))
        case initializers.Constant() if weight.size <= MAX_WRITTEN_OUT and not place.second:
            (values,) = place.parts(np.broadcast_to(rule.value, weight.shape)).values()
            return Method(
                Call("torch.detach", tensor), "copy_", Call("torch.tensor", values.tolist())
            )
        case initializers.RandomUniform():
            return Call("nn.init.uniform_", tensor, *_short(rule.minval, rule.maxval))
        case initializers.TruncatedNormal():
            cuts = (rule.mean - 2 * rule.stddev, rule.mean + 2 * rule.stddev)
            return Call("nn.init.trunc_normal_", tensor, *_short(rule.mean, rule.stddev, *cuts))
        case initializers.RandomNormal():
            return Call("nn.init.normal_", tensor, *_short(rule.mean, rule.stddev))
        case initializers.Orthogonal():
            return Call("nn.init.orthogonal_", tensor, *([] if rule.gain == 1 else [rule.gain]))
    return None


def _short(*numbers: float) -> list[float]:
    return [float(f"{number:.{_DIGITS}g}") for number in numbers]
