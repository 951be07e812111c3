"""A network as a list of what it does, in an order that both sides of a port share."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from dualfit.activations import Nonlinearity
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import op_name
from dualfit.graph.shapes import OpenShape, row_shape
from dualfit.graph.tensors import Node
from dualfit.graph.trees import leaves
from dualfit.layers import (
    Activation,
    BatchNormalization,
    Bidirectional,
    Conv1D,
    Conv2D,
    DepthwiseConv1D,
    DepthwiseConv2D,
    GroupNormalization,
    Layer,
    LayerNormalization,
    PReLU,
    SeparableConv1D,
    SeparableConv2D,
    TimeDistributed,
)
from dualfit.layers.activations import nonlinearity_of
from dualfit.layers.augmentation import Augmentation
from dualfit.layers.builtin import BuiltIn
from dualfit.layers.regularization import Noise
from dualfit.layers.windows import Ends
from dualfit.porting.blueprint import Blueprint, torch_converter
from dualfit.porting.holders import depths_in, in_common_order
from dualfit.porting.readings import Link

_NORMS = (BatchNormalization, GroupNormalization, LayerNormalization)
_ACTIVATION_OPS = ("relu", "tanh", "sigmoid", "gelu", "silu", "selu", "softplus", "softmax")


class Piece(NamedTuple):
    """A layer that does one thing. On torch's side, `link` is where it came from."""

    layer: Layer
    name: str
    node: Node
    link: Link | None = None
    function: Nonlinearity | None = None  # if it is an activation

    @property
    def shape(self) -> OpenShape:
        """That of a row of its input."""
        tensor = leaves(self.node.outputs)[0] if self.function else self.node.inputs[0]
        is_built = self.layer.own_weights and hasattr(self.layer, "window")
        return tuple(self.layer.build_shape[1:]) if is_built else row_shape(tensor.dims)

    @property
    def family(self) -> str:
        """What two pieces share if one may be meant for the other."""
        if self.function:
            return "activation"
        kind = type(self.layer).__name__.removeprefix("Depthwise").removeprefix("Spatial")
        return "Dropout" if kind.startswith("Dropout") else kind

    @property
    def has_bias(self) -> bool:
        """Whether it is a Dense or a convolution with a bias."""
        is_plain = self.family == "Dense" or hasattr(self.layer, "window")
        return is_plain and bool(self.layer.settings.get("use_bias"))

    @property
    def drops_channels(self) -> bool:
        """Whether it is dropout in which many values share one fate."""
        is_spatial = type(self.layer).__name__.startswith("Spatial")
        return is_spatial or 1 in (self.layer.settings.get("noise_shape") or ())

    @property
    def signature(self) -> object:
        """What two pieces share if they are the same but for settings, padding and weights."""
        if self.function:
            return self.function._replace(slope=float(np.float32(self.function.slope)))
        kernels = [w.size for w in self.layer.weights if w.ndim > 1 and "bias" not in w.name]
        window = getattr(self.layer, "window", None)
        inner = [getattr(own, "activations", None) for own in self.layer.all_layers()]
        return repr((self.family, kernels, window and window[:3], inner))

    @property
    def ends(self) -> Ends | None:
        """All the padding that its window has; or what a transposed convolution cuts."""
        layer: Any = self.layer
        if self.link or self.function or not hasattr(layer, "window"):
            return self.link.ends if self.link else None
        if hasattr(layer, "crops"):
            return tuple(layer.crops())
        before: Any = getattr(self.node.inputs[0].node, "operation", None)
        is_second_half = layer is not self.node.operation and isinstance(layer, Conv1D | Conv2D)
        is_padded = type(before).__name__.startswith("ZeroPadding") and not is_second_half
        added = before.ends() if is_padded else 0
        return tuple(map(tuple, np.add(layer.window.ends(self.shape[:-1]), added).tolist()))

    @property
    def code(self) -> str | None:
        """The stock module that does its job, if there is one."""
        return torch_converter().module_code(self.layer, self.shape)

    def __str__(self) -> str:
        module = self.link and self.link.module
        what = " ".join(str(module).split())[:100] if module is not None else self.code
        return f"{(what or type(self.layer).__name__).removeprefix('nn.')} ({self.name!r})"


def pieces_of(
    graph: Graph,
    ranks: Mapping[Layer, int],
    inner: Mapping[Any, Graph] = {},
    links: Mapping[Node, Link] = {},
) -> list[Piece]:
    """List a graph's, where `inner` has the graphs of the models and the code within it.

    Of two branches that are as deep, the first is that whose layers come first in `ranks`.
    """
    found = list(_pieces(graph, ranks, inner, links))
    for n in range(len(found) - 1):
        first, second = found[n : n + 2]
        is_rectifier = second.function and second.function.name in ("relu", "leaky_relu")
        commutes = first.family == "Dropout" or first.family.startswith("MaxPooling")
        if commutes and is_rectifier and second.node.inputs[0].node is first.node:
            found[n : n + 2] = second, first
    return found


def inner_graphs(blueprint: Blueprint) -> dict[Any, Graph]:
    """Return the graph of each model and each layer of the user's own, with layers as its nodes."""
    layers = [own for own in blueprint.model.all_layers() if id(own) in blueprint.definitions]
    return {layer: blueprint.definitions[id(layer)][0] for layer in layers} | blueprint.graphs


def _pieces(
    graph: Graph, ranks: Mapping[Layer, int], inner: Mapping[Any, Graph], links: Mapping[Node, Link]
) -> Iterator[Piece]:
    def kernels(node: Node) -> int:
        weights = node.operation.weights if isinstance(node.operation, Layer) else ()
        return sum("kernel" in weight.name for weight in weights)

    latest: dict[Any, int] = {}
    for node in graph.nodes:
        parts = node.operation.all_layers() if isinstance(node.operation, Layer) else []
        before = [latest.get(x.node, 0) for x in node.inputs]
        latest[node] = max([0, *before, *(ranks.get(part, 0) for part in parts)])
    depths = {node: (depth, -latest[node]) for node, depth in depths_in(graph, kernels).items()}
    for node in in_common_order(graph, depths):
        layer, link = node.operation, links.get(node)
        layer = layer.layer if isinstance(layer, TimeDistributed) else layer
        name = link.name if link else str(layer.name)
        if not isinstance(layer, Layer):
            if op_name(node) in _ACTIVATION_OPS and not links:
                yield Piece(Activation(name), name, node, None, Nonlinearity.named(name))
        elif layer in inner:
            yield from _pieces(inner[layer], ranks, inner, links)
        else:
            if isinstance(layer, SeparableConv1D | SeparableConv2D):
                yield from (Piece(half, name, node, link) for half in _halves(layer))
            elif _does_more_than_activate(layer, node):
                yield Piece(layer, name, node, link)
            if function := nonlinearity_of(layer) or _own_activation(layer):
                yield Piece(_alone(layer), name, node, link, function)


def _halves(layer: SeparableConv1D | SeparableConv2D) -> tuple[Layer, Layer]:
    """Return a separable convolution as the two layers that torch has for it."""
    names = ("kernel_size", "strides", "padding", "dilation_rate", "depth_multiplier")
    settings = {name: layer.settings[name] for name in names}
    apart = (DepthwiseConv1D, DepthwiseConv2D)[layer.rank - 1](**settings, use_bias=False)
    mixing = (Conv1D, Conv2D)[layer.rank - 1](layer.filters, 1, use_bias=layer.use_bias)
    apart.build(layer.build_shape)
    mixing.build((*layer.build_shape[:-1], layer.pointwise_kernel.shape[-2]))
    return apart, mixing


def _does_more_than_activate(layer: Layer, node: Node) -> bool:
    if isinstance(layer, Noise):
        return layer.acts_in_training() and not isinstance(layer, Augmentation)
    if not isinstance(layer, BuiltIn | Bidirectional) or isinstance(layer, PReLU):
        return False
    if "Pooling" in type(layer).__name__:  # of a whole image, a port may take a mean instead
        return hasattr(layer, "window") and set(node.outputs.shape[1:-1]) != {1}
    return isinstance(layer, _NORMS) or any(not weight.is_statistic for weight in layer.weights)


def _own_activation(layer: Layer) -> Nonlinearity | None:
    function = None if getattr(layer, "is_recurrent", False) else layer.settings.get("activation")
    return Nonlinearity("your own") if callable(function) else None


def _alone(layer: Layer) -> Layer:
    return Activation(layer.settings["activation"]) if layer.own_weights else layer
