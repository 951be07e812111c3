"""Trains every case with stock `keras.Model.fit`, in float64, and pickles what came of it.

It runs as a process of its own, since Keras's float type is global.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from cases import BATCH, CASES, EPOCHS, ROWS, steps_of, stop_early

keras.config.set_floatx("float64")
keras.config.set_dtype_policy("float64")


def feed_masks(layer, masks):
    """Make a Dropout layer use the given masks in turn."""
    table = tf.constant(np.stack([np.pad(m, ((0, BATCH - len(m)), (0, 0))) for m in masks]))
    step = tf.Variable(-1)
    layer.call = lambda x, training=False: (
        x * table[step.assign_add(1), : tf.shape(x)[0]] if training else x
    )


def train(case):
    x, y = case.data()
    ours, model = case.model(dtype="float64", seed=0), case.model(keras)
    model.set_weights(ours.get_weights())
    steps = list(steps_of(ours, x, y, **case.arguments))
    for number, layer in enumerate(d for d in model.layers if isinstance(d, keras.layers.Dropout)):
        feed_masks(layer, [masks[number] for _, masks in steps])
    history, orders = {}, np.concatenate([rows for rows, _ in steps]).reshape(EPOCHS, ROWS)
    for order in orders:
        arguments = case.arguments | {"epochs": 1, "shuffle": False}
        if "sample_weight" in arguments:
            arguments["sample_weight"] = arguments["sample_weight"][order]
        for name, (value,) in model.fit(x[order], y[order], **arguments).history.items():
            history.setdefault(name, []).append(value)
    weights = case.fit.get("sample_weight")
    scores = model.evaluate(x, y, BATCH, verbose=0, sample_weight=weights, return_dict=True)
    return {
        "weights": model.get_weights(),
        "history": history,
        "scores": scores,
        "outputs": model(x).numpy(),
    }


if __name__ == "__main__":
    results = {name: train(case) for name, case in CASES.items()}
    Path(sys.argv[1]).write_bytes(pickle.dumps(results | {"steered": stop_early(keras)}))
