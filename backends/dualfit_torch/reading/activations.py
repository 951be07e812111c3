"""torch's activations and its dropout, as layers."""

import math
from collections.abc import Callable
from typing import Any

from dualfit import layers, ops
from dualfit.errors import SettingError
from dualfit.graph.operations import dims_of
from dualfit.graph.shapes import ROWS
from dualfit.graph.tensors import Value
from dualfit.layers import Layer
from dualfit.porting.transposes import source_of
from dualfit_torch.ops import SOFTPLUS_CUT
from dualfit_torch.reading.context import Context

_NAMES = {name: name for name in ("relu", "tanh", "sigmoid", "silu", "selu", "softsign", "mish")}
_NAMES |= {"hardswish": "hard_silu", "hardsigmoid": "hard_sigmoid", "log_sigmoid": "log_sigmoid"}
_LOWEST_CUT = 15  # below it, the cut of torch's softplus shows in float32


def apply(c: Context, layer: Layer, x: Value) -> Value:
    """Apply an activation's layer."""
    return c.views.pointwise(lambda x: c.plain(layer, x), x)


def _named(name: str) -> Callable[..., Value]:
    return lambda c, x: apply(c, layers.Activation(name), x)


def _gelu(c: Context, x: Value, approximate: str = "none") -> Value:
    return apply(c, layers.Activation("gelu" if approximate == "none" else _tanh_gelu), x)


def _tanh_gelu(x: Value) -> Value:
    return ops.gelu(x, approximate=True)


def _elu(c: Context, x: Value, alpha: float = 1.0) -> Value:
    return apply(c, layers.Activation("elu") if alpha == 1 else layers.ELU(alpha), x)


def _softplus(c: Context, x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    if beta != 1 or threshold < _LOWEST_CUT:
        exact = ops.softplus(x * beta) / beta
        return ops.where(ops.greater(x * beta, threshold), x, exact)
    if threshold < SOFTPLUS_CUT and x.dtype == "float64":
        c.notes.append(
            f"torch's softplus is exactly x above {threshold:g} and dualfit's is not, so they "
            f"differ by up to {math.exp(-threshold):.0e} there."
        )
    return apply(c, layers.Activation("softplus"), x)


def _hardtanh(c: Context, x: Value, min_val: float = -1.0, max_val: float = 1.0) -> Value:
    if min_val == 0:
        return apply(c, layers.ReLU(max_val), x)
    return c.views.pointwise(lambda x: ops.clip(x, min_val, max_val), x)


def _prelu(c: Context, x: Value, weight: Value) -> Value:
    slopes = ops.reshape(weight, (-1, *[1] * (x.ndim - 2)))
    return c.views.pointwise(lambda x, by: ops.where(ops.greater(x, 0), x, x * by), x, slopes)


def _glu(c: Context, x: Value, dim: int = -1) -> Value:
    values, gates = ops.split(x, 2, dim)
    return values * ops.sigmoid(gates)


def softmax(c: Context, x: Value, dim: int | None = None, name: str = "softmax") -> Value:
    """Apply a softmax, or its logarithm."""
    dim = int(x.ndim not in (0, 1, 3)) if dim is None else dim  # torch's old rule
    source, order = source_of(x)
    axis = order[dim]
    c.link.axis, c.link.axes = axis, order
    if axis == x.ndim - 1 or dims_of(x)[dim] == ROWS:
        found = c.plain(layers.Activation(name), source)
    elif name == "softmax":
        found = c.plain(layers.Softmax(axis), source)
    else:
        found = ops.log_softmax(source, axis)
    if dims_of(x)[dim] == ROWS:
        c.link.axis = x.ndim - 1
        why = f"dim={dim} mixes the rows of a batch"
        c.slip("softmax_axis", why, "dim", order.index(x.ndim - 1))
    return c.views.transposed(found, order)


def _dropout(c: Context, x: Value, p: float = 0.5, training: bool = True) -> Value:
    if not training or not p:
        return x
    if not c.training:
        c.slip("dropout_in_eval", "it also drops in eval", "training", "self.training")
        return x
    if c.step.name == "dropout":
        return c.dropout(layers.Dropout(p), x, lambda layer, x: _by_rows(c, layer, x))
    by_channel = layers.Dropout(p, (None, *[1] * (x.ndim - 2), None))
    if c.step.name != f"dropout{x.ndim - 2}d" and (c.step.name, x.ndim) != ("dropout2d", 3):
        raise SettingError(f"it is given {x.ndim} axes; use the dropout for that many")
    return c.dropout(by_channel, x, c.channels_last)


def _by_rows(c: Context, layer: Layer, x: Value) -> Any:
    return c.views.pointwise(lambda x: c.by_rows(layer, x), x)


STEPS: dict[str, Callable[..., Value]] = {
    **{name: _named(own) for name, own in _NAMES.items()},
    "gelu": _gelu,
    "elu": _elu,
    "leaky_relu": lambda c, x, negative_slope=0.01: apply(c, layers.LeakyReLU(negative_slope), x),
    "softplus": _softplus,
    "relu6": lambda c, x: _hardtanh(c, x, 0.0, 6.0),
    "hardtanh": _hardtanh,
    "prelu": _prelu,
    "glu": _glu,
    "softmax": lambda c, x, dim=None: softmax(c, x, dim),
    "log_softmax": lambda c, x, dim=None: softmax(c, x, dim, "log_softmax"),
    **dict.fromkeys(["dropout", "dropout1d", "dropout2d", "dropout3d"], _dropout),
}
