"""Applying a model without training it, a window of rows at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualfit.data import inputs
from dualfit.data.arrays import WINDOW, Source
from dualfit.data.examples import Part
from dualfit.display.progress import Bar, Verbose
from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.metrics.base import Metric, Tally
from dualfit.trainer import Data, Trainer
from dualfit.training.learner import Learner


def predict(model: Learner, x: Any, verbose: Verbose) -> Array:
    """Return a model's outputs."""
    source = Source("x", x, inputs.known_columns(model))
    network = inputs.network_for(model, source)
    if not model.built:
        for start, window in source.windows():  # bad rows must not settle the model's width
            source.check_finite(start, window)
        model.build((None, *source.shape))
    trainer, weights = model.trainer(model.recipe(training=False)), model._weights
    outputs = np.empty((source.rows, network.outputs), network.dtype)
    with Bar(verbose) as bar:
        for start, window in source.windows(network.widest):
            data = Data(inputs.checked_cast(source, start, window, network.scaling, network.dtype))
            with trainer.lock:
                outputs[start : start + len(window)] = trainer.forward(weights, data)[0][0]
            bar.show(start + len(window), source.rows, "row")
    return outputs.reshape(-1, *network.shapes[-1])


def score(
    trainer: Trainer,
    recipe: Recipe,
    weights: Array,
    part: Part,
    batch: int,
    metrics: Sequence[Metric] = (),
) -> dict[str, Array]:
    """Return the loss and the metrics on a part, for each line of (members, size) weights."""
    rows = min(len(part), max(1, WINDOW // recipe.network.widest))
    together = max(1, WINDOW // (rows * recipe.network.outputs))
    results = []
    with np.errstate(all="ignore"):  # weights that have blown up score infinity
        for first in range(0, len(weights), together):
            group = np.ascontiguousarray(weights[first : first + together])
            loss, tally = _penalties(recipe, group), Tally(metrics, recipe, part.examples.origin)
            for data, shares in part.windows(recipe, batch):
                with trainer.lock:
                    outputs, row_losses = trainer.forward(group, data)
                assert data.y is not None and row_losses is not None
                loss += (row_losses * shares).sum(1)
                tally.add(data.y[None], outputs)
            results.append({"loss": loss, **tally.results()})
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def _penalties(recipe: Recipe, weights: Array) -> Array:
    total = np.zeros(len(weights))
    for p in recipe.network.parameters:
        if p.l1 or p.l2:
            values = np.abs(weights[:, p.span], dtype=np.float64)
            total += (values * (p.l1 + p.l2 * values)).sum(1)
    return total
