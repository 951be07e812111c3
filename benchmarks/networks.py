"""Networks for images and sequences, in the words that Keras and dualfit share."""

import numpy as np

BATCH, STEPS, EPOCHS = 32, 64, 8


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
