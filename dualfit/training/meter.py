"""Turning the results of a fit's steps into each epoch's loss and metrics."""

import numpy as np

from dualfit.data.examples import Part
from dualfit.graph.checks import Array
from dualfit.training.inference import score
from dualfit.training.learner import Learner
from dualfit.training.plan import Plan, Steps
from dualfit.training.tally import Tally
from dualfit.training.tasks import Task


class Meter:
    """Adds up an epoch that spans blocks, or many epochs of one block at once."""

    def __init__(self, learner: Learner, plan: Plan, validation: Part | None, batch: int) -> None:
        self.learner, self.plan, self.validation, self.batch = learner, plan, validation, batch
        self._sums: list[Array] = []
        self._tally: Tally | None = None

    def add(self, task: Task, steps: Steps, terms: Array, outputs: list[Array]) -> None:
        """Count some steps. `terms` is (epochs, steps of each, terms)."""
        epochs, examples = len(terms), self.plan.part.examples
        sizes = steps.sizes.reshape(epochs, -1)
        self._sums.append(terms.swapaxes(1, 2) * sizes[:, None])
        if not task.has_metrics:
            return
        real = sizes[0].sum()  # padding comes only at the end of an epoch
        rows = steps.rows.reshape(epochs, -1)[:, :real].ravel()
        y = [values.reshape(epochs, -1) for values in examples.targets(rows)]
        made = [values.reshape(epochs, -1, *values.shape[2:])[:, :real] for values in outputs]
        self._tally = self._tally or Tally(examples)
        self._tally.add(task, y, made, self.plan.batch)

    def finish(self, task: Task, weights: Array) -> dict[str, list[float]]:
        """Return the logs of the epochs that are now whole, given the weights after each."""
        sums = self._sums[0] if len(self._sums) == 1 else np.concatenate(self._sums, 2)
        logs = task.losses(np.ascontiguousarray(sums).sum(2) / len(self.plan.part))
        logs |= self._tally.results() if self._tally else {}
        self._sums, self._tally = [], None
        if self.validation:
            scoring = self.learner.task_on(self.validation.examples, False)
            held = score(self.learner, scoring, weights, self.validation, self.batch)
            logs |= {f"val_{name}": values for name, values in held.items()}
        return {name: values.tolist() for name, values in logs.items()}
