"""From the config of one of Keras's objects, in any version's spelling, to dualfit's settings."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph.description import Description
from dualfit.graph.keras_objects import is_keras
from dualfit.porting.keras.mirror import Mirror
from dualfit.saving.keras_files import Version

# Settings that change nothing in a built model, or nothing unless another, which is checked, is on.
_IDLE = {"dtype", "autocast", "dynamic", "implementation", "fused", "synchronized", "jit_compile"}
_IDLE |= {"batch_input_shape", "batch_shape", "input_length", "flash_attention", "ema_momentum"}
_IDLE |= {"renorm_momentum", "query_shape", "key_shape", "value_shape", "is_legacy_optimizer", "fn"}
_IDLE |= {"moving_mean_initializer", "moving_variance_initializer", "kernel_initializer"}
_IDLE |= {"shared_object_id", "lora_alpha", "sparse", "optional"}
_IDLE |= {"ema_overwrite_frequency"}
_USUAL = {"axis": -1, "groups": 1, "data_format": "channels_last", "schedule_decay": 0.004}
_USUAL |= {"summation_method": "interpolation"}


class Origin:
    """Where some configs come from: the Keras that wrote them, and the user's code for them."""

    def __init__(
        self, version: Version, custom_objects: dict[str, Any], exact: bool = False
    ) -> None:
        self.version, self.custom_objects = version, custom_objects
        # Whether numbers that Keras rounds to float32 stay so, or are as the user wrote them.
        self.exact = exact
        self.mirror = Mirror()
        self.notes: list[str] = []  # what did not come across exactly

    def supplied(self, *names: Any) -> Any:
        """Return the user's code for the first of some names that has any, in dualfit's words."""
        known = self.custom_objects
        for name in filter(lambda name: isinstance(name, str), names):
            for key in (name, name.rpartition(">")[2]):  # a registered name is package>name
                if key in known:
                    return self.mirror(known[key])
        return None

    def part(
        self, family: type[Description], value: Any, settings: Callable[..., Any] | None = None
    ) -> Any:
        """Return dualfit's regularizer, loss or the like for a config, a name or Keras's object.

        A name stays as it is, for its family to look up. `settings` may respell a stock config.
        """
        if value is None or isinstance(value, str):
            return self.supplied(value) or value
        if not isinstance(value, dict):
            if not is_keras(value):
                return self.mirror(value)
            if not hasattr(value, "get_config"):
                return value.__name__
            value = {"class_name": type(value).__name__, "config": value.get_config()}
        name, config = value["class_name"], value["config"]
        if name == "__lambda__":
            if own := self.supplied("<lambda>"):
                return own
            raise needs_code("<lambda>")
        if name == "function":
            # Keras 2 wrote "builtins" for its own functions too, so there the name decides.
            homes = ("keras", "builtins") if self.version.major < 3 else ("keras",)
            if not (self.supplied(config) or str(value.get("module")).startswith(homes)):
                raise needs_code(config)
            return self.supplied(config) or config
        if own := self.supplied(value.get("registered_name"), name):
            return (
                own.from_config(without_dtype(config))
                if hasattr(own, "from_config")
                else own(**config)
            )
        kind = stock_class(family, name)
        return kind(**kept_settings(kind, settings(kind, dict(config)) if settings else config))

    def number(self, value: Any) -> Any:
        """Return a setting that Keras has held in float32 as it was written, unless `exact`."""
        if self.exact or not isinstance(value, float) or float(np.float32(value)) != value:
            return value
        return float(str(np.float32(value)))


def needs_code(name: Any, kind: str = "function") -> SettingError:
    """Return the error for code that a file names."""
    return SettingError(
        f"it needs the {kind} {name}, and a file's code is never run. Pass "
        f"custom_objects={{{name!r}: ...}}, written with keras.ops or dualfit.ops"
    )


def stock_class[D: Description](family: type[D], name: str) -> type[D]:
    """Return dualfit's class of the name that Keras has for one."""
    name = name.rpartition(">")[2]
    for kind in family.members():
        if kind.__name__.lower() == name.lower():
            return kind
    raise SettingError(
        f"dualfit has no {name[:80]}. Write one with dualfit.ops; for a file, pass it as "
        f"custom_objects={{{name[:80]!r}: ...}}"
    )


def kept_settings(kind: type[Description], config: dict[str, Any]) -> dict[str, Any]:
    """Keep the settings that a class has, and refuse any other that is in use."""
    for name, value in config.items():
        if name in kind.setting_fields or name in _IDLE:
            continue
        if value not in (None, False, {}, _USUAL.get(name)):
            raise SettingError(f"dualfit's {kind.__name__} has no {name}; leave it out")
    return {name: value for name, value in config.items() if name in kind.setting_fields}


def without_dtype(config: dict[str, Any]) -> dict[str, Any]:
    """Return a config for the user's class: in dualfit, dtype and input shape are the model's."""
    left_out = ("dtype", "autocast", "batch_input_shape")
    return {key: plain(value) for key, value in config.items() if key not in left_out}


def plain(value: Any) -> Any:
    """Undo the ways in which Keras writes tuples, slices and arrays as JSON."""
    if isinstance(value, list):
        return list(map(plain, value))
    if not isinstance(value, dict):
        return value
    kind, config = value.get("class_name"), value.get("config", value)
    if kind == "__tuple__":
        return tuple(plain(config["items" if config is value else "value"]))
    if kind == "__slice__":
        return slice(*(plain(config[key]) for key in ("start", "stop", "step")))
    if kind == "__ellipsis__":
        return ...
    if kind in ("__numpy__", "__tensor__") or value.get("type") == "ndarray":
        array = np.array(config["value"], config.get("dtype"))
        return array if array.ndim else array.item()
    return {key: plain(own) for key, own in value.items()}
