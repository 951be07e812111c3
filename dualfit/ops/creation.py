"""Ops that make new tensors."""

from typing import Any

import numpy as np

from dualfit.graph import checks
from dualfit.graph.operations import Op, as_operand, kind_of, lengths_of
from dualfit.graph.tensors import EagerTensor, Size, Tensor, Value
from dualfit.graph.variables import Variable
from dualfit.ops import shaping
from dualfit.ops.elementwise import cast, equal, greater_equal, less_equal, where
from dualfit.ops.registry import public

_arange = Op(
    "arange",
    lambda size: np.arange(size),
    lambda *, size: lengths_of((size,)),
    result="int32",
    mixes=lambda size: True,
)


@public
def convert_to_tensor(x: Value, dtype: Any = None) -> Value:
    """Return a tensor for numbers, an array, or a list of tensors."""
    if dtype is not None:
        return cast(np.asarray(x) if _all_numbers(x) else x, dtype)
    x = as_operand(x)
    if isinstance(x, Tensor | Variable | EagerTensor):
        return x
    return np.array(x).view(EagerTensor) if isinstance(x, np.ndarray) else cast(x, _default(x))


def _all_numbers(x: Value) -> bool:
    return isinstance(x, list | tuple) and isinstance(as_operand(x), np.ndarray)


def _default(number: Value) -> str:
    return {"float": "float32"}.get(kind_of(number), kind_of(number))


@public
def array(x: Value, dtype: Any = None) -> Value:
    """Return a tensor for numbers, an array, or a list of tensors."""
    return convert_to_tensor(x, dtype)


@public
def convert_to_numpy(x: Value) -> Any:
    """Return a plain NumPy array."""
    return np.array(x)


@public
def full(shape: Any, fill_value: Value, dtype: Any = None) -> Value:
    """One value everywhere."""
    return shaping.broadcast_to(cast(fill_value, dtype or "float32"), shape)


@public
def zeros(shape: Any, dtype: Any = None) -> Value:
    """All 0."""
    return full(shape, 0, dtype)


@public
def ones(shape: Any, dtype: Any = None) -> Value:
    """All 1."""
    return full(shape, 1, dtype)


@public
def full_like(x: Value, fill_value: Value, dtype: Any = None) -> Value:
    """One value everywhere, in another tensor's shape and dtype."""
    x = convert_to_tensor(x)
    return full(shaping.shape(x), fill_value, dtype or x.dtype)


@public
def zeros_like(x: Value, dtype: Any = None) -> Value:
    """All 0, in another tensor's shape and dtype."""
    return full_like(x, 0, dtype)


@public
def ones_like(x: Value, dtype: Any = None) -> Value:
    """All 1, in another tensor's shape and dtype."""
    return full_like(x, 1, dtype)


@public
def arange(start: Value, stop: Value = None, step: Value = None, dtype: Any = None) -> Value:
    """Evenly spaced values from `start` up to, but not including, `stop`."""
    start, stop = (0, start) if stop is None else (start, stop)
    if isinstance(stop, Size):
        if isinstance(start, Tensor) or (start, step or 1) != (0, 1):
            raise checks.refuse("With a symbolic stop, start and step", "0 and 1", (start, step))
        return cast(_arange(size=stop), dtype or "int32")
    values = np.arange(start, stop, step)
    return cast(values, dtype or ("float32" if values.dtype.kind == "f" else "int32"))


@public
def linspace(
    start: float, stop: float, num: int = 50, endpoint: bool = True, *, dtype: Any = None
) -> Value:
    """`num` evenly spaced values from `start` to `stop`."""
    return cast(np.linspace(start, stop, num, endpoint), dtype or "float32")


def _offsets(rows: Value, columns: Value) -> Value:
    """Return how far each place of a matrix lies above its diagonal."""
    return shaping.expand_dims(arange(columns), 0) - shaping.expand_dims(arange(rows), 1)


@public
def eye(N: Value, M: Value = None, k: int = 0, dtype: Any = None) -> Value:
    """A matrix with 1 on a diagonal, `k` above the main one."""
    return cast(equal(_offsets(N, N if M is None else M), k), dtype or "float32")


@public
def tril(x: Value, k: int = 0) -> Value:
    """Zero what lies above a diagonal of the last two axes."""
    return where(less_equal(_offsets(*shaping.shape(x)[-2:]), k), x, False)


@public
def triu(x: Value, k: int = 0) -> Value:
    """Zero what lies below a diagonal of the last two axes."""
    return where(greater_equal(_offsets(*shaping.shape(x)[-2:]), k), x, False)


@public
def one_hot(x: Value, num_classes: int, axis: int = -1, dtype: Any = None) -> Value:
    """A new axis with 1 at each label's place. A label out of range gives all 0."""
    labels = shaping.expand_dims(cast(x, "int32"), -1)
    matches = equal(labels, arange(checks.width("num_classes", num_classes)))
    return shaping.moveaxis(cast(matches, dtype or "float32"), -1, axis)
