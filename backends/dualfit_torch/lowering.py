"""Turning a traced graph into one of torch's modules and functions, in torch's order of axes."""

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from dualfit.graph.context import Trace
from dualfit.graph.graphs import Graph, call_again
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.shapes import OpenShape, row_shape
from dualfit.graph.tensors import Node, Tensor, Value
from dualfit.graph.tracing import trace_graph
from dualfit.graph.trees import Tree, leaves, map_leaves, refill
from dualfit.porting.transposes import Transposes, for_reshaping, source_of
from dualfit_torch.forms import Applied, Form
from dualfit_torch.layers import form_of
from dualfit_torch.ops import POINTWISE

_ALONG_AN_AXIS = ("concatenate", "softmax", "log_softmax", "flip", "cumsum")
_REDUCTIONS = ("sum", "mean", "max", "min")


def has_module(node: Node) -> bool:
    """Whether torch has a module for the layer that a node applies."""
    return form_of(layer_of(node), row_shape(node.inputs[0].dims)) is not None


def forms_in(graphs: Iterable[Graph]) -> dict[Node, Form]:
    """Return the form of each layer's node. One with weights has one module for all its calls."""
    nodes = [node for graph in graphs for node in graph.nodes if layer_of(node)]
    shapes: dict[Any, OpenShape] = {}
    for node in nodes:
        shape = row_shape(node.inputs[0].dims)
        pairs = zip(shapes.get(layer_of(node), shape), shape, strict=False)
        shapes[layer_of(node)] = tuple(a if a == b else None for a, b in pairs)
    forms = {}
    for node in nodes:
        layer, shape = layer_of(node), row_shape(node.inputs[0].dims)
        slides_weights = hasattr(layer, "window") and layer.own_weights
        form = form_of(layer, shapes[layer] if slides_weights else shape)
        assert form
        forms[node] = form
    return forms


def lowered(
    graph: Graph,
    dtype: str,
    forms: Mapping[Node, Form],
    channels_first: Collection[Tensor] = (),
) -> Graph:
    """Return a graph whose nodes are ops and `Applied` modules, with few transposes between them.

    Those of its inputs and outputs that are in `channels_first` get torch's layout.
    """
    views = Transposes()

    def apply(node: Node, args: tuple[Tree, ...], kwargs: dict[str, Tree]) -> Tree:
        if node in forms:
            return _apply_module(views, node, forms[node], args[0], kwargs)
        return _apply_op(views, node, args, kwargs)

    def moved(ends: Tree, values: Tree, axis: int, place: int) -> Tree:
        pairs = zip(leaves(ends), leaves(values), strict=True)
        found = (
            views.moved(x, axis, place) if isinstance(end, Tensor) and end in channels_first else x
            for end, x in pairs
        )
        return refill(values, found)

    def function(inputs: Tree) -> Tree:
        return moved(graph.outputs, graph(moved(graph.inputs, inputs, 1, -1), apply), -1, 1)

    inputs = map_leaves(lambda x: _channels_first(x) if x in channels_first else x, graph.inputs)
    return trace_graph(function, inputs, Trace(dtype))


def _channels_first(x: Tensor) -> Tensor:
    return Tensor((x.dims[0], x.dims[-1], *x.dims[1:-1]), x.dtype, x.name)


def _apply_module(
    views: Transposes, node: Node, form: Form, x: Value, kwargs: dict[str, Tree]
) -> Tree:
    layer = layer_of(node)
    keywords = {name: value for name, value in kwargs.items() if layer and name != "training"}
    module = functools.partial(_add_node, Applied(form.call, layer, form.places))
    if form.adapter:
        return form.adapter(layer, module, x, **keywords)
    if form.channels == "anywhere":
        return views.pointwise(lambda x: module(x, x), x)
    if form.channels == "last":
        x = for_reshaping(x) if getattr(layer, "only_reshapes", False) else x
        return module(x, node.outputs, **keywords)
    x, like = views.moved(x, -1, 1), _channels_first(node.outputs)
    x = _add_node(Applied(form.before), x, like) if form.before else x
    x = module(x, like)
    x = _add_node(Applied(form.after), x, like) if form.after else x
    return views.moved(x, 1, -1)


def _add_node(module: Applied, x: Value, like: Tree, **keywords: Tree) -> Tree:
    outputs = map_leaves(lambda own: Tensor(own.dims, own.dtype), like)
    return Node(module, (x,), keywords, outputs).outputs


def _apply_op(
    views: Transposes, node: Node, args: tuple[Value, ...], kwargs: dict[str, Any]
) -> Value:
    name, op = op_name(node), node.operation
    if name == "transpose":
        return views.transposed(*args, **kwargs)
    if all(source_of(x)[0] is x for x in args):
        return call_again(node, args, kwargs)
    if name in POINTWISE:
        return views.pointwise(functools.partial(op, **kwargs), *args)
    if name in _ALONG_AN_AXIS:
        return views.along(op, args, kwargs["axis"])
    if name in _REDUCTIONS:
        return views.reduced(op, *args, **kwargs)
    if name == "slice":
        return views.by_axis(lambda x, bounds: op(x, bounds=bounds), args[0], kwargs["bounds"])
    if name == "size":
        source, order = source_of(args[0])
        return op(source, **kwargs | {"axis": order[kwargs["axis"]]})
    return op(for_reshaping(args[0]), **kwargs) if name == "reshape" else op(*args, **kwargs)
