"""torch's linear, embedding and normalising functions, as the layers that hold their weights."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit import layers, ops
from dualfit.errors import SettingError
from dualfit.graph.tensors import Value
from dualfit.porting.transposes import source_of
from dualfit_torch.reading.context import Context, source
from dualfit_torch.reading.steps import Fixed


def _linear(c: Context, x: Any, weight: Any, bias: Any = None) -> Value:
    x = c.symbolic(c.tensor(x))
    if not c.owns(weight, bias):
        product = ops.matmul(x, ops.transpose(c.tensor(weight)))
        return product if bias is None else product + c.tensor(bias)
    layer = layers.Dense(len(c.arrays[weight.path]), use_bias=bias is not None)
    sources = {"kernel": source(weight, np.transpose), "bias": source(bias)}
    return c.by_rows(c.layer(layer, sources), x)


def _embedding(
    c: Context,
    x: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    if max_norm is not None or scale_grad_by_freq:
        raise SettingError("dualfit's Embedding has no max_norm or scale_grad_by_freq")
    x = c.tensor(x)
    if c.owns(weight):
        layer = c.layer(
            layers.Embedding(*c.arrays[weight.path].shape), {"embeddings": source(weight)}
        )
        indices, order = source_of(c.symbolic(x))
        found = c.views.transposed(layer(indices), (*order, len(order)))
    else:
        found = ops.take(c.tensor(weight), x, 0)
    if padding_idx is None:
        return found
    is_padding = ops.expand_dims(ops.equal(x, padding_idx), -1)
    return ops.where(is_padding, ops.stop_gradient(found), found)  # its vector does not learn


def batch_norm(
    c: Context,
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    convention: str = "torch",
) -> Value:
    """Apply batch normalisation. One that does not use the batch in training is frozen."""
    is_tracked = all(isinstance(own, Fixed) and own.path for own in (running_mean, running_var))
    if not is_tracked or getattr(c.step.module, "momentum", momentum) is None:
        raise SettingError("it needs a momentum, and running statistics that are buffers")
    if not c.training:
        raise SettingError("it is given other values in eval than in training; use one path")
    c.require_own(weight, bias)
    has: dict[str, Any] = {"scale": weight is not None, "center": bias is not None}
    layer = layers.BatchNormalization(
        -1, round(1 - momentum, 15), eps, **has, convention=convention, trainable=training
    )
    sources = {"moving_mean": source(running_mean), "moving_variance": source(running_var)}
    return c.channels_last(
        functools.partial(c.in_turn, c.layer(layer, _affine(weight, bias) | sources)), x
    )


def _affine(weight: Any, bias: Any) -> dict[str, Any]:
    return {"gamma": source(weight), "beta": source(bias)}


def _layer_norm(
    c: Context,
    x: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Value:
    c.require_own(weight, bias)
    count = np.size(normalized_shape)
    axis = -1 if count == 1 else tuple(range(-count, 0))
    layer = layers.LayerNormalization(axis, eps, bias is not None, weight is not None)
    return c.by_rows(c.layer(layer, _affine(weight, bias)), c.tensor(x))


def _group_norm(
    c: Context, x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Value:
    c.require_own(weight, bias)
    layer = layers.GroupNormalization(num_groups, -1, eps, bias is not None, weight is not None)
    return c.channels_last(c.layer(layer, _affine(weight, bias)), x)


def _instance_norm(
    c: Context,
    x: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    if running_mean is not None:
        raise SettingError("dualfit has it only without track_running_stats")
    return _group_norm(c, x, -1, weight, bias, eps)


STEPS: dict[str, Callable[..., Value]] = {
    "linear": _linear,
    "embedding": _embedding,
    "batch_norm": batch_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
}
