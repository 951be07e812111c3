"""Joining converted layers into a model."""

from collections.abc import Callable, Sequence
from typing import Any

from dualfit.graph.tensors import Tensor
from dualfit.graph.trees import Tree, leaves
from dualfit.layers import Layer
from dualfit.layers.base import parameter_names
from dualfit.layers.recurrent import Recurrent
from dualfit.layers.wrappers import Bidirectional
from dualfit.models import Model, Sequential


def call(operation: Callable[..., Tree], args: Sequence[Tree], kwargs: dict[str, Tree]) -> Tree:
    """Call a layer or an op as Keras's graph has it."""
    if isinstance(operation, Layer):
        named = parameter_names(type(operation).call)
        # Keras notes the masks that it hands on; here they travel with their tensors.
        kwargs = {
            key: value
            for key, value in kwargs.items()
            if any(leaf is not None for leaf in leaves(value))
            if key in named or key != "mask"
        }
        if isinstance(operation, Recurrent | Bidirectional) and isinstance(args[0], list):
            args, kwargs = args[0][:1], kwargs | {"initial_state": args[0][1:] or None}
    return operation(*args, **kwargs)


def functional(inputs: Tree, outputs: Tree, is_outermost: bool, **settings: Any) -> Model:
    """Return the model of a graph. An outermost one that is a plain chain is a Sequential."""
    ends = [*leaves(inputs), *leaves(outputs)]
    is_lone = len(ends) == 2 and not isinstance(inputs, dict) and not isinstance(outputs, dict)
    chain = _chain(*ends) if is_outermost and is_lone else None
    return Sequential(chain, **settings) if chain else Model(inputs, outputs, **settings)


def _chain(start: Tensor, tensor: Tensor) -> list[Any] | None:
    found: list[Any] = []
    while tensor is not start:
        node = tensor.node
        if node is None or not isinstance(node.operation, Layer) or node.outputs is not tensor:
            return None
        if node.kwargs or len(node.args) != 1 or not isinstance(node.args[0], Tensor):
            return None
        found.append(node.operation)
        tensor = node.args[0]
    return [start, *found[::-1]] if found and len(set(found)) == len(found) else None
