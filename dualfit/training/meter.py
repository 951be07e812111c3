"""Turning the results of a fit's steps into each epoch's loss and metrics."""

import numpy as np

from dualfit.graph.checks import Array
from dualfit.training.plan import Plan, Steps
from dualfit.training.tally import Tally
from dualfit.training.tasks import Task


class Meter:
    """Adds up an epoch that spans blocks, or many epochs of one block at once."""

    def __init__(self) -> None:
        self._sums: list[Array] = []  # each (epochs, terms, steps)
        self._rows = 0
        self._tally: Tally | None = None
        self._total: Array | float = 0.0  # of the first `_totalled` sums, for `so_far`
        self._totalled = 0

    def add(self, task: Task, plan: Plan, steps: Steps, terms: Array, outputs: list[Array]) -> None:
        """Count some steps. `terms` is (epochs, steps of each, terms)."""
        epochs, examples = len(terms), plan.part.examples
        sizes = steps.sizes.reshape(epochs, -1)
        real = int(sizes[0].sum())  # padding comes only at the end of a plan
        self._sums.append(terms.swapaxes(1, 2) * sizes[:, None])
        self._rows += real
        if not task.has_metrics:
            return
        rows = steps.rows.reshape(epochs, -1)[:, :real].ravel()
        y = [values.reshape(epochs, -1) for values in examples.targets(rows)]
        made = [values.reshape(epochs, -1, *values.shape[2:])[:, :real] for values in outputs]
        self._tally = self._tally or Tally(examples)
        self._tally.add(task, y, made, plan.batch)

    def of_one_step(
        self, task: Task, plan: Plan, steps: Steps, terms: Array, outputs: list[Array]
    ) -> dict[str, float]:
        """Return the logs of an epoch that is one step."""
        if not task.has_metrics:
            return {name: values.item() for name, values in task.losses(terms).items()}
        self.add(task, plan, steps, terms, outputs)
        return {name: values[0] for name, values in self.finish(task).items()}

    def so_far(self, task: Task) -> dict[str, list[float]]:
        """Return the logs of the epoch that is under way."""
        self._total = total = self._total + np.concatenate(self._sums[self._totalled :], 2).sum(2)
        self._totalled = len(self._sums)
        return self._logs(task, total)

    def finish(self, task: Task) -> dict[str, list[float]]:
        """Return the logs of the epochs that are now whole, and start afresh."""
        # One sum over all the steps, so that where blocks were cut changes no bit.
        sums = self._sums[0] if len(self._sums) == 1 else np.concatenate(self._sums, 2)
        logs = self._logs(task, np.ascontiguousarray(sums).sum(2))
        self._sums, self._rows, self._tally = [], 0, None
        self._total, self._totalled = 0.0, 0
        return logs

    def _logs(self, task: Task, sums: Array) -> dict[str, list[float]]:
        logs = task.losses(sums / self._rows) | (self._tally.results() if self._tally else {})
        return {name: values.tolist() for name, values in logs.items()}
