"""RMSprop."""

from typing import ClassVar

from dualfit import ops
from dualfit.graph.checks import Flag, Positive, Proportion
from dualfit.graph.tensors import Value
from dualfit.ops.elementwise import add_product, lerp
from dualfit.optimizers.base import Beta, Optimizer, Rates, Slots


class RMSprop(Optimizer):
    """`w -= rate * g / sqrt(v + epsilon)`, where v is a running mean of g squared.

    The defaults are rate 0.001, rho 0.9 and epsilon 1e-7. Under torch's convention the divisor is
    `sqrt(v) + epsilon`, and they are 0.01, 0.99 and 1e-8.
    """

    rho: Beta | None = None
    momentum: Proportion = 0.0
    epsilon: Positive | None = None
    centered: Flag = False

    _defaults: ClassVar = {
        "learning_rate": (0.001, 0.01),
        "rho": (0.9, 0.99),
        "epsilon": (1e-7, 1e-8),
    }

    @property
    def slots(self) -> tuple[str, ...]:
        extra = ("momentum",) * bool(self.momentum) + ("average_gradient",) * self.centered
        return ("velocity", *extra)

    def update(self, w: Value, g: Value, slots: Slots, rates: Rates) -> Value:
        assert self.rho is not None
        v = slots["velocity"] = lerp(slots["velocity"], g * g, by=1 - self.rho)
        if self.centered:
            mean = slots["average_gradient"] = lerp(slots["average_gradient"], g, by=1 - self.rho)
            v = add_product(v, mean, mean, by=-1.0)
        torch = self.convention == "torch"
        direction = g / (ops.sqrt(v) + rates.epsilon if torch else ops.sqrt(v + rates.epsilon))
        if not self.momentum:
            return add_product(w, direction, rates.learning_rate, by=-1.0)
        coasting = slots["momentum"] * self.momentum
        if torch:  # its slot holds directions; Keras's holds whole moves
            slots["momentum"] = coasting + direction
            return add_product(w, slots["momentum"], rates.learning_rate, by=-1.0)
        slots["momentum"] = add_product(coasting, direction, rates.learning_rate, by=1.0)
        return w - slots["momentum"]
