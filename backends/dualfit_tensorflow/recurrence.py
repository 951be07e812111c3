"""Calling Keras's recurrent layers with the core's dropout, which rests on their internals."""

from collections.abc import Collection
from typing import Any

import keras
import tensorflow as tf

from dualfit.layers import Layer

EXACT_ACTIVATIONS = (
    "tanh",
    "sigmoid",
    "relu",
    "linear",
    "silu",
    "softplus",
    "softsign",
    "legacy_hard_sigmoid",
)


def plain_settings(layer: Layer, arguments: Collection[str]) -> dict[str, Any]:
    """Return the settings under which Keras's layer uses just the dropout that it is given."""
    settings: dict[str, Any] = {"seed": 0, "unroll": False}
    settings["dropout"] = 0.5 if "input_dropout" in arguments else 0.0
    settings["recurrent_dropout"] = 0.5 if "state_dropout" in arguments else 0.0
    # cuDNN's kernel cannot be compiled with XLA, and takes only some masks.
    return settings | ({"use_cudnn": False} if "use_cudnn" in layer.settings else {})


def call(
    layer: keras.Layer,
    weights: list[tf.Tensor],
    inputs: tf.Tensor,
    input_dropout: tf.Tensor | None = None,
    state_dropout: tf.Tensor | None = None,
    **arguments: Any,
) -> Any:
    """Apply a layer with some weights. Dropout's factors are (rows, gates, features)."""
    # A cell keeps these for one call, and draws them only if it has none.
    for name, masks in (
        ("_dropout_mask", input_dropout),
        ("_recurrent_dropout_mask", state_dropout),
    ):
        if masks is not None:
            by_gate = tf.unstack(masks, axis=1)
            setattr(layer.cell, name, by_gate if len(by_gate) > 1 else by_gate[0])
    if layer.use_bias and len(weights[2].shape) > len(layer.cell.bias.shape):
        weights = [*weights[:2], tf.reduce_sum(weights[2], 0)]  # torch's two biases
    seeds = [tf.zeros(seed.shape, seed.dtype) for seed in layer.non_trainable_variables]
    outputs, _ = layer.stateless_call(weights, seeds, inputs, training=True, **arguments)
    return outputs
