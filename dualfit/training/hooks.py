"""Calling callbacks."""

import functools
from collections.abc import Sequence
from typing import Any

from dualfit.callbacks.base import TEST_HOOKS, Callback
from dualfit.optimizers.base import steered
from dualfit.training.learner import Learner


class Hooks:
    """The callbacks of one call, and how long they have left the model alone."""

    def __init__(self, learner: Learner, callbacks: Sequence[Callback]) -> None:
        self.learner, self.callbacks = learner, callbacks
        self.epochs_since_change = 0
        self.epoch_is_begun = False  # whether on_epoch_begin has been called for the next epoch

    def __bool__(self) -> bool:
        return bool(self.callbacks)

    def has(self, *hooks: str) -> bool:
        """Whether any callback does something in any of some hooks."""
        return any(callback.has_hook(*hooks) for callback in self.callbacks)

    @functools.cached_property
    def batch_intervals(self) -> list[int]:
        """For each callback that follows training batches, how many may pass between its calls."""
        intervals = (callback.batch_interval() for callback in self.callbacks)
        return [interval for interval in intervals if interval]

    @functools.cached_property
    def follow_validation(self) -> bool:
        """Whether any callback is to be called during validation."""
        return self.has(*TEST_HOOKS)

    def introduce(self, params: dict[str, Any]) -> None:
        """Give each callback the model, and the call's settings."""
        for callback in self.callbacks:
            callback.set_model(self.learner.model)
            callback.set_params(params)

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
