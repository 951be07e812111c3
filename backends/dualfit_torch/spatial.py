"""torch's modules for images and signals, which want channels first."""

from typing import Any

from dualfit.graph.checks import Shape
from dualfit.graph.shapes import OpenShape
from dualfit.layers.windows import Ends, Window
from dualfit.porting.code import Call
from dualfit_torch.forms import Form


def conv(layer: Any, shape: Shape) -> Form:
    """A plain convolution."""
    return _sliding(layer, shape, layer.filters, layer.groups, layer.use_bias)


def depthwise(layer: Any, shape: Shape) -> Form:
    """A group for each channel."""
    return _sliding(layer, shape, shape[-1] * layer.depth_multiplier, shape[-1], layer.use_bias)


def separable(layer: Any, shape: Shape) -> Form:
    """A group for each channel, and then a kernel of one cell."""
    between = shape[-1] * layer.depth_multiplier
    mixing = Call(
        f"nn.Conv{layer.rank}d", between, layer.filters, 1, **_unusual(bias=layer.use_bias)
    )
    form = _sliding(layer, shape, between, shape[-1], False)
    return form._replace(call=Call("nn.Sequential", form.call, mixing))


def _sliding(layer: Any, shape: OpenShape, filters: int, groups: int, bias: bool) -> Form:
    window: Window = layer.window
    even, rest = _split(window.ends(shape[:-1]))
    before = _padding(rest)
    if _pads_by_length(window, shape):
        even, before = (0,), Call("SamePadding", window.size, window.strides)
    settings = _unusual(
        stride=window.strides, padding=even, dilation=window.dilation, groups=groups, bias=bias
    )
    module = Call(f"nn.Conv{layer.rank}d", shape[-1], filters, _short(window.size), **settings)
    return Form(module, "first", before)


def _pads_by_length(window: Window, shape: OpenShape) -> bool:
    """Whether the padding is not known yet. With strides, that of "same" depends on the lengths."""
    return None in shape and window.padding == "same" and max(window.strides) > 1


def _split(ends: Ends) -> tuple[Shape, Ends]:
    """Return the padding that both ends have, which a module can add; and the rest."""
    return tuple(map(min, ends)), tuple((a - min(a, b), b - min(a, b)) for a, b in ends)


def conv_transpose(layer: Any, shape: Shape) -> Form:
    """A transposed convolution. Its `padding` cuts both ends alike."""
    window, crops = layer.window, layer.crops()
    settings = _unusual(
        stride=window.strides,
        padding=tuple(before for before, _ in crops),
        output_padding=tuple(max(before - after, 0) for before, after in crops),
        dilation=window.dilation,
        bias=layer.use_bias,
    )
    name = f"nn.ConvTranspose{layer.rank}d"
    module = Call(name, shape[-1], layer.filters, _short(window.size), **settings)
    rest = tuple((0, min(before - after, 0)) for before, after in crops)
    return Form(module, "first", after=_padding(rest))


def max_pooling(layer: Any, shape: OpenShape) -> Form | None:
    """The largest in each window."""
    if _pads_by_length(layer.window, shape):
        return None
    even, rest = _split(layer.window.ends(shape[:-1]))
    before = _padding(rest, Call("float", "-inf"))
    return Form(_pool("Max", layer, **_unusual(padding=even)), "first", before)


def average_pooling(layer: Any, shape: OpenShape) -> Form | None:
    """The mean of each window. Padding must not count, which torch allows only if it is even."""
    even, rest = _split(layer.window.ends(shape[:-1]))
    if (
        _pads_by_length(layer.window, shape)
        or any(map(any, rest))
        or (any(even) and layer.rank > 2)
    ):
        return None
    padding = {"padding": _short(even), "count_include_pad": False} if any(even) else {}
    return Form(_pool("Avg", layer, **padding), "first")


def at_the_ends(layer: Any, shape: OpenShape) -> Form | None:
    """Zero padding; or cropping, which is the same with widths below 0."""
    call = _padding(layer.ends())
    return Form(call, "first") if call else None


def upsampling(layer: Any, shape: OpenShape) -> Form:
    """A larger image."""
    mode = {"mode": "bilinear"} if layer.settings.get("interpolation") == "bilinear" else {}
    return Form(Call("nn.Upsample", scale_factor=_short(layer.each("size")), **mode), "first")


def _pool(kind: str, layer: Any, **settings: Any) -> Call:
    window: Window = layer.window
    stride = {} if window.strides == window.size else {"stride": _short(window.strides)}
    return Call(f"nn.{kind}Pool{layer.rank}d", _short(window.size), **stride, **settings)


_USUAL = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1, "groups": 1, "bias": True}


def _unusual(**settings: Any) -> dict[str, Any]:
    """Return the settings that differ from torch's defaults."""
    short = {k: _short(v) if isinstance(v, tuple) else v for k, v in settings.items()}
    return {name: value for name, value in short.items() if value != _USUAL[name]}


def _short(sizes: Shape) -> int | Shape:
    return sizes[0] if len(set(sizes)) == 1 else sizes


def _padding(ends: Ends, fill: Call | None = None) -> Call | None:
    """Return the module that pads, if any end needs it. Its widths go from the last axis back."""
    widths = tuple(width for pair in reversed(ends) for width in pair)
    if not any(widths):
        return None
    if fill:
        return Call(f"nn.ConstantPad{len(ends)}d", widths, fill)
    return Call(f"nn.ZeroPad{len(ends)}d", _short(widths))
