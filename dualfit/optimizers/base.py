"""The optimizers, and the numbers that each hands a backend at every step.

A step clips the gradient, applies weight decay, then updates. Every difference between Keras's
conventions and torch's that can be put as a number is settled here, in `rates`.
"""

import dataclasses
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array, Convention, Flag, NonNegative, Positive, Proportion, Text
from dualfit.graph.description import Description, resolve
from dualfit.optimizers.schedules import LearningRateSchedule


def _rate(label: str, value: Any) -> float | LearningRateSchedule:
    if isinstance(value, LearningRateSchedule | dict):
        return resolve(LearningRateSchedule, label, value)
    return checks.number("a number, 0 or more, or a schedule", lambda rate: rate >= 0)(label, value)


Rate = Annotated[Any, _rate]
# Any nearer to 1 and float32 could not tell the difference.
Beta = Annotated[
    float, checks.number("a number from 0 to 0.9999999", lambda b: 0 <= b <= 0.9999999)
]


class Optimizer(Description):
    """What all optimizers share. `learning_rate` may be assigned at any time.

    `clipnorm` limits each weight's gradient by itself, `global_clipnorm` all of them together, and
    `clipvalue` each number. `convention="torch"` follows `torch.optim`, defaults included.
    """

    learning_rate: Rate = None
    _: dataclasses.KW_ONLY
    weight_decay: NonNegative | None = None
    clipnorm: Positive | None = None
    clipvalue: Positive | None = None
    global_clipnorm: Positive | None = None
    convention: Convention = "keras"
    name: Text | None = None

    _mutable = ("learning_rate",)
    # What a setting left at None means, under Keras's convention and under torch's.
    _defaults: ClassVar[dict[str, tuple[float, float]]]

    def __post_init__(self) -> None:
        for name, (keras, torch) in self._defaults.items():
            if getattr(self, name) is None:
                self.__dict__[name] = torch if self.convention == "torch" else keras
        if [self.clipnorm, self.clipvalue, self.global_clipnorm].count(None) < 2:
            raise SettingError("Give only one of clipnorm, clipvalue and global_clipnorm.")
        self._chosen_rate: Any = None

    def claim(self) -> Self:
        """Return this object to the first model that compiles with it, and to later ones a copy.

        Callbacks change the learning rate, and one model's must not reach another. So a copy has
        the rate that the first model got, unless the user has assigned one since.
        """
        owned = self if self._chosen_rate is None else self.replace(learning_rate=self._chosen_rate)
        owned._chosen_rate = owned.learning_rate
        return owned

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "learning_rate" and getattr(self, "_chosen_rate", None) is not None:
            self._chosen_rate = self.learning_rate

    def steer(self, rate: float) -> None:
        """Change the learning rate for the model that owns this optimizer alone."""
        super().__setattr__("learning_rate", rate)

    def given(self) -> dict[str, Any]:
        usual = {name: pair[self.convention == "torch"] for name, pair in self._defaults.items()}
        usual.pop("learning_rate")
        return {name: value for name, value in super().given().items() if usual.get(name) != value}

    @property
    def slots(self) -> tuple[str, ...]:
        """Keras's names for the arrays that the optimizer keeps beside the weights."""
        raise NotImplementedError

    @property
    def coupled(self) -> bool:
        """Whether decay is added to the gradient, rather than taken off the weights."""
        return self.convention == "torch"

    def rates(self, steps: Array) -> Array:
        """Return (steps, 3): the rate, epsilon and decay for steps counted from 0."""
        rate = self.learning_rate
        rates = np.empty((len(steps), 3))
        rates[:, 0] = rate(steps) if callable(rate) else rate
        rates[:, 1] = getattr(self, "epsilon", 0.0)
        rates[:, 2] = (self.weight_decay or 0.0) * (1.0 if self.coupled else rates[:, 0])
        return rates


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


class AdamW(Adam):
    """Adam, with weights shrunk by `rate * weight_decay` at each step: 0.004, or torch's 0.01."""

    weight_decay: NonNegative | None = None  # no longer by keyword only: Keras takes it second

    _defaults: ClassVar = {**Adam._defaults, "weight_decay": (0.004, 0.01)}

    @property
    def coupled(self) -> bool:
        return False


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


def get(value: Any) -> Optimizer:
    """Return the optimizer that an object, a name or a config stands for."""
    return resolve(Optimizer, "optimizer", value)
