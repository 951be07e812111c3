"""The hooks that a fit calls."""

from typing import Any

from dualfit.errors import SettingError
from dualfit.graph.checks import refuse
from dualfit.graph.tracing import is_users

Logs = dict[str, float]

TRAIN_BATCH_HOOKS = ("on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end")
TEST_HOOKS = ("on_test_begin", "on_test_end", "on_test_batch_begin", "on_test_batch_end")


class Callback:
    """Extend this to watch or steer a fit.

    In each hook `self.model` is the model as it stood at that moment. A hook may set its
    `stop_training`, its optimizer's `learning_rate`, its weights, or a layer's `trainable`.
    A hook for batches makes a fit return to Python after every step, which is slower.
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

    def has_hook(self, *hooks: str) -> bool:
        """Whether the user has written any of some hooks."""
        return any(hook in vars(self) or is_users(getattr(type(self), hook)) for hook in hooks)

    def batch_interval(self) -> int | None:
        """Return how many training steps may pass between calls, if it follows them at all."""
        return 1 if self.has_hook(*TRAIN_BATCH_HOOKS) else None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """Called before the first epoch."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Called before each epoch, counted from 0."""

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """Called after each epoch, with its loss and metrics."""

    def on_train_end(self, logs: Logs | None = None) -> None:
        """Called after the last epoch, with its loss and metrics."""

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Called before each step, counted from 0 in its epoch."""
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Called after each step, with the epoch's loss and metrics so far."""
        self.on_batch_end(batch, logs)

    def on_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Another name for `on_train_batch_begin`."""

    def on_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Another name for `on_train_batch_end`."""

    def on_test_begin(self, logs: Logs | None = None) -> None:
        """Called before `evaluate`, and before each validation."""

    def on_test_end(self, logs: Logs | None = None) -> None:
        """Called after those, with the loss and the metrics."""

    def on_test_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Called before each of their batches."""

    def on_test_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Called after each, with the loss and the metrics so far."""

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        """Called before `predict`."""

    def on_predict_end(self, logs: Logs | None = None) -> None:
        """Called after it."""

    def on_predict_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        """Called for each of its batches."""

    def on_predict_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        """Called for each, with its `"outputs"`."""


def check_callbacks(callbacks: Any) -> list[Callback]:
    """Return callbacks as a list."""
    if isinstance(callbacks, Callback | None):
        callbacks = [callbacks] if callbacks else []
    listed = isinstance(callbacks, list | tuple)
    if not listed or not all(isinstance(callback, Callback) for callback in callbacks):
        raise refuse("callbacks", "a list of objects from dualfit.callbacks", callbacks)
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
