"""Finding a model's losses and metrics on checked rows, a window at a time."""

import math
from collections.abc import Sequence

import numpy as np

from dualfit.data.arrays import WINDOW
from dualfit.data.examples import Part
from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.graph.shapes import known
from dualfit.losses.base import MEANS
from dualfit.training.inference import NoiseSource
from dualfit.training.learner import Learner
from dualfit.training.tally import Tally
from dualfit.training.tasks import Task


class Scores:
    """Running totals for each line of (members, size) weights."""

    def __init__(
        self, learner: Learner, weights: Array, with_metrics: bool = True, draw: int = 0
    ) -> None:
        self.learner, self.weights = learner, weights
        self.with_metrics, self.draw = with_metrics, draw
        self.rows = 0
        self._losses: dict[str, Array] = {}  # summed over the rows
        self._tally: Tally | None = None
        self._noise: dict[Recipe, NoiseSource] = {}

    def add(self, task: Task, part: Part, batch: int) -> None:
        """Count some more rows."""
        recipe, trainer = task.recipe, self.learner.placement.trainer(task.recipe)
        size, batch = window_size(task, min(batch, len(part)), self.with_metrics)
        tally = self._tally = self._tally or Tally(part.examples)
        noise = self._noise.setdefault(recipe, NoiseSource(recipe, self.learner.seed, self.draw))
        terms = np.zeros((len(self.weights), len(task.term_weights)))
        with np.errstate(all="ignore"):  # weights that have blown up score infinity
            for data, row_weights in part.windows(size, batch, task.reductions):
                with trainer.lock:
                    found = trainer.forward(self.weights, noise.added_to(data))
                for place, own in enumerate(found.row_losses):
                    terms[:, place] += (own * row_weights[place]).sum(1)
                for penalty in found.penalties:
                    terms[:, -1] += penalty * np.float64(len(data) / len(part))
                if self.with_metrics:
                    tally.add(task, [values[None] for values in data.y], found.outputs, batch)
            for name, mean in task.losses(terms).items():
                self._losses[name] = self._losses.get(name, 0) + mean * len(part)
        self.rows += len(part)

    def results(self) -> dict[str, Array]:
        """Return the losses and the metrics so far, by name."""
        with np.errstate(all="ignore"):
            metrics = self._tally.results() if self._tally else {}
        return {name: total / self.rows for name, total in self._losses.items()} | metrics


def score(
    learner: Learner,
    task: Task,
    weights: Array,
    part: Part,
    batch: int,
    with_metrics: bool = True,
    draw: int = 0,
) -> dict[str, Array]:
    """Return the losses and the metrics on a part, for each line of (members, size) weights."""
    size, _ = window_size(task, min(batch, len(part)), with_metrics)
    width = sum(math.prod(known(output.dims)) for output in task.recipe.outputs)
    together = max(1, WINDOW // (min(len(part), size) * max(1, width)))
    results = []
    for first in range(0, len(weights), together):
        group = weights if len(weights) == 1 else weights[first : first + together]
        scores = Scores(learner, np.ascontiguousarray(group), with_metrics, draw)
        scores.add(task, part, batch)
        results.append(scores.results())
    if len(results) == 1:
        return results[0]
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def window_size(task: Task, batch: int, with_metrics: bool) -> tuple[int, int]:
    """Return how many rows to score at once, and the size of batch that the result rests on."""
    if task.recipe.mixes_rows:
        return batch, batch
    means: Sequence[str | None] = (*MEANS, None)
    if all(each in means for each in task.reductions) and not (with_metrics and task.needs_batches):
        batch = 1  # the result is the same for any
    return max(1, WINDOW // task.recipe.widest // batch) * batch, batch
