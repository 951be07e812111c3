"""Plain gradient descent, with or without momentum."""

from typing import ClassVar

from dualfit.graph.checks import Flag, Proportion
from dualfit.graph.tensors import Value
from dualfit.ops.elementwise import add_product
from dualfit.optimizers.base import Optimizer, Rates, Slots


class SGD(Optimizer):
    """`m = momentum * m - rate * g; w += m`. The rate defaults to 0.01.

    Under torch's convention, `m = momentum * m + g; w -= rate * m`, and the default is 0.001.
    """

    momentum: Proportion = 0.0
    nesterov: Flag = False

    _defaults: ClassVar = {"learning_rate": (0.01, 0.001)}

    @property
    def slots(self) -> tuple[str, ...]:
        return ("momentum",) if self.momentum else ()

    def update(self, w: Value, g: Value, slots: Slots, rates: Rates) -> Value:
        if not self.momentum:
            return add_product(w, g, rates.learning_rate, by=-1.0)
        if self.convention == "torch":
            m = slots["momentum"] = slots["momentum"] * self.momentum + g
            return add_product(
                w, g + m * self.momentum if self.nesterov else m, rates.learning_rate, by=-1.0
            )
        m = slots["momentum"] = add_product(
            slots["momentum"] * self.momentum, g, rates.learning_rate, by=-1.0
        )
        return (
            add_product(w + m * self.momentum, g, rates.learning_rate, by=-1.0)
            if self.nesterov
            else w + m
        )
