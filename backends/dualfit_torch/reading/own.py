"""The modules that `to_torch` adds to torch's own, as the layers that they came from."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit import layers
from dualfit.errors import SettingError
from dualfit.graph.tensors import Value
from dualfit.graph.trees import Tree
from dualfit.layers.windows import Window
from dualfit_torch.layers import WITHIN_RECURRENCE
from dualfit_torch.reading import activations, shaping, weighted
from dualfit_torch.reading.context import Context, source

Held = dict[str, Any]  # a module's parameters and buffers, by name


def _batch_norm(c: Context, x: Value, held: Held) -> Value:
    m: Any = c.step.module
    statistics = held["running_mean"], held["running_var"]
    affine = held.get("weight"), held.get("bias")
    settings = c.step.is_training and not m.frozen, m.momentum, m.eps
    return weighted.batch_norm(
        c, x, *statistics, *affine, *settings, "torch" if m.unbiased else "keras"
    )


def _standardize(c: Context, x: Value, held: Held) -> Value:
    mean, divisor = held["mean"].values, held["divisor"].values
    axis = -1 if mean.ndim == 1 else tuple(range(1, mean.ndim + 1))
    return c.plain(layers.Normalization(axis, mean, divisor**2), x)


def _recurrent(
    c: Context, x: Value, initial_state: Tree = None, mask: Value = None, *, held: Held
) -> Tree:
    m: Any = c.step.module
    names = {target.removeprefix("nn."): name for name, target in WITHIN_RECURRENCE.items()}
    functions = [names.get(type(own).__name__) for own in (m.activation, m.gate)]
    if None in functions:
        raise SettingError("dualfit cannot tell its activations")
    settings = {
        name: getattr(m, name) for name in ("return_sequences", "return_state", "go_backwards")
    }
    settings |= {"use_bias": "bias" in held, "zero_output_for_mask": m.zero_masked}
    if m.gates == 3:
        settings["reset_after"] = m.reset_after
    elif m.bias is not None and m.bias.ndim == 2:
        settings["convention"] = "torch"
    kind = {1: layers.SimpleRNN, 3: layers.GRU, 4: layers.LSTM}[m.gates]
    sources = {
        "kernel": source(held["weight_ih"], np.transpose),
        "recurrent_kernel": source(held["weight_hh"], np.transpose),
        "bias": source(held.get("bias")),
    }
    layer = c.layer(kind(m.units, *functions[: 1 + (m.gates > 1)], **settings), sources)
    given = {"initial_state": initial_state, "mask": mask}
    return layer(x, **{name: own for name, own in given.items() if own is not None})


def _same_padding(c: Context, x: Value, held: Held) -> Value:
    m: Any = c.step.module
    ends = Window(m.sizes, m.strides, (1,) * len(m.sizes), "same").ends(x.shape[2:])
    return shaping.pad(c, x, [width for pair in reversed(ends) for width in pair])


def _bounded_relu(c: Context, x: Value, held: Held) -> Value:
    m: Any = c.step.module
    return activations.apply(c, layers.ReLU(m.ceiling, m.slope, m.threshold), x)


def _named(name: str) -> Callable[..., Value]:
    return lambda c, x, held: activations.apply(c, layers.Activation(name), x)


STEPS: dict[str, Callable[..., Tree]] = {
    "KerasBatchNorm": _batch_norm,
    "Standardize": _standardize,
    "KerasRNN": _recurrent,
    "SamePadding": _same_padding,
    "BoundedReLU": _bounded_relu,
    "KerasSELU": _named("selu"),
    "LegacyHardSigmoid": _named("legacy_hard_sigmoid"),
    "OutputSigmoid": _named("sigmoid"),
    "OutputSoftmax": lambda c, x, held: activations.softmax(c, x, -1),
}
