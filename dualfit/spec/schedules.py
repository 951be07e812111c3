"""Learning rates that change with the step, counted from 0. Call one with a step to read it."""

import dataclasses
from typing import Any

import numpy as np

from dualfit.spec.checks import Count, Flag, Index, NonNegative, Text
from dualfit.spec.description import Description


class LearningRateSchedule(Description):
    """A learning rate for every step."""

    name: Text | None = dataclasses.field(default=None, kw_only=True)

    def __call__(self, step: Any) -> Any:
        raise NotImplementedError


class ExponentialDecay(LearningRateSchedule):
    """`initial_learning_rate * decay_rate ** (step / decay_steps)`; `staircase` floors the power."""

    initial_learning_rate: NonNegative
    decay_steps: Count
    decay_rate: NonNegative
    staircase: Flag = False

    def __call__(self, step: Any) -> Any:
        periods = np.divide(step, self.decay_steps)
        periods = np.floor(periods) if self.staircase else periods
        return self.initial_learning_rate * self.decay_rate**periods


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

    def __call__(self, step: Any) -> Any:
        start, target = self.initial_learning_rate, self.warmup_target
        peak, warmup = (start, 0) if target is None else (target, self.warmup_steps)
        climbing = start + (peak - start) * np.divide(step, max(warmup, 1))
        done = np.minimum(np.subtract(step, warmup) / self.decay_steps, 1)
        falling = peak * ((1 - self.alpha) * (1 + np.cos(np.pi * done)) / 2 + self.alpha)
        return np.where(np.less(step, warmup), climbing, falling)[()]
