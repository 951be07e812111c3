"""Models and their files, as in `keras.models`."""

from typing import Any

from dualfit import checkpoint, records, unsupported
from dualfit.errors import require
from dualfit.files import PathLike, check_path
from dualfit.model import Sequential
from dualfit.porting.convert import from_keras
from dualfit.spec.checks import flag, refuse, strict
from dualfit.trainer import Backend, choose_backend

__all__ = ["Sequential", "load", "load_model", "save_model"]
__getattr__ = unsupported.explain(__name__)


@strict
def load(path: PathLike, backend: Backend | None = None) -> Any:
    """Open a saved model on any backend, ready to predict or to go on training.

    A .keras file is read by Keras, in its safe mode. A file from `dualfit fit` gives a model that
    predicts from raw DataFrames.
    """
    path, backend = check_path("path", path), choose_backend(backend)
    if path.suffix == ".keras":
        return from_keras(path, backend=backend)
    saved = checkpoint.read(path)
    with records.blaming(path):
        model = records.restore(Sequential, saved, backend)
        if "table" not in saved.metadata:
            return model
        table = require("dualfit.tables.model", "tables").TableModel
        return table.from_json(saved.metadata["table"], model)


@strict
def load_model(filepath: PathLike, *, compile: bool = True, backend: Backend | None = None) -> Any:
    """Keras's name for `load`. Without `compile`, the optimizer and the loss are left behind."""
    keep, model = flag("compile", compile), load(filepath, backend)
    if not keep and isinstance(model, Sequential):
        model._set_training(None, None, [])
    return model


@strict
def save_model(model: Sequential, filepath: PathLike) -> None:
    """Keras's function for `model.save`."""
    if not isinstance(model, Sequential):
        raise refuse("model", "a dualfit Sequential", model)
    model.save(filepath)
