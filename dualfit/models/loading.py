"""Opening a saved model."""

from typing import Any

from dualfit.errors import require
from dualfit.graph.checks import strict
from dualfit.models import records
from dualfit.models.model import Sequential
from dualfit.porting.convert import from_keras
from dualfit.saving import checkpoint
from dualfit.saving.files import PathLike, check_path
from dualfit.trainer import Backend, choose_backend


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
