"""Callbacks that are made of the user's functions."""

import inspect
from collections.abc import Callable
from typing import Any

from dualfit.callbacks.base import Callback, Logs, plain_rate
from dualfit.display.progress import check_verbose
from dualfit.graph import checks
from dualfit.graph.checks import strict


class LambdaCallback(Callback):
    """A callback made of functions, which take what the hooks of the same names do."""

    def __init__(
        self,
        on_epoch_begin: Callable[[int, Logs], object] | None = None,
        on_epoch_end: Callable[[int, Logs], object] | None = None,
        on_train_begin: Callable[[Logs], object] | None = None,
        on_train_end: Callable[[Logs], object] | None = None,
        on_train_batch_begin: Callable[[int, Logs], object] | None = None,
        on_train_batch_end: Callable[[int, Logs], object] | None = None,
        **other_hooks: Callable[..., object] | None,
    ) -> None:
        hooks: dict[str, Callable[..., object] | None] = {
            "on_epoch_begin": on_epoch_begin,
            "on_epoch_end": on_epoch_end,
            "on_train_begin": on_train_begin,
            "on_train_end": on_train_end,
            "on_train_batch_begin": on_train_batch_begin,
            "on_train_batch_end": on_train_batch_end,
        }
        known = checks.one_of(*(name for name in vars(Callback) if name.startswith("on_")))
        for name, hook in (hooks | other_hooks).items():
            if hook is not None:
                setattr(self, known("A hook of LambdaCallback", name), _function(name, hook))


class LearningRateScheduler(Callback):
    """Set the learning rate before each epoch to `schedule(epoch, rate)` or `schedule(epoch)`."""

    @strict
    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        self.schedule = _function("schedule", schedule)
        self.verbose = bool(check_verbose(verbose))

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        arguments: tuple[float, ...] = (epoch, plain_rate(self))
        try:
            inspect.signature(self.schedule).bind(*arguments)
        except TypeError:
            arguments = (epoch,)
        self.model.optimizer.steer(float(self.schedule(*arguments)))
        if self.verbose:
            print(f"Epoch {epoch + 1}: learning rate {self.model.optimizer.learning_rate:g}")

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        assert logs is not None
        logs["learning_rate"] = plain_rate(self)


def _function(label: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise checks.refuse(label, "a function", value)
    function: Callable[..., Any] = value
    return function
