"""Tracing a stock Keras run, step by step."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from dualfit.graph.blueprint import Blueprint, Traced
from dualfit.graph.checks import Array
from dualfit.layers.base import Dropout
from dualfit.layers.normalization import Normalization
from dualfit_tensorflow.calls import NAMES, optimizer_call
from dualfit_tensorflow.convert.build import compile_call, load_slots, with_weights


def trace(blueprint: Blueprint, batches: Iterable[tuple[Array, Array]]) -> Iterator[Traced]:
    """Train a float64 copy of a described model, without dropout, and yield each step.

    The step is Keras's own, but spelled out, as `fit` would round it through float32.
    """
    blueprint = dataclasses.replace(blueprint, dtype="float64")
    model, call, described = with_weights(blueprint), compile_call(blueprint), blueprint.optimizer
    assert call and described
    loss, weight = call.kwargs["loss"].make(NAMES), call.kwargs.get("loss_weights", 1.0)
    rate = tf.Variable(0, dtype="float64")
    optimizer = optimizer_call(described, "float64", learning_rate=lambda: rate).make(NAMES)
    load_slots(model, optimizer, blueprint)
    pairs = list(zip(model.layers, blueprint.layers, strict=True))
    owned = [
        w for layer, ours in pairs if not isinstance(ours, Normalization) for w in layer.weights
    ]
    penalized = list(zip(blueprint.network.parameters, owned, strict=True))

    for step, (x, y) in enumerate(batches, blueprint.step):
        schedule = described.learning_rate
        rate.assign(np.float64(schedule(step) if callable(schedule) else schedule))
        outputs = []
        with tf.GradientTape() as tape:
            values = tf.constant(x.reshape(-1, *blueprint.input_shape), "float64")
            for layer, ours in pairs:
                values = values if isinstance(ours, Dropout) else layer(values, training=True)
                outputs += [values.numpy()] if ours._values else []
            value = weight * loss(tf.constant(y.reshape(len(y), -1), "float64"), values)
            for p, w in penalized:
                value += tf.reduce_sum(p.l1 * tf.abs(w.value) + p.l2 * tf.square(w.value))
        optimizer.apply(tape.gradient(value, model.trainable_variables), model.trainable_variables)
        yield Traced(float(value), np.concatenate([w.numpy() for w in owned], axis=None), outputs)
