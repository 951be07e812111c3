"""What a diagnosis can find, and in which order it matters."""

import math
from dataclasses import dataclass
from typing import Any

from dualfit.porting.code import inline

# Stable names, those that spoil a port most first.
KINDS = (
    "unsupported",
    "batch_first",
    "softmax_axis",
    "padding",
    "missing_layer",
    "extra_layer",
    "different_layer",
    "bias",
    "missing_activation",
    "extra_activation",
    "different_activation",
    "relu_ceiling",
    "double_softmax",
    "double_sigmoid",
    "target_broadcast",
    "loss",
    "loss_reduction",
    "transposed_weights",
    "flatten_order",
    "gate_order",
    "lstm_biases",
    "dropout_in_eval",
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
KERAS_LOSS = "loss = dualfit.from_keras(keras_model).to_torch_loss(module)"
REBUILD = f"module = dualfit.from_keras(keras_model).to_torch(); {KERAS_OPTIMIZER}; {KERAS_LOSS}"
COPY_WEIGHTS = "dualfit.copy_weights(keras_model, module)"


@dataclass(frozen=True)
class Finding:
    """One difference between a Keras model and its port.

    `kind` is a stable name. `fix` is a line of Python in terms of `diagnose`'s arguments, or a
    comment where the change belongs in the module's own code. `layer` is the name of the Keras
    layer that it is about, or else of torch's. For a setting, `keras` and `torch` are its values.
    """

    kind: str
    what: str  # with both values
    fix: str
    layer: str | None = None
    keras: Any = None
    torch: Any = None

    @property
    def message(self) -> str:
        """The difference and the line that mends it."""
        return f"{self.what} Fix: {self.fix}"


def submodule(path: str) -> str:
    """Return the code for a part of the port."""
    return f"module.get_submodule({inline(path)})" if path else "module"


def differ(a: float, b: float) -> bool:
    """Whether two settings differ by more than the rounding of how they were written."""
    return not math.isclose(a, b, rel_tol=1e-7)
