"""Training copies of one model side by side, and checking that they agree at every step."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualfit.display.progress import Bar
from dualfit.display.reports import Report
from dualfit.errors import require
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.models.model import Model
from dualfit.parity.gaps import Gaps
from dualfit.trainer import BUILT_IN, Backend, backend_name
from dualfit.training.baseline import Gauge
from dualfit.training.fitting import prepared
from dualfit.training.loop import advance
from dualfit.training.many import callbacks_for_each
from dualfit.training.options import FitOptions
from dualfit.training.run import Run


@dataclass(repr=False)
class Comparison:
    """How some runs from one state compare. It prints as a report.

    `models`, `losses` (one for each step) and `seconds` have an entry for each backend.
    """

    models: list[Model]
    losses: list[list[float]]
    seconds: list[float]
    gaps: Gaps

    @property
    def agree(self) -> bool:
        """Whether both gaps stayed within 1e-10 (float64) or 1e-5 (float32) at every step."""
        return self.first_divergence is None

    @property
    def first_divergence(self) -> int | None:
        """The first step, counted from 1, at which the runs differ by more; or None."""
        return self.gaps.first_divergence

    @property
    def loss_gap(self) -> float:
        """The largest difference of step losses, over the largest loss so far."""
        return max(self.gaps.loss, default=0.0)

    @property
    def weight_gap(self) -> float:
        """The largest difference in any weight, over the largest weight so far."""
        return max(self.gaps.weight, default=0.0)

    @property
    def names(self) -> list[str]:
        """The name of each run's backend."""
        return [backend_name(model.backend) for model in self.models]

    def plot(self, ax: Any = None) -> Any:
        """Draw the losses and the gaps by step, on a pair of matplotlib axes. Return the pair."""
        return require("dualfit.display.plots", "plot").plot_comparison(self, ax)

    def _report(self) -> Report:
        runs = zip(self.names, self.models, self.losses, self.seconds, strict=True)
        rows = [
            (name, model.device, f"{len(ls):,}", f"{ls[-1]:.12g}" if ls else "", f"{seconds:.2f} s")
            for name, model, ls, seconds in runs
        ]
        gaps = (
            f"Largest gaps: {self.loss_gap:.1e} in the loss, {self.weight_gap:.1e} in the weights."
        )
        header = ("Backend", "Device", "Steps", "Last step's loss", "Time")
        title = f"Comparison in {self.models[0].dtype}"
        return Report(title, header, rows, "llrrr", [gaps, self.gaps.verdict()])

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()


def compare(
    model: Model,
    x: Any,
    y: Any = None,
    *,
    backends: Sequence[Backend] = BUILT_IN,
    dtype: Any = "float64",
    **fit_arguments: Any,
) -> Comparison:
    """Train a copy of a model on each backend, from its present state. The model is untouched.

    It works in float64 unless told otherwise, because float32 rounding hides small differences.
    """
    if not isinstance(model, Model):
        raise checks.refuse("model", "a dualfit model", model)
    if not isinstance(backends, list | tuple) or len(backends) < 2:
        raise checks.refuse("backends", "two or more, such as ('torch', 'tensorflow')", backends)
    start = copy.deepcopy(model)
    start.ownership.convert(start.all_layers(), checks.float_dtype("dtype", dtype))
    return side_by_side([start.to(backend) for backend in backends], x, y, **fit_arguments)


def side_by_side(
    models: Sequence[Model], x: Any, y: Any, *, callbacks: Any = None, **fit_arguments: Any
) -> Comparison:
    """Train models of one architecture in step, holding only a block or two of weights at once."""
    options = FitOptions(**fit_arguments)
    hooks = callbacks_for_each(callbacks, models)
    with prepared([model.learner for model in models], x, y, options, hooks) as runs:
        return _compare_runs(list(models), runs, options)


def _compare_runs(models: list[Model], runs: list[Run], options: FitOptions) -> Comparison:
    first, tracks = runs[0], [_Track(run) for run in runs]
    nothing = np.zeros_like(first.state.values[:1])
    floor = abs(Gauge(first.learner, first.plan).losses(first.task, nothing)[0])
    gaps = Gaps(models[0], floor if np.isfinite(floor) else 0.0)
    with Bar(options.verbose) as bar:
        while count := min(track.fill() for track in tracks):
            done = len(gaps.loss)
            losses = np.array([track.losses[done : done + count] for track in tracks])
            gaps.add(losses, np.stack([track.drain(count) for track in tracks]))
            bar.show(first.journal.done, first.total, "epoch", first.journal.latest)
    for track in tracks:  # some may go on after another has stopped
        while count := track.fill():
            track.drain(count)
    if (error := first.journal.history.error) and all(run.journal.history.error for run in runs):
        raise error
    if gaps.first_divergence is None and any(len(t.losses) > len(gaps.loss) for t in tracks):
        gaps.first_divergence = len(gaps.loss) + 1
    return Comparison(models, [t.losses for t in tracks], [t.seconds for t in tracks], gaps)


class _Track:
    """A run, with the weights of the steps that it has taken but that are not yet compared."""

    def __init__(self, run: Run) -> None:
        self.run, self.seconds = run, 0.0
        self.losses: list[float] = []
        self._waiting: list[Array] = []
        run.journal.lines.label = f"{backend_name(run.learner.placement.backend)}: "
        run.observer = self._observe
        run.start()

    def _observe(self, losses: Array, weights: Array) -> None:
        self.losses += losses.tolist()
        self._waiting.append(weights)

    def fill(self) -> int:
        """Take a block if no steps are waiting. Return how many are."""
        started = time.perf_counter()
        while not self._waiting and advance([self.run]):
            pass
        self.seconds += time.perf_counter() - started
        return sum(map(len, self._waiting))

    def drain(self, count: int) -> Array:
        """Hand over the weights of the oldest waiting steps."""
        weights = np.concatenate(self._waiting)
        self._waiting = [weights[count:]] if count < len(weights) else []
        return weights[:count]
