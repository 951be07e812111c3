"""Adam and its relatives."""

import functools
from typing import ClassVar

import numpy as np

from dualfit import ops
from dualfit.graph.checks import Array, Flag, NonNegative, Positive
from dualfit.graph.tensors import Value
from dualfit.ops.elementwise import add_product, lerp
from dualfit.optimizers.base import Beta, Optimizer, Rates, Slots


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

    def update(self, w: Value, g: Value, slots: Slots, rates: Rates) -> Value:
        m = slots["momentum"] = lerp(slots["momentum"], g, by=1 - self.beta_1)
        v = slots["velocity"] = lerp(slots["velocity"], g * g, by=1 - self.beta_2)
        if self.amsgrad:
            v = slots["velocity_hat"] = ops.maximum(slots["velocity_hat"], v)
        return add_product(w, m / (ops.sqrt(v) + rates.epsilon), rates.learning_rate, by=-1.0)


class AdamW(Adam):
    """Adam, with weights shrunk by `rate * weight_decay` at each step: 0.004, or torch's 0.01."""

    weight_decay: NonNegative | None = None  # no longer by keyword only: Keras takes it second

    _defaults: ClassVar = {**Adam._defaults, "weight_decay": (0.004, 0.01)}

    @property
    def coupled(self) -> bool:
        return False


class Adamax(Optimizer):
    """Adam with the largest recent gradient as its divisor, in place of a running mean.

    The defaults are rate 0.001 and epsilon 1e-7; under torch's convention, 0.002 and 1e-8.
    """

    beta_1: Beta = 0.9
    beta_2: Beta = 0.999
    epsilon: Positive | None = None

    _defaults: ClassVar = {"learning_rate": (0.001, 0.002), "epsilon": (1e-7, 1e-8)}

    @property
    def slots(self) -> tuple[str, ...]:
        return ("momentum", "norm")

    def rates(self, steps: Array) -> Array:
        rates = super().rates(steps)
        rates[:, 0] /= 1 - self.beta_1 ** (steps + 1.0)
        return rates

    def update(self, w: Value, g: Value, slots: Slots, rates: Rates) -> Value:
        m = slots["momentum"] = lerp(slots["momentum"], g, by=1 - self.beta_1)
        faded = slots["norm"] * self.beta_2
        if self.convention == "torch":  # which keeps epsilon within the slot
            divisor = slots["norm"] = ops.maximum(faded, ops.abs(g) + rates.epsilon)
        else:
            slots["norm"] = ops.maximum(faded, ops.abs(g))
            divisor = slots["norm"] + rates.epsilon
        return add_product(w, m / divisor, rates.learning_rate, by=-1.0)


class Nadam(Optimizer):
    """Adam with Nesterov's momentum, which rises from half of `beta_1` towards all of it.

    The defaults are rate 0.001 and epsilon 1e-7. Under torch's convention they are 0.002 and
    1e-8, and the momentum takes 250 times as long to rise.
    """

    beta_1: Beta = 0.9
    beta_2: Beta = 0.999
    epsilon: Positive | None = None

    rate_count = 4
    _defaults: ClassVar = {"learning_rate": (0.001, 0.002), "epsilon": (1e-7, 1e-8)}

    @property
    def slots(self) -> tuple[str, ...]:
        return ("momentum", "velocity")

    @property
    def momentum_decay(self) -> float:
        """How fast the momentum rises, under torch's name for that."""
        return 0.004 if self.convention == "torch" else 1.0

    def momentum_product(self, steps: Array) -> Array:
        """Return the product of the momenta of the first steps, for some numbers of them."""
        shares = _share_products(self.momentum_decay)
        product: Array = self.beta_1**steps * shares[np.minimum(steps, len(shares) - 1)]
        return product

    def rates(self, steps: Array) -> Array:
        rates, root = super().rates(steps), np.sqrt(1 - self.beta_2 ** (steps + 1.0))
        now, following = (self.beta_1 * _share(steps + n, self.momentum_decay) for n in (1, 2))
        rates[:, 3] = rates[:, 0] * root * (1 - now) / (1 - self.momentum_product(steps + 1))
        rates[:, 0] *= root * following / (1 - self.momentum_product(steps + 2))
        rates[:, 1] *= root
        return rates

    def update(self, w: Value, g: Value, slots: Slots, rates: Rates) -> Value:
        m = slots["momentum"] = lerp(slots["momentum"], g, by=1 - self.beta_1)
        v = slots["velocity"] = lerp(slots["velocity"], g * g, by=1 - self.beta_2)
        move = add_product(m * rates.learning_rate, g, rates.gradient_rate, by=1.0)
        return w - move / (ops.sqrt(v) + rates.epsilon)


def _share(steps: Array, decay: float) -> Array:
    """Return the share of `beta_1` that is Nadam's momentum, at steps counted from 1."""
    shares: Array = 1 - 0.5 * 0.96 ** (steps * decay)
    return shares


@functools.cache
def _share_products(decay: float) -> Array:
    """Return the product of the first 0, 1, 2 and so on shares, for as long as any is below 1."""
    return np.cumprod([1.0, *_share(np.arange(1, 1000 / decay), decay)])
