"""Helpers, as in `keras.utils`. Those for data, such as `pad_sequences`, are Keras's own."""

from typing import Any

import numpy as np

from dualfit.backend import clear_session
from dualfit.data import keras_helpers
from dualfit.data.arrays import Source
from dualfit.errors import DataError, require
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.randomness import set_random_seed
from dualfit.saving import register_keras_serializable
from dualfit.saving.files import PathLike, check_path

__all__ = [
    "clear_session",
    "plot_model",
    "register_keras_serializable",
    "set_random_seed",
    "to_categorical",
]
__getattr__ = keras_helpers.module_getattr(__name__)


@checks.strict
def to_categorical(x: Any, num_classes: int | None = None) -> Array:
    """Turn labels 0, 1, 2 and so on into one-hot rows."""
    source = Source("x", x)
    labels = source.read(slice(None))
    source.check_finite(0, labels)
    limit = checks.MAX_WIDTH if num_classes is None else checks.width("num_classes", num_classes)
    for row, column in np.argwhere((labels < 0) | (labels >= limit) | (labels % 1 != 0))[:1]:
        raise DataError(
            f"x holds the label {labels[row, column]} at {source.where(row, column)}; labels must "
            f"be whole numbers from 0 to {limit - 1}."
        )
    shape = np.shape(x)[:-1] if np.ndim(x) > 1 and source.shape[-1] == 1 else np.shape(x)
    one_hot = np.zeros((labels.size, num_classes or int(labels.max()) + 1))
    one_hot[np.arange(labels.size), labels.ravel().astype(np.intp)] = 1
    return one_hot.reshape(*shape, -1)


@checks.strict
def plot_model(
    model: Any,
    to_file: PathLike = "model.png",
    show_shapes: bool = False,
    show_dtype: bool = False,
    show_layer_names: bool = False,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: int = 200,
    show_layer_activations: bool = False,
    show_trainable: bool = False,
) -> Any:
    """Draw a model's layers and their connections to a file. It needs matplotlib, not Graphviz.

    Return the figure, which a notebook shows. `rankdir` is `"TB"` (downwards) or `"LR"`.
    """
    if not hasattr(model, "learner"):
        raise checks.refuse("model", "a dualfit model", model)
    details = {
        "name": show_layer_names,
        "activation": show_layer_activations,
        "shape": show_shapes,
        "dtype": show_dtype,
        "trainable": show_trainable,
    }
    return require("dualfit.models.diagram", "plot").plot_model(
        model,
        check_path("to_file", to_file),
        [detail for detail, is_shown in details.items() if is_shown],
        checks.one_of("TB", "LR")("rankdir", rankdir),
        checks.flag("expand_nested", expand_nested),
        checks.whole(10, 1200)("dpi", dpi),
    )
