"""Helpers, as in `keras.utils`."""

from typing import Any

import numpy as np

from dualfit.data.arrays import Source
from dualfit.errors import DataError
from dualfit.graph import checks, unsupported
from dualfit.graph.checks import Array
from dualfit.graph.randomness import set_random_seed

__all__ = ["set_random_seed", "to_categorical"]
__getattr__ = unsupported.explain(__name__)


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
