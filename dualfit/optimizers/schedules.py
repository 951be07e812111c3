"""Learning rates that change with the step, counted from 0. Call one with a step to read it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import checks, unsupported
from dualfit.graph.analysis import mixes_rows
from dualfit.graph.checks import Array, Flag, NonNegative, Text
from dualfit.graph.context import Trace
from dualfit.graph.description import Description, is_built_in
from dualfit.graph.evaluation import evaluate
from dualfit.graph.graphs import Graph
from dualfit.graph.shapes import ROWS
from dualfit.graph.tensors import Tensor
from dualfit.graph.tracing import trace_graph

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


def _whole(check: Callable[[str, Any], int]) -> Callable[[str, Any], int]:
    """Let a check take a number of steps that is written as 1e4, or comes of a division."""
    return lambda label, n: check(label, int(n) if isinstance(n, float) and n.is_integer() else n)


Count = Annotated[int, _whole(checks.count)]
Index = Annotated[int, _whole(checks.index)]


class LearningRateSchedule(Description, abstract=True):
    """A learning rate for every step.

    For your own, extend this and write `__call__(self, step)`. One that is written in arithmetic
    and `dualfit.ops` is traced, so it is quick and is saved with the model. Any other is called
    for each step, and a file keeps only its present rate.
    """

    name: Text | None = dataclasses.field(default=None, kw_only=True)

    _extensible = True

    def formula(self) -> functools.partial[Any]:
        """Return a built-in schedule as a plain function of the step."""
        raise SettingError(f"{type(self).__name__} needs a method __call__(self, step).")

    def __call__(self, step: Any) -> Any:
        return self.formula()(np.asarray(step))

    def graph(self) -> Graph | None:
        """Return the user's schedule as a graph from steps to their rates, if it can be traced."""
        try:
            graph = trace_graph(self, Tensor((ROWS,), "int64"), Trace("float64"))
        except Exception:  # it needs values; and if it fails on those too, that error is shown
            return None
        by_step = getattr(graph.outputs, "dims", None) == (ROWS,) and not mixes_rows(graph.nodes)
        return graph if by_step and not graph.variables else None

    def at(self, steps: Array) -> Array:
        """Return the rates of some steps."""
        if is_built_in(self):
            return np.asarray(self(steps))
        if graph := self.graph():
            rates = np.asarray(evaluate(graph, steps), float)
        else:
            rates = np.array([float(self(step)) for step in steps])
        if len(wrong := np.flatnonzero(~(np.isfinite(rates) & (rates >= 0)))):
            label = f"The rate that {type(self).__name__} gives step {steps[wrong[0]]}"
            raise checks.refuse(label, "a finite number, 0 or more", float(rates[wrong[0]]))
        return rates


class TracedSchedule(LearningRateSchedule, ordinary=True):
    """A schedule of the user's own, as it was traced."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __call__(self, step: Any) -> Any:
        return self.at(np.ravel(step)).reshape(np.shape(step))[()]

    def graph(self) -> Graph:
        return self._graph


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


def __dir__() -> list[str]:
    return __all__
