"""The little of `keras.backend` that has a meaning here. Arithmetic is in `dualfit.ops`."""

import gc

from dualfit.graph import checks, unsupported
from dualfit.trainer import backend_name, choose_backend

__all__ = ["backend", "clear_session", "epsilon", "floatx", "image_data_format"]
__getattr__ = unsupported.explain(__name__)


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
    return 1e-7


def floatx() -> str:
    """Return the dtype of a model that names none."""
    return "float32"


def image_data_format() -> str:
    """Return the layout of images."""
    return "channels_last"
