"""Each loss as a value for every row, by the framework's functions. Cross-entropies get logits."""

import keras
import numpy as np
import tensorflow as tf

from dualfit import losses
from dualfit.losses import Loss


def dense_targets(loss: Loss, y: tf.Tensor, outputs: int) -> tf.Tensor:
    """Return a target for each output: labels made one-hot, and smoothing applied."""
    if isinstance(loss, losses.SparseCategoricalCrossentropy):
        y = tf.cast(y == tf.range(outputs, dtype=y.dtype), y.dtype)
    if smoothing := getattr(loss, "label_smoothing", 0.0):
        classes = outputs if isinstance(loss, losses.Categorical) else 2
        return y * (1 - smoothing) + smoothing / classes
    return y


def row_losses(loss: Loss, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Return each row's loss."""
    match loss:
        case losses.MeanSquaredError():
            return keras.losses.mean_squared_error(targets, outputs)
        case losses.MeanAbsoluteError():
            return keras.losses.mean_absolute_error(targets, outputs)
        case losses.Huber(delta=delta):
            return keras.losses.huber(targets, outputs, np.float64(delta))
        case losses.BinaryCrossentropy():
            return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, outputs), -1)
        case _:
            return tf.nn.softmax_cross_entropy_with_logits(targets, outputs)
