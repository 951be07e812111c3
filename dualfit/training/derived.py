"""What training works out from a model, and keeps until the model changes."""

import functools
from typing import TYPE_CHECKING, Any

from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.graph.trees import leaves
from dualfit.metrics.custom import TracedMetric
from dualfit.training.entry import Entry
from dualfit.training.objective import Head, Objective
from dualfit.training.state import Packer
from dualfit.training.structure import Structure

if TYPE_CHECKING:
    from dualfit.models.model import Model

MAX_SHAPES = 1024


class Derived:
    """What follows from a model's structure, and lasts as long as that does."""

    def __init__(self, model: "Model", objective: Objective) -> None:
        model.refresh()
        parts = leaves([objective.loss, objective.metrics])
        for metric in parts:
            if isinstance(metric, TracedMetric):
                metric.forget_traces()
        self.structure = Structure(model, parts)
        self.packer = Packer(self.structure.parameters, model.dtype)
        self.inputs, self.outputs = model.ends()
        self.heads: list[Head] | None = None
        self.routines: dict[object, Any] = {}  # of `train_on_batch`
        self.known_inputs: dict[object, Recipe] = {}  # for predicting, by dtype and shape
        self._steps: dict[object, int] = {}
        self._model = model

    @functools.cached_property
    def entry(self) -> Entry:
        """What it asks of the rows that come in."""
        return Entry(self._model, self.inputs, self.structure.layers)

    def count_steps(self, recipe: Recipe, batch: int, more: int = 0) -> int:
        """Return how many steps of some shape the model has taken, after adding any more."""
        if len(self._steps) > MAX_SHAPES:
            self._steps.clear()
        total = self._steps[recipe, batch] = self._steps.get((recipe, batch), 0) + more
        return total

    def remember_input(self, x: Array, recipe: Recipe) -> None:
        """Note that a recipe predicts for arrays of this dtype and shape."""
        if len(self.known_inputs) > MAX_SHAPES:
            self.known_inputs.clear()
        self.known_inputs[x.dtype, x.shape] = recipe
