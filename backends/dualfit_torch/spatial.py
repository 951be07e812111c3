"""The calls that make torch's modules for images and signals, which want channels first."""

from typing import Any

from dualfit.graph.checks import Shape
from dualfit.graph.shapes import OpenShape
from dualfit.layers.windows import Ends, Window
from dualfit.porting.code import Call


def conv(layer: Any, shape: Shape) -> Call:
    """A plain convolution."""
    return _sliding(layer, shape, layer.filters, layer.groups, layer.use_bias)


def depthwise(layer: Any, shape: Shape) -> Call:
    """A group for each channel."""
    return _sliding(layer, shape, shape[-1] * layer.depth_multiplier, shape[-1], layer.use_bias)


def separable(layer: Any, shape: Shape) -> Call:
    """A group for each channel, and then a kernel of one cell."""
    between = shape[-1] * layer.depth_multiplier
    mixing = Call(
        f"nn.Conv{layer.rank}d", between, layer.filters, 1, **_unusual(bias=layer.use_bias)
    )
    return _sliding(layer, shape, between, shape[-1], False, mixing)


def _sliding(layer: Any, shape: Shape, filters: int, groups: int, bias: bool, *later: Call) -> Call:
    window: Window = layer.window
    # With strides, "same" depends on the input's size, which may differ between a layer's calls.
    by_input = window.padding == "same" and max(window.strides) > 1
    ends = window._replace(padding="valid" if by_input else window.padding).ends(shape[:-1])
    # A module pads both ends alike, so the rest is added before it.
    even, rest = tuple(map(min, ends)), tuple((a - min(a, b), b - min(a, b)) for a, b in ends)
    settings = _unusual(
        stride=window.strides, padding=even, dilation=window.dilation, groups=groups, bias=bias
    )
    module = Call(f"nn.Conv{layer.rank}d", shape[-1], filters, _short(window.size), **settings)
    return Call(
        "ChannelsLast", module, *later, **{"same": True} if by_input else _widths("before", rest)
    )


def conv_transpose(layer: Any, shape: Shape) -> Call:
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
    return Call("ChannelsLast", module, **_widths("after", rest))


def max_pooling(layer: Any, shape: OpenShape) -> Call | None:
    """The largest in each window. With strides, the padding of "same" depends on the lengths."""
    if None in shape and layer.padding == "same" and max(layer.window.strides) > 1:
        return None
    padding = _widths("before", layer.window.ends(shape[:-1]))
    fill = {"fill": Call("float", "-inf")} if padding else {}
    return Call("ChannelsLast", _pool("Max", layer), **padding, **fill)


def average_pooling(layer: Any, shape: Shape) -> Call | None:
    """The mean of each window. With padding, which must not count, the formula serves."""
    padded = any(map(any, layer.window.ends(shape[:-1])))
    return None if padded else Call("ChannelsLast", _pool("Avg", layer))


def _pool(kind: str, layer: Any) -> Call:
    window: Window = layer.window
    stride = {} if window.strides == window.size else {"stride": _short(window.strides)}
    return Call(f"nn.{kind}Pool{layer.rank}d", _short(window.size), **stride)


_USUAL = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1, "groups": 1, "bias": True}


def _unusual(**settings: Any) -> dict[str, Any]:
    """Return the settings that differ from torch's defaults."""
    short = {k: _short(v) if isinstance(v, tuple) else v for k, v in settings.items()}
    return {name: value for name, value in short.items() if value != _USUAL[name]}


def _short(sizes: Shape) -> int | Shape:
    return sizes[0] if len(set(sizes)) == 1 else sizes


def _widths(keyword: str, ends: Ends) -> dict[str, Shape]:
    """Return a keyword for `F.pad`'s widths, from the last axis back; or none, if all are 0."""
    widths = tuple(width for pair in reversed(ends) for width in pair)
    return {keyword: widths} if any(widths) else {}
