"""What a framework's own model is read as: a chain of layers, with what trains them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dualfit.graph import clock
from dualfit.graph.checks import Array, Shape
from dualfit.graph.context import Trace, activated
from dualfit.graph.shapes import ROWS, known
from dualfit.graph.tensors import Tensor
from dualfit.graph.variables import Variable
from dualfit.layers import Layer
from dualfit.losses import Loss
from dualfit.optimizers import Optimizer


@dataclass
class Chain:
    """Layers that hold their weights, and an optimizer that holds its state."""

    layers: list[Layer]
    input_shape: Shape
    dtype: str
    name: str = "sequential"
    input_dtype: str | None = None  # if it is not a float
    loss: Loss | None = None
    loss_weight: float | None = None
    optimizer: Optimizer | None = None
    flat_output: bool = False  # whether a single output comes as (rows,) rather than (rows, 1)
    notes: list[str] = field(default_factory=list)  # what did not come across exactly

    @property
    def shapes(self) -> list[Shape]:
        """The shape of a row of each layer's input, and last of the output."""
        shapes = [self.input_shape]
        for layer in self.layers:
            shapes.append(output_shape(layer, shapes[-1]))
        return shapes

    @property
    def outputs(self) -> int:
        """How many values a row of the output has."""
        return math.prod(self.shapes[-1])

    @property
    def parameters(self) -> list[Variable]:
        """The layers' weights, without any Normalization's statistics."""
        return [weight for layer in self.layers for weight in parameters_of(layer)]

    @property
    def step(self) -> int:
        """How many steps the optimizer has taken."""
        return self.optimizer.step_count if self.optimizer else 0


def output_shape(layer: Layer, shape: Shape) -> Shape:
    """Return the shape of a row of a layer's output."""
    with activated(Trace("float32")):
        return known(layer(Tensor((ROWS, *shape), "float32")).dims)


def parameters_of(layer: Layer) -> list[Variable]:
    """Return a layer's weights, unless they are a Normalization's statistics."""
    return [weight for weight in layer.own_weights if not weight.is_statistic]


def holding(layer: Layer, weights: Iterable[Array], shape: Sequence[int | None]) -> Layer:
    """Build a layer for input of a shape, give it another model's weights, and return it."""
    layer.build(tuple(shape))
    for weight, values in zip(layer.own_weights, weights, strict=True):
        weight.hold(weight.checked(values, f"The weights of layer {layer.name!r}"), clock.tick())
    return layer


def changed(layer: Layer, optimizer: Optimizer | None, **settings: Any) -> Layer:
    """Return a layer with other settings, but the same weights and the same optimizer state."""
    new = holding(
        layer.replace(**settings), [w.array for w in layer.own_weights], layer.build_shape
    )
    for old, weight in zip(layer.own_weights, new.own_weights, strict=True):
        weight.trainable = old.trainable
        if optimizer and (slots := optimizer.slots_of(old)) is not None:
            optimizer.set_slots(weight, slots)
    return new
