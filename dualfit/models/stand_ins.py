"""What a loaded model has in place of the user's own classes: their weights, and traced graphs."""

from typing import Any

from dualfit.graph.description import state
from dualfit.graph.tensors import Value
from dualfit.graph.tracing import Traced, call_users
from dualfit.graph.trees import Tree
from dualfit.layers import Layer
from dualfit.layers.base import in_training
from dualfit.losses import Loss
from dualfit.models.model import Model


class _StandIn(Layer, ordinary=True):
    is_stand_in = True
    code: Traced = state()
    mask_code: Traced | None = None

    def take_parts(self, sublayers: list[Layer], attributes: dict[str, Any]) -> None:
        """Take the layers that the original held, and those of its attributes that were saved."""
        self._layers, self.built = sublayers, True
        vars(self).update({k: v for k, v in attributes.items() if not hasattr(self, k)})

    @property
    def sublayers(self) -> list[Layer]:
        return list(self._layers)

    @property
    def type_name(self) -> str:
        return self.code.__name__

    def takes_mask(self, positional: int = 1) -> bool:
        return any("mask" in graph.inputs[1] for graph in self.code.graphs)

    @property
    def has_own_mask_rule(self) -> bool:
        return self.mask_code is not None

    def compute_mask(self, inputs: Tree, previous_mask: Tree = None) -> Tree:
        return (self.mask_code or super().compute_mask)(inputs, previous_mask)

    def call(self, *args: Any, **kwargs: Any) -> Tree:
        return call_users(self, self.code, *args, **kwargs | {"training": in_training()})


class TracedLayer(_StandIn):
    """A layer of the user's own, or a Lambda, as it was traced."""

    def __repr__(self) -> str:
        return f"<traced {self.type_name} {self.name!r}>"


class TracedModel(_StandIn, Model):
    """A subclass of Model, as it was traced."""


class TracedLoss(Loss, ordinary=True):
    """A loss of the user's own, as it was traced."""

    def __init__(self, code: Traced, **settings: Any) -> None:
        super().__init__(**settings)
        self.code = code

    def __repr__(self) -> str:
        return self.label

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return self.code(y_true, y_pred)
