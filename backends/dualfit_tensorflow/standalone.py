"""What stock Keras needs beside its own ops, to compute as dualfit does.

Exported scripts carry the source of whichever of these they use, so each stands alone: it uses
nothing of dualfit's, nor of the others', and keeps to a script's 88 columns.
"""

from typing import Any

import keras
from keras import ops


def gelu(x: Any) -> Any:
    """Keras's own rounds its constant to float32, even in a float64 model."""
    return x / 2 * (1 + ops.erf(x * 0.7071067811865476))


def legacy_hard_sigmoid(x: Any) -> Any:
    """What Keras 2 meant by hard_sigmoid."""
    return ops.clip(x * 0.2 + 0.5, 0.0, 1.0)


def leaky_relu(x: Any, slope: float) -> Any:
    """Keras's own rounds the slope to float32, even in a float64 model."""
    return ops.where(x > 0, x, x * slope)


def elu(x: Any, alpha: float) -> Any:
    """Keras's own loses digits just below 0."""
    return ops.where(x > 0, x, alpha * ops.expm1(ops.minimum(x, 0.0)))


def selu(x: Any) -> Any:
    """The slope of Keras's own at exactly 0 depends on whether XLA compiled it."""
    below = 1.6732632423543772 * ops.expm1(ops.minimum(x, 0.0))
    return 1.0507009873554805 * ops.where(x >= 0, x, below)


def bounded_relu(x: Any, ceiling: float | None, slope: float, threshold: float) -> Any:
    """Keras's ReLU layer in full."""
    above = x if ceiling is None else ops.minimum(x, ceiling)
    return ops.where(x > threshold, above, -slope * ops.relu(threshold - x))


def sort(x: Any, axis: int) -> Any:
    """A sort whose gradient goes to the right places under XLA too."""
    return ops.take_along_axis(x, ops.argsort(ops.stop_gradient(x), axis), axis)


def binary_from_logits(logits: Any, targets: Any) -> Any:
    """Binary cross-entropy, for each value."""
    above = logits >= 0  # either side is exact, and has the right slope at 0
    small = ops.log1p(ops.exp(ops.where(above, -logits, logits)))
    return ops.where(above, logits, 0.0) - logits * targets + small


def sparse_from_logits(logits: Any, labels: Any) -> Any:
    """Cross-entropy along the last axis, for each label."""
    classes = ops.arange(logits.shape[-1], dtype=labels.dtype)
    chosen = ops.expand_dims(labels, -1) == classes
    return -ops.sum(ops.where(chosen, ops.log_softmax(logits), 0.0), -1)


def form(*arguments: Any) -> list[Any]:
    """Tell one use of a shared layer from another: by the shapes of the rows."""
    parts = keras.tree.flatten(arguments)
    return [tuple(x.shape[1:]) if hasattr(x, "shape") else x for x in parts]


class FineNormalization(keras.layers.Normalization):  # type: ignore[misc]
    """Keras's own divides by at least 1e-7, however little a column varies."""

    def call(self, inputs: Any) -> Any:
        return (inputs - self.mean) / ops.sqrt(self.variance)
