"""A whole model as plain descriptions and arrays: what crosses to and from a framework's own."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph.checks import Array, Shape, finite_array
from dualfit.graph.network import Network
from dualfit.layers.base import Layer
from dualfit.losses import Loss
from dualfit.optimizers.base import Optimizer


@dataclass
class Blueprint:
    """Layers that hold their weights, with what trains them."""

    layers: list[Layer]
    input_shape: Shape
    dtype: str
    name: str = "sequential"
    loss: Loss | None = None
    optimizer: Optimizer | None = None
    slots: Array | None = None  # (slots, size), flat like the weights; None before any step
    step: int = 0
    metrics: list[Any] = field(default_factory=list)  # each a name or a config
    flat_output: bool = False  # whether a single output comes as (rows,) rather than (rows, 1)
    notes: list[str] = field(default_factory=list)  # what did not come across exactly

    @property
    def network(self) -> Network:
        """How the layers fit together."""
        return Network(self.layers, self.input_shape, self.dtype)

    @property
    def weights(self) -> Array:
        """The flat weights."""
        return self.network.flatten([value for layer in self.layers for value in layer._values])

    def lost_digits(self) -> list[str]:
        """Warn of what it costs to hand raw inputs to a Normalization that works in float32."""
        worst = max(
            (np.abs(mean / divisor).max() for mean, divisor in self.network.scaling), default=0
        )
        if self.dtype == "float64" or worst < 1e4:
            return []
        return [
            "dualfit centres inputs in float64, but the converted model takes float32, so its "
            f"scaled inputs can be off by {worst * 2.0**-24:.1g} deviations. Centre the data "
            "yourself, or use dtype='float64'."
        ]


class Traced(NamedTuple):
    """One step of a stock framework's run."""

    loss: float
    weights: Array  # after the step, flat
    outputs: list[Array]  # of each layer that has weights


def holding(layer: Layer, weights: Iterable[Array]) -> Layer:
    """Give a layer weights from another model, and return it."""
    layer._values = tuple(np.array(value, order="C") for value in weights)
    for value in layer._values:
        finite_array(f"The weights of layer {layer.name!r}", value)
    return layer


class UnconvertibleError(SettingError):
    """A part of a framework's model has no equivalent."""


def unconvertible(what: str, why: str) -> UnconvertibleError:
    """Return the error for such a part."""
    return UnconvertibleError(f"Cannot convert {what}: {why}. docs/porting.md lists what converts.")
