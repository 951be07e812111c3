"""A Keras model and its port, each as dualfit has read it."""

from typing import Any

from dualfit import regularizers
from dualfit.errors import SettingError
from dualfit.graph.lowering import find_noise
from dualfit.graph.trees import leaves
from dualfit.layers import Layer
from dualfit.layers.augmentation import Augmentation
from dualfit.models.blueprint import blueprint_of
from dualfit.porting.blueprint import torch_converter
from dualfit.porting.diagnosis.data import Data
from dualfit.porting.findings import differ
from dualfit.porting.holders import holders_of
from dualfit.porting.keras.objects import Conversion
from dualfit.porting.obstacles import RunError, UnconvertibleError
from dualfit.porting.pairing import holders_in, pairing


class UnreadablePortError(SettingError):
    """The module's forward fails, or cannot be followed to its end."""


class Port:
    """`keras` is the Keras model's blueprint, in float64. `reading` and `training` are torch's."""

    def __init__(self, keras_model: Any, parts: tuple[Any, Any, Any], x: Any, y: Any) -> None:
        self.keras_model, self.parts = keras_model, parts
        self.module, optimizer, _ = parts
        conversion = Conversion(keras_model, {}, exact=False)
        model = conversion.model()
        self.keras_obstacles, self.notes = conversion.obstacles.found, conversion.origin.notes
        self.keras = blueprint_of(model.learner)
        if not (self.keras.is_compiled and self.keras.optimizer):
            if self.notes and keras_model.compiled:
                raise SettingError(f"diagnose cannot follow its training. {' '.join(self.notes)}")
            raise SettingError("The Keras model is not compiled; compile it as you train it.")
        graph = self.keras.trace(False, lambda *_: True)
        self.data = Data(self.keras, graph, x)

        converter = torch_converter()
        try:
            self.reading = converter.read_port(
                self.module, optimizer, [self.data.torch_inputs(set())]
            )
        except (UnconvertibleError, RunError) as error:
            raise UnreadablePortError(str(error)) from error
        self.data.take_targets(y, self.reading.moved_outputs(graph.outputs))
        self.training = converter.read_training(*parts, self.reading)
        holders = holders_of(graph, model.all_layers()).learning()
        self.pairing = pairing(holders, holders_in(self.reading, graph))
        # The values that would give the module Keras's weights, by path.
        self.start = self.reading.arrays_with(
            self.pairing.values(), converter.arrays_of(self.module)
        )

    @property
    def outputs(self) -> list[Any]:
        """The module's, as symbolic tensors."""
        return leaves(self.reading.graph.outputs)

    @property
    def ranks(self) -> dict[Layer, int]:
        """One number for each two layers that stand for each other."""
        pairs = enumerate(self.pairing.pairs, 1)
        return {holder.layer: rank for rank, pair in pairs for holder in pair}

    @property
    def predicts_at_random(self) -> bool:
        """Whether the Keras model draws random numbers even in inference, as by sampling."""
        return bool(find_noise(self.keras.trace(False, lambda *_: True)))

    @property
    def has_other_noise(self) -> bool:
        """Whether either side trains with random numbers that cannot be turned off."""

        def keeps(layer: Any, training: bool) -> bool:
            return not isinstance(layer, Augmentation)

        return self.reading.draws_noise or bool(find_noise(self.keras.trace(True, keeps)))

    @property
    def decay_is_penalty(self) -> bool:
        """Whether torch's coupled decay is the gradient of Keras's L2 penalties."""
        keras, torch = self.keras.optimizer, self.training.optimizer
        if not (keras and torch and torch.coupled and torch.weight_decay) or keras.weight_decay:
            return False
        ours, theirs = (
            [regularizers.factors(w.regularizer) or (0, 0) for w in weights if w.trainable]
            for weights in (self.keras.model.weights, self.reading.sources)
        )
        matched = all(not l1 and not differ(2 * l2, torch.weight_decay) for l1, l2 in ours)
        return matched and not any(l2 for _, l2 in theirs)

    @property
    def has_unbiased_variance(self) -> bool:
        """Whether the module has one of torch's own batch norms."""
        norms = (own for own in self.reading.layers if "momentum" in own.settings)
        return any(layer.settings["convention"] == "torch" for layer in norms)
