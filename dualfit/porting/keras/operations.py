"""The ops between a functional model's layers: Keras 3's own, and TensorFlow's in Keras 2."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from dualfit import activations, ops
from dualfit.errors import SettingError
from dualfit.graph.tensors import Value

_SPELLINGS = {"truediv": "divide", "realdiv": "divide", "concat": "concatenate", "pow": "power"}
_SPELLINGS |= {"clipbyvalue": "clip", "sub": "subtract", "mul": "multiply", "neg": "negative"}
_SPELLINGS |= {"floordiv": "floordivide", "gather": "take", "variance": "var"}
# TensorFlow's names for arguments. Those that are operands go by their place.
_KEYWORDS = {"perm": "axes", "multiples": "repeats", "clip_value_min": "x_min"}
_KEYWORDS |= {"clip_value_max": "x_max", "alpha": "negative_slope"}
_IDLE = [("conjugate", False), ("batch_dims", 0), ("out_type", "int32"), ("out_type", "int64")]
# Where TensorFlow's default is not Keras's.
_DEFAULTS: dict[str, dict[str, Any]] = {"gelu": {"approximate": False}}
_DEFAULTS |= {name: {"axis": 0} for name in ("argmax", "argmin", "cumsum", "take")}
_OPERANDS = ("x", "y", "b", "shape")


def keras_operation(name: str, module: str, config: dict[str, Any]) -> Callable[..., Value]:
    """Return the function that one of Keras 3's operations applies."""
    home = activations if ".activations" in module else ops
    own = _own_name(name, home)
    function = getattr(home, own)
    settings = {key: value for key, value in config.items() if key != "name" and value is not None}
    if name == "Einsum":
        return functools.partial(ops.einsum, settings["subscripts"])
    if name == "GetItem":
        return _get_item
    parameters = inspect.signature(function).parameters
    for key in settings.keys() - parameters.keys():
        if settings.pop(key) is not False:
            raise SettingError(f"dualfit's {own} has no {key}; leave it out")
    return functools.partial(function, **settings)


def tensorflow_operation(path: str) -> Callable[..., Value]:
    """Return the function that a TFOpLambda applies, such as "math.reduce_mean"."""
    name = path.rpartition(".")[2].removeprefix("reduce_")
    if name == "getitem":
        return lambda x, slice_spec, **_: _get_item(x, slice_spec)
    if name == "identity":
        return lambda x, **_: x
    own = _own_name(name, ops)
    function = getattr(ops, own)

    def apply(*args: Value, name: str | None = None, **kwargs: Any) -> Value:
        operands = [kwargs.pop(key) for key in _OPERANDS if key in kwargs]
        given = {k: v for k, v in kwargs.items() if v is not None and not _is_idle(k, v)}
        settings = _DEFAULTS.get(own, {}) | {_KEYWORDS.get(k, k): v for k, v in given.items()}
        try:
            inspect.signature(function).bind(*args, *operands, **settings)
        except TypeError as error:
            raise SettingError(f"dualfit's {own} differs from tf.{path}: {error}") from None
        return function(*args, *operands, **settings)

    return apply


def is_known(name: str) -> bool:
    """Whether dualfit has an op for one of Keras's or TensorFlow's."""
    return _spelled(name) in map(_spelled, ops.__all__)


def _spelled(name: str) -> str:
    plain = name.lower().replace("_", "")
    return _SPELLINGS.get(plain, plain)


def _is_idle(key: str, value: Any) -> bool:
    return isinstance(value, int | str) and (key, value) in _IDLE


def _own_name(name: str, home: Any) -> str:
    for own in home.__all__:
        if own.replace("_", "") == _spelled(name):
            return str(own)
    raise SettingError(f"dualfit has no op {name[:80]}; write that step with dualfit.ops")


def _get_item(x: Value, key: Any) -> Value:
    """Index a tensor. JSON has made a list of any tuple, and in Keras 2 a dict of any slice."""
    parts = key if isinstance(key, list | tuple) else [key]
    own = (
        slice(*map(p.get, ("start", "stop", "step"))) if isinstance(p, dict) else p for p in parts
    )
    return x[tuple(own)]
