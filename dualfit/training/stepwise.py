"""A fit that comes back to Python within its epochs: for more batches, or to call a hook."""

from collections.abc import Iterator

import numpy as np

from dualfit.data.examples import Part
from dualfit.data.streams import NoBatchesError
from dualfit.errors import warn
from dualfit.graph.checks import Array
from dualfit.trainer import Outlook
from dualfit.training.evaluation import Evaluation
from dualfit.training.hooks import Hooks
from dualfit.training.learner import Learner
from dualfit.training.options import FitOptions
from dualfit.training.plan import Plan, Steps
from dualfit.training.run import Run
from dualfit.training.segments import Segment, Segments


class StepwiseRun(Run):
    """Its blocks stop short of each hook, and an epoch ends only once its steps have run out.

    With `segments`, `training` is just a sample of them.
    """

    is_stepwise = True

    def __init__(
        self,
        learner: Learner,
        training: Part,
        validation: Evaluation | None,
        options: FitOptions,
        hooks: Hooks,
        segments: Segments | None,
    ) -> None:
        super().__init__(learner, training, validation, options, hooks)
        self.segments = segments
        self._rest: Iterator[Segment] = iter(())  # of this epoch
        self._taken = 0  # steps of this fit
        self._longest = 0  # the most steps that an epoch is known to have had
        self._shapes: list[object] = []  # the first few that steps have had
        if segments:
            self.journal.history.params["steps"] = segments.stream.epoch_steps

    @property
    def epoch_steps(self) -> int:
        if self.segments is None:
            return self.plan.steps
        return self.segments.stream.epoch_steps or self._longest

    def outlook(self, company: int) -> Outlook:
        planned = super().outlook(company)
        if self._shape not in self._shapes and len(self._shapes) < 3:
            self._shapes.append(self._shape)
        # A second shape may be just a short last batch. With more, only the past says how often
        # each will come.
        is_usual = self._shape == self._shapes[0] and len(self._shapes) < 3
        return planned if is_usual else planned._replace(steps=self._count_steps())

    @property
    def _shape(self) -> object:
        return self.task.input_shapes, self.plan.batch

    @property
    def steps_ahead(self) -> int:
        to_hooks = (every - self._taken % every for every in self.hooks.batch_intervals)
        return min([super().steps_ahead, *to_hooks])

    def ready(self) -> bool:
        while super().ready():
            if self._has_steps():
                self._call_for_batch("on_train_batch_begin", self.batch, {})
                return True
            if self.batch:
                self._close_epoch()
            else:
                assert self.segments
                cause = self.segments.stream.empty_error()
                warn(f"The fit ends after {self.journal.done} epochs: {cause}")
                self._finish()
        return False

    def _has_steps(self) -> bool:
        """Whether the epoch goes on. If need be, this moves on to its next segment."""
        if self.batch and self.hooks.batch_intervals and self.learner.model.stop_training:
            return False
        if self.segments is None:
            return self.batch < self.plan.steps
        if not self.batch:
            self._rest = self.segments.epoch(self.state.epoch)
        elif self.steps_ahead:
            return True
        segment = next(self._rest, None)
        if segment:
            self.plan = Plan(segment.part, self.learner.seed, segment.batch, False, segment.first)
            self.task = self.learner.task_on(segment.part.examples, True)  # lengths may differ
            self.watch.follow(self.plan)
            self._longest = max(self._longest, segment.first + self.plan.steps)
        return segment is not None

    def absorb(
        self, steps: Steps, epochs: int, states: Array, terms: Array, outputs: list[Array]
    ) -> None:
        super().absorb(steps, epochs, states, terms, outputs)
        self._taken += len(terms)
        if not self.finished and any(self._taken % n == 0 for n in self.hooks.batch_intervals):
            logs = self.journal.of_epoch(self.meter.so_far(self.task), 0)
            self._call_for_batch("on_train_batch_end", self.batch - 1, logs)

    def _call_for_batch(self, hook: str, batch: int, logs: dict[str, float]) -> None:
        if self.hooks.batch_intervals:
            self._show_model()
            self.hooks.call(hook, batch, logs)
            if self._changed():
                self._catch_up()

    def _show_model(self) -> None:
        if not self.learner.is_at(self.state, self.task):
            self.learner.restore(self.state, self.task)

    def _close_epoch(self) -> None:
        self.batch, self.state = 0, self.state._replace(epoch=self.state.epoch + 1)
        with np.errstate(all="ignore"):
            logs = self._epoch_logs(self.state.values[:1])
        self._end_epochs(logs)

    def _validate(self, weights: Array) -> dict[str, Array]:
        assert self.validation
        try:
            if not self.hooks.follow_validation:
                return self.validation.scores(weights)
            self._show_model()
            scores = self.validation.run(self.hooks)
        except NoBatchesError as error:
            warn(f"The fit goes on without validation: {error}")
            self.validation = None
            return {}
        if self._changed():
            self._catch_up()
        return scores
