"""Predicting from arrays, a window of rows at a time."""

from typing import Any, NamedTuple

import numpy as np

from dualfit.data import inputs
from dualfit.data.arrays import WINDOW, Source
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


class Prediction(NamedTuple):
    """Each of a model's outputs; and if they were wanted, what its layers add to the loss."""

    outputs: list[Array]
    losses: list[Array]  # of the last batch


def predict(
    learner: Learner,
    x: Any,
    batch: int,
    verbose: Verbose,
    training: bool,
    keep_losses: bool = False,
    steps: int | None = None,
) -> Prediction:
    """Apply a model. `batch` matters only if it mixes rows, or only some `steps` are wanted."""
    sources = Sources().inputs(learner, "x", x)
    if len(sources) > 1:
        inputs.check_rows(sources)
    shapes = learner.derived.entry.settled_shapes(sources)
    recipe, rows = learner.prediction(training, shapes, keep_losses).recipe, sources[0].rows
    rows = min(rows, steps * batch) if steps else rows
    trainer, weights = learner.placement.trainer(recipe), learner.weights()
    noise = NoiseSource(recipe, learner.seed, next_draw(learner, recipe)) if recipe.noises else None
    size = batch if recipe.mixes_rows else max(1, WINDOW // recipe.widest)

    def window(start: int) -> Prediction:
        span = slice(start, min(rows, start + size))
        features = [inputs.read_checked(sources[feed.input], span, feed) for feed in recipe.feeds]
        if recipe.lookups:
            inputs.check_lookups(recipe.lookups, features, [], start, "x")
        data = Data(tuple(features))
        with trainer.lock:
            found = trainer.forward(weights, noise.added_to(data) if noise else data)
        return Prediction([own[0] for own in found.outputs], [own[0] for own in found.penalties])

    if rows <= size and verbose != 1:
        found = window(0)
        is_usual = not (training or keep_losses or steps)
        is_plain = not (recipe.mixes_rows or recipe.noises or recipe.lookups)
        is_lone_array = type(x) is np.ndarray and x.dtype.kind in "biuf" and len(sources) == 1
        if is_usual and is_plain and is_lone_array:
            learner.derived.remember_input(x, recipe)
        return found
    outputs = [np.empty((rows, *known(tensor.dims)), tensor.dtype) for tensor in recipe.outputs]
    with Bar(verbose) as bar:
        for start in range(0, rows, size):
            last = window(start)
            for whole, values in zip(outputs, last.outputs, strict=True):
                whole[start : start + size] = values
            bar.show(min(rows, start + size), rows, "row")
    return Prediction(outputs, last.losses)


def predict_again(learner: Learner, x: Array) -> list[Array] | None:
    """Predict on an array like one that has passed every check, so only its values need any.

    Return None if it is not like one.
    """
    derived = learner.derived
    if (recipe := derived.known_inputs.get((x.dtype, x.shape))) is None:
        return None
    source, rows = Source("x", x), slice(0, len(x))
    features = [inputs.read_checked(source, rows, feed) for feed in recipe.feeds]
    trainer = learner.placement.trainer(recipe)
    with trainer.lock:
        found = trainer.forward(derived.packer.weights(), Data(tuple(features)))
    return [own[0] for own in found.outputs]
