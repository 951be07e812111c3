"""Short float64 runs of random models."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dualfit
from dualfit import Sequential, layers, losses, optimizers
from dualfit.layers.base import ACTIVATIONS
from dualfit.parity.comparison import side_by_side
from helpers import identical

LAYERS = st.one_of(
    st.builds(
        layers.Dense,
        st.integers(3, 9),
        st.sampled_from(ACTIVATIONS),
        st.booleans(),
        kernel_regularizer=st.sampled_from([None, "l1", "l2"]),
    ),
    st.builds(layers.Dropout, st.sampled_from([0.0, 0.1, 0.3])),
    st.builds(layers.BatchNormalization, center=st.booleans(), trainable=st.booleans()),
    st.builds(layers.LayerNormalization),
    st.builds(layers.LeakyReLU),
)
SHARED = {
    "weight_decay": st.sampled_from([None, 0.1]),
    "clipnorm": st.sampled_from([None, 0.5]),
    "convention": st.sampled_from(["keras", "torch"]),
}
RATES = st.sampled_from([0.003, optimizers.schedules.CosineDecay(0.003, 9)])
# A weight with no true gradient moves by rounding / epsilon; this epsilon keeps the run stable.
EPSILON = st.just(1e-4)
OPTIMIZERS = st.one_of(
    st.builds(optimizers.SGD, RATES, st.sampled_from([0.0, 0.9]), st.booleans(), **SHARED),
    st.builds(optimizers.Adam, RATES, epsilon=EPSILON, amsgrad=st.booleans(), **SHARED),
    st.builds(optimizers.AdamW, RATES, epsilon=EPSILON, **SHARED),
    st.builds(optimizers.RMSprop, RATES, epsilon=EPSILON, centered=st.booleans(), **SHARED),
)
LOSSES = st.sampled_from(
    [
        ("mse", None),
        ("mae", None),
        ("huber", None),
        ("binary_crossentropy", "sigmoid"),
        ("categorical_crossentropy", "softmax"),
        (losses.SparseCategoricalCrossentropy(from_logits=True), None),
    ]
)


@st.composite
def runs(draw):
    loss, last = draw(LOSSES)
    body = draw(st.lists(LAYERS, max_size=4))
    model = Sequential(
        [dualfit.Input((3,)), *body, layers.Dense(3, last)],
        seed=draw(st.integers(0, 99)),
        dtype="float64",
    )
    model.compile(draw(OPTIMIZERS), loss)
    random = np.random.default_rng(model.seed)
    x = random.normal(size=(draw(st.integers(5, 60)), 3))
    y = random.integers(0, 3, len(x))
    arguments = {
        "batch_size": draw(st.integers(1, 24)),
        "epochs": 3,
        "shuffle": draw(st.booleans()),
    }
    return (
        model,
        x,
        y if isinstance(loss, losses.Loss) else np.eye(3)[y],
        arguments | {"validation_data": None},
    )


def examples(backend):
    return settings(max_examples=60 if backend == "torch" else 15)  # each traces a new graph


@pytest.mark.needs("torch", "tensorflow")
@settings(max_examples=30)
@given(runs())
def test_the_backends_agree(run):
    model, x, y, arguments = run
    result = side_by_side([model.to("torch"), model.to("tensorflow")], x, y, **arguments)
    assert result.agree, result


def test_cutting_blocks_elsewhere_changes_no_bit(backend, device):
    @examples(backend)
    @given(runs(), st.integers(1, 40), st.integers(1, 3))
    def check(run, steps, marks):
        model, x, y, arguments = run
        arguments["validation_data"] = (x[:4], y[:4])
        whole, cut = model.to(backend, device), model.to(backend, device)
        expected = whole.fit(x, y, **arguments).history
        limits = {"block_steps": lambda *_: steps, "block_marks": lambda *_: marks}
        with mock.patch.multiple("dualfit.training.plan", **limits):
            assert cut.fit(x, y, **arguments).history == expected
        assert identical(cut.state.values, whole.state.values)

    check()


def test_saving_and_loading_changes_no_bit(backend, device):
    @examples(backend)
    @given(runs())
    def check(run):
        model, x, y, arguments = run
        model = model.to(backend, device)
        model.fit(x, y, **arguments)
        model.save("model.dualfit")
        loaded = dualfit.load("model.dualfit", backend).to(device=device)
        assert loaded.fit(x, y, **arguments).history == model.fit(x, y, **arguments).history
        assert identical(loaded, model)
        assert identical(loaded.predict(x), model.predict(x))

    check()
