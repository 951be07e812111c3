"""Callbacks that follow one logged value."""

import math
from pathlib import Path

from dualfit.callbacks.base import Callback, Logs, plain_rate
from dualfit.display.progress import check_verbose, printable
from dualfit.errors import FileError, SettingError, nearest, warn
from dualfit.graph import checks
from dualfit.graph.checks import Array, strict
from dualfit.saving.files import (
    PathLike,
    check_path,
)

_SCORES = ("acc", "accuracy", "auc")


class _Monitor(Callback):
    """Follows one logged value, and knows which way is better."""

    _if_not_logged = "it does nothing"

    def __init__(self, monitor: str, mode: str, min_delta: float, verbose: int) -> None:
        self.monitor = checks.text("monitor", monitor)
        self.mode = checks.one_of("auto", "min", "max")("mode", mode)
        self.min_delta = abs(checks.real("min_delta", min_delta))
        self.verbose = bool(check_verbose(verbose))
        self.best: float | None = None
        self._sign, self._has_warned = 1, False

    def on_train_begin(self, logs: Logs | None = None) -> None:
        heads = self.model.learner.heads
        better = {name: metric.better for head in heads for name, metric in head.metrics.items()}
        name, logged = self.monitor.removeprefix("val_"), self.model.history.history
        self._has_warned = False
        # As in Keras, a loss is to fall; and what is known by its name to be a score, to rise.
        usual = "min" if name.endswith("loss") else "max" if name.endswith(_SCORES) else None
        mode = (better.get(name) or usual) if self.mode == "auto" else self.mode
        if mode is None:
            spelling = (
                "" if name in logged else f" It is not the fit's own: {nearest(name, logged)}"
            )
            raise SettingError(
                f"{type(self).__name__} cannot tell which way {self.monitor!r} improves; pass "
                f"mode='min' or mode='max'.{spelling}"
            )
        self._sign = 1 if mode == "min" else -1

    def _read(self, logs: Logs | None) -> float | None:
        """Return the value; or None, with a warning unless this epoch was just not validated."""
        logs = logs or {}
        if self.monitor in logs:
            return logs[self.monitor]
        if not (self._has_warned or self._is_logged_later()):
            cure = nearest(self.monitor, logs)
            if self.monitor.removeprefix("val_") in logs:
                cure = "Give fit validation_data or validation_split, or monitor 'loss'."
            self._has_warned = True
            warn(
                f"{type(self).__name__} monitors {self.monitor!r}, which is not logged, so "
                f"{self._if_not_logged}. {cure}"
            )
        return None

    def _is_logged_later(self) -> bool:
        return self.monitor in self.model.history.history

    def _beats(self, value: float, other: float | None) -> bool:
        if other is None:
            return not math.isnan(value)
        return self._sign * value + self.min_delta < self._sign * other

    def _say(self, epoch: int, message: str) -> None:
        if self.verbose:
            print(printable(f"Epoch {epoch + 1}: {message}"))


class EarlyStopping(_Monitor):
    """Stop once `patience` epochs in a row fail to beat the best by more than `min_delta`."""

    @strict
    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, verbose)
        self.patience = checks.index("patience", patience)
        self.baseline = None if baseline is None else checks.real("baseline", baseline)
        self.restore_best_weights = checks.flag("restore_best_weights", restore_best_weights)
        self.start_from_epoch = checks.index("start_from_epoch", start_from_epoch)
        self.wait = self.stopped_epoch = self.best_epoch = 0
        self.best_weights: list[Array] | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        self.wait = self.stopped_epoch = self.best_epoch = 0
        self.best = self.best_weights = None

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        value = self._read(logs)
        if value is None or epoch < self.start_from_epoch:
            return
        self.wait += 1
        if self._beats(value, self.best):
            self.best, self.best_epoch = value, epoch
            if self.restore_best_weights:
                self.best_weights = self.model.get_weights()
            if self._beats(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch, self.model.stop_training = epoch, True
            self._say(epoch, "early stopping")

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)
            self._say(self.best_epoch, "the best, so its weights are restored")


class ReduceLROnPlateau(_Monitor):
    """Multiply the learning rate by `factor` after `patience` epochs without a gain."""

    @strict
    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, verbose)
        self.factor = checks.fraction("factor", factor)
        self.patience = checks.index("patience", patience)
        self.cooldown = checks.index("cooldown", cooldown)
        self.min_lr = checks.non_negative("min_lr", min_lr)
        self.wait = self.cooldown_counter = 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        super().on_train_begin(logs)
        plain_rate(self)
        self.wait = self.cooldown_counter = 0
        self.best = None

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        assert logs is not None
        rate = logs["learning_rate"] = plain_rate(self)
        if (value := self._read(logs)) is None:
            return
        if self.cooldown_counter:
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self._beats(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and rate > self.min_lr:
                self.model.optimizer.steer(max(rate * self.factor, self.min_lr))
                self.cooldown_counter, self.wait = self.cooldown, 0
                self._say(epoch, f"learning rate reduced to {self.model.optimizer.learning_rate:g}")


class ModelCheckpoint(_Monitor):
    """Save the model after each epoch or every `save_freq` steps; or only when it is the best yet.

    `filepath` may hold `{epoch}`, the logs and, with a number of steps, `{batch}`.
    """

    _if_not_logged = "it saves every time"

    @strict
    def __init__(
        self,
        filepath: PathLike,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        initial_value_threshold: float | None = None,
    ) -> None:
        super().__init__(monitor, mode, 0, verbose)
        self.filepath = str(check_path("filepath", filepath))
        self.save_best_only = checks.flag("save_best_only", save_best_only)
        self.save_weights_only = checks.flag("save_weights_only", save_weights_only)
        check = checks.one_of("epoch") if isinstance(save_freq, str) else checks.count
        self.save_freq = check("save_freq", save_freq)
        self._epoch = self._first_step = 0
        if initial_value_threshold is not None:
            self.best = checks.real("initial_value_threshold", initial_value_threshold)

    def batch_interval(self) -> int | None:
        return super().batch_interval() or (
            None if self.save_freq == "epoch" else int(self.save_freq)
        )

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._first_step = self.model.optimizer.step_count
        if self.save_best_only:
            super().on_train_begin(logs)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        super().on_train_batch_end(batch, logs)
        taken = self.model.optimizer.step_count - self._first_step
        if isinstance(self.save_freq, int) and taken % self.save_freq == 0:
            self._save(self._epoch, {**(logs or {}), "batch": batch + 1})

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self.save_freq == "epoch":
            self._save(epoch, logs or {})

    def _is_logged_later(self) -> bool:
        return self.save_freq == "epoch" and super()._is_logged_later()

    def _save(self, epoch: int, logs: Logs) -> None:
        value = self._read(logs) if self.save_best_only else None
        if value is not None and not self._beats(value, self.best):
            return
        if self.save_best_only and value is None and self._is_logged_later():
            return
        try:
            path = Path(self.filepath.format(**{**logs, "epoch": epoch + 1}))
            path.parent.mkdir(parents=True, exist_ok=True)
        except (LookupError, ValueError, OSError) as error:
            raise FileError(
                f"ModelCheckpoint cannot make a path of {self.filepath!r} ({error!r}). In braces "
                f"it may name {['epoch', *logs]}."
            ) from None
        (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        self.best = value
        self._say(epoch, f"saved to {path}")
