"""The calls that make Keras's objects from descriptions. Training and conversion both use them."""

from dataclasses import MISSING
from typing import Any

import numpy as np

from dualfit.constraints import Constraint
from dualfit.graph.description import is_built_in
from dualfit.initializers import Initializer
from dualfit.layers.base import Layer
from dualfit.optimizers.base import Optimizer
from dualfit.optimizers.schedules import LearningRateSchedule
from dualfit.porting.code import Call, Name
from dualfit.regularizers import Regularizer
from dualfit_tensorflow import standalone

NAMES = {**vars(standalone), "np": np, "bool": bool}

_HOMES = {
    Initializer: "initializers",
    Regularizer: "regularizers",
    Constraint: "constraints",
    LearningRateSchedule: "optimizers.schedules",
}


def layer_call(layer: Layer, /, **changes: Any) -> Call:
    """Return the call that makes a layer."""
    settings = keras_arguments(layer.given() | changes)
    for name in ("activation", "recurrent_activation"):
        if settings.get(name) == "legacy_hard_sigmoid":  # which Keras no longer has a name for
            settings[name] = Name("legacy_hard_sigmoid")
    required = [name for name, field in layer.setting_fields.items() if field.default is MISSING]
    first = [settings.pop(name) for name in required]
    if "pool_size" in layer.settings:  # which some of Keras's have no default for
        settings.pop("pool_size", None)
        first = [layer.settings["pool_size"]]
    for name in ("input_shape", "input_dim", "input_length", "convention", "forward_layer"):
        settings.pop(name, None)
    return Call(f"keras.layers.{type(layer).__name__}", *first, **settings)


def optimizer_call(optimizer: Optimizer, dtype: str, **changes: Any) -> Call:
    """Return the call that makes an optimizer, with Keras's rule and the description's numbers."""
    as_keras = optimizer.replace(convention="keras")
    settings = keras_arguments(as_keras.given())
    if dtype == "float64":
        # Keras rounds a Python float to float32 even for a float64 model; NumPy's it leaves.
        rounded = ("beta_1", "beta_2", "momentum", "weight_decay")
        settings |= {name: value for name in rounded if (value := vars(as_keras).get(name))}
        rate = settings["learning_rate"]
        if isinstance(rate, Call) and "values" in rate.kwargs:
            rate.kwargs["values"] = [Call("np.float64", value) for value in rate.kwargs["values"]]
        for group in (settings, rate.kwargs if isinstance(rate, Call) else {}):
            group |= {k: Call("np.float64", v) for k, v in group.items() if isinstance(v, float)}
    return Call(f"keras.optimizers.{type(optimizer).__name__}", **settings | changes)


def keras_arguments(settings: dict[str, Any]) -> dict[str, Any]:
    """Return some settings with a call in place of each initializer, regularizer or schedule."""
    return {name: _argument(value) for name, value in settings.items()}


def _argument(value: Any) -> Any:
    if not is_built_in(value):
        return value
    home = next(home for family, home in _HOMES.items() if isinstance(value, family))
    return Call(f"keras.{home}.{type(value).__name__}", **value.given())
