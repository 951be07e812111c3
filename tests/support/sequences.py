"""The cases with sequences. Each is Keras code: `k` is keras or dualfit."""

import numpy as np


def tokens(x, y):
    """Words from 1 to 8, with padding at either end and in the middle."""
    words = (np.abs(x * 5) // 1 % 8 + 1).astype("int32")
    words[::2, -2:] = words[1::3, :1] = words[1::5, 2] = 0
    return words, y


def padded(x, y):
    x = x + 1
    x[::2, -2:] = x[1::3, :1] = 0
    return x, y


def tags(x, y):
    words, _ = tokens(x, y)
    return words, (words + np.roll(words, 1, 1)) % 3


def recurrent_layers(k):
    L = k.layers
    return [
        L.SimpleRNN(3, return_sequences=True, recurrent_regularizer=k.regularizers.L2(0.125)),
        L.LSTM(4, return_sequences=True, go_backwards=True),
        L.GRU(3, return_sequences=True),
        L.LSTM(3, "relu", use_bias=False, return_sequences=True),
        L.GRU(2, "softsign", "hard_sigmoid", reset_after=False),
    ]


def recurrent_dropout(k):
    L, both = k.layers, {"dropout": 0.25, "recurrent_dropout": 0.5, "return_sequences": True}
    return [
        L.SimpleRNN(3, **both),
        L.LSTM(3, **both),
        L.GRU(4, **both),
        L.GRU(3, reset_after=False, **both),
        L.LSTM(2, dropout=0.5),
    ]


def wrappers(k):
    L = k.layers
    return [
        L.Reshape((3, 4, 1)),
        L.TimeDistributed(L.Conv1D(2, 2, activation="tanh")),
        L.TimeDistributed(L.Flatten()),
        L.Bidirectional(L.LSTM(2, return_sequences=True)),
        L.Bidirectional(L.GRU(3), "ave"),
        L.RepeatVector(2),
        L.TimeDistributed(L.Dense(3, "tanh")),
        L.Bidirectional(L.SimpleRNN(2), "sum"),
    ]


def encoder_decoder(k, **settings):
    L, x = k.layers, k.Input((None, 2))
    _, *states = L.Bidirectional(L.LSTM(2, return_state=True))(x)
    start = [L.Concatenate()(states[::2]), L.Concatenate()(states[1::2])]
    steps, h, c = L.LSTM(4, return_sequences=True, return_state=True)(x, initial_state=start)
    steps = L.MaxPooling1D()(L.Conv1D(3, 3, padding="causal")(steps))
    return k.Model(x, L.Dense(2)(L.GRU(4)(steps, initial_state=h + c)), **settings)


def masked_words(k, **settings):
    class Scaled(k.Layer):
        def call(self, x, mask=None):
            return x / k.ops.sum(k.ops.cast(mask, x.dtype), 1)[:, None, None]

        def compute_mask(self, x, mask=None):
            return k.ops.logical_and(mask, k.ops.flip(mask, 1) | (k.ops.sum(x, -1) < 100))

    L, words = k.layers, k.Input((None,), dtype="int32")
    x = L.LayerNormalization()(L.Embedding(9, 3, mask_zero=True)(words))
    x = L.Concatenate()([x, L.Multiply()([x, L.Dense(3, "tanh")(x)])])
    pooled = L.GlobalAveragePooling1D()(Scaled()(x))
    parts = [
        pooled,
        L.LSTM(2)(x),
        L.Bidirectional(L.GRU(2))(x),
        L.SimpleRNN(2, go_backwards=True)(x),
    ]
    return k.Model(words, L.Dense(2)(L.Concatenate()(parts)), **settings)


def masked_values(k):
    L = k.layers
    return [L.Masking(), L.Dense(3, "tanh"), L.BatchNormalization(momentum=0.5), L.GRU(2)]


def tagger(k):
    L = k.layers
    return [L.Embedding(9, 4, mask_zero=True), L.Dense(3, "softmax")]


def untagged(k, **settings):
    x = k.Input((5,))
    return k.Model(x, k.layers.Dense(2, "softmax")(k.layers.Reshape((5, 1))(x)), **settings)


def attention(k, **settings):
    class Positions(k.Layer):
        def __init__(self):
            super().__init__()
            self.supports_masking = True
            self.table = k.layers.Embedding(12, 4)

        def build(self, shape):
            self.table.build(shape[:2])

        def call(self, x):
            return x + self.table(k.ops.arange(0, k.ops.shape(x)[1]))

    L, words = k.layers, k.Input((None,), dtype="int32")
    x = Positions()(L.Embedding(9, 4, mask_zero=True)(words))
    x = L.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    value = L.Dense(3, "tanh")(x)
    layer = L.MultiHeadAttention(3, 4, 2, use_bias=False, output_shape=5)
    x, scores = layer(query=x, value=value, return_attention_scores=True)
    spread = k.ops.mean(k.ops.square(scores), (1, 2, 3))[:, None]
    return k.Model(words, L.Dense(2)(L.GlobalAveragePooling1D()(x)) + spread, **settings)


def attention_over_images(k, **settings):
    L, x = k.layers, k.Input((2, 3, 2))
    every = L.MultiHeadAttention(2, 4, dropout=0.25)(x, x)
    along = L.MultiHeadAttention(1, 4, attention_axes=2)(every, x, key=every)
    return k.Model(x, L.Dense(2)(L.Flatten()(along)), **settings)
