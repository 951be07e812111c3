"""Describing a torch module, its optimizer and its loss as a chain."""

import math
from typing import Any

import torch
from torch import nn

from dualfit import layers
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.layers import Layer
from dualfit.porting.blueprint import Port
from dualfit.porting.chain import Chain, holding, parameters_of
from dualfit.porting.obstacles import unconvertible
from dualfit_torch import standalone
from dualfit_torch.convert.chain import Link, Reshape, chain
from dualfit_torch.convert.hidden_state import refuse_hidden_state
from dualfit_torch.convert.losses import describe_loss
from dualfit_torch.convert.optimizers import describe_optimizer, trained_weights
from dualfit_torch.layers import LAYERS, as_array, row_of
from dualfit_torch.ops import SOFTPLUS_CUT

_NAMED = {
    nn.ReLU: "relu",
    nn.Tanh: "tanh",
    nn.Sigmoid: "sigmoid",
    nn.GELU: "gelu",
    nn.SiLU: "silu",
    nn.SELU: "selu",
    nn.Softplus: "softplus",
    nn.Softmax: "softmax",
    nn.LogSoftmax: "log_softmax",
    standalone.KerasSELU: "selu",
    standalone.OutputSigmoid: "sigmoid",
    standalone.OutputSoftmax: "softmax",
}


def describe(module: Any, optimizer: Any, loss: Any, input_shape: Any = None) -> Chain:
    """Describe a module, refusing whatever would not train the same."""
    found, _, obstacle, hooked = inspect_port(module, optimizer, loss, input_shape)
    if hooked:
        raise unconvertible("the optimizer", "it has step hooks")
    if obstacle:
        raise unconvertible("the loss", obstacle)
    return found


def inspect_port(module: Any, optimizer: Any, loss: Any, input_shape: Any = None) -> Port:
    """Describe a module as far as it can be."""
    links = [link for link in chain(module) if type(link.module) is not nn.Identity]
    dtypes = {str(weight.dtype).removeprefix("torch.") for weight in module.parameters()}
    if len(dtypes) != 1 or not dtypes <= {"float32", "float64"}:
        raise unconvertible("the module", "its weights must be all float32 or all float64")
    trained = trained_weights(module, optimizer)
    found = Chain([], (1,), dtypes.pop(), type(module).__name__.lower())
    kept: list[Link] = []
    for link in links:
        try:
            if any(link.module is other.module and other.module.state_dict() for other in kept):
                raise SettingError("its weights are used twice")
            if layer := _layer(link.module, found):
                uses = sum(other.name == link.name for other in kept)
                name = f"{link.name}_{uses}" if uses else link.name or None
                found.layers.append(
                    _with_weights(layer.replace(name=name), link.module, trained, found)
                )
                kept.append(link)
        except SettingError as error:
            raise unconvertible(f"layer {link.name!r}", str(error).rstrip(".")) from None
    weights = [weight for link in kept for weight in link.module.parameters()]
    if len(set(weights)) < len(weights):
        raise unconvertible("the module", "some of its layers share weights")
    refuse_hidden_state(module, optimizer, trained.intersection(weights))
    found.input_shape = _input_shape(kept, input_shape)
    _check_reshapes(links, kept, found)
    obstacle = None if loss is None else describe_loss(found, loss, kept)
    hooked = optimizer is not None and describe_optimizer(found, optimizer, kept)
    return Port(found, kept, obstacle, hooked)


def _layer(m: Any, found: Chain) -> Layer | None:
    kind = type(m)
    if kind in _NAMED:
        usual = {"approximate": ("none",), "beta": (1,), "dim": (None, -1, 1)}
        for name, allowed in usual.items():
            if getattr(m, name, allowed[0]) not in allowed:
                raise SettingError(f"dualfit has no {kind.__name__} with {name}={getattr(m, name)}")
        if kind is nn.Softplus and m.threshold < SOFTPLUS_CUT and found.dtype == "float64":
            found.notes.append(
                f"torch's softplus is exactly x above {m.threshold:g} and dualfit's is not, so "
                f"they differ by up to {math.exp(-m.threshold):.0e} there."
            )
        if kind is nn.Softplus and m.threshold < 15:
            raise SettingError(f"dualfit has no Softplus with threshold={m.threshold}")
        return layers.Activation(_NAMED[kind])
    for row in LAYERS.values():
        if row.describe and kind in row.modules:
            return row.describe(m)
    if kind is nn.LeakyReLU:
        return layers.LeakyReLU(m.negative_slope)
    if kind is nn.ELU:
        return layers.Activation("elu") if m.alpha == 1 else layers.ELU(m.alpha)
    if kind is nn.ReLU6:
        return layers.ReLU(6.0)
    if kind is standalone.BoundedReLU:
        return layers.ReLU(m.ceiling, m.slope, m.threshold)
    if kind is nn.Flatten and (m.start_dim, m.end_dim) == (1, -1):
        return layers.Flatten()
    if kind is nn.Flatten and m.start_dim == 0:
        return None
    if kind is Reshape:
        return layers.Flatten() if len(m.sizes) == 2 else None
    raise SettingError(f"dualfit has no {kind.__name__}({m.extra_repr()[:60]})")


def _with_weights(layer: Layer, m: Any, trained: set[torch.Tensor], found: Chain) -> Layer:
    if isinstance(layer, layers.BatchNormalization | layers.LayerNormalization):
        # A scale fixed at 1 or a shift fixed at 0 beside one that trains is as good as none.
        weight, bias = m.weight, m.bias
        if not getattr(m, "frozen", False) and (
            hasattr(m, "frozen") or weight in trained or bias in trained
        ):
            scale = layer.scale and (weight in trained or bool((weight != 1).any()))
            layer = layer.replace(
                scale=scale, center=layer.center and (bias in trained or bool(bias.any()))
            )
    names = row_of(layer).weights if type(layer) in LAYERS else {}
    if not names:
        return layer
    shape = (
        None,
        getattr(m, "in_features", None)
        or getattr(m, "num_features", None)
        or m.normalized_shape[0],
    )
    layer.build(shape)
    tensors = {weight: getattr(m, names[weight.name]) for weight in layer.weights}
    learning = {tensor in trained for weight, tensor in tensors.items() if weight.learned}
    if len(learning) > 1:
        raise SettingError("only some of its weights train")
    layer.trainable = learning != {False} and not getattr(m, "frozen", False)
    if type(m) is nn.BatchNorm1d and not layer.trainable and m.training:
        found.notes.append(
            f"Layer {layer.name!r} is frozen, so it will use its running statistics, as torch's "
            "does only in eval mode."
        )
    return holding(layer, [as_array(w.name, tensor) for w, tensor in tensors.items()], shape)


def _input_shape(links: list[Link], given: Any) -> tuple[int, ...]:
    for link in links:
        m: Any = link.module
        shape = (
            m.mean.shape
            if isinstance(m, standalone.Standardize)
            else getattr(m, "normalized_shape", ())
        )
        width = (
            math.prod(shape) if shape else getattr(m, "in_features", getattr(m, "num_features", 0))
        )
        if width:
            whole = checks.shape(
                "input_shape", (tuple(shape) or (width,)) if given is None else given
            )
            if math.prod(whole) != width:
                raise SettingError(
                    f"input_shape is {whole}, but the module takes {width} values a row."
                )
            return whole
    raise unconvertible("the module", "its forward uses no layer with weights")


def _check_reshapes(links: list[Link], kept: list[Link], found: Chain) -> None:
    """Allow reshapes that keep rows whole, or that make a single output flat."""
    shapes, place = found.shapes, 0
    for link in links:
        m, width = link.module, math.prod(shapes[place])
        is_kept = place < len(kept) and link is kept[place]
        if isinstance(m, Reshape) and is_kept:
            if m.sizes not in ((None, -1), (None, width), (-1, width)):
                raise unconvertible(repr(link.name), "it mixes rows")
            found.flat_output = False
        elif not is_kept:
            squeeze = isinstance(m, Reshape) and m.squeeze
            if not squeeze and (width > 1 or len(getattr(m, "sizes", ())) > 1):
                raise unconvertible(
                    repr(link.name), "it makes rows that are not flat, or mixes them"
                )
            found.flat_output = width == 1
        elif found.flat_output and parameters_of(found.layers[place]):
            raise unconvertible(f"layer {link.name!r}", "its input has lost an axis")
        place += is_kept
