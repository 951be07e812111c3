"""Learning rates that change with the step, counted from 0. Call one with a step to read it."""

import dataclasses
import functools
from typing import Annotated, Any

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import checks, unsupported
from dualfit.graph.checks import Count, Flag, Index, NonNegative, Text
from dualfit.graph.description import Description

# The formulas are functions of their own so that an exported script can carry them.


def exponential_decay(step: Any, rate: float, steps: int, by: float, jump: bool) -> Any:
    return rate * by ** (step // steps if jump else step / steps)


def cosine_decay(
    step: Any, start: float, peak: float, warmup: int, steps: int, alpha: float
) -> Any:
    climbing = start + (peak - start) * step / max(warmup, 1)
    done = np.minimum((step - warmup) / steps, 1)
    falling = peak * ((1 - alpha) * (1 + np.cos(np.pi * done)) / 2 + alpha)
    return np.where(step < warmup, climbing, falling)[()]


def piecewise_constant(step: Any, boundaries: Any, values: Any) -> Any:
    return np.asarray(values)[np.searchsorted(boundaries, step)]


def polynomial_decay(
    step: Any, start: float, end: float, steps: int, power: float, cycle: bool
) -> Any:
    length = steps * np.maximum(np.ceil(step / steps), 1) if cycle else steps
    return end + (start - end) * (1 - np.minimum(step / length, 1)) ** power


def inverse_time_decay(
    step: Any,
    rate: float,
    steps: int,
    by: float,
    jump: bool,
) -> Any:
    return rate / (1 + by * (step // steps if jump else step / steps))


def cosine_restarts(
    step: Any, rate: float, steps: int, longer: float, lower: float, alpha: float
) -> Any:
    done = step / steps
    cycles, before = np.floor(done), np.floor(done)
    if longer != 1:  # the nudge keeps rounding from putting off a restart
        cycles = np.floor(np.log1p(done * (longer - 1)) / np.log(longer) + 1e-12)
        before = (longer**cycles - 1) / (longer - 1)
    wave = (1 + np.cos(np.pi * (done - before) / longer**cycles)) / 2
    return rate * ((1 - alpha) * lower**cycles * wave + alpha)


FORMULAS = (
    exponential_decay,
    cosine_decay,
    piecewise_constant,
    polynomial_decay,
    inverse_time_decay,
    cosine_restarts,
)


class LearningRateSchedule(Description, abstract=True):
    """A learning rate for every step."""

    name: Text | None = dataclasses.field(default=None, kw_only=True)

    def formula(self) -> functools.partial[Any]:
        """Return the schedule as a plain function of the step."""
        raise NotImplementedError

    def __call__(self, step: Any) -> Any:
        return self.formula()(np.asarray(step))


class ExponentialDecay(LearningRateSchedule):
    """`initial_learning_rate * decay_rate ** (step / decay_steps)`, in jumps if `staircase`."""

    initial_learning_rate: NonNegative
    decay_steps: Count
    decay_rate: NonNegative
    staircase: Flag = False

    def formula(self) -> functools.partial[Any]:
        return functools.partial(
            exponential_decay,
            rate=self.initial_learning_rate,
            steps=self.decay_steps,
            by=self.decay_rate,
            jump=self.staircase,
        )


class CosineDecay(LearningRateSchedule):
    """Half a cosine down to the share `alpha` of its peak, where it stays.

    With a `warmup_target`, the rate first climbs to it in a straight line over `warmup_steps`.
    """

    initial_learning_rate: NonNegative
    decay_steps: Count
    alpha: NonNegative = 0.0
    _: dataclasses.KW_ONLY
    warmup_target: NonNegative | None = None
    warmup_steps: Index = 0

    def formula(self) -> functools.partial[Any]:
        start, target = self.initial_learning_rate, self.warmup_target
        peak, warmup = (start, 0) if target is None else (target, self.warmup_steps)
        return functools.partial(
            cosine_decay,
            start=start,
            peak=peak,
            warmup=warmup,
            steps=self.decay_steps,
            alpha=self.alpha,
        )


class CosineDecayRestarts(LearningRateSchedule):
    """Half a cosine, again and again: each `t_mul` times as long, and `m_mul` times as high."""

    initial_learning_rate: NonNegative
    first_decay_steps: Count
    t_mul: Annotated[float, checks.number("a number, 1 or more", lambda value: value >= 1)] = 2.0
    m_mul: NonNegative = 1.0
    alpha: NonNegative = 0.0

    def formula(self) -> functools.partial[Any]:
        return functools.partial(
            cosine_restarts,
            rate=self.initial_learning_rate,
            steps=self.first_decay_steps,
            longer=self.t_mul,
            lower=self.m_mul,
            alpha=self.alpha,
        )


class InverseTimeDecay(LearningRateSchedule):
    """`initial_learning_rate / (1 + decay_rate * step / decay_steps)`, in jumps if `staircase`."""

    initial_learning_rate: NonNegative
    decay_steps: Count
    decay_rate: NonNegative
    staircase: Flag = False

    def formula(self) -> functools.partial[Any]:
        return functools.partial(
            inverse_time_decay,
            rate=self.initial_learning_rate,
            steps=self.decay_steps,
            by=self.decay_rate,
            jump=self.staircase,
        )


class PolynomialDecay(LearningRateSchedule):
    """Falls to `end_learning_rate` over `decay_steps`: in a straight line, if `power` is 1.

    With `cycle` it then jumps back up, and falls to the next multiple of `decay_steps`.
    """

    initial_learning_rate: NonNegative
    decay_steps: Count
    end_learning_rate: NonNegative = 0.0001
    power: NonNegative = 1.0
    cycle: Flag = False

    def formula(self) -> functools.partial[Any]:
        return functools.partial(
            polynomial_decay,
            start=self.initial_learning_rate,
            end=self.end_learning_rate,
            steps=self.decay_steps,
            power=self.power,
            cycle=self.cycle,
        )


def _numbers(label: str, value: Any) -> tuple[float, ...]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, list | tuple) or not value:
        raise checks.refuse(label, "a list of numbers", value)
    return tuple(checks.non_negative(label, each) for each in value)


class PiecewiseConstantDecay(LearningRateSchedule):
    """Each of `values` in turn, up to and including the step of its boundary."""

    boundaries: Annotated[tuple[float, ...], _numbers]
    values: Annotated[tuple[float, ...], _numbers]

    def __post_init__(self) -> None:
        if len(self.values) != len(self.boundaries) + 1 or (np.diff(self.boundaries) < 0).any():
            raise SettingError(
                "PiecewiseConstantDecay needs rising boundaries, and one more value than those."
            )

    def formula(self) -> functools.partial[Any]:
        return functools.partial(piecewise_constant, boundaries=self.boundaries, values=self.values)


__all__ = [
    "CosineDecay",
    "CosineDecayRestarts",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LearningRateSchedule",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
]
__getattr__ = unsupported.explain(__name__)
