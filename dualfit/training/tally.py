"""Running totals of the metrics of all a model's outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualfit.data.examples import Examples
from dualfit.graph.checks import Array
from dualfit.metrics.base import Sample
from dualfit.training.tasks import Task


class Tally:
    """Takes rows in the order of their batches, for several sets (epochs or members) at once."""

    def __init__(self, task: Task, examples: Examples, batch: int) -> None:
        self.task, self.examples, self.batch = task, examples, batch
        self._totals: dict[str, Any] = {}

    def add(self, y: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Count some more rows. Each head has targets and outputs of (sets, rows, ...)."""
        heads = zip(self.task.heads, self.task.scored, self.examples.y, y, outputs, strict=True)
        for head, scored, target, wanted, raw in heads:
            if not head.metrics:
                continue
            raw = raw.reshape(len(raw), -1, scored.width)
            fits = wanted[0].size % raw.shape[1] == 0  # if not, only users' metrics can take them
            wanted = wanted.reshape(len(wanted), raw.shape[1] if fits else 1, -1)
            sample = Sample(wanted, raw, scored, np.asarray(target.origin), self.batch)
            for name, metric in head.metrics.items():
                self._totals[name] = metric.accumulate(self._totals.get(name), sample)

    def results(self) -> dict[str, Array]:
        """Return each metric's values by name."""
        return {
            name: metric.from_totals(self._totals[name])
            for head in self.task.heads
            for name, metric in head.metrics.items()
        }
