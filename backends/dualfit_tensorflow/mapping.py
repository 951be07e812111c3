"""Applying one of dualfit's layers within `tf.data.Dataset.map`, as to rescale images."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf


def apply(layer: Callable[[Any], Any], x: tf.Tensor) -> tf.Tensor:
    """Return a tensor that is computed, batch by batch, by calling a layer on arrays."""
    # An axis that follows the length of the input's is seen to differ between two trials.
    first, second = (
        np.asarray(layer(np.zeros([size or n for size in x.shape], x.dtype.as_numpy_dtype)))
        for n in (32, 64)
    )
    result = tf.numpy_function(lambda values: np.asarray(layer(values)), [x], first.dtype)
    lengths = zip(first.shape, second.shape, strict=True)
    return tf.ensure_shape(result, [a if a == b else None for a, b in lengths])
