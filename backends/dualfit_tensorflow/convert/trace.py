"""Tracing a stock Keras run, step by step."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from dualfit import regularizers
from dualfit.porting.blueprint import Batches, Blueprint, StockStep
from dualfit.porting.chain import parameters_of
from dualfit_tensorflow.calls import NAMES, optimizer_call
from dualfit_tensorflow.convert.build import load_slots, make_twin
from dualfit_tensorflow.convert.objective import loss_weight


def trace(blueprint: Blueprint, batches: Batches) -> Iterator[StockStep]:
    """Train a float64 copy of a chain, without dropout, and yield each step.

    The step is Keras's own, but spelled out, as `fit` would round it through float32.
    """
    blueprint = dataclasses.replace(blueprint, dtype="float64")
    twin, chain, described = make_twin(blueprint), blueprint.chain, blueprint.optimizer
    assert chain and described
    model, shape = twin.model, blueprint.inputs.tree.shape[1:]
    rate = tf.Variable(0, dtype="float64")
    optimizer = optimizer_call(described, "float64", learning_rate=lambda: rate).make(NAMES)
    load_slots(twin, optimizer, blueprint)
    owned = {ours: twin.weights[ours] for layer in chain for ours in parameters_of(layer)}

    for step, (x, y) in enumerate(batches, blueprint.step):
        schedule = described.learning_rate
        rate.assign(np.float64(schedule(step) if callable(schedule) else schedule))
        outputs = []
        with tf.GradientTape() as tape:
            values = tf.constant(x.reshape(-1, *shape), "float64")
            for layer in chain:
                if not getattr(layer, "is_random", False):
                    values = twin.layers[layer](values, training=True)
                outputs += [values.numpy()] if parameters_of(layer) else []
            targets = tf.constant(y.reshape(len(y), -1), "float64")
            value = loss_weight(blueprint.heads[0]) * model.loss(targets, values)
            for ours, theirs in owned.items():
                l1, l2 = regularizers.factors(ours.regularizer if ours.trainable else None) or (
                    0,
                    0,
                )
                value += tf.reduce_sum(l1 * tf.abs(theirs.value) + l2 * tf.square(theirs.value))
        optimizer.apply(tape.gradient(value, model.trainable_variables), model.trainable_variables)
        weights = np.concatenate([theirs.numpy() for theirs in owned.values()], axis=None)
        yield StockStep(float(value), weights, outputs)
