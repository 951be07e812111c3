"""Saving and loading, as in `keras.saving`.

Models are built on this package's files, so these functions reach them only when called.
"""

from typing import TYPE_CHECKING, Any

from dualfit.graph.checks import flag, refuse, strict
from dualfit.saving.files import PathLike
from dualfit.trainer import Backend

if TYPE_CHECKING:
    from dualfit.models.model import Sequential

__all__ = ["load_model", "save_model"]


@strict
def load_model(filepath: PathLike, *, compile: bool = True, backend: Backend | None = None) -> Any:
    """Keras's name for `load`. Without `compile`, the optimizer and the loss are left behind."""
    from dualfit.models.loading import Sequential, load

    keep, model = flag("compile", compile), load(filepath, backend)
    if not keep and isinstance(model, Sequential):
        model._set_training(None, None, [])
    return model


@strict
def save_model(model: "Sequential", filepath: PathLike) -> None:
    """Keras's function for `model.save`."""
    from dualfit.models.model import Sequential

    if not isinstance(model, Sequential):
        raise refuse("model", "a dualfit Sequential", model)
    model.save(filepath)
