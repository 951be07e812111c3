"""Keeping a model and the history of its fit in step."""

from collections.abc import Mapping, Sequence

from dualfit.callbacks.base import Logs
from dualfit.callbacks.history import History
from dualfit.display.progress import EpochLines
from dualfit.training.learner import Learner
from dualfit.training.options import FitOptions
from dualfit.training.state import State
from dualfit.training.tasks import Task

# A value for each of some epochs, by name. It is None for an epoch that was not validated.
EpochLogs = Mapping[str, Sequence[float | None]]


class Journal:
    """The model gets the state at the end of an epoch together with the history up to there.

    So whatever interrupts a fit, it can carry on.
    """

    def __init__(
        self, learner: Learner, options: FitOptions, steps: int | None, validates: bool
    ) -> None:
        self.learner, self.options = learner, options
        names = learner.log_names
        self.names = names + [f"val_{name}" for name in names if validates]
        params = {"verbose": options.verbose, "epochs": options.epochs, "steps": steps}
        self.history = History({name: [] for name in self.names}, [], params)
        if options.validation_epochs is not None:
            held = self.names[len(names) :]
            self.history.planned_epochs = dict.fromkeys(held, options.validation_epochs)
        self.latest: Logs = {}  # the last epoch's logs, or the loss so far in this one
        self.lines = EpochLines(options.verbose, range(options.initial_epoch, options.epochs))

    @property
    def done(self) -> int:
        """How many epochs are complete."""
        return len(self.history.epoch)

    @property
    def next_epoch(self) -> int:
        """The number that callbacks know the next epoch by."""
        return self.options.initial_epoch + self.done

    def add(self, state: State, task: Task, logs: EpochLogs) -> None:
        """Record some epochs, and give the model the state after the last."""
        self.commit(state, task, self.done, logs)
        self.latest = self.of_epoch(logs, -1)
        self.lines.show(self.history.epoch[-1], self.logs_of)

    def of_epoch(self, logs: EpochLogs, place: int) -> Logs:
        """Return the logs of one among some epochs, in Keras's order."""
        found = ((name, logs[name][place]) for name in self.names if name in logs)
        return {name: value for name, value in found if value is not None}

    def logs_of(self, epoch: int) -> Logs:
        """Return the fit's own logs of an epoch that is recorded."""
        return self.history.at(epoch, self.names)

    def add_callbacks_logs(self) -> None:
        """Record what callbacks have put in the last epoch's logs, beside the fit's own."""
        for name, value in self.latest.items():
            if name not in self.names:
                self.history.history.setdefault(name, []).append(value)

    def commit(self, state: State, task: Task, kept: int, logs: EpochLogs) -> None:
        """Give the model a state, and make its history the first `kept` epochs and then `logs`."""
        history, first = self.history, self.options.initial_epoch + kept

        def write(is_repeat: bool) -> None:
            self.learner.restore(state, task)
            if is_repeat or len(history.epoch) > kept:
                history.truncate(kept)
            for name, values in logs.items():
                history.history[name] += [value for value in values if value is not None]
            history.epoch += range(first, first + len(logs.get("loss", ())))

        try:
            write(is_repeat=False)
        except KeyboardInterrupt:  # half of it would leave the model and its history at odds
            write(is_repeat=True)
            raise
