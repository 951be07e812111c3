"""What has a meaning here of `keras.backend`, from which older programs also take arithmetic."""

import gc
from typing import Any

from dualfit import ops
from dualfit.graph import checks, unsupported
from dualfit.graph.tensors import Value
from dualfit.ops.nn import EPSILON
from dualfit.trainer import backend_name, choose_backend

__all__ = [
    "backend",
    "clear_session",
    "epsilon",
    "floatx",
    "get_value",
    "image_data_format",
    "int_shape",
    "set_value",
]
# Those whose arguments mean the same in `dualfit.ops`.
_OPS = (
    "abs cast clip cos equal exp greater greater_equal less less_equal log max maximum mean min "
    "minimum not_equal ones_like reshape round shape sigmoid sign sin softmax softplus sqrt square "
    "std sum tanh var zeros_like"
)


def __getattr__(name: str) -> Any:
    return getattr(ops, name) if name in _OPS.split() else unsupported.explain(__name__)(name)


@checks.strict
def clear_session(free_memory: bool = True) -> None:
    """Free the memory of models that nothing refers to any more. Those in use stay as they are.

    Compiled code is kept, within its limits, since the next model may well share it.
    """
    if checks.flag("free_memory", free_memory):
        gc.collect()


def backend() -> str:
    """Return the name of the backend that a model gets if it names none."""
    return backend_name(choose_backend(None))


def epsilon() -> float:
    """Return the small number that keeps Keras's formulas from dividing by zero."""
    return EPSILON


def floatx() -> str:
    """Return the dtype of a model that names none."""
    return "float32"


def image_data_format() -> str:
    """Return the layout of images."""
    return "channels_last"


def int_shape(x: Value) -> tuple[int | None, ...]:
    """Return a tensor's shape, with None for the number of rows."""
    return tuple(x.shape)


def get_value(x: Any) -> Any:
    """Return the value of a weight, or of an optimizer's learning rate or count of steps."""
    return x.numpy()


def set_value(x: Any, value: Any) -> None:
    """Assign to a weight, or to an optimizer's learning rate."""
    x.assign(value)
