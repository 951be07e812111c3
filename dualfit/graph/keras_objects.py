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
        config["learning_rate"] = float(
            str(np.float32(rate))
        )  # as written, before Keras rounded it
    elif rate is not None:
        config["learning_rate"] = value._learning_rate  # a schedule, which has no public name
    return {name: own for name, own in config.items() if name in known}
