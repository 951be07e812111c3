"""Each layer as a real Keras layer, called on slices of the flat weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf

from dualfit.graph.network import Stage
from dualfit.graph.randomness import dropout_pool
from dualfit.graph.recipe import Recipe
from dualfit.layers.base import BatchNormalization, Dense, Dropout
from dualfit.layers.normalization import Normalization
from dualfit_tensorflow.activations import activate
from dualfit_tensorflow.calls import NAMES, layer_call

Weights = dict[str, tf.Tensor]


@dataclass
class Step:
    """What a training step's layers need beside their weights."""

    size: tf.Tensor  # how many rows are real
    offsets: list[tf.Tensor]  # where each dropout mask starts; used up in order
    pools: list[tf.Tensor]
    moved: dict[int, tf.Tensor] = field(default_factory=dict)  # new statistics, by flat position


class Chain:
    """A recipe's stages. It holds no weights of its own, so any member can go through it."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.parameters = recipe, recipe.network.parameters
        self._layers = [self._build(stage, number) for number, stage in enumerate(recipe.stages)]

    def _build(self, stage: Stage, number: int) -> keras.Layer | None:
        if stage.function or type(stage.layer) in (Dropout, Normalization):
            return None
        # Its own weights are never used, and zeros leave Python's random generator alone.
        plain = {"activation": None, "kernel_initializer": "zeros", "bias_initializer": "zeros"}
        if not isinstance(stage.layer, Dense):
            plain = {"beta_initializer": "zeros", "gamma_initializer": "zeros"}
        name = f"dualfit_{number}"  # an unnamed layer would use up one of Keras's numbered names
        call = layer_call(stage.layer, name=name, dtype=self.recipe.dtype, trainable=True, **plain)
        layer = call.make(NAMES)
        layer.build((None, stage.inputs))
        return layer

    def pools(self, batch: int) -> list[tf.Tensor]:
        """Return the pool of factors for each dropout stage."""
        return [
            tf.constant(dropout_pool(stage.layer.rate, batch * stage.inputs, self.recipe.dtype))
            for stage in self.recipe.stages
            if isinstance(stage.layer, Dropout)
        ]

    def split(self, flat: tf.Tensor) -> list[tf.Tensor]:
        """Cut flat weights into one tensor for each parameter."""
        sizes = [p.span.stop - p.span.start for p in self.parameters]
        parts = tf.split(flat, sizes) if sizes else []
        return [tf.reshape(part, p.shape) for part, p in zip(parts, self.parameters, strict=True)]

    def __call__(self, parts: list[tf.Tensor], x: tf.Tensor, step: Step | None = None) -> tf.Tensor:
        """Return the outputs: in training if there is a `step`."""
        remaining = iter(parts)
        for stage, layer in zip(self.recipe.stages, self._layers, strict=True):
            if stage.function:
                x = activate(stage.function, x)
            else:
                weights = {name: next(remaining) for name in stage.parameters}
                x = _PIECES.get(type(stage.layer), _call)(stage, layer, weights, x, step)
        return x


def _call(stage: Stage, layer: Any, weights: Weights, x: tf.Tensor, step: Step | None) -> tf.Tensor:
    learned = [weights[variable.name] for variable in layer.trainable_variables]
    fixed = [weights[variable.name] for variable in layer.non_trainable_variables]
    return layer.stateless_call(learned, fixed, x)[0]


def _dropout(stage: Stage, layer: Any, weights: Weights, x: tf.Tensor, step: Step | None) -> Any:
    if step is None:
        return x
    mask = tf.gather(step.pools.pop(0), step.offsets.pop(0) + tf.range(x.shape.num_elements()))
    return x * tf.reshape(mask, x.shape)


def _normalize(stage: Stage, layer: Any, weights: Weights, x: tf.Tensor, step: Step | None) -> Any:
    assert stage.moments
    mean, divisor = (tf.constant(values, x.dtype) for values in stage.moments)
    return (x - mean) / divisor


def _batch_norm(stage: Stage, layer: Any, weights: Weights, x: tf.Tensor, step: Step | None) -> Any:
    if step is None or not stage.trainable:
        return _call(stage, layer, weights, x, step)
    # Keras's own masking adds an epsilon to the count, so the real rows are measured here and
    # handed to the layer in place of its running statistics.
    assert isinstance(stage.layer, BatchNormalization)
    evenly = tf.cast(tf.range(x.shape[0], dtype=x.dtype) < step.size, x.dtype)[:, None] / step.size
    mean = tf.reduce_sum(x * evenly, 0)
    variance = tf.reduce_sum(tf.square(x - mean) * evenly, 0)
    seen = variance
    if stage.layer.convention == "torch":
        seen = variance * step.size / tf.maximum(step.size - 1, 1)
    for name, value in (("moving_mean", mean), ("moving_variance", seen)):
        moved = weights[name] + (value - weights[name]) * (1 - stage.layer.momentum)
        step.moved[stage.parameters[name].span.start] = moved
    measured = {"moving_mean": mean, "moving_variance": variance}
    return _call(stage, layer, weights | measured, x, step)


_PIECES: dict[type, Callable[[Stage, Any, Weights, tf.Tensor, Step | None], tf.Tensor]] = {
    Dropout: _dropout,
    Normalization: _normalize,
    BatchNormalization: _batch_norm,
}
