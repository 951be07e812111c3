"""What a torch module is read as: a graph of dualfit's layers, and where each part came from."""

from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dualfit.graph.checks import Array, Shape
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import op_name
from dualfit.graph.tensors import Node, Tensor
from dualfit.graph.trees import Tree, leaves
from dualfit.graph.variables import Variable
from dualfit.layers import Flatten, Layer, Reshape
from dualfit.layers.activations import nonlinearity_of
from dualfit.layers.windows import Ends
from dualfit.losses import Loss
from dualfit.optimizers import Optimizer
from dualfit.porting.findings import Finding, submodule
from dualfit.porting.obstacles import Obstacle
from dualfit.porting.transposes import source_of


class Source(NamedTuple):
    """The module's tensors that hold a weight, and what gives it Keras's layout from them."""

    paths: tuple[str, ...]
    arrange: Callable[..., Array] = lambda values: values  # it may only move values about

    def take(self, arrays: Mapping[str, Array]) -> Array:
        """Return the weight, from the tensors' values by path."""
        return self.arrange(*(arrays[path] for path in self.paths))

    def places(self, shapes: Mapping[str, Shape]) -> Array:
        """Return where each of its values lies, in the tensors laid flat and end to end."""
        numbered, start = {}, 0
        for path in self.paths:
            size = int(np.prod(shapes[path]))
            numbered[path], start = (
                np.arange(start, start + size).reshape(shapes[path]),
                start + size,
            )
        return self.take(numbered)

    def put(self, values: Array, arrays: MutableMapping[str, Array]) -> None:
        """Replace the tensors' values with those that hold another weight."""
        shapes = {path: arrays[path].shape for path in self.paths}
        flat = np.concatenate([arrays[path] for path in self.paths], axis=None)
        flat[self.places(shapes)] = values
        ends = np.cumsum([arrays[path].size for path in self.paths])
        for path, part in zip(self.paths, np.split(flat, ends[:-1]), strict=True):
            arrays[path] = part.reshape(shapes[path])


@dataclass
class Link:
    """The step of a forward that some nodes came from."""

    name: str  # a submodule's path, or a function's name
    module: Any  # that submodule, if it is a stock one; None for a function
    ends: Ends | None = None  # all the padding that a window has; or what a transposed one cuts
    own_ends: Ends | None = None  # the part of that which the step adds itself
    axis: int | None = None  # a softmax's, in Keras's layout
    axes: Shape = ()  # which axis in Keras's layout each of that softmax's own is

    def fix(self, setting: str, value: object) -> str:
        """Return the line that gives the step a setting."""
        if self.module is None:
            return f"# in forward, give {self.name} {setting}={value}"
        return f"{submodule(self.name)}.{setting} = {value}"


@dataclass
class Reading:
    """A module, as far as it could be read. Its layers hold its weights."""

    graph: Graph
    dtype: str
    layers: list[Layer]
    sources: dict[Variable, Source]
    links: dict[Node, Link]
    obstacles: list[Obstacle]
    slips: dict[Obstacle, Finding]  # those of the obstacles that are mistakes, with their cures
    has_unread_weights: bool  # whether a part that could not be read has any
    draws_noise: bool  # other than dropout's
    notes: list[str]  # what did not come across exactly
    moved: set[int]  # the inputs that it takes with channels first
    sample: tuple[Tree, Tree]  # some rows, and what the module predicts for them
    left: dict[tuple[str, str], Any]  # what a call leaves on its parts, by their path and its name

    def arrays_with(
        self, values: Mapping[Variable, Array], arrays: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Return those of the module's `arrays` that hold some weights, with other values."""
        paths = {path for weight in values for path in self.sources[weight].paths}
        found = {path: arrays[path].astype(np.float64) for path in paths}
        for weight, own in values.items():
            self.sources[weight].put(own, found)
        return found

    def moved_outputs(self, model_outputs: Tree) -> set[int]:
        """Return the places of the outputs that have their channels first, unlike a model's."""
        found = set()
        pairs = zip(leaves(self.graph.outputs), leaves(model_outputs), strict=False)
        for place, (own, other) in enumerate(pairs):
            fits_moved = own.ndim == other.ndim > 2 and own.shape[1] == other.shape[-1]
            is_view = source_of(own)[1][1:2] == (own.ndim - 1,)
            if fits_moved and (is_view or own.shape[-1] != other.shape[-1]):
                found.add(place)
        return found

    def parameters(self) -> set[str]:
        """Return the paths of the tensors that its weights come from."""
        return {path for source in self.sources.values() for path in source.paths}


@dataclass
class Training:
    """What trains a module, as far as it could be read."""

    optimizer: Optimizer | None = None
    losses: list[Loss | None] = field(default_factory=list)  # for each output, if there are any
    added: Layer | None = None  # it passes the outputs on, and adds the terms that have no target
    has_hooks: bool = False  # whether the optimizer has step hooks of the user's own
    obstacles: list[Obstacle] = field(default_factory=list)


def last_activation(output: Tensor) -> str | None:
    """Return the name of the activation that gives an output, but for any change of shape."""
    node = output.node
    if node is None:
        return None
    if isinstance(node.operation, Flatten | Reshape) or op_name(node) in (
        "transpose",
        "select",
        "slice",
    ):
        return last_activation(node.inputs[0]) if node.inputs else None
    found = nonlinearity_of(node.operation) if isinstance(node.operation, Layer) else None
    return found.name if found else None
