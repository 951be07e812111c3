"""Running totals of the metrics of all a model's outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualfit.data.examples import Examples
from dualfit.graph.checks import Array
from dualfit.metrics import Metric
from dualfit.metrics.base import Sample
from dualfit.training.tasks import Task


class Tally:
    """Takes rows in the order of their batches, for several sets (epochs or members) at once."""

    def __init__(self, examples: Examples) -> None:
        self._origins = [np.asarray(target.origin) for target in examples.y]
        self._totals: dict[str, Any] = {}
        self._metrics: dict[str, Metric] = {}

    def add(self, task: Task, y: Sequence[Array], outputs: Sequence[Array], batch: int) -> None:
        """Count some more rows. Each head has targets and outputs of (sets, rows, ...)."""
        heads = zip(task.heads, task.scored, self._origins, y, outputs, strict=True)
        for head, scored, origin, wanted, raw in heads:
            if not head.metrics:
                continue
            raw = raw.reshape(len(raw), -1, scored.width + scored.is_masked)
            raw, mask = (raw[..., :-1], raw[..., -1:]) if scored.is_masked else (raw, None)
            fits = wanted[0].size % raw.shape[1] == 0  # if not, only users' metrics can take them
            wanted = wanted.reshape(len(wanted), raw.shape[1] if fits else 1, -1)
            sample = Sample(wanted, raw, scored, origin, batch, mask)
            self._metrics |= head.metrics
            for name, metric in head.metrics.items():
                self._totals[name] = metric.accumulate(self._totals.get(name), sample)

    def results(self) -> dict[str, Array]:
        """Return each metric's values by name."""
        return {name: own.from_totals(self._totals[name]) for name, own in self._metrics.items()}
