"""Making one of dualfit's layers from the config of Keras's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit import initializers, layers
from dualfit.constraints import Constraint
from dualfit.errors import SettingError
from dualfit.layers import Layer
from dualfit.porting.keras.settings import Origin, kept_settings, plain, stock_class, without_dtype
from dualfit.regularizers import L1L2, Regularizer
from dualfit.saving.keras_weights import LEAST_VARIANCE

_RENAMED = {
    "BatchNormalizationV1": "BatchNormalization",
    "BatchNormalizationV2": "BatchNormalization",
    "SyncBatchNormalization": "BatchNormalization",
}
_MAY_BE_NONE = ("axis", "merge_mode")  # where None is not the default
_BEFORE_THE_MODEL = {"TextVectorization", "StringLookup", "IntegerLookup", "CategoryEncoding"}
_BEFORE_THE_MODEL |= {"Discretization", "Hashing", "Resizing", "CenterCrop"}


def stock_layer(
    name: str, config: dict[str, Any], origin: Origin, inner: Callable[[Any], Layer]
) -> Layer:
    """Return a built-in layer. `inner` makes any that it holds, as a wrapper or an activation."""
    name, config = _respelled(name, plain(config), origin)
    if name in _BEFORE_THE_MODEL:
        raise SettingError(f"{name} works on the data, so apply it there and convert the rest")
    kind = stock_class(Layer, name)
    if config.get("data_format") == "channels_first":
        raise SettingError("it has channels first; rebuild the model with channels last")
    if config.get("stateful"):
        raise SettingError("it is stateful; rebuild it with stateful=False, and use load_weights")
    settings = kept_settings(kind, config)
    for key, value in settings.items():
        if value is None:
            continue
        if key.endswith("layer"):
            settings[key] = inner(value)
        elif key.endswith("activation"):
            settings[key] = _activation(value, origin, inner)
        elif key.endswith("_initializer"):
            settings[key] = _initializer(value, kind.setting_fields[key].default)
        elif key.endswith(("_regularizer", "_constraint")):
            family: Any = Regularizer if key.endswith("_regularizer") else Constraint
            settings[key] = origin.part(family, value, _rounded(origin))
    if kind is layers.Bidirectional and settings.get("backward_layer"):
        settings["forward_layer"] = settings["layer"]
    if kind is layers.TimeDistributed and origin.version.major < 3:
        within = settings["layer"].all_layers()
        if any(isinstance(own, layers.BatchNormalization) and own.trainable for own in within):
            origin.notes.append(
                f"Layer {config.get('name')!r} predicts as it did but trains differently: Keras 2 "
                "took its batch statistics over all steps together, and dualfit, like Keras 3, "
                "takes them at each step. Freeze its BatchNormalization to train on."
            )
    if settings.get("activation") == "linear" and kind.setting_fields["activation"].default is None:
        settings["activation"] = None
    return kind(
        **{
            key: value
            for key, value in settings.items()
            if value is not None or key in _MAY_BE_NONE
        }
    )


def own_layer(kind: Any, config: dict[str, Any]) -> Layer:
    """Return a layer of a class from `custom_objects`."""
    if not (isinstance(kind, type) and issubclass(kind, Layer)):
        raise SettingError("custom_objects needs a subclass of Layer for it")
    settings = without_dtype(config)
    trainable = settings.pop("trainable", True)  # which its __init__ need not take
    layer: Layer = kind.from_config(settings)
    if not trainable:
        layer.trainable = False
    return layer


def _rounded(origin: Origin) -> Callable[[Any, dict[str, Any]], dict[str, Any]]:
    return lambda kind, config: {key: origin.number(value) for key, value in config.items()}


def _respelled(name: str, config: dict[str, Any], origin: Origin) -> tuple[str, dict[str, Any]]:
    """Return a layer in today's words, with the meaning that it had."""
    name = _RENAMED.get(name, name)
    if name in ("Identity", "ActivityRegularization"):
        l1, l2 = (origin.number(config.pop(key, 0.0)) for key in ("l1", "l2"))
        penalty = {"activity_regularizer": L1L2(l1, l2) if l1 or l2 else None}
        return "Activation", config | {"activation": "linear"} | penalty
    if name == "ThresholdedReLU":
        return "ReLU", {"name": config.get("name"), "threshold": origin.number(config["theta"])}
    if name == "LeakyReLU":
        slope = config.pop("alpha", None) if "alpha" in config else config["negative_slope"]
        config["negative_slope"] = (
            float(np.float32(slope)) if origin.exact else origin.number(slope)
        )
    if name in ("LSTM", "GRU") and origin.version.major < 3:
        config.setdefault("recurrent_activation", "hard_sigmoid")
    is_tf_keras_2 = origin.version.is_tf_keras and origin.version.major < 3
    if name == "BatchNormalization" and is_tf_keras_2 and config.get("axis") in ([3], [4]):
        # Its fused kernel, for images and volumes, tracked the unbiased variance.
        config["convention"] = "torch"
    if name == "GRU":
        config.setdefault("reset_after", False)
    if name == "Rescaling" and origin.exact:
        config |= {key: np.float32(config[key]).tolist() for key in ("scale", "offset")}
    if name == "Normalization" and config.get("variance") is not None:
        config["variance"] = np.maximum(config["variance"], LEAST_VARIANCE)
    if name == "Embedding":
        config.pop("input_length", None)
    if name == "Dot" and isinstance(config.get("axes"), list):
        config["axes"] = tuple(config["axes"])
    return name, config


def _activation(value: Any, origin: Origin, inner: Callable[[Any], Layer]) -> Any:
    is_config = isinstance(value, dict) and value.get("class_name") not in (
        "function",
        "__lambda__",
    )
    if is_config or hasattr(value, "build"):
        return inner(value)
    found = origin.part(Layer, value)
    if found == "hard_sigmoid" and origin.version.major < 3:
        return "legacy_hard_sigmoid"
    if found == "leaky_relu" and origin.exact:
        return layers.LeakyReLU(float(np.float32(0.2)))
    if found == "gelu" and origin.exact:
        origin.notes.append(
            "Keras rounds the constant in gelu to float32 and dualfit does not, so outputs differ "
            "by up to 6e-8 of their size."
        )
    return found


def _initializer(config: Any, default: Any) -> Any:
    """Return a layer's initializer. As its weights are drawn already, an unknown one can go."""
    try:
        settings = {key: value for key, value in config["config"].items() if key != "dtype"}
        found = initializers.get({"class_name": config["class_name"], "config": settings})
    except (SettingError, TypeError, AttributeError):
        return default
    return default if repr(found) == repr(initializers.get(default)) else found


def dtype_of(config: dict[str, Any]) -> str | None:
    """Return the name of a layer's dtype policy."""
    policy = config.get("dtype")
    return policy["config"]["name"] if isinstance(policy, dict) else policy


def model_dtype(policies: set[str | None], origin: Origin) -> str:
    """Return the one dtype for a model whose layers have some policies."""
    named = sorted(map(str, policies - {None}))
    dtype = "float64" if "float64" in named else "float32"
    if named and named != [dtype]:
        origin.notes.append(
            f"The model computed in {' and '.join(named)}, and now does in {dtype} alone, so its "
            "outputs differ by that rounding."
        )
    return dtype
