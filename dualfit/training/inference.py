"""Predicting from arrays, a window of rows at a time."""

from typing import Any

import numpy as np

from dualfit.data import inputs
from dualfit.data.arrays import WINDOW
from dualfit.display.progress import Bar, Verbose
from dualfit.graph.checks import Array
from dualfit.graph.randomness import draw_noise, generator
from dualfit.graph.recipe import Recipe
from dualfit.graph.shapes import known
from dualfit.trainer import Data
from dualfit.training.learner import Learner
from dualfit.training.sources import Sources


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
    steps: int | None = None,
) -> list[Array]:
    """Return each of a model's outputs. `batch` matters only to a model that mixes rows.

    `losses`, if given, gets those that the layers add for the last batch.
    """
    sources = Sources().inputs(learner, "x", x)
    if len(sources) > 1:
        inputs.check_rows(sources)
    shapes = learner.derived.entry.settled_shapes(sources)
    recipe, rows = learner.prediction(training, shapes, losses is not None).recipe, sources[0].rows
    rows = min(rows, steps * batch) if steps else rows
    trainer, weights = learner.placement.trainer(recipe), learner.weights()
    noise = NoiseSource(recipe, learner.seed, next_draw(learner, recipe)) if recipe.noises else None
    size = batch if recipe.mixes_rows else max(1, WINDOW // recipe.widest)

    def window(start: int) -> list[Array]:
        span = slice(start, min(rows, start + size))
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
