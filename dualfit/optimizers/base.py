"""What all optimizers share: their state, a step's formula, and each step's numbers.

A step clips the gradient, applies weight decay, then updates. Every difference between Keras's
conventions and torch's that can be put as a number is settled here, in `rates`.
"""

import copy
import dataclasses
import functools
import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np

from dualfit import ops
from dualfit.errors import SettingError, warn
from dualfit.graph import checks
from dualfit.graph.checks import Array, Convention, NonNegative, Positive, Text
from dualfit.graph.description import Description, is_built_in, resolve, state
from dualfit.graph.keras_objects import RateWatcher, is_keras
from dualfit.graph.recipe import Parameter
from dualfit.graph.tensors import Value
from dualfit.graph.variables import Variable
from dualfit.ops.elementwise import add_product
from dualfit.optimizers.readings import Iterations, LearningRate
from dualfit.optimizers.schedules import LearningRateSchedule


def _rate(label: str, value: Any) -> float | LearningRateSchedule:
    if isinstance(value, LearningRateSchedule | dict) or is_keras(value):
        return resolve(LearningRateSchedule, label, value)
    return checks.number("a number, 0 or more, or a schedule", lambda rate: rate >= 0)(label, value)


Rate = Annotated[Any, _rate]
# Any nearer to 1 and float32 could not tell the difference.
Beta = Annotated[
    float, checks.number("a number from 0 to 0.9999999", lambda b: 0 <= b <= 0.9999999)
]


Slots = dict[str, Value]

# The optimizer of the model whose callbacks are running, if any are.
steered: "ContextVar[Optimizer | None]" = ContextVar("steered", default=None)


class Rates(NamedTuple):
    """The numbers that change from step to step, which `Optimizer.rates` works out."""

    learning_rate: Value
    epsilon: Value
    decay: Value
    gradient_rate: Value = None  # Nadam's, for the step's own gradient


class Optimizer(Description, abstract=True):
    """What all optimizers share. `learning_rate` may be assigned at any time.

    `clipnorm` limits each weight's gradient by itself, `global_clipnorm` all of them together, and
    `clipvalue` each number. `convention="torch"` follows `torch.optim`, defaults included.

    Each further model that is compiled with an optimizer gets a copy with a state of its own.
    Assigning a learning rate reaches them all; but in a callback, only the model being fitted.
    """

    learning_rate: Rate = None
    _: dataclasses.KW_ONLY
    weight_decay: NonNegative | None = None
    clipnorm: Positive | None = None
    clipvalue: Positive | None = None
    global_clipnorm: Positive | None = None
    convention: Convention = "keras"
    name: Text | None = None

    step_count: int = state(0)

    rate_count: ClassVar[int] = 3  # the numbers that `rates` gives each step
    _mutable = ("learning_rate",)
    # What a setting left at None means, under Keras's convention and under torch's.
    _defaults: ClassVar[dict[str, tuple[float, float]]]

    def __post_init__(self) -> None:
        for name, (keras, torch) in self._defaults.items():
            if getattr(self, name) is None:
                self.settle_settings(**{name: torch if self.convention == "torch" else keras})
        if [self.clipnorm, self.clipvalue, self.global_clipnorm].count(None) < 2:
            raise SettingError("Give only one of clipnorm, clipvalue and global_clipnorm.")
        self._copies: _Copies | None = None
        self._slots: dict[Variable, Array] = {}
        self._flat_slots: tuple[Sequence[Parameter], Array] | None = None

    @property
    def iterations(self) -> Iterations:
        """How many steps it has taken."""
        return Iterations(self.step_count)

    def claim(self) -> Self:
        """Return this object to the first model that compiles with it, and to later ones a copy.

        Callbacks change the learning rate, and one model's must not reach another. So a copy has
        the rate that the user last chose.
        """
        owned = self if self._copies is None else self.replace(learning_rate=self._copies.rate)
        owned._copies = self._copies or _Copies(self.settings["learning_rate"], weakref.WeakSet())
        owned._copies.members.add(owned)
        return owned

    def is_copy_of(self, other: "Optimizer") -> bool:
        """Whether both came from one object, or are one."""
        return self is other or (self._copies is not None and self._copies is other._copies)

    def __setattr__(self, name: str, value: Any) -> None:
        copies = self.__dict__.get("_copies")
        if name != "learning_rate" or copies is None:
            super().__setattr__(name, value)
        elif (fitted := steered.get()) and fitted.is_copy_of(self):
            fitted.steer(value)
        else:
            for member in [self, *copies.members]:
                member.steer(value)
            copies.rate = self.settings["learning_rate"]

    def steer(self, rate: Any) -> None:
        """Change the learning rate for the model that owns this optimizer alone."""
        super().__setattr__("learning_rate", rate)

    def follow(self, watcher: RateWatcher) -> None:
        """Stand for one of Keras's optimizers, whose rate the user may go on assigning."""
        self._watcher = watcher

    def catch_up(self) -> None:
        """Take any rate that has been assigned to the Keras optimizer that it stands for."""
        if (watcher := vars(self).get("_watcher")) and (rate := watcher.new_rate()) is not None:
            self.steer(rate)

    def __getstate__(self) -> dict[str, Any]:
        self._spread_slots()
        return vars(self) | {"_copies": self._copies and self._copies.rate, "_watcher": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if (rate := attributes["_copies"]) is not None:  # it is claimed, but tied to no other
            self._copies = _Copies(rate, weakref.WeakSet([self]))

    def portable(self) -> Self:
        """Return it as a file or another framework can have it, and warn if that differs."""
        rate = self.learning_rate
        if not callable(rate) or is_built_in(rate) or rate.graph():
            return self
        present = float(rate.at(np.array([self.step_count]))[0])
        warn(
            f"{type(rate).__name__} cannot be traced, so the copy keeps only its present rate, "
            f"{present:g}. Write it with dualfit.ops, or assign it to the copy's learning_rate."
        )
        twin = copy.copy(self)
        vars(twin).update(
            learning_rate=present, _settings=self.settings | {"learning_rate": present}
        )
        return twin

    def slots_of(self, variable: Variable) -> Array | None:
        """Return a variable's slots, stacked; or None if it has never been trained."""
        self._spread_slots()
        return self._slots.get(variable)

    def set_slots(self, variable: Variable, slots: Array) -> None:
        """Give a variable its slots, stacked."""
        self._spread_slots()
        self._slots[variable] = slots

    def hold_flat_slots(self, parameters: Sequence[Parameter], slots: Array) -> None:
        """Take the slots of all that trains, as (slots, size). Frozen weights keep their own."""
        if self._flat_slots and self._flat_slots[0] is not parameters:
            self._spread_slots()
        self._flat_slots = (parameters, slots)

    def restart(self) -> None:
        """Forget every step."""
        self.step_count, self._slots, self._flat_slots = 0, {}, None

    def _spread_slots(self) -> None:
        # Put off until now, since a fit hands them over after every epoch.
        parameters, flat = self._flat_slots or ((), np.empty(0))
        for parameter in parameters:
            if parameter.trainable:
                own = flat[:, parameter.span].reshape(len(flat), *parameter.shape)
                self._slots[parameter.variable] = own
        self._flat_slots = None

    def given(self) -> dict[str, Any]:
        usual = {name: pair[self.convention == "torch"] for name, pair in self._defaults.items()}
        usual.pop("learning_rate")
        return {name: value for name, value in super().given().items() if usual.get(name) != value}

    @property
    def slots(self) -> tuple[str, ...]:
        """Keras's names for the arrays that the optimizer keeps beside the weights."""
        raise NotImplementedError

    @property
    def slot_start(self) -> float:
        """What the frameworks' slots start from, where dualfit's always start from zero."""
        return 0.0

    @property
    def coupled(self) -> bool:
        """Whether decay is added to the gradient, rather than taken off the weights."""
        return self.convention == "torch"

    def rates(self, steps: Array) -> Array:
        """Return the first `rate_count` of the `Rates`, for each of some steps counted from 0."""
        rate = self.learning_rate
        rates = np.empty((len(steps), self.rate_count))
        rates[:, 0] = rate.at(steps) if callable(rate) else rate
        rates[:, 1] = getattr(self, "epsilon", 0.0)
        rates[:, 2] = (self.weight_decay or 0.0) * (1.0 if self.coupled else rates[:, 0])
        return rates

    @property
    def compiled_settings(self) -> object:
        """The settings that `step` depends on. The rest reach it as numbers, through `rates`."""
        per_step = ("learning_rate", "epsilon", "weight_decay", "name")
        settings = [pair for pair in self.settings.items() if pair[0] not in per_step]
        return type(self).__name__, *settings, self.weight_decay is None

    def clip_norms(self, gradients: list[Value]) -> list[Value]:
        """Clip the gradients of all that trains, each of which is a row."""
        if self.clipnorm:
            return [row * _shrinking([row], self.clipnorm) for row in gradients]
        if self.global_clipnorm and gradients:
            factor = _shrinking(gradients, self.global_clipnorm)
            return [row * factor for row in gradients]
        return gradients

    def step(
        self, state: list[Value], gradient: Value, rates: list[Value], mask: Array | None
    ) -> list[Value]:
        """Return the next flat weights and slots. `mask` is 0 for the weights that do not train.

        Those have a gradient and slots of zero, so no update moves them.
        """
        (w, *kept), named = state, Rates(*rates)
        if self.clipvalue:
            gradient = ops.clip(gradient, -self.clipvalue, self.clipvalue)
        if self.weight_decay is not None:
            decaying = w if mask is None else w * mask
            if self.coupled:
                gradient = add_product(gradient, decaying, named.decay, by=1.0)
            else:
                w = add_product(w, decaying, named.decay, by=-1.0)
        slots = dict(zip(self.slots, kept, strict=True))
        return [self.update(w, gradient, slots, named), *slots.values()]

    def update(self, w: Value, g: Value, slots: Slots, rates: Rates) -> Value:
        """Return new weights from their gradient, and put new values in `slots`."""
        raise NotImplementedError


def _read_rate(optimizer: Optimizer) -> Any:
    rate = vars(optimizer)["learning_rate"]
    assign = functools.partial(setattr, optimizer, "learning_rate")
    return LearningRate(rate, assign) if isinstance(rate, float) else rate


# Only now, or the dataclass would take the property for the setting's default.
Optimizer.learning_rate = property(_read_rate)


@dataclasses.dataclass
class _Copies:
    """The optimizers that came from one object, and the rate that the user last chose."""

    rate: Any
    members: "weakref.WeakSet[Optimizer]"


def _shrinking(rows: list[Value], limit: float) -> Value:
    """Return the factor that brings the norm of some rows, taken together, within a limit."""
    first, *others = (ops.sum(row * row, axis=-1, keepdims=True) for row in rows)
    return limit / ops.maximum(ops.sqrt(sum(others, first)), limit)


def get(identifier: Any) -> Optimizer:
    """Return the optimizer that an object, a name or a config stands for."""
    optimizer = resolve(Optimizer, "optimizer", identifier)
    if is_keras(identifier) and not isinstance(identifier, type):
        optimizer.follow(RateWatcher(identifier))
    return optimizer
