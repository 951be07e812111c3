"""Short float64 runs of random graphs."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dualfit
from dualfit import Model, layers, losses, ops, optimizers
from dualfit.activations import BY_NAME
from dualfit.parity.comparison import side_by_side
from graphs import gate
from helpers import identical, state_of

LAYERS = st.one_of(
    st.builds(
        layers.Dense,
        st.integers(3, 9),
        st.sampled_from(sorted(BY_NAME.keys() - {"glu"})),  # which needs an even width
        st.booleans(),
        kernel_regularizer=st.sampled_from([None, "l1", "l2"]),
    ),
    st.builds(layers.Dropout, st.sampled_from([0.0, 0.1, 0.3])),
    st.builds(layers.BatchNormalization, center=st.booleans(), trainable=st.booleans()),
    st.builds(layers.LayerNormalization),
    st.builds(layers.LeakyReLU),
    st.builds(gate, st.just(dualfit)),
    st.builds(layers.Lambda, st.sampled_from([ops.sin, lambda x: x - ops.mean(x, 0) / 2])),
)
MERGES = st.sampled_from(
    [layers.add, layers.multiply, layers.average, layers.concatenate, lambda xs: xs[0] - xs[1] / 3]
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
def graphs(draw, last):
    """Each step applies a new layer, a layer that was used before, or a merge."""
    inputs = [dualfit.Input((3,)), dualfit.Input((2,), dtype="int32")]
    tensors, used = [inputs[0], layers.Flatten()(layers.Embedding(3, 2)(inputs[1]))], []
    for step in draw(st.lists(st.sampled_from(["new", "new", "shared", "merge"]), max_size=6)):
        x = draw(st.sampled_from(tensors[::-1]))
        fitting = [layer for layer in used if layer.input.shape == x.shape]
        if step == "merge":
            other = draw(st.sampled_from([each for each in tensors if each.shape == x.shape]))
            tensors.append(draw(MERGES)([x, other]))
            continue
        used.append(draw(st.sampled_from(fitting) if step == "shared" and fitting else LAYERS))
        tensors.append(used[-1](x))
    output = layers.Dense(3, last)(layers.concatenate(tensors[-2:]))
    return Model(inputs, output, seed=draw(st.integers(0, 99)), dtype="float64")


@st.composite
def runs(draw):
    loss, last = draw(LOSSES)
    model = draw(graphs(last))
    model.compile(draw(OPTIMIZERS), loss)
    random, rows = np.random.default_rng(model.seed), draw(st.integers(5, 60))
    x = [random.normal(size=(rows, 3)), random.integers(0, 3, (rows, 2))]
    y = random.integers(0, 3, rows)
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
        arguments["validation_data"] = ([own[:4] for own in x], y[:4])
        whole, cut = model.to(backend, device), model.to(backend, device)
        expected = whole.fit(x, y, **arguments).history
        limits = {"block_steps": lambda *_: steps, "block_marks": lambda *_: marks}
        with mock.patch.multiple("dualfit.training.plan", **limits):
            assert cut.fit(x, y, **arguments).history == expected
        assert identical(state_of(cut), state_of(whole))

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
