"""What must hold of masks and open lengths, and float32's own paths, beyond the catalogue."""

import numpy as np
import pytest

import dualfit
from dualfit import Dense, DualfitWarning, Input, Model, Sequential, SettingError, layers
from helpers import gap

WORDS = np.random.default_rng(0).integers(1, 9, (12, 4))
READERS = {
    "LSTM": lambda x: layers.LSTM(3)(layers.SimpleRNN(3, return_sequences=True)(x)),
    "both ways": lambda x: layers.GRU(2)(
        layers.Bidirectional(layers.GRU(2, return_sequences=True))(x)
    ),
    "each step": lambda x: layers.GlobalAveragePooling1D()(layers.TimeDistributed(Dense(2))(x)),
    "attention": lambda x: layers.GlobalAveragePooling1D()(
        layers.add([x, layers.MultiHeadAttention(2, 2)(x, x)])
    ),
}


@pytest.mark.parametrize("name", READERS)
def test_padding_changes_nothing(name, on):
    words = Input((None,), dtype="int32")
    vectors = layers.Embedding(9, 3, mask_zero=True)(words)
    bare = Model(words, Dense(1)(READERS[name](vectors)), **on)
    bare.compile(dualfit.SGD(0.05), "mse")
    padded, y = bare.to(), WORDS[:, 0] / 8
    bare.fit(WORDS, y, 4, 2)
    padded.fit(np.pad(WORDS, ((0, 0), (2, 1))), y, 4, 2)
    assert gap(padded, bare) < 1e-12


def test_a_layer_that_ignores_a_mask_says_so():
    with pytest.warns(DualfitWarning, match="ignores the mask"):
        Sequential([Input((4,)), layers.Embedding(9, 3, mask_zero=True), layers.Flatten()])


def test_shapes_that_cannot_fit_are_refused_with_both():
    x = Input((5, 3))
    for call, message in [
        (lambda: layers.LSTM(2)(Input((3,))), r"\(None, 3\)"),
        (lambda: layers.GRU(2)(x, initial_state=Input((4,))), r"\(None, 2\).*\(None, 4\)"),
        (lambda: layers.Bidirectional(layers.GRU(2))(x, Input((2,))), "2 tensors, not 1"),
        (lambda: layers.MultiHeadAttention(1, 2)(x, x, attention_mask=x), r"1, 5, 5.*5, 3"),
        (lambda: layers.MultiHeadAttention(1, 2)(x, x, Input((4, 3))), r"(?=.*5, 3).*4, 3"),
    ]:
        with pytest.raises(SettingError, match=message):
            call()


@pytest.mark.needs("torch", "tensorflow")
@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])
def test_the_backends_fast_paths_agree_in_float32(kind):
    """torch has a kernel for a whole LSTM, and TensorFlow compiles a fit this long with XLA."""
    x = np.random.default_rng(0).normal(size=(40, 6, 2))
    model = Sequential([Input((6, 2)), layers.Bidirectional(kind(4)), Dense(1)], seed=0)
    model.compile(dualfit.SGD(0.01), "mse")
    other = model.to("tensorflow")
    for each in (model, other):
        each.fit(x, x[:, 2, 0], 4, 30)
    assert gap(model, other) < 1e-5


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize(
    "read",
    [
        READERS["LSTM"],
        lambda x: layers.GRU(3)(x, initial_state=layers.GRU(3)(x)),
        READERS["attention"],
    ],
)
def test_to_keras_says_where_keras_would_count_padding(read):
    words = Input((None,), dtype="int32")
    model = Model(words, read(layers.Embedding(9, 3, mask_zero=True)(words)))
    with pytest.warns(DualfitWarning, match="Keras drops the mask"):
        model.to_keras()
