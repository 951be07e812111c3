"""Building an nn.Sequential from a blueprint."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dualfit import layers
from dualfit.graph.blueprint import Blueprint
from dualfit.graph.checks import Array, Shape
from dualfit.graph.code import Call
from dualfit.graph.recipe import output_head
from dualfit.layers.base import Function, Layer
from dualfit.layers.normalization import Normalization
from dualfit.optimizers import schedules
from dualfit_torch import standalone
from dualfit_torch.activations import SOFTPLUS_CUT

NAMES = {**vars(schedules), **vars(standalone), "partial": functools.partial}

# torch's name for each of a layer's weights.
ATTRIBUTES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
PLAIN = {"relu": "ReLU", "tanh": "Tanh", "sigmoid": "Sigmoid", "gelu": "GELU", "silu": "SiLU"}


def build(blueprint: Blueprint) -> nn.Sequential:
    """Return the module, on the CPU, with its weights."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.inference_mode(False):
        module: nn.Sequential = model_call(blueprint).make(NAMES)
        module.to(getattr(torch, blueprint.dtype))
        module.load_state_dict(module.state_dict() | _state(blueprint), assign=True)
    for call in freeze_calls(blueprint, module):
        call.make({**NAMES, "model": module})
    return module


def model_call(blueprint: Blueprint) -> Call:
    """Return the call that makes the module, without its weights."""
    calls = [call for _, _, _, own in _placed(blueprint) for call in own]
    if head := output_head(blueprint.layers, blueprint.loss):
        last = max(n for n, call in enumerate(calls) if call.target == f"nn.{head.title()}")
        calls[last] = Call(f"Output{head.title()}", **calls[last].kwargs)
    return Call("nn.Sequential", *calls)


def freeze_calls(blueprint: Blueprint, module: nn.Module) -> list[Call]:
    """Return the calls that freeze every parameter of `model` that the blueprint does not train."""
    trained = {
        f"{place}.{ATTRIBUTES[spec.name]}"
        for place, layer, _, _ in _placed(blueprint)
        for spec in layer.weight_specs(1)
        if layer.trainable
    }
    names = [name for name, _ in module.named_parameters() if name not in trained]
    return [
        Call("nn.Parameter.requires_grad_", Call("model.get_parameter", n), False) for n in names
    ]


def module_calls(layer: Layer, shape: Shape) -> list[Call]:
    """Return the calls that make the modules for one layer, given the shape of its input."""
    calls = []
    match layer:
        case layers.Dense():
            bias = {} if layer.use_bias else {"bias": False}
            calls.append(Call("nn.Linear", shape[0], layer.units, **bias))
        case layers.Dropout():
            calls.append(Call("nn.Dropout", layer.rate))
        case layers.Flatten():
            calls.append(Call("nn.Flatten"))
        case Normalization():
            calls.append(Call("Standardize", shape))
        case layers.LayerNormalization():
            calls.append(Call("nn.LayerNorm", shape[0], eps=layer.epsilon))
        case layers.BatchNormalization():
            stock = layer.convention == "torch" and layer.trainable
            settings: dict[str, Any] = {} if layer.trainable else {"frozen": True}
            settings |= {"eps": layer.epsilon, "momentum": round(1 - layer.momentum, 15)}
            calls.append(
                Call("nn.BatchNorm1d" if stock else "KerasBatchNorm", shape[0], **settings)
            )
    return [*calls, _activation_call(layer.function)] if layer.function else calls


def _activation_call(f: Function) -> Call:
    if f.name in PLAIN:
        return Call(f"nn.{PLAIN[f.name]}")
    return {
        "softmax": Call("nn.Softmax", dim=-1),
        "log_softmax": Call("nn.LogSoftmax", dim=-1),
        "elu": Call("nn.ELU", f.slope),
        "selu": Call("KerasSELU"),
        "leaky_relu": Call("nn.LeakyReLU", f.slope),
        "softplus": Call("nn.Softplus", threshold=SOFTPLUS_CUT),
        "bounded_relu": Call("BoundedReLU", f.ceiling, f.slope, f.threshold),
    }[f.name]


def _placed(blueprint: Blueprint) -> Iterator[tuple[int, Layer, Shape, list[Call]]]:
    """Yield each layer, with the place of its first module, its input shape and its calls."""
    place = 0
    for layer, shape in zip(blueprint.layers, blueprint.network.shapes, strict=False):
        calls = module_calls(layer, shape)
        yield place, layer, shape, calls
        place += len(calls)


def _state(blueprint: Blueprint) -> dict[str, Tensor]:
    state = {}
    for place, layer, shape, _ in _placed(blueprint):
        for spec, value in zip(layer.weight_specs(1), layer._values, strict=True):
            state[f"{place}.{ATTRIBUTES[spec.name]}"] = as_tensor(value)
        if isinstance(layer, Normalization):
            for name, value in zip(("mean", "divisor"), layer.moments(shape), strict=True):
                state[f"{place}.{name}"] = torch.tensor(value.reshape(shape), dtype=torch.float64)
    return state


def as_tensor(weight: Array) -> Tensor:
    """Copy a weight into torch's layout, in which a kernel is (units, inputs)."""
    return torch.from_numpy(np.array(weight.T, order="C"))


def as_array(weight: Tensor) -> Array:
    """Copy a weight out of torch's layout."""
    return weight.numpy(force=True).T.copy()
