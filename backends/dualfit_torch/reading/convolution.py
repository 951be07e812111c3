"""torch's convolution, pooling and upsampling, as layers that have their channels last."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit import layers, ops
from dualfit.errors import SettingError
from dualfit.graph.checks import Array, Shape
from dualfit.graph.operations import dims_of
from dualfit.graph.shapes import Rows, known
from dualfit.graph.tensors import Value
from dualfit.layers import Layer
from dualfit.layers.pooling import LOWEST
from dualfit.layers.windows import Ends, Window, pad_ends
from dualfit_torch.reading.context import Context, source


def _rank(c: Context, x: Value) -> int:
    rank = int(c.step.name[-2])
    if x.ndim != rank + 2 or not isinstance(dims_of(x)[0], Rows):
        raise SettingError(
            f"it is given shape {x.shape}, not rows, channels and {rank} more axes; for one "
            "channel, add its axis with unsqueeze(1)"
        )
    return rank


def _each(value: Any, rank: int) -> Shape:
    return tuple(np.broadcast_to(value, rank).tolist())


def _stock(name: str, rank: int, *args: Any, **settings: Any) -> Any:
    return getattr(layers, name.format(rank))(*args, **settings)


def _sliding(
    c: Context, x: Value, window: Window, own: Ends, fill: float, make: Callable[[str], Layer]
) -> Value:
    """Apply a window with some padding. `make` gives its layer, for "valid" or for "same"."""
    ends, (unpadded, before, filled) = own, c.padded.get(x, (x, own, None))
    if filled is not None and max(filled, LOWEST) == fill:
        x, ends = unpadded, tuple(map(tuple, np.add(own, before).tolist()))
    c.link.ends, c.link.own_ends = ends, own
    is_padded = any(map(any, ends))
    if is_padded and ends == window._replace(padding="same").ends(x.shape[2:]):
        return c.channels_last(make("same"), x)
    layer = make("valid")
    if is_padded and fill == 0 and np.min(ends) >= 0:
        padding = _stock("ZeroPadding{}D", len(ends), ends[0] if len(ends) == 1 else ends)
        return c.channels_last(lambda x: layer(c.layer(padding, suffix="_padding")(x)), x)
    return c.channels_last(lambda x: layer(pad_ends(x, ends, fill)), x)


def _kernel(values: Array) -> Array:
    return values.transpose(*range(2, values.ndim), 1, 0)


def _conv(
    c: Context,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    rank = _rank(c, x := c.tensor(x))
    c.require_own(weight, bias)
    filters, _, *size = c.arrays[weight.path].shape
    window = Window(tuple(size), _each(stride, rank), _each(dilation, rank), "valid")
    if isinstance(padding, str):
        ends = window._replace(padding=padding).ends(x.shape[2:])
    else:
        ends = tuple((width, width) for width in _each(padding, rank))
    settings: dict[str, Any] = {"strides": window.strides, "dilation_rate": window.dilation}
    settings |= {"use_bias": bias is not None}
    channels, arrange = x.shape[1], _kernel
    if groups == channels > 1 and rank < 3:
        new = functools.partial(
            _stock, "DepthwiseConv{}D", rank, depth_multiplier=filters // groups
        )
        arrange = lambda values: _kernel(values).reshape(*size, channels, -1)  # noqa: E731
    else:
        new = functools.partial(_stock, "Conv{}D", rank, filters, groups=groups)

    def make(padding: str) -> Layer:
        layer = new(kernel_size=window.size, padding=padding, **settings)
        return c.layer(layer, {"kernel": source(weight, arrange), "bias": source(bias)})

    return _sliding(c, x, window, ends, 0.0, make)


def _conv_transpose(
    c: Context,
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Value:
    rank = _rank(c, x := c.tensor(x))
    c.require_own(weight, bias)
    if groups > 1:
        raise SettingError("dualfit's transposed convolution has no groups")
    _, filters, *size = c.arrays[weight.path].shape
    cuts, extras = _each(padding, rank), _each(output_padding, rank)
    crops = tuple((cut, cut - extra) for cut, extra in zip(cuts, extras, strict=True))
    c.link.ends = c.link.own_ends = crops
    layer = _stock("Conv{}DTranspose", rank, filters, tuple(size), _each(stride, rank))
    layer = layer.replace(dilation_rate=_each(dilation, rank), use_bias=bias is not None)
    sources = {"kernel": source(weight, _kernel), "bias": source(bias)}
    for own in (layer, layer.replace(padding="same")):
        if own.crops() == crops:
            return c.channels_last(c.layer(own, sources), x)
    whole = (
        layer
        if not any(map(any, (extras, *layer.crops())))
        else layer.replace(output_padding=extras)
    )
    widths = tuple((cut, cut) for cut in cuts)
    cropping = _stock("Cropping{}D", rank, widths[0] if rank == 1 else widths)
    apply = c.layer(whole, sources)
    return c.channels_last(lambda x: c.layer(cropping, suffix="_cropping")(apply(x)), x)


def _pool(
    c: Context, kind: str, x: Value, size: Any, stride: Any, padding: Any, fill: float
) -> Value:
    rank = _rank(c, x)
    window = Window(_each(size, rank), _each(stride or size, rank), (1,) * rank, "valid")
    # With ceil_mode, the last window may reach further than the padding.
    axes = zip(_each(padding, rank), x.shape[2:], known(c.shapes[0][2:]), *window[:2], strict=True)
    ends = tuple(
        (width, max(width, (places - 1) * step + span - length - width))
        for width, length, places, span, step in axes
    )
    if kind == "Average" and any(after > before for before, after in ends):
        raise SettingError("dualfit has no average pooling with ceil_mode; pad its input")

    def make(padding: str) -> Layer:
        return c.layer(_stock(f"{kind}Pooling{{}}D", rank, window.size, window.strides, padding))

    if kind == "Max":
        return _sliding(c, x, window, ends, fill, make)
    c.link.ends = c.link.own_ends = ends
    if not any(map(any, ends)) or fill == 0:
        return c.channels_last(lambda x: make("valid")(pad_ends(x, ends)), x)
    if ends != window._replace(padding="same").ends(x.shape[2:]):
        raise SettingError('without count_include_pad, its padding must be that of Keras\'s "same"')
    return c.channels_last(make("same"), x)


def _max_pool(
    c: Context,
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value:
    if np.max(dilation) > 1 or return_indices:
        raise SettingError("dualfit's pooling has no dilation or return_indices")
    return _pool(c, "Max", x, kernel_size, stride, padding, LOWEST)


def _avg_pool(
    c: Context,
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    if divisor_override:
        raise SettingError("dualfit's pooling has no divisor_override; multiply its result")
    return _pool(
        c, "Average", x, kernel_size, stride, padding, 0.0 if count_include_pad else np.nan
    )


def _adaptive_pool(c: Context, x: Any, output_size: Any, return_indices: bool = False) -> Value:
    rank, kind = _rank(c, x), "Max" if "max" in c.step.name else "Average"
    old, new = x.shape[2:], known(c.shapes[0][2:])
    if set(new) == {1}:
        layer = _stock(f"Global{kind}Pooling{{}}D", rank, keepdims=True)
    elif not any(np.mod(old, new)):
        layer = _stock(f"{kind}Pooling{{}}D", rank, _each(np.floor_divide(old, new), rank))
    else:
        return c.channels_last(functools.partial(_uneven_pool, kind, new), x)
    return c.channels_last(c.layer(layer), x)


def _uneven_pool(kind: str, new: Shape, x: Value) -> Value:
    """Pool along each axis in turn, in windows that may overlap."""
    reduce = ops.max if kind == "Max" else ops.mean
    for axis, places in enumerate(new, 1):
        length, lead = x.shape[axis], [slice(None)] * axis
        spans = (slice(n * length // places, -(-(n + 1) * length // places)) for n in range(places))
        x = ops.stack([reduce(x[(*lead, span)], axis) for span in spans], axis)
    return x


def _interpolate(
    c: Context,
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Value:
    old, new = x.shape[2:], known(c.shapes[0][2:])
    factors = (
        np.divide(new, old) if scale_factor is None else np.broadcast_to(scale_factor, len(old))
    )
    is_whole = not any(factors % 1) and min(factors) >= 1
    if not is_whole or mode not in ("nearest", "nearest-exact", "bilinear") or antialias:
        raise SettingError("dualfit upsamples only by whole factors, as nearest or as bilinear")
    if align_corners:
        down, across = (_corners_aligned(*pair) for pair in zip(old, new, strict=True))
        return c.channels_last(
            lambda x: ops.einsum("rywc,xw->ryxc", ops.einsum("rhwc,yh->rywc", x, down), across), x
        )
    whole = _each(factors.astype(int), len(old))
    settings = {"interpolation": mode} if mode == "bilinear" else {}
    layer = _stock("UpSampling{}D", len(old), whole[0] if len(old) == 1 else whole, **settings)
    return c.channels_last(c.layer(layer), x)


def _corners_aligned(old: int, new: int) -> Array:
    """Return each old cell's share in each new one, where the first and the last coincide."""
    shares: Array = np.maximum(
        1 - np.abs(np.linspace(0, old - 1, new)[:, None] - np.arange(old)), 0
    )
    return shares


def _each_rank(name: str, translate: Callable[..., Value]) -> dict[str, Callable[..., Value]]:
    return {f"{name}{rank}d": translate for rank in (1, 2, 3)}


STEPS: dict[str, Callable[..., Value]] = {
    **_each_rank("conv", _conv),
    **_each_rank("conv_transpose", _conv_transpose),
    **_each_rank("max_pool", _max_pool),
    **_each_rank("avg_pool", _avg_pool),
    **_each_rank("adaptive_avg_pool", _adaptive_pool),
    **_each_rank("adaptive_max_pool", _adaptive_pool),
    "interpolate": _interpolate,
}
