"""One model's fit: taking in each block's results, and replaying callbacks over them."""

from collections.abc import Callable, Sequence

import numpy as np

from dualfit.callbacks.terminate import tolerates_divergence
from dualfit.data.examples import Part
from dualfit.errors import DivergenceError, SettingError
from dualfit.graph.checks import Array
from dualfit.trainer import Outlook
from dualfit.training.divergence import Watch
from dualfit.training.evaluation import Evaluation
from dualfit.training.hooks import Hooks
from dualfit.training.journal import EpochLogs, Journal
from dualfit.training.learner import Learner
from dualfit.training.meter import Meter
from dualfit.training.objective import Head
from dualfit.training.options import FitOptions
from dualfit.training.plan import Plan, Steps
from dualfit.training.state import State

# Blocks run ahead of callbacks from the start, as if this many steps had passed without a change.
HEAD_START = 128


class Run:
    """A fit in progress.

    A block may run many epochs ahead. The model is then shown to its callbacks as it stood after
    each one, and if they stop or change it, the later epochs are thrown away.
    """

    is_stepwise = False  # whether a block must stay within one epoch

    def __init__(
        self,
        learner: Learner,
        training: Part,
        validation: Evaluation | None,
        options: FitOptions,
        hooks: Hooks,
    ) -> None:
        learner.columns.note(learner.derived, learner.heads, training.examples)
        self.learner, self.validation = learner, validation
        self.plan = Plan(training, learner.seed, options.batch_size, options.shuffle)
        self.task = learner.task_on(training.examples, True)
        self.state = learner.state(self.task)
        self.meter = Meter()
        self.journal = Journal(learner, options, self.plan.steps, validation is not None)
        self.hooks = hooks
        hooks.epochs_since_change = HEAD_START // self.plan.steps
        self.watch = Watch(learner, self.plan, self.state)
        # If set, it gets the loss and the weights of every step that is accepted.
        self.observer: Callable[[Array, Array], None] | None = None
        self.batch = 0  # where in an epoch the next block starts
        self.finished = False
        self._rate: object = None
        self._earlier_steps = self._count_steps()

    @property
    def total(self) -> int:
        """How many epochs the fit is to have."""
        return self.journal.options.epochs - self.journal.options.initial_epoch

    @property
    def epoch_steps(self) -> int:
        """How many steps an epoch has, as far as is known."""
        return self.plan.steps

    def outlook(self, company: int) -> Outlook:
        """Return what a backend can count on, if so many runs train together."""
        steps = company * (self._earlier_steps + self.total * self.epoch_steps)
        return Outlook(steps, min(self.hooks.batch_intervals, default=None), bool(self.observer))

    def _count_steps(self, more: int = 0) -> int:
        return self.learner.derived.count_steps(self.task.recipe, self.plan.batch, more)

    @property
    def steps_ahead(self) -> int:
        """The most steps that a block within the present epoch may take."""
        return self.plan.first + self.plan.steps - self.batch

    def start(self) -> None:
        """Begin the fit."""
        model = self.learner.model
        model.history, model.stop_training = self.journal.history, False
        self.hooks.introduce(self.journal.history.params)
        self.hooks.call("on_train_begin", {})

    def ready(self) -> bool:
        """Get ready for the next block, or end the fit. Return whether there is more to do."""
        if self.finished or self.batch:
            return not self.finished
        stopped = self.learner.model.stop_training and not self.hooks.epoch_is_begun
        if stopped or self.journal.done == self.total:
            self._finish()
            return False
        self.hooks.begin_epoch(self.journal.next_epoch)
        if self._changed():
            self._catch_up()
        return True

    def _changed(self) -> bool:
        """Whether a callback has changed what the next steps would be."""
        learner, optimizer = self.learner, self.learner.optimizer
        if optimizer is None:
            return True
        optimizer.catch_up()
        return optimizer.learning_rate != self._rate or not learner.is_at(self.state, self.task)

    def _catch_up(self) -> None:
        learner, old = self.learner, self.task
        learner.require("optimizer", "loss")
        assert learner.optimizer
        self._rate = learner.optimizer.learning_rate
        if learner.is_at(self.state, old):
            return
        same_heads = _fixed(learner.heads) == _fixed(old.heads)
        new = learner.task_on(self.plan.part.examples, True) if same_heads else None
        if new is None or not new.recipe.reads_as(old.recipe):
            raise SettingError(
                "A callback changed the model's layers, loss, metrics or Normalization during "
                "a fit. Stop the fit, make the change, and fit again."
            )
        self.task, self.state = new, learner.state(new)
        self.watch.forget_baseline()

    def _finish(self) -> None:
        try:
            self.watch.finish(self.task, self.state)
        except DivergenceError as error:
            self._roll_back(error, {})
            return
        self._end()

    def _end(self) -> None:
        self.finished = True
        self.journal.lines.finish(self.journal.next_epoch - 1, self.journal.logs_of)
        self.hooks.call("on_train_end", self.journal.latest)  # which may restore the best weights

    def next_steps(self, epochs: int, batches: range) -> Steps:
        """Plan some batches of each of the next epochs."""
        assert self.learner.optimizer
        return self.plan.take(self.task, self.learner.optimizer, self.state, epochs, batches)

    def absorb(
        self, steps: Steps, epochs: int, states: Array, terms: Array, outputs: list[Array]
    ) -> None:
        """Take in a block of whole epochs, or of part of one.

        `states` has a state for each step, for each epoch, or just the last.
        """
        self._count_steps(len(terms))
        terms = terms.reshape(epochs, -1, terms.shape[-1])
        length, starts_epoch = terms.shape[1], self.batch == 0
        by_step = states[:, 0].reshape(epochs, length, -1) if self.observer else None
        states = states[length - 1 :: length] if self.observer else states
        self.batch += length
        if self.batch == self.plan.steps and not self.is_stepwise:
            self.batch = 0
        with np.errstate(all="ignore"):  # a run that blows up is reported by the watch
            losses = self.task.losses(terms)["loss"]
            self.meter.add(self.task, self.plan, steps, terms, outputs)
            logs = {} if self.batch else self._epoch_logs(states[:, 0])
            alarming = self.watch.look_ahead(self.task, losses, starts_epoch)
        alarming |= ~np.isfinite(states).all((1, 2))
        before = self.journal.done
        try:
            self._accept(states, by_step, losses, alarming, logs)
        except DivergenceError as error:
            self._roll_back(error, {k: v[self.journal.done - before :] for k, v in logs.items()})

    def _epoch_logs(self, weights: Array) -> EpochLogs:
        """Return the logs of the epochs that are now whole, given the weights after each."""
        logs: dict[str, Sequence[float | None]] = dict(self.meter.finish(self.task))
        if self.validation is None:
            return logs
        first, planned = self.journal.next_epoch, self.journal.options.validation_epochs
        epochs = range(len(logs["loss"]))
        due = [place for place in epochs if planned is None or first + place in planned]
        scores = self._validate(weights if planned is None else weights[due]) if due else {}
        for name, values in scores.items():
            by_place = dict(zip(due, values.tolist(), strict=True))
            logs[f"val_{name}"] = [by_place.get(place) for place in epochs]
        return logs

    def _validate(self, weights: Array) -> dict[str, Array]:
        assert self.validation
        return self.validation.scores(weights)

    def _accept(
        self,
        states: Array,
        by_step: Array | None,
        losses: Array,
        alarming: Array,
        logs: EpochLogs,
    ) -> None:
        (epochs, length), origin, hooks = losses.shape, self.state, self.hooks
        # Without callbacks, nothing happens between epochs, so they are all accepted at once.
        stride = 1 if hooks or (len(states) == epochs and alarming.any()) else epochs
        for start in range(0, epochs, stride):
            if start:
                hooks.begin_epoch(self.journal.next_epoch)
                if hooks and self._changed():
                    hooks.epochs_since_change = 0
                    return
            stop = start + stride
            self.watch.accept(self.task, self.state, self.journal.done, start, stop)
            values = states[stop - 1 - epochs]
            if len(states) > 1 or not values.flags.c_contiguous:
                values = values.copy()  # a view would keep other marks or members alive
            epoch = origin.epoch + (0 if self.batch else stop)
            self.state = State(values, origin.step + stop * length, epoch)
            if self.observer and by_step is not None:
                taken = losses[start:stop].ravel()
                self.observer(taken, by_step[start:stop].reshape(len(taken), -1))
            if alarming[start] if stride == 1 else alarming.any():
                self.watch.examine(self.task, self.state, losses[start:stop].ravel())
            if self.batch:
                self.journal.latest = {"loss": float(losses.mean())}
                return
            self._end_epochs({name: values[start:stop] for name, values in logs.items()})
            if hooks and (self.learner.model.stop_training or self._changed()):
                hooks.epochs_since_change = 0
                return

    def _end_epochs(self, logs: EpochLogs) -> None:
        first = self.journal.next_epoch
        self.journal.add(self.state, self.task, logs)
        self.hooks.epoch_is_begun = False
        self.hooks.epochs_since_change += len(logs["loss"])
        self.hooks.call("on_epoch_end", first, self.journal.latest)
        self.journal.add_callbacks_logs()

    def _roll_back(self, error: DivergenceError, unrecorded: EpochLogs) -> None:
        """Go back to the last healthy epoch, which may be among some that are not recorded yet."""
        state, task, kept = self.watch.last_healthy(self.task)
        if tolerates_divergence(self.hooks.callbacks):
            done, logs = self.journal.done, self._logs_of_blow_up(unrecorded)
        else:
            done = min(kept, self.journal.done)
            logs = {name: values[: kept - done] for name, values in unrecorded.items()}
        self.journal.commit(state, task, done, logs)
        self.journal.history.error = error.with_traceback(None)
        self._end()

    def _logs_of_blow_up(self, unrecorded: EpochLogs) -> EpochLogs:
        """Return those of the epoch that went wrong, even if it is not whole."""
        if not self.batch:
            return {name: values[:1] for name, values in unrecorded.items()}
        with np.errstate(all="ignore"):
            return self.meter.finish(self.task)


def _fixed(heads: Sequence[Head]) -> object:
    """Return what the data and the history were prepared for."""
    return [(head.output, type(head.loss), head.loss_name, head.metrics) for head in heads]
