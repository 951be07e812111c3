"""Reading Keras's own optimizers, losses, metrics and the like, without importing Keras."""

import inspect
from collections.abc import Collection
from typing import Any

import numpy as np

from dualfit.errors import SettingError


def is_keras(value: object) -> bool:
    """Whether something is one of Keras's own objects, classes or functions."""
    return str(getattr(value, "__module__", "")).startswith("keras.")


def settings_of(value: Any, known: Collection[str]) -> dict[str, Any]:
    """Return an object's `known` settings, having checked that it leaves the rest at defaults."""
    if int(getattr(value, "iterations", 0)):
        raise SettingError(
            f"This {type(value).__name__} of Keras's has taken steps, and would lose its state. "
            "Pass a new one, or convert its model with from_keras."
        )
    refuse_exclusions(value)
    defaults = {
        name: parameter.default
        for kind in type(value).__mro__[::-1]
        for name, parameter in inspect.signature(kind.__init__).parameters.items()  # type: ignore[misc]
    }
    config = {name: own for name, own in value.get_config().items() if own is not None}
    for name in config.keys() - {*known, "dtype", "name"}:
        if config[name] != defaults.get(name):
            raise SettingError(f"dualfit's {type(value).__name__} has no {name}; leave it out.")
    if isinstance(rate := config.get("learning_rate"), float):
        config["learning_rate"] = _as_written(rate)
    elif rate is not None:
        config["learning_rate"] = value._learning_rate  # a schedule, which has no public name
    return {name: own for name, own in config.items() if name in known}


def refuse_exclusions(optimizer: Any) -> None:
    """Refuse an optimizer that spares some weights its decay, which its config does not show."""
    hidden = ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern")
    if any(getattr(optimizer, name, None) for name in hidden):
        raise SettingError(
            "dualfit has no exclude_from_weight_decay; give the other weights a regularizer."
        )


def _as_written(rate: Any) -> float:
    """Return a rate as it was before Keras rounded it to float32."""
    return float(str(np.float32(rate)))


class RateWatcher:
    """Notices when the user assigns the learning rate of a Keras optimizer."""

    def __init__(self, optimizer: Any) -> None:
        self.optimizer, self._last = optimizer, _as_written(optimizer.learning_rate)

    def new_rate(self) -> float | None:
        """Return the rate, if it has changed since the last call."""
        last, self._last = self._last, _as_written(self.optimizer.learning_rate)
        return None if self._last == last else self._last
