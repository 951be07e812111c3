"""The activations whose Keras forms are not exact enough to train with.

Keras rounds the constants of gelu and the leaky rectifiers to float32 even in a float64 model, and
selu's slope at 0 should not depend on whether XLA compiled it.
"""

import math

import keras
import tensorflow as tf

from dualfit.layers.base import SELU_ALPHA, SELU_SCALE, Function


def activate(f: Function, x: tf.Tensor) -> tf.Tensor:
    """Apply an activation."""
    match f.name:
        case "gelu":
            return x / 2 * (1 + tf.math.erf(x * math.sqrt(0.5)))
        case "leaky_relu":
            return tf.where(x > 0, x, x * f.slope)
        case "elu":
            return tf.where(x > 0, x, f.slope * tf.math.expm1(tf.minimum(x, 0)))
        case "selu":
            return SELU_SCALE * tf.where(x >= 0, x, SELU_ALPHA * tf.math.expm1(tf.minimum(x, 0)))
        case "bounded_relu":
            above = x if f.ceiling is None else tf.minimum(x, f.ceiling)
            return tf.where(x > f.threshold, above, -f.slope * tf.nn.relu(f.threshold - x))
    return keras.activations.get(f.name)(x)
