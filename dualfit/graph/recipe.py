"""Everything that a backend's compiled code depends on: stages, loss and kind of optimizer."""

import hashlib
from collections.abc import Sequence

from dualfit.errors import SettingError
from dualfit.graph.network import Network
from dualfit.layers.base import Dense, Dropout, Flatten, Layer
from dualfit.losses import Categorical, Crossentropy, Loss, SparseCategoricalCrossentropy
from dualfit.optimizers.base import Optimizer

# These reach a backend as numbers in each block, so changing them compiles nothing.
_PER_STEP = ("learning_rate", "epsilon", "weight_decay", "reduction", "name")


class Recipe:
    """What a Trainer computes. Recipes that need the same code are equal.

    Without a loss it is the whole network, for prediction. Under a cross-entropy, a final sigmoid
    or softmax is left off and named in `head`, so that the loss works on logits.
    """

    def __init__(
        self, network: Network, loss: Loss | None = None, optimizer: Optimizer | None = None
    ) -> None:
        self.network, self.loss, self.optimizer = network, loss, optimizer
        self.dtype = network.dtype
        self.head = output_head(network.layers, loss)
        self.stages = network.stages[:-1] if self.head else network.stages
        if isinstance(loss, Categorical) and network.outputs == 1:
            raise SettingError(
                f"{type(loss).__name__} needs a unit for each class, but the model has one output. "
                "For two classes use Dense(1, 'sigmoid') with 'binary_crossentropy'."
            )
        self.targets = 1 if isinstance(loss, SparseCategoricalCrossentropy) else network.outputs
        self.slots = optimizer.slots if optimizer else ()
        self.decays = optimizer is not None and optimizer.weight_decay is not None
        self.dropouts = [s.layer for s in self.stages if isinstance(s.layer, Dropout)]
        settings = [
            (type(part), {k: v for k, v in vars(part).items() if k not in _PER_STEP})
            for part in (loss, optimizer)
            if part
        ]
        parts = (self.dtype, network.inputs, [s.key for s in self.stages], settings, self.decays)
        self._key = hashlib.blake2b(repr(parts).encode()).digest()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self._key == other._key


def output_head(layers: Sequence[Layer], loss: Loss | None) -> str | None:
    """Return the final activation that a cross-entropy takes over, refusing what cannot work."""
    if not isinstance(loss, Crossentropy) or not layers:
        return None
    ending: list[str | None] = [None, None]  # the last things done to a row
    for layer in layers:
        if isinstance(layer, Dense) or not (layer.function or isinstance(layer, Flatten)):
            ending.append(None)
        if layer.function:
            ending.append(layer.function.name)
    before, last = ending[-2:]
    squashes = ("sigmoid", "softmax")
    name = type(loss).__name__
    if loss.from_logits and last in squashes:
        raise SettingError(
            f"The model ends in {last} and {name} has from_logits=True, so the outputs would be "
            f"squashed twice. Remove the {last}, or remove from_logits=True."
        )
    if loss.from_logits:
        return None
    if last not in squashes:
        wanted = "softmax" if isinstance(loss, Categorical) else "sigmoid"
        raise SettingError(
            f"{name} takes probabilities, but the model does not end in {wanted}. Give the last "
            f"layer activation='{wanted}', or use {name}(from_logits=True)."
        )
    if before in squashes:
        raise SettingError(f"The model applies {last} straight after {before}; remove one of them.")
    return last
