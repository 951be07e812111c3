"""Trains every case with stock `keras.Model.fit`, in float64, and pickles what came of it.

It runs as a process of its own, since Keras's float type is global.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from cases import BATCH, CASES, EPOCHS, ROWS, steps_of, stop_early, take
from dualfit.graph.trees import leaves

keras.config.set_floatx("float64")
keras.config.set_dtype_policy("float64")


def in_turn(noises):
    """Return a function that gives the next step's noise, for some number of rows."""
    table = tf.constant(np.stack([np.resize(own, (BATCH, *own.shape[1:])) for own in noises]))
    step = tf.Variable(-1)
    return lambda rows: table[step.assign_add(1), :rows]


def with_noise(layer):
    """Return how a layer combines its input with standard noise, if it draws any."""
    if isinstance(layer, keras.layers.GaussianNoise):
        return lambda x, noise: x + layer.stddev * noise
    if isinstance(layer, keras.layers.GaussianDropout):
        return lambda x, noise: x * (1 + (layer.rate / (1 - layer.rate)) ** 0.5 * noise)
    return tf.multiply if "Dropout" in type(layer).__name__ else None


def feed_cell(cell, feeds):
    """Make a recurrent cell take dualfit's masks, of which each gate may have its own."""
    by_rate = {
        rate: feeds.pop(0) for rate in ("dropout", "recurrent_dropout") if getattr(cell, rate)
    }
    count = getattr(cell, "dropout_mask_count", None)

    def create(x, rate):
        own = by_rate["dropout" if rate == cell.dropout else "recurrent_dropout"](tf.shape(x)[0])
        return tf.unstack(own, count, 1) if count else own[:, 0]

    cell._create_dropout_mask = create


def feed_noise(model, steps):
    """Make the model's layers of noise, or else keras.random.normal, use dualfit's noise."""
    feeds = [in_turn(noises) for noises in zip(*(noises for _, noises in steps), strict=True)]
    for layer in model.layers:
        if isinstance(layer, keras.layers.RNN):
            feed_cell(layer.cell, feeds)
        layer = getattr(layer, "_dropout_layer", layer) if getattr(layer, "dropout", 0) else layer
        if noisy := with_noise(layer):
            feed = feeds.pop(0)
            layer.call = lambda x, training=False, feed=feed, noisy=noisy: (
                noisy(x, feed(tf.shape(x)[0])) if training else x
            )
    keras.random.normal = lambda shape: feeds[0](shape[0])


def as_on_other_backends(model):
    """Undo the two things that Keras does on TensorFlow alone: see docs/keras.md."""
    model.run_eagerly = isinstance(model.loss, list | dict)
    apply = model.optimizer.apply
    model.optimizer.apply = lambda found, weights: apply(
        [*map(tf.convert_to_tensor, found)], weights
    )


def train(case):
    x, y = case.data()
    ours, model = case.model(dtype="float64", seed=0), case.model(keras)
    model.set_weights(ours.get_weights())
    steps = list(steps_of(ours, x, y, **case.arguments))
    feed_noise(model, steps)
    as_on_other_backends(model)
    history, orders = {}, np.concatenate([rows for rows, _ in steps]).reshape(EPOCHS, ROWS)
    for order in orders:
        arguments = case.arguments | {"epochs": 1, "shuffle": False}
        if "sample_weight" in arguments:
            arguments["sample_weight"] = arguments["sample_weight"][order]
        for name, (value,) in model.fit(*take((x, y), order), **arguments).history.items():
            history.setdefault(name, []).append(value)
    for layer in model.layers:  # a cell draws its masks even when it will not use them
        vars(getattr(layer, "cell", layer)).pop("_create_dropout_mask", None)
    weights = case.fit.get("sample_weight")
    scores = model.evaluate(x, y, BATCH, verbose=0, sample_weight=weights, return_dict=True)
    return {
        "weights": model.get_weights(),
        "history": history,
        "scores": scores,
        "listed": model.evaluate(x, y, BATCH, verbose=0, sample_weight=weights),
        "outputs": [values.numpy() for values in leaves(model(x))],
    }


if __name__ == "__main__":
    results = {name: train(CASES[name]) for name in sys.argv[2:]}
    Path(sys.argv[1]).write_bytes(pickle.dumps(results | {"steered": stop_early(keras)}))
