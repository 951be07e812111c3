"""One step at a time, as `train_on_batch` takes them: a fit without epochs, history or callbacks.

A loop of such calls, as in reinforcement learning, plans the same block again and again. So what
does not change is kept from one call to the next.
"""

import dataclasses
from typing import Any

import numpy as np

from dualfit.data.examples import Part
from dualfit.errors import DivergenceError
from dualfit.graph.checks import Array
from dualfit.optimizers import Optimizer
from dualfit.trainer import Block, Data, Outlook
from dualfit.training.divergence import Watch
from dualfit.training.learner import Learner
from dualfit.training.meter import Meter
from dualfit.training.options import FitOptions
from dualfit.training.plan import Plan, Steps, stack
from dualfit.training.preparation import Preparation
from dualfit.training.state import State
from dualfit.training.tasks import Task

MAX_ROUTINES = 8
RATES_AHEAD = 64


def train_on_batch(learner: Learner, x: Any, y: Any, options: FitOptions) -> dict[str, float]:
    """Take a step on all the rows, and return the loss and the metrics from before it."""
    with learner.model.unbuilt_on_error():
        part, _ = Preparation(x, y, options).parts(learner)
    assert learner.optimizer
    learner.optimizer.catch_up()
    learner.columns.note(learner.derived, learner.heads, part.examples)
    task, routines = learner.task_on(part.examples, True), learner.derived.routines
    if (routine := routines.get((task, len(part)))) is None:
        if len(routines) == MAX_ROUTINES:
            routines.clear()
        routine = routines[task, len(part)] = Routine(task)

    plan, before = Plan(part, learner.seed, len(part), False), learner.state(task)
    outlook = Outlook(learner.derived.count_steps(task.recipe, plan.batch, 1), longest_block=1)
    steps, data, block = routine.next_block(plan, learner.optimizer, before, outlook)
    watch = Watch(learner, plan, before)
    states, terms, outputs = learner.placement.run(task.recipe, before.values[:, None], data, block)
    after = State(states[0, :, 0], before.step + 1, before.epoch + 1)
    with np.errstate(all="ignore"):  # a step that blows up is reported by the watch
        logs = Meter().of_one_step(task, plan, steps, terms, [own[:, 0] for own in outputs])
        try:
            watch.check_only_step(task, after, logs["loss"])
        except DivergenceError as error:
            learner.restore(*watch.last_healthy(task)[:2])
            raise error.with_traceback(None) from None
    learner.restore(after, task)
    return logs


class Routine:
    """Plans the steps of one task on one number of rows."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._plain: tuple[Steps, Block] | None = None  # for rows with no weights
        self._rates, self._first_step, self._learning_rate = np.empty(0), 0, None

    def next_block(
        self, plan: Plan, optimizer: Optimizer, state: State, outlook: Outlook
    ) -> tuple[Steps, Data, Block]:
        """Return the step from a state."""
        task, data = self.task, plan.part.examples.resident
        if data is None or self._plain is None or task.recipe.noises or _has_weights(plan.part):
            steps = plan.take(task, optimizer, state, 1, range(1))
            data, block = stack([plan], [steps], np.array([1]), task.has_metrics, outlook)
            if not _has_weights(plan.part):
                self._plain = (steps, block)
            return steps, data, block
        steps, block = self._plain
        rates = self._rates_at(optimizer, state.step, block.rates.dtype)
        return steps, data, dataclasses.replace(block, rates=rates, outlook=outlook)

    def _rates_at(self, optimizer: Optimizer, step: int, dtype: Any) -> Array:
        """Working out the rates of many steps takes no longer than those of one."""
        rate, place = optimizer.learning_rate, step - self._first_step
        is_steady = not callable(rate) and rate == self._learning_rate
        if not (is_steady and 0 <= place < len(self._rates)):
            steps = np.arange(step, step + (RATES_AHEAD if is_steady else 1))
            with np.errstate(over="ignore"):  # reported as the divergence that it causes
                self._rates = optimizer.rates(steps).astype(dtype)
            self._first_step, self._learning_rate, place = step, rate, 0
        return self._rates[place : place + 1, None]


def _has_weights(part: Part) -> bool:
    return any(weights is not None for weights in part.weights)
