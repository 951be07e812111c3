"""Learning rates that change with the step, counted from 0. Call one with a step to read it."""

import dataclasses
import functools
from typing import Any

import numpy as np

from dualfit.graph import unsupported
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


__all__ = ["CosineDecay", "ExponentialDecay", "LearningRateSchedule"]
__getattr__ = unsupported.explain(__name__)
