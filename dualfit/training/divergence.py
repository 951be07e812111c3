"""Noticing that a run has blown up.

Losses are measured from a floor, the least that the loss could be, so that adding a constant to a
loss changes no verdict. Let B be the largest such loss, over all the data, among the model's first
weights, those that this training began from, and weights of zero. A run has diverged when its loss
is not finite or passes 1e6 B; with SGD, also when it ends above 100 B, or above 2 B with its last
step losses rising. A loss over all the data costs a pass, so it is taken only when the step losses
give cause.

With SGD, fits that follow straight on from each other count as one training, so a slow blow-up is
caught in a loop of `train_on_batch` too.
"""

import dataclasses
import math

import numpy as np

from dualfit.errors import DivergenceError
from dualfit.graph.checks import Array
from dualfit.optimizers import SGD
from dualfit.trainer import Outlook
from dualfit.training import advice
from dualfit.training.baseline import Baseline, Gauge
from dualfit.training.health import Health, HealthyState
from dualfit.training.learner import Learner
from dualfit.training.plan import Plan, stack
from dualfit.training.state import State
from dualfit.training.tasks import Task

RECENT = 10  # how many step losses show a trend
# Multiples of B.
BLOWN_UP, ENDED_HIGH, STILL_RISING = 1e6, 100, 2
WORTH_A_LOOK = 1e3


@dataclasses.dataclass
class Trend:
    """How a training has gone so far."""

    start: State
    end: State | None = None
    first: float = math.nan  # the first step's loss
    lowest: float = math.inf  # of the step losses; 0 if that is known to be the floor
    recent: list[float] = dataclasses.field(default_factory=list)
    health: Health = dataclasses.field(default_factory=Health)


class Watch:
    """Watches one fit."""

    def __init__(self, learner: Learner, plan: Plan, start: State) -> None:
        self.learner, self.plan, self.start = learner, plan, start
        earlier, learner.trend = learner.trend, None
        self.trend = earlier if earlier and earlier.end is start else Trend(start)
        self._earlier_checkpoint = self.trend.health.checkpoint
        self._gauge = Gauge(learner, plan)
        self._baseline: Baseline | None = None
        self._alarm = -math.inf
        self._losses = np.empty((0, 0))
        self._steps = 0
        self.outlook = Outlook(1)  # of the fit's blocks, so that steps taken again round alike

    def look_ahead(self, task: Task, losses: Array, starts_epoch: bool) -> Array:
        """Take a block's (epochs, steps) losses. Return which epochs give cause to `examine`."""
        trend, self._losses = self.trend, losses
        if math.isnan(trend.first):
            trend.first = float(losses[0, 0])
        trend.lowest = 0.0 if task.is_plain else float(np.fmin(trend.lowest, losses.min()))
        ceiling = trend.first + ENDED_HIGH * (trend.first - trend.lowest)
        trend.health.look_ahead(losses, trend.first, ceiling, starts_epoch)
        alarm = max(self._alarm, trend.first + WORTH_A_LOOK * (trend.first - trend.lowest))
        return ~np.asarray((np.isfinite(losses) & (losses <= alarm)).all(1))

    def accept(self, task: Task, state: State, done: int, start: int, stop: int) -> None:
        """Accept some of those epochs, of which the first began from a state."""
        self.trend.health.accept(task, state, done, start, stop)
        taken = self._losses[start:stop].ravel()
        self.trend.recent = (self.trend.recent + taken[-RECENT:].tolist())[-RECENT:]
        self._steps += len(taken)

    def baseline(self, task: Task) -> Baseline:
        """Return the floor, and B."""
        self._baseline = self._baseline or self._gauge.baseline(task, self.trend.start)
        return self._baseline

    def follow(self, plan: Plan) -> None:
        """Measure on other rows from now on, as a stream has moved on to them."""
        self.plan, self._gauge, self._baseline = plan, Gauge(self.learner, plan), None

    def forget_baseline(self) -> None:
        """Measure B again, as a callback has changed the model."""
        self._baseline = None

    def examine(self, task: Task, state: State, losses: Array) -> None:
        """Raise if a state, reached by steps with these losses, has blown up."""
        loss, baseline = self._loss(task, state), self.baseline(task)
        self._alarm = baseline.times(WORTH_A_LOOK)
        if self._passes(task, loss, BLOWN_UP):
            beyond = np.flatnonzero(~(np.isfinite(losses) & (losses <= baseline.times(BLOWN_UP))))
            back = len(losses) - 1 - int(beyond[0]) if len(beyond) else 0
            raise self._error(task, state.step - back, loss)

    def finish(self, task: Task, state: State) -> None:
        """Raise if the fit, having ended in a state, was on its way to blowing up."""
        trend, sgd = self.trend, isinstance(self.learner.optimizer, SGD)
        recent, height = trend.recent, trend.first - trend.lowest
        rising = len(recent) > 2 and all(map(float.__lt__, recent, recent[1:]))
        high = bool(recent) and sum(recent) / len(recent) > trend.first + height
        # No step loss shows the last update, which in a short fit may be all there is to see.
        if self._steps and ((sgd and (rising or high)) or self._was_short_and_far(state)):
            loss = self._loss(task, state)
            limit = (STILL_RISING if rising else ENDED_HIGH) if sgd else BLOWN_UP
            # The first step's loss is a part of B, which often settles it without finding B.
            harmless = trend.first + height * max(0, limit / self.plan.steps - 1)
            if not -math.inf < loss <= harmless < math.inf and self._passes(task, loss, limit):
                raise self._error(task, state.step, loss)
        if sgd:
            trend.end, self.learner.trend = state, trend

    def check_only_step(self, task: Task, state: State, loss: float) -> None:
        """Raise if a fit of one step, which had this loss and led to a state, has blown up."""
        losses = np.array([[loss]])
        is_alarming = self.look_ahead(task, losses, True)[0] or not np.isfinite(state.values).all()
        self.accept(task, self.start, 0, 0, 1)
        if is_alarming:
            self.examine(task, state, losses[0])
        self.finish(task, state)

    def _was_short_and_far(self, end: State) -> bool:
        """Whether, in a few steps, any weight has moved by a tenth of a typical one's size."""
        if self._steps >= RECENT:
            return False
        start = self.start.values[0]
        return bool(np.abs(end.values[0] - start).max() > 0.1 * np.abs(start).sum() / len(start))

    def _loss(self, task: Task, state: State) -> float:
        if not np.isfinite(state.values).all():
            return math.inf
        return float(self._gauge.losses(task, state.values[:1])[0])

    def _passes(self, task: Task, loss: float, limit: float) -> bool:
        if not math.isfinite(loss):
            return True
        if not loss > self.baseline(task).times(limit):
            return False
        # On new data, a model may start far above B through no fault of this fit.
        return self.trend.start is self.start or loss > self._loss(task, self.start)

    def _error(self, task: Task, step: int, loss: float) -> DivergenceError:
        grew = f"grew to {loss:.3g}" if math.isfinite(loss) else "is no longer a finite number"
        at_start = self._loss(task, self.start)
        cause = advice.for_divergence(self.learner, task, self.plan, step, at_start)
        return DivergenceError(
            f"Training diverged at step {step}: the loss {grew}. {cause} The model keeps its last "
            "good weights."
        )

    def last_healthy(self, task: Task) -> tuple[State, Task, int]:
        """Return the state to go back to, its task, and how many of this fit's epochs led to it."""
        found = self.trend.health.checkpoint
        if found is None:
            return self.start, task, 0
        if found is not self._earlier_checkpoint:
            return self._reach(found), found.task, found.done + found.further
        # No epoch of this fit began well, so the harm may have been done in earlier ones.
        if self._loss(task, found.state) < self._loss(task, self.start) and not found.further:
            return found.state, found.task, 0
        return self.start, task, 0

    def _reach(self, checkpoint: HealthyState) -> State:
        state, task, _, epochs = checkpoint
        if not epochs:
            return state
        assert self.learner.optimizer
        steps = self.plan.take(task, self.learner.optimizer, state, epochs, range(self.plan.steps))
        count = len(steps.rows)
        data, block = stack([self.plan], [steps], np.array([count]), False, self.outlook)
        result = self.learner.placement.run(task.recipe, state.values[:, None], data, block)
        values = result.states[0, :, 0]
        return State(values, state.step + count, state.epoch + epochs)
