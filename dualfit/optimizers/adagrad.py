"""Adagrad and Adadelta."""

from typing import ClassVar

from dualfit import ops
from dualfit.graph.checks import NonNegative, Positive
from dualfit.graph.tensors import Value
from dualfit.ops.elementwise import add_product, lerp
from dualfit.optimizers.base import Beta, Optimizer, Rates, Slots


class Adagrad(Optimizer):
    """`w -= rate * g / sqrt(s + epsilon)`, where s is the sum of every g squared so far.

    The defaults are rate 0.001, a sum that starts at 0.1, and epsilon 1e-7. Under torch's
    convention the divisor is `sqrt(s) + epsilon`, and they are 0.01, 0 and 1e-10.
    """

    initial_accumulator_value: NonNegative | None = None
    epsilon: Positive | None = None

    _defaults: ClassVar = {
        "learning_rate": (0.001, 0.01),
        "initial_accumulator_value": (0.1, 0.0),
        "epsilon": (1e-7, 1e-10),
    }

    @property
    def slots(self) -> tuple[str, ...]:
        return ("accumulator",)

    @property
    def slot_start(self) -> float:
        return float(self.settings["initial_accumulator_value"])

    def update(self, w: Value, g: Value, slots: Slots, rates: Rates) -> Value:
        slots["accumulator"] = add_product(slots["accumulator"], g, g, by=1.0)
        total = slots["accumulator"] + self.slot_start
        torch = self.convention == "torch"
        divisor = ops.sqrt(total) + rates.epsilon if torch else ops.sqrt(total + rates.epsilon)
        return add_product(w, g / divisor, rates.learning_rate, by=-1.0)


class Adadelta(Optimizer):
    """Scales the gradient by the recent size of the moves, over that of the gradients.

    The defaults are rate 0.001, rho 0.95 and epsilon 1e-7; under torch's convention, 1, 0.9 and
    1e-6. The method as it was published has a rate of 1.
    """

    rho: Beta | None = None
    epsilon: Positive | None = None

    _defaults: ClassVar = {
        "learning_rate": (0.001, 1.0),
        "rho": (0.95, 0.9),
        "epsilon": (1e-7, 1e-6),
    }

    @property
    def slots(self) -> tuple[str, ...]:
        return ("accumulated_grad", "accumulated_delta_var")

    def update(self, w: Value, g: Value, slots: Slots, rates: Rates) -> Value:
        assert self.rho is not None
        gradients, moves = slots["accumulated_grad"], slots["accumulated_delta_var"]
        gradients = slots["accumulated_grad"] = lerp(gradients, g * g, by=1 - self.rho)
        move = g * ops.sqrt((moves + rates.epsilon) / (gradients + rates.epsilon))
        slots["accumulated_delta_var"] = lerp(moves, move * move, by=1 - self.rho)
        return add_product(w, move, rates.learning_rate, by=-1.0)
