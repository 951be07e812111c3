"""Adam and AdamW."""

from typing import ClassVar

import numpy as np

from dualfit import ops
from dualfit.graph.checks import Array, Flag, NonNegative, Positive
from dualfit.graph.tensors import Value
from dualfit.ops.elementwise import add_product, lerp
from dualfit.optimizers.base import Beta, Optimizer, Slots


class Adam(Optimizer):
    """`w -= rate * m / (sqrt(v) + epsilon)`, from running means of g and g squared.

    The rate defaults to 0.001. Keras adds its epsilon (1e-7) before correcting v for its start at
    zero; torch adds its own (1e-8) after.
    """

    beta_1: Beta = 0.9
    beta_2: Beta = 0.999
    epsilon: Positive | None = None
    amsgrad: Flag = False

    _defaults: ClassVar = {"learning_rate": (0.001, 0.001), "epsilon": (1e-7, 1e-8)}

    @property
    def slots(self) -> tuple[str, ...]:
        return ("momentum", "velocity", "velocity_hat")[: 2 + self.amsgrad]

    def rates(self, steps: Array) -> Array:
        rates = super().rates(steps)
        root = np.sqrt(1 - self.beta_2 ** (steps + 1.0))
        rates[:, 0] *= root / (1 - self.beta_1 ** (steps + 1.0))
        if self.convention == "torch":
            rates[:, 1] *= root
        return rates

    def update(self, w: Value, g: Value, slots: Slots, rate: Value, epsilon: Value) -> Value:
        m = slots["momentum"] = lerp(slots["momentum"], g, by=1 - self.beta_1)
        v = slots["velocity"] = lerp(slots["velocity"], g * g, by=1 - self.beta_2)
        if self.amsgrad:
            v = slots["velocity_hat"] = ops.maximum(slots["velocity_hat"], v)
        return add_product(w, m / (ops.sqrt(v) + epsilon), rate, by=-1.0)


class AdamW(Adam):
    """Adam, with weights shrunk by `rate * weight_decay` at each step: 0.004, or torch's 0.01."""

    weight_decay: NonNegative | None = None  # no longer by keyword only: Keras takes it second

    _defaults: ClassVar = {**Adam._defaults, "weight_decay": (0.004, 0.01)}

    @property
    def coupled(self) -> bool:
        return False
