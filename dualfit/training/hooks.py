"""Calling a fit's callbacks."""

from collections.abc import Sequence
from typing import Any

from dualfit.callbacks.base import Callback
from dualfit.optimizers.base import steered
from dualfit.training.learner import Learner

# Blocks run ahead of callbacks from the start, as if this many steps had passed without a change.
HEAD_START = 128


class Hooks:
    """The callbacks of one fit, and how long they have left the model alone."""

    def __init__(self, learner: Learner, callbacks: Sequence[Callback], steps: int) -> None:
        self.learner, self.callbacks = learner, callbacks
        self.epochs_since_change = HEAD_START // steps
        self.epoch_is_begun = False  # whether on_epoch_begin has been called for the next epoch

    def __bool__(self) -> bool:
        return bool(self.callbacks)

    def begin_fit(self, params: dict[str, Any]) -> None:
        """Introduce the model, and begin."""
        for callback in self.callbacks:
            callback.set_model(self.learner.model)
            callback.set_params(params)
        self.call("on_train_begin", {})

    def begin_epoch(self, epoch: int) -> None:
        """Begin an epoch, unless that has been done."""
        if not self.epoch_is_begun:
            self.call("on_epoch_begin", epoch, {})
            self.epoch_is_begun = True

    def call(self, hook: str, *arguments: Any) -> None:
        """Call one hook of each callback."""
        if not self.callbacks:
            return
        learner, token = self.learner, steered.set(self.learner.optimizer)
        was_fitting, learner.is_fitting = learner.is_fitting, True
        try:
            for callback in self.callbacks:
                getattr(callback, hook)(*arguments)
        finally:
            learner.is_fitting = was_fitting
            steered.reset(token)
