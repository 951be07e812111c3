"""Saving and loading, as in `keras.saving`.

Models are built on this package's files, so these functions reach them only when called.
"""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dualfit.graph.checks import flag, refuse, strict
from dualfit.saving import checkpoint
from dualfit.saving.files import PathLike, check_path
from dualfit.trainer import Backend

if TYPE_CHECKING:
    from dualfit.models.model import Model

__all__ = ["load_model", "load_pickle", "register_keras_serializable", "save_model"]


@strict
def load_model(
    filepath: PathLike,
    custom_objects: Any = None,
    compile: bool = True,
    safe_mode: bool = True,
    *,
    backend: Backend | None = None,
) -> Any:
    """Keras's name for `load`. No file's code is ever run, whatever `safe_mode` says."""
    from dualfit.models.loading import load

    flag("safe_mode", safe_mode)
    return load(filepath, backend, custom_objects=custom_objects, compile=compile)


@strict
def save_model(model: "Model", filepath: PathLike) -> None:
    """Keras's function for `model.save`."""
    if not hasattr(model, "learner"):
        raise refuse("model", "a dualfit model", model)
    model.save(filepath)


@strict
def register_keras_serializable[T](
    package: str = "Custom", name: str | None = None
) -> Callable[[T], T]:
    """Keras's decorator for your own classes. It leaves them as they are: files do without them."""
    return lambda code: code


@strict
def load_pickle(path: PathLike) -> Any:
    """Open a file of `pickle.dump` or `joblib.dump`, even one from release 0.1.0.

    Like any pickle, it can run code, so open only files that you trust.
    """
    from dualfit.saving import pickles

    path = check_path("path", path)
    return pickles.load(path, lambda *saved: _restore(repr(str(path)), *saved))


def unpickle(content: bytes, backend: Backend, device: str) -> "Model":
    """Return the model that a pickle carries. Pickles name this function, so it must never move."""
    return _restore("The pickle", checkpoint.from_bytes("The pickle", content), backend, device)


def _restore(name: str, saved: checkpoint.Checkpoint, backend: Backend, device: str) -> "Model":
    from dualfit.models.loading import reported_as_damage, restore

    with reported_as_damage(name):
        model = restore(saved, backend)
    model.learner.placement = dataclasses.replace(model.learner.placement, device=device)
    return model
