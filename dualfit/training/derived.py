"""What training works out from a model, and keeps until the model changes."""

import functools
from typing import TYPE_CHECKING

from dualfit.graph.trees import leaves
from dualfit.metrics.custom import TracedMetric
from dualfit.training.entry import Entry
from dualfit.training.objective import Head, Objective
from dualfit.training.state import Packer
from dualfit.training.structure import Structure

if TYPE_CHECKING:
    from dualfit.models.model import Model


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
        self._model = model

    @functools.cached_property
    def entry(self) -> Entry:
        """What it asks of the rows that come in."""
        return Entry(self._model, self.inputs, self.structure.layers)
