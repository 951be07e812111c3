"""How long a step takes for images and sequences, and with data that comes in batches."""

import warnings

import keras
import numpy as np
import tensorflow as tf
import torch

import dualfit
from timing import figure, heading, race, row, versus

BATCH, STEPS, EPOCHS = 32, 64, 5
BACKENDS = {"dualfit, torch": "torch", "dualfit, TensorFlow": "tensorflow"}


def images(layers, x):
    x = layers.MaxPooling2D()(layers.Conv2D(32, 3, activation="relu")(x))
    return layers.Flatten()(layers.MaxPooling2D()(layers.Conv2D(64, 3, activation="relu")(x)))


def text(layers, x):
    return layers.Bidirectional(layers.LSTM(32))(layers.Embedding(1000, 32, mask_zero=True)(x))


def attention(layers, x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 16)(x, x))
    return layers.GlobalAveragePooling1D()(x)


def dense(layers, x):
    return layers.Dense(64, "relu")(layers.Dense(64, "relu")(x))


NETWORKS = {
    "two convolutions, 28 x 28": ((28, 28, 1), images),
    "LSTM of 32, 20 steps of 3": ((20, 3), lambda layers, x: layers.LSTM(32)(x)),
    "GRU of 32, 20 steps of 3": ((20, 3), lambda layers, x: layers.GRU(32)(x)),
    "masked LSTM both ways, 100 words": ((100,), text),
    "attention, 50 steps of 32": ((50, 32), attention),
}


def compiled(k, shape, network, hints=None, **settings):
    x = k.Input(shape)
    model = k.Model(x, k.layers.Dense(1)(network(k.layers, x)), **settings)
    model.compile("adam", "mse", **hints or {})
    return model


def data_for(shape, network):
    random, rows = np.random.default_rng(0), BATCH * STEPS
    x = (
        random.integers(0, 1000, (rows, *shape))
        if network is text
        else random.random((rows, *shape))
    )
    return x.astype("float32"), random.random(rows).astype("float32")


def report(label, fits):
    """Print a row, from a function for each of Keras's ways and then for each backend."""
    times = {name: value / (STEPS * EPOCHS) * 1e6 for name, value in race(fits, 3).items()}
    best = min(value for name, value in times.items() if name not in BACKENDS)
    row([label, figure(best), *(versus(times[name], best) for name in BACKENDS)])


def fit(model, *data, **arguments):
    return lambda: model.fit(*data, epochs=EPOCHS, verbose=0, **arguments)


def layers() -> None:
    warnings.filterwarnings("ignore", ".*destroy the mask")  # Keras says so of its own LSTM
    heading("Microseconds a step (times Keras at its best)", ["network", "Keras", *BACKENDS])
    for label, (shape, network) in NETWORKS.items():
        x, y = data_for(shape, network)
        cached = tf.data.Dataset.from_tensor_slices((x, y)).batch(BATCH).cache()
        fits = {}
        for xla in (False, True):
            hints = {"jit_compile": xla, "steps_per_execution": STEPS}
            fits[xla] = fit(compiled(keras, shape, network, hints), cached, shuffle=False)
        for name, backend in BACKENDS.items():
            fits[name] = fit(compiled(dualfit, shape, network, backend=backend), x, y, BATCH)
        report(label, fits)


class Slices(keras.utils.PyDataset):
    def __init__(self, x, y):
        super().__init__()
        self.x, self.y = x, y

    def __len__(self):
        return STEPS

    def __getitem__(self, place):
        rows = slice(place * BATCH, (place + 1) * BATCH)
        return self.x[rows], self.y[rows]


def batches() -> None:
    heading("Microseconds a step (times Keras at its best)", ["source", "Keras", *BACKENDS])
    x, y = data_for((16,), dense)
    tensors = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
    cached = tf.data.Dataset.from_tensor_slices((x, y)).batch(BATCH).cache()
    sources = {
        "tf.data": cached,
        "DataLoader": torch.utils.data.DataLoader(tensors, BATCH),
        "PyDataset": Slices(x, y),
        "tf.data, and a hook for batches": cached,
    }
    for label, source in sources.items():
        fits = {}
        for name, k in {"Keras": keras, **dict.fromkeys(BACKENDS, dualfit)}.items():
            hook = k.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None)
            hooks = [hook] if "hook" in label else []
            hints = {"jit_compile": True, "steps_per_execution": 1 if hooks else STEPS}
            settings = {"backend": BACKENDS[name]} if k is dualfit else {}
            model = compiled(k, (16,), dense, hints, **settings)
            fits[name] = fit(model, source, shuffle=False, callbacks=hooks)
        report(label, fits)
