"""Keeping a model and the history of its fit in step."""

from dualfit.callbacks.history import History
from dualfit.display.progress import format_logs
from dualfit.training.learner import Learner
from dualfit.training.options import FitOptions
from dualfit.training.state import State
from dualfit.training.tasks import Task


class Journal:
    """The model only ever gets the state at the end of an epoch, with the history up to there.

    So whatever interrupts a fit, it can carry on.
    """

    def __init__(self, learner: Learner, options: FitOptions, steps: int, validates: bool) -> None:
        self.learner, self.options = learner, options
        names = learner.log_names
        names += [f"val_{name}" for name in names if validates]
        params = {"verbose": options.verbose, "epochs": options.epochs, "steps": steps}
        self.history = History({name: [] for name in names}, [], params)
        self.latest: dict[str, float] = {}  # the last epoch's logs, or the loss so far in this one
        self.label = ""  # starts each line of verbose=2

    @property
    def done(self) -> int:
        """How many epochs are complete."""
        return len(self.history.epoch)

    @property
    def next_epoch(self) -> int:
        """The number that callbacks know the next epoch by."""
        return self.options.initial_epoch + self.done

    def add(self, state: State, task: Task, logs: dict[str, list[float]]) -> None:
        """Record some epochs, and give the model the state after the last."""
        first = self.next_epoch
        self.commit(state, task, self.done, logs)
        self.latest = {name: logs[name][-1] for name in self.history.history if name in logs}
        for number in range(len(logs["loss"])) if self.options.verbose == 2 else ():
            line = format_logs({name: logs[name][number] for name in self.latest})
            print(f"{self.label}Epoch {first + number + 1}/{self.options.epochs} - {line}")

    def add_callbacks_logs(self, own: dict[str, list[float]]) -> None:
        """Record what callbacks have put in the last epoch's logs, beside the fit's own."""
        if len(self.latest) > len(own):
            for name in [name for name in self.latest if name not in own]:
                self.history.history.setdefault(name, []).append(self.latest[name])

    def commit(self, state: State, task: Task, kept: int, logs: dict[str, list[float]]) -> None:
        """Give the model a state, and make its history the first `kept` epochs and then `logs`."""
        history, first = self.history, self.options.initial_epoch + kept

        def write() -> None:
            self.learner.restore(state, task)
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
