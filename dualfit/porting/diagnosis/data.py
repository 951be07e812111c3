"""The user's rows, as batches for each framework."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dualfit.data import inputs, targets
from dualfit.data.arrays import Source, to_numpy
from dualfit.data.examples import Target
from dualfit.graph.checks import Array, Shape
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import Feed, layer_of
from dualfit.graph.shapes import fitted_shape, row_shape
from dualfit.graph.trees import Tree, leaves
from dualfit.losses import SparseCategoricalCrossentropy
from dualfit.losses.probabilistic import Categorical
from dualfit.porting.blueprint import Blueprint, Output
from dualfit.porting.checking import for_torch

BATCH = 32


class Data:
    """x is in Keras's layout, and y as the torch loop passes it. Both are checked as by fit."""

    def __init__(self, blueprint: Blueprint, graph: Graph, x: Any) -> None:
        self._blueprint, self._graph = blueprint, graph
        self._heads = [head for head in blueprint.heads if head.loss]
        self.x = [Source(*own) for own in blueprint.inputs.labelled("x", x)]
        inputs.check_rows(self.x)
        self._shapes = [self._input_shape(*pair) for pair in enumerate(self.x)]

    def take_targets(self, y: Any, moved: set[int]) -> None:
        """Take y, given the places of the outputs that torch has with their channels first."""
        outputs = self._blueprint.outputs
        if len(self._heads) == 1 < len(outputs.names):
            y = {outputs.names[self._heads[0].place]: y}
        given = outputs.labelled("y", y, optional=True)
        self.y, self._moved = list[Source](), set[int]()
        for head in self._heads:
            label, values = given[head.place]
            if head.place in moved and np.ndim(values) > len(head.scored.shape):
                values = np.moveaxis(to_numpy(label, values), 1, -1)
                self._moved.add(head.place)
            self.y.append(Source(label, values))
        inputs.check_rows([*self.x, *self.y])
        self._target_shapes = list(map(self._target_shape, self._heads, self.y))

    def _input_shape(self, place: int, x: Source) -> Shape:
        tensor = leaves(self._graph.inputs)[place]
        wanted = row_shape(tensor.dims)
        shape: Any = fitted_shape(x.shape, wanted)
        if shape is None:
            first = next(node for node in self._graph.nodes if tensor in set(node.inputs))
            inputs.check_shape(x, wanted, getattr(layer_of(first), "only_reshapes", False))
        for start, window in x.windows():
            x.check_finite(start, window)
        return wanted if shape is None else shape  # type: ignore[return-value]

    def _target_shape(self, head: Output, y: Source) -> Shape:
        output, loss = self._output_shape(head, y), head.loss
        if _has_labels(head, y, output):  # torch takes labels for either kind
            loss = SparseCategoricalCrossentropy(getattr(loss, "from_logits", False))
        shape = targets.target_shape(y, loss, output)
        target = Target(y, loss, (output or (1,))[-1], Feed(0, shape, "float64"))
        for start, window in y.windows():
            target.read_checked(slice(start, start + len(window)))
        return shape

    def _output_shape(self, head: Output, y: Source) -> Shape:
        """Return the shape of an output's rows. An axis of any length has that of the targets."""
        lengths = zip(head.scored.shape, (*y.shape, 1, 1, 1), strict=False)
        return tuple(length or given for length, given in lengths)

    def _rows(self, step: int) -> Array:
        count = self.x[0].rows
        return np.arange(step * min(BATCH, count), (step + 1) * min(BATCH, count)) % count

    def inputs(self, step: int = 0) -> list[Array]:
        """Return a batch of x for Keras."""
        each = zip(self.x, self._shapes, leaves(self._graph.inputs), strict=True)
        rows = self._rows(step)
        return [x.read(rows).reshape(-1, *shape).astype(like.dtype) for x, shape, like in each]

    def torch_inputs(self, moved: set[int], step: int = 0) -> list[Array]:
        """Return a batch of x for torch, with the channels first in the `moved` inputs."""
        arrays = enumerate(for_torch(self._graph, self.inputs(step)))
        return [np.moveaxis(x, -1, 1).copy() if place in moved else x for place, x in arrays]

    def for_keras(self, steps: int) -> Iterator[tuple[list[Array], Tree]]:
        """Yield the batches, with a list of targets."""
        for step in range(steps):
            wanted = []
            for head, y, shape in zip(self._heads, self.y, self._target_shapes, strict=True):
                own = y.read(self._rows(step)).reshape(-1, *shape).astype(float)
                is_sparse = isinstance(head.loss, SparseCategoricalCrossentropy)
                output = self._output_shape(head, y)
                if _has_labels(head, y, output) and not is_sparse:
                    own = np.eye(output[-1])[own.astype(int).reshape(-1, *output[:-1])]
                wanted.append(own)
            yield self.inputs(step), wanted

    def for_torch(self, steps: int, moved: set[int]) -> Iterator[tuple[list[Array], Tree]]:
        """Yield the batches, with targets in the shapes that the user gave."""
        for step in range(steps):
            wanted = []
            for head, y in zip(self._heads, self.y, strict=True):
                own, output = y.read(self._rows(step)), self._output_shape(head, y)
                if _has_labels(head, y, output):
                    wanted.append(own.reshape(-1, *output[:-1]).astype(np.int64))
                else:
                    own = own.reshape(-1, *(() if y.flat else y.shape)).astype(float)
                    wanted.append(np.moveaxis(own, -1, 1) if head.place in self._moved else own)
            grouped: Tree = wanted[0] if len(wanted) == 1 else wanted
            if len(wanted) == len(self._blueprint.outputs.names):
                grouped = self._blueprint.outputs.grouped(wanted)
            yield self.torch_inputs(moved, step), grouped


def _has_labels(head: Output, y: Source, output: Shape) -> bool:
    return isinstance(head.loss, Categorical) and y.width == np.prod(output[:-1])
