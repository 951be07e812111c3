"""One model's fit: taking in each block's results, and replaying callbacks over them."""

from collections.abc import Callable, Sequence

import numpy as np

from dualfit.callbacks.base import Callback, Logs
from dualfit.callbacks.history import History
from dualfit.data.examples import Part
from dualfit.display.progress import format_logs
from dualfit.errors import DivergenceError, SettingError
from dualfit.graph.checks import Array
from dualfit.metrics.base import Tally, metric_names
from dualfit.training.divergence import Watch
from dualfit.training.inference import score
from dualfit.training.learner import Learner, State
from dualfit.training.options import FitOptions
from dualfit.training.plan import Plan, Steps


class Run:
    """A fit in progress.

    A block may run many epochs ahead. The model is then shown to its callbacks as it stood after
    each one, and if they stop or change it, the later epochs are thrown away. The model only ever
    holds the state at the end of an epoch, so whatever interrupts a fit, it can carry on.
    """

    def __init__(
        self,
        model: Learner,
        parts: tuple[Part, Part | None],
        options: FitOptions,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.model, self.options, self.callbacks = model, options, callbacks
        self.training, self.validation = parts
        examples = self.training.examples
        if not model.built:
            model.build((None, *examples.x.shape))
        model._note_columns(examples.x.columns, examples.y.columns)
        self.plan = Plan(self.training, model.seed, options.batch_size, options.shuffle)
        self.watch = Watch(model, self.plan)
        names = metric_names(model.metrics)
        names += [f"val_{name}" for name in names if self.validation]
        params = {"verbose": options.verbose, "epochs": options.epochs, "steps": self.plan.steps}
        self.history = History({name: [] for name in names}, [], params)
        self.label = ""  # starts each line of verbose=2
        # If set, it gets the loss and the weights of every step that is accepted.
        self.observer: Callable[[Array, Array], None] | None = None

        self.total = options.epochs - options.initial_epoch
        self.finished = False
        self.logs: Logs = {}
        self.state, self.recipe = model.state, model.recipe()
        self.batch = 0  # where in an epoch the next block starts
        self.calm = 128 // self.plan.steps  # epochs since a callback last changed anything
        self._fixed = self._fixed_parts()
        self._rate: object = None
        self._begun = False  # whether on_epoch_begin has been called for the next epoch
        self._good = (self.state, 0)  # where to go back to on divergence, and the epochs by then
        self._sums: list[Array] = []  # of the losses of an epoch that spans blocks
        self._tally = Tally(model.metrics, self.recipe, examples.origin)

    @property
    def done(self) -> int:
        """How many epochs are complete."""
        return len(self.history.epoch)

    def start(self) -> None:
        """Begin the fit."""
        self.model.history, self.model.stop_training = self.history, False
        for callback in self.callbacks:
            callback.set_model(self.model)
            callback.set_params(self.history.params)
            callback.on_train_begin({})

    def ready(self) -> bool:
        """Get ready for the next block, or end the fit. Return whether there is more to do."""
        if self.finished or self.batch:
            return not self.finished
        if self.done == self.total or (self.model.stop_training and not self._begun):
            self._finish()
            return False
        if not self._begun:
            self._begin_epoch()
        if self._changed():
            self.state, self.recipe = self.model.state, self.model.recipe()
            self._rate = self.recipe.optimizer and self.recipe.optimizer.learning_rate
            if self._fixed_parts() != self._fixed:
                raise SettingError(
                    "A callback changed the model's layers, loss, metrics or Normalization during "
                    "a fit. Stop the fit, make the change, and fit again."
                )
        return True

    def _fixed_parts(self) -> object:
        network = self.recipe.network
        return network.layers, network.scaling_key, type(self.model.loss), list(self.model.metrics)

    def _changed(self) -> bool:
        model = self.model
        same = model.recipe() is self.recipe and model._state is self.state
        return not (same and model.optimizer and model.optimizer.learning_rate == self._rate)

    def _begin_epoch(self) -> None:
        for callback in self.callbacks:
            callback.on_epoch_begin(self.options.initial_epoch + self.done, {})
        self._begun = True

    def _finish(self) -> None:
        self.finished = True
        try:
            self.watch.finish(self.state)
        except DivergenceError as error:
            self._roll_back(error)
            return
        for callback in self.callbacks:
            callback.on_train_end(self.logs)

    def absorb(
        self, steps: Steps, epochs: int, states: Array, losses: Array, outputs: Array | None
    ) -> None:
        """Take in a block of whole epochs, or of part of one.

        `states` has a state for each step, for each epoch, or just the last.
        """
        try:
            self._absorb(steps, epochs, states, losses.reshape(epochs, -1), outputs)
        except DivergenceError as error:
            self._roll_back(error)

    def _absorb(
        self, steps: Steps, epochs: int, states: Array, losses: Array, outputs: Array | None
    ) -> None:
        length, origin, first = losses.shape[1], self.state, self.batch == 0
        by_step = states[:, 0].reshape(epochs, length, -1) if self.observer else None
        states = states[length - 1 :: length] if self.observer else states
        alarming = self.watch.alarming(losses) | ~np.isfinite(states).all((1, 2))
        self.batch = (self.batch + length) % self.plan.steps
        logs = self._measure(steps, losses, states, outputs)

        # Without callbacks, nothing happens between epochs, so they are all accepted at once.
        stride = 1 if self.callbacks or (alarming.any() and len(states) == epochs) else epochs
        for start in range(0, epochs, stride):
            if start:
                self._begin_epoch()
                if self._changed():
                    self.calm = 0
                    return
            stop = start + stride
            taken = losses[start:stop].ravel()
            if first and taken[0] <= 2 * self.watch.first:
                self._good = (self.state, self.done)
            epoch = origin.epoch + (0 if self.batch else stop)
            values = states[stop - 1 - epochs].copy()  # a view would keep every mark alive
            self.state = State(values, origin.step + stop * length, epoch)
            if self.observer and by_step is not None:
                self.observer(taken, by_step[start:stop].reshape(len(taken), -1))
            if any(alarming[start:stop]):
                self.watch.examine(self.state, taken)
            self.watch.note(taken)
            if self.batch:
                self.logs = {"loss": float(taken.mean(dtype=np.float64))}
                return
            self._end_epochs({name: values[start:stop] for name, values in logs.items()})
            if self.callbacks and (self.model.stop_training or self._changed()):
                self.calm = 0
                return

    def _measure(
        self, steps: Steps, losses: Array, states: Array, outputs: Array | None
    ) -> dict[str, list[float]]:
        """Return the loss and metrics of each epoch that a block completes."""
        epochs, examples = len(losses), self.training.examples
        sizes = steps.sizes.reshape(epochs, -1)
        with np.errstate(all="ignore"):  # a run that blows up is reported by the watch
            self._sums.append(losses * sizes)
            if outputs is not None:
                real = sizes[0].sum()
                y = examples.targets(steps.rows.reshape(epochs, -1)[:, :real])
                self._tally.add(y, outputs.reshape(epochs, -1, outputs.shape[-1])[:, :real])
            if self.batch:
                return {}
            loss = np.concatenate(self._sums, 1).sum(1) / len(self.training)
            logs = {"loss": loss, **self._tally.results()}
        self._sums, self._tally = [], Tally(self.model.metrics, self.recipe, examples.origin)
        if self.validation:
            trainer, batch = self.model.trainer(self.recipe), self.options.batch_size
            held = score(
                trainer, self.recipe, states[:, 0], self.validation, batch, self.model.metrics
            )
            logs |= {f"val_{name}": values for name, values in held.items()}
        return {name: values.tolist() for name, values in logs.items()}

    def _end_epochs(self, logs: dict[str, list[float]]) -> None:
        first, count = self.options.initial_epoch + self.done, len(logs["loss"])
        self._commit(self.state, self.done, logs)
        self._begun = False
        self.calm += count
        self.logs = {name: values[-1] for name, values in logs.items()}
        if self.options.verbose == 2:
            for number in range(count):
                line = format_logs({name: values[number] for name, values in logs.items()})
                print(f"{self.label}Epoch {first + number + 1}/{self.options.epochs} - {line}")
        for callback in self.callbacks:
            callback.on_epoch_end(first, self.logs)
        if len(self.logs) > len(logs):  # a callback has added to them
            for name in [name for name in self.logs if name not in logs]:
                self.history.history.setdefault(name, []).append(self.logs[name])

    def _roll_back(self, error: DivergenceError) -> None:
        self._commit(*self._good, {})
        self.history.error, self.finished = error.with_traceback(None), True

    def _commit(self, state: State, kept: int, logs: dict[str, list[float]]) -> None:
        """Give the model a state, and make its history the first `kept` epochs and then `logs`."""
        history, first = self.history, self.options.initial_epoch + kept

        def write() -> None:
            self.model.state = state
            if len(history.epoch) > kept:
                history.truncate(kept)
            for name, values in logs.items():
                history.history[name][kept:] = values
            history.epoch += range(first, first + len(logs.get("loss", ())))

        try:
            write()
        except KeyboardInterrupt:  # half of it would leave the model and its history at odds
            write()
            raise
