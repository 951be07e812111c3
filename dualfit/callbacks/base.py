"""The hooks that a fit calls."""

from typing import Any

from dualfit.errors import SettingError
from dualfit.graph.checks import refuse
from dualfit.graph.tracing import is_users

Logs = dict[str, float]

EPOCHS_ONLY = (
    "dualfit calls back at the start and end of a fit and of each epoch, but never for batches, "
    "evaluate or predict. For the weights after every step, make an epoch one batch or use "
    "train_on_batch."
)


class Callback:
    """Extend this to watch or steer a fit.

    In each hook `self.model` is the model as it stood at that moment. A hook may set its
    `stop_training`, its optimizer's `learning_rate`, its weights, or a layer's `trainable`.
    """

    model: Any = None
    params: dict[str, Any]

    def set_model(self, model: Any) -> None:
        """Receive the model."""
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        """Receive the fit's `epochs`, `steps` and `verbose`."""
        self.params = params

    def runs_users_code(self) -> bool:
        """Whether its hooks might do anything at all."""
        return is_users(self) or any(
            callable(v) and v is not self.model for v in vars(self).values()
        )

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """Called before the first epoch."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Called before each epoch, counted from 0."""

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """Called after each epoch, with its loss and metrics."""

    def on_train_end(self, logs: Logs | None = None) -> None:
        """Called after the last epoch, with its loss and metrics."""


def check_callbacks(callbacks: Any) -> list[Callback]:
    """Return callbacks as a list, refusing hooks that would never be called."""
    if isinstance(callbacks, Callback | None):
        callbacks = [callbacks] if callbacks else []
    listed = isinstance(callbacks, list | tuple)
    if not listed or not all(isinstance(callback, Callback) for callback in callbacks):
        raise refuse("callbacks", "a list of objects from dualfit.callbacks", callbacks)
    for callback in callbacks:
        for hook in dir(callback):
            if hook.startswith(("on_batch", "on_train_batch", "on_test", "on_predict")):
                raise SettingError(f"{type(callback).__name__} defines {hook}. {EPOCHS_ONLY}")
    return list(callbacks)


def plain_rate(callback: Callback) -> float:
    """Return the learning rate for a callback that sets it, which a schedule would overrule."""
    rate = callback.model.optimizer.learning_rate
    if callable(rate):
        raise SettingError(
            f"{type(callback).__name__} sets the learning rate, but the optimizer has a schedule. "
            "Use one or the other."
        )
    return float(rate)
