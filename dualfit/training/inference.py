"""Applying a model without training it, a window of rows at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualfit.data import inputs
from dualfit.data.arrays import WINDOW
from dualfit.data.examples import Part
from dualfit.display.progress import Bar, Verbose
from dualfit.graph.checks import Array
from dualfit.graph.randomness import draw_noise, generator
from dualfit.graph.recipe import Recipe
from dualfit.graph.shapes import known
from dualfit.losses.base import MEANS
from dualfit.trainer import Data
from dualfit.training.learner import Learner
from dualfit.training.sources import Sources
from dualfit.training.tally import Tally
from dualfit.training.tasks import Task


class NoiseSource:
    """Draws a recipe's noise for each window in turn. The same `draw` gives the same noise."""

    def __init__(self, recipe: Recipe, seed: int, draw: int) -> None:
        self.recipe = recipe
        self._streams = [
            generator(seed if noise.seed is None else noise.seed, "inference", number, draw)
            for number, noise in enumerate(recipe.noises)
        ]

    def added_to(self, data: Data) -> Data:
        """Return some rows with their noise."""
        if not self._streams:
            return data
        drawn = []
        for noise, stream in zip(self.recipe.noises, self._streams, strict=True):
            shape = (len(data), *noise.shape) if noise.by_row else noise.shape
            values = draw_noise(noise.distribution, noise.rate, shape, stream)
            drawn.append(np.array(values, self.recipe.dtype))
        return Data(data.x, data.y, tuple(drawn))


def next_draw(learner: Learner, recipe: Recipe) -> int:
    """Return the number of a call that is to have noise of its own."""
    if recipe.noises:
        learner.draws += 1
    return learner.draws


def predict(
    learner: Learner,
    x: Any,
    batch: int,
    verbose: Verbose,
    training: bool,
    losses: list[Array] | None = None,
) -> list[Array]:
    """Return each of a model's outputs. `batch` matters only to a model that mixes rows.

    `losses`, if given, gets those that the layers add for the last batch.
    """
    sources = Sources().inputs(learner, "x", x)
    if len(sources) > 1:
        inputs.check_rows(sources)
    shapes = learner.derived.entry.settled_shapes(sources)
    recipe, rows = learner.prediction(training, shapes, losses is not None).recipe, sources[0].rows
    trainer, weights = learner.placement.trainer(recipe), learner.weights()
    noise = NoiseSource(recipe, learner.seed, next_draw(learner, recipe)) if recipe.noises else None
    size = batch if recipe.mixes_rows else max(1, WINDOW // recipe.widest)

    def window(start: int) -> list[Array]:
        span = slice(start, start + size)
        features = [inputs.read_checked(sources[feed.input], span, feed) for feed in recipe.feeds]
        if recipe.lookups:
            inputs.check_lookups(recipe.lookups, features, [], start, "x")
        data = Data(tuple(features))
        with trainer.lock:
            found = trainer.forward(weights, noise.added_to(data) if noise else data)
        if losses is not None:
            losses[:] = [values[0] for values in found.penalties]
        return [values[0] for values in found.outputs]

    if rows <= size and verbose != 1:
        return window(0)
    outputs = [np.empty((rows, *known(tensor.dims)), tensor.dtype) for tensor in recipe.outputs]
    with Bar(verbose) as bar:
        for start in range(0, rows, size):
            for whole, values in zip(outputs, window(start), strict=True):
                whole[start : start + size] = values
            bar.show(min(rows, start + size), rows, "row")
    return outputs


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
    recipe, trainer = task.recipe, learner.placement.trainer(task.recipe)
    size, batch = window_size(task, min(batch, len(part)), with_metrics)
    width = sum(int(np.prod(known(output.dims))) for output in recipe.outputs)
    together = max(1, WINDOW // (min(len(part), size) * max(1, width)))
    results = []
    with np.errstate(all="ignore"):  # weights that have blown up score infinity
        for first in range(0, len(weights), together):
            group = weights if len(weights) == 1 else weights[first : first + together]
            group = np.ascontiguousarray(group)
            terms = np.zeros((len(group), len(task.term_weights)))
            tally = Tally(part.examples)
            noise = NoiseSource(recipe, learner.seed, draw)
            for data, row_weights in part.windows(size, batch, task.reductions):
                with trainer.lock:
                    found = trainer.forward(group, noise.added_to(data))
                for place, own in enumerate(found.row_losses):
                    terms[:, place] += (own * row_weights[place]).sum(1)
                for penalty in found.penalties:
                    terms[:, -1] += penalty * np.float64(len(data) / len(part))
                if with_metrics:
                    tally.add(task, [values[None] for values in data.y], found.outputs, batch)
            results.append(task.losses(terms) | (tally.results() if with_metrics else {}))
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
