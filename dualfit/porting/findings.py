"""What a diagnosis can find, and in which order it matters."""

from dataclasses import dataclass

# Stable names, those that spoil a port most first.
KINDS = (
    "unsupported",
    "missing_layer",
    "extra_layer",
    "different_layer",
    "missing_activation",
    "extra_activation",
    "different_activation",
    "double_softmax",
    "double_sigmoid",
    "target_broadcast",
    "loss",
    "loss_reduction",
    "transposed_weights",
    "eval_mode",
    "frozen_layer",
    "optimizer",
    "learning_rate",
    "momentum",
    "weight_decay",
    "regularizer",
    "schedule",
    "clipping",
    "dropout_rate",
    "start_distribution",
    "different_weights",
    "optimizer_setting",
    "optimizer_state",
    "batchnorm_momentum",
    "batchnorm_epsilon",
    "layernorm_epsilon",
    "optimizer_epsilon",
    "unexplained",
)

# Lines that make torch do exactly what Keras does, where no plain setting can.
KERAS_OPTIMIZER = "optimizer = dualfit.from_keras(keras_model).to_torch_optimizer(module)"
REBUILD = "module = dualfit.from_keras(keras_model).to_torch()"
KERAS_LOSS = "loss = dualfit.from_keras(keras_model).to_torch_loss(module)"


@dataclass(frozen=True)
class Finding:
    """One difference between a Keras model and its port.

    `kind` is a stable name. `fix` is a line of Python in terms of `diagnose`'s arguments, or a
    comment where the change belongs in the module's own code.
    """

    kind: str
    what: str  # with both values
    fix: str

    @property
    def message(self) -> str:
        """The difference and the line that mends it."""
        return f"{self.what} Fix: {self.fix}"
