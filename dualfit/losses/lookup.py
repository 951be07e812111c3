"""Finding the loss that a name, an object or a function stands for."""

import inspect
from typing import Any

from dualfit.errors import SettingError
from dualfit.graph.description import resolve
from dualfit.graph.tracing import is_own_function
from dualfit.losses.base import Loss, LossFunctionWrapper, function_name

ALIASES = {
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error",
    "mape": "mean_absolute_percentage_error",
    "msle": "mean_squared_logarithmic_error",
    "kld": "kl_divergence",
    "bce": "binary_crossentropy",
}


def get(identifier: Any) -> Loss:
    """Return the loss that an object, a function, a name or a config stands for."""
    if is_stock_function(identifier):
        identifier = identifier.__name__
    elif is_own_function(identifier) and not isinstance(identifier, Loss):
        return LossFunctionWrapper(check_function("loss", identifier))
    return resolve(Loss, "loss", identifier, ALIASES)


def is_stock_function(value: object) -> bool:
    """Whether something is one of the functions in `losses` or `metrics`: dualfit's or Keras's."""
    homes = ("dualfit.losses.", "dualfit.metrics.", "keras.src.losses.", "keras.src.metrics.")
    return inspect.isfunction(value) and str(value.__module__).startswith(homes)


def check_function(label: str, function: Any) -> Any:
    """Refuse what is callable, but is no function of tensors that dualfit could trace."""
    home = str(getattr(function, "__module__", "")).partition(".")[0]
    if home in ("tensorflow", "torch", "sklearn"):
        raise SettingError(
            f"The {label} {function_name(function)} is {home}'s. Use dualfit's of that name, or "
            "write it with dualfit.ops."
        )
    return function
