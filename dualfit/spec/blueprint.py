"""A whole model as plain descriptions and arrays: what crosses to and from a framework's own."""

from dataclasses import dataclass, field
from typing import Any

from dualfit.spec.checks import Array, Shape
from dualfit.spec.layers import Layer
from dualfit.spec.losses import Loss
from dualfit.spec.network import Network
from dualfit.spec.optimizers import Optimizer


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
    notes: list[str] = field(default_factory=list)  # what did not come across exactly

    @property
    def network(self) -> Network:
        """How the layers fit together."""
        return Network(self.layers, self.input_shape, self.dtype)
