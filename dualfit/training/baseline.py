"""The yardstick for a fit's losses: the least that they could be, and what no training gives."""

from typing import NamedTuple

import numpy as np

from dualfit.data.examples import Part
from dualfit.graph.checks import Array
from dualfit.graph.context import Trace
from dualfit.graph.evaluation import evaluate
from dualfit.graph.randomness import generator
from dualfit.graph.shapes import ROWS
from dualfit.graph.tensors import Tensor
from dualfit.graph.tracing import trace_graph
from dualfit.losses import Loss
from dualfit.training.inference import NoiseSource
from dualfit.training.learner import Learner
from dualfit.training.plan import Plan
from dualfit.training.scoring import score, window_size
from dualfit.training.state import State, flatten
from dualfit.training.tasks import Task, row_losses

NUDGE = 0.01  # weights of zero on tiny targets have next to no loss, which any step would dwarf
SAMPLE = 32  # batches, where all the data would take too long
ROUNDINGS = 64  # a height of less than this many roundings of the loss means nothing


class Baseline(NamedTuple):
    """The floor of a loss, and the height B above it of a model that has learned nothing."""

    floor: float
    height: float

    def times(self, multiple: float) -> float:
        """Return the loss that is some multiple of B above the floor."""
        return self.floor + multiple * self.height


class Gauge:
    """Measures losses over a fit's training rows."""

    def __init__(self, learner: Learner, plan: Plan) -> None:
        self.learner, self.plan = learner, plan

    def _setting(self, task: Task) -> tuple[Task, Part]:
        """Return how to measure, and on which rows."""
        part = self.plan.part
        scoring = self.learner.task_on(part.examples, False)
        has_statistics = any(p.changes and not p.trainable for p in task.recipe.parameters)
        if not has_statistics and scoring.recipe.scaling_key == task.recipe.scaling_key:
            return scoring, part
        # Running statistics lag, and meanwhile predictions are wild however well training goes.
        # So this is the loss that training sees.
        return task, self._sample()

    def _sample(self) -> Part:
        part, size = self.plan.part, SAMPLE * self.plan.batch
        chosen = generator(0, "sample").choice(len(part), min(len(part), size), replace=False)
        return Part(part.examples, part.locate(chosen), part.weights)

    def losses(self, task: Task, weights: Array) -> Array:
        """Return the loss of each line of (lines, size) weights."""
        task, part = self._setting(task)
        return score(self.learner, task, weights, part, self.plan.batch, False)["loss"]

    def baseline(self, task: Task, start: State) -> Baseline:
        """Measure models that have learned nothing, and the one that training started from."""
        recipe = task.recipe
        first = flatten([p.variable.start_values() for p in recipe.parameters], recipe.dtype)
        nudge = generator(0, "baseline").normal(0, NUDGE, recipe.size)
        nudge = nudge if recipe.trainable_mask is None else nudge * recipe.trainable_mask
        probes = np.stack([first, start.values[0], first * 0, first + nudge], dtype=recipe.dtype)
        for parameter in recipe.parameters:
            if not parameter.changes:  # a callback may have, as to warm up a term of the loss
                probes[:, parameter.span] = parameter.variable.array.ravel()
        losses = self.losses(task, probes)
        finite = np.isfinite(losses)
        if not finite.any():
            return Baseline(0.0, np.inf)
        top = float(losses[finite].max())
        floor = 0.0 if task.is_plain else min(self._floor(task, probes[finite]), top)
        rounding = ROUNDINGS * float(np.finfo(recipe.dtype).eps) * abs(top)
        return Baseline(floor, max(top - floor, rounding) if top > floor else max(1.0, rounding))

    def _floor(self, task: Task, probes: Array) -> float:
        """Estimate the least that a user's loss could be.

        For each term, that is the least it comes to on any row: for any of the probes, or if the
        outputs were the targets themselves.
        """
        task, part = self._setting(task)[0], self._sample()
        recipe, trainer = task.recipe, self.learner.placement.trainer(task.recipe)
        least, weights = np.full(len(task.term_weights), np.inf), np.zeros(len(task.term_weights))
        noise = NoiseSource(recipe, self.learner.seed, 0)
        size, batch = window_size(task, self.plan.batch, False)
        for data, row_weights in part.windows(size, batch, task.reductions):
            with trainer.lock:
                found = trainer.forward(probes, noise.added_to(data))
            terms = [*found.row_losses, *(found.penalties or [np.zeros(1)])]
            for place, values in enumerate(terms):
                least[place] = np.fmin.reduce(
                    values * np.sign(task.term_weights[place]), None, initial=least[place]
                )
            weights += [*row_weights.sum(1), len(data) / len(part)]
        least[:-1] = np.fmin(least[:-1], self._if_perfect(task, data.y))
        return float(np.nan_to_num(least * weights * np.abs(task.term_weights), posinf=0).sum())

    def _if_perfect(self, task: Task, y: tuple[Array, ...]) -> list[float]:
        """Return the least of each loss if the outputs were the targets; or else infinity."""
        found = []
        for head, scored, wanted in zip(task.heads, task.scored, y, strict=True):
            if head.loss is None:
                continue
            if head.loss_weight < 0 or (
                not head.loss.built_in and scored.shape != scored.target_shape
            ):
                found.append(np.inf)
            elif head.loss.built_in and head.loss.is_zero_at_best:
                found.append(0.0)
            else:
                found.append(_least_on_itself(head.loss, wanted))
        return found


def _least_on_itself(loss: Loss, y: Array) -> float:
    given = [Tensor((ROWS, *y.shape[1:]), "float64")] * 2
    graph = trace_graph(
        lambda pair: row_losses(loss, *pair), given, Trace("float64", lambda *_: False)
    )
    return float(np.fmin.reduce(evaluate(graph, [y.astype(float)] * 2), initial=np.inf))
