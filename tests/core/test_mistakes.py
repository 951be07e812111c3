"""Mistakes that beginners make. Each gets the right result, or an error with a cure that works."""

import re

import numpy as np
import pytest
from pytest import approx

import dualfit
from dualfit import (
    SGD,
    Adam,
    DataError,
    Dense,
    DivergenceError,
    DualfitWarning,
    Input,
    Normalization,
    Sequential,
    SettingError,
    losses,
)
from helpers import flat, identical, run_code


def line(on, optimizer="sgd", *front, **dense):
    model = Sequential([*front, Dense(1, **dense)], **on | {"dtype": "float32"})
    model.compile(optimizer, "mse")
    return model


def test_plain_lists(on):
    model = line(on)
    model.fit([0, 1, 2, 3, 4], [2, 5, 8, 11, 14], epochs=3000)
    assert model.predict([10.0]).tolist() == [[approx(32, abs=1e-3)]]


@pytest.mark.parametrize("epochs", [1, 3, 500])
def test_unscaled_input_with_plain_sgd(epochs, on):
    x = np.array([40, 55, 70, 85, 100])
    model = line(on)
    with pytest.raises(
        DivergenceError, match=r"step \d.*Normalization.*under 1.86e-4 are stable but slow"
    ):
        model.fit(x, 2.5 * x + 10, epochs=epochs)
    assert np.abs(flat(model)).max() < 2

    model.compile(SGD(1.86e-4), "mse")
    losses = model.fit(x, 2.5 * x + 10, epochs=1000).history["loss"]
    assert losses[-1] < losses[0] / 100
    scaling = Normalization()
    scaling.adapt(x)
    cured = line(on, "sgd", scaling)
    cured.fit(x, 2.5 * x + 10, epochs=1000)
    assert cured.line() == approx((2.5, 10), abs=1e-2)


def test_a_flat_target_is_a_column(on):
    x, y = [1, 2, 3, 4], np.array([3, 7, 11, 15])
    flat_run, column_run = line(on), line(on)
    flat_run.fit(x, y, epochs=5000)
    column_run.fit(x, y[:, None], epochs=5000)
    assert identical(flat_run, column_run)
    assert flat_run.line() == approx((4, -1), abs=1e-3)


@pytest.mark.needs("pandas")
def test_booleans_among_numbers(on):
    import pandas as pd

    x = pd.DataFrame(
        {"size": [1.5, 2, 3.5, 4, 5, 6.5], "flag": [True, False] * 3, "n": [1, 3, 2, 1, 4, 2]}
    )
    y, model = [8, 2, 11, 8, 12, 12], line(on, SGD(0.02, 0.9))
    with pytest.raises(DataError, match=r"Column 'city'.*DenseRegressor"):
        model.fit(x.assign(city="Bern"), y)
    model.fit(x, y, epochs=2000)
    assert flat(model) == approx([2, 5, -1, 1], abs=1e-3)


def test_a_missing_value(on):
    model = line(on)
    with pytest.raises(DataError, match=r"NaN.*row 2, column 0"):
        model.fit([1, 2, np.nan, 4, 5], [1, 2, 3, 4, 5])
    assert not model.built


@pytest.mark.parametrize(
    ("convention", "expected"), [("keras", 3.874259e-4), ("torch", 9.950249e-4)]
)
def test_adams_epsilon(convention, expected, on):
    model = line(on, Adam(convention=convention), use_bias=False, kernel_initializer="zeros")
    model.fit([0.001], [0.001])
    assert model.weights[0].item() == approx(expected, rel=1e-6)


def test_start_weights():
    kernel, bias = Sequential([Input((300,)), Dense(100)]).get_weights()
    assert 0.12 < np.abs(kernel).max() <= 0.122475
    assert kernel.std() == approx(0.0707, rel=0.02)
    assert not bias.any()


def test_softmax_twice(on):
    model = Sequential([Input((1,)), Dense(3, "softmax", use_bias=False)], **on)
    model.set_weights([[[3, 1, -1]]])
    model.compile("sgd", "sparse_categorical_crossentropy")
    assert model.evaluate([1], [0]) == approx(0.142932, abs=1e-6)
    model.compile("sgd", losses.SparseCategoricalCrossentropy(from_logits=True))
    with pytest.warns(DualfitWarning, match="the loss is the same either way"):
        assert model.fit([1], [0]).history["loss"] == [approx(0.142932, abs=1e-6)]
    model.add(dualfit.Softmax())
    with pytest.warns(DualfitWarning, match="softmax straight after softmax"):
        model.fit([1], [0])


def test_softmax_never(on):
    model = Sequential([Input((1,)), Dense(2, use_bias=False)], **on)
    model.set_weights([[[3, 1]]])
    model.compile("sgd", "categorical_crossentropy")
    with pytest.warns(DualfitWarning, match=r"activation='softmax'.*from_logits=True"):
        assert model.fit([1], [[1, 0]]).history["loss"] == [approx(-np.log(3 / 4))]


def test_softmax_on_one_unit():
    with pytest.raises(SettingError, match=r"always gives 1.*sigmoid"):
        Dense(1, "softmax")
    with pytest.raises(SettingError, match=r"always gives 1.*sigmoid"):
        Sequential([Input((2,)), Dense(1), dualfit.Softmax()])


def test_a_square_kernel(on):
    model = Sequential([Input((2,)), Dense(2)], **on)
    model.set_weights([[[1, -2], [3, 0.5]], [0.5, -1]])
    assert model.predict([[2, 1]]).tolist() == [[5.5, -4.5]]


def classifier(on, loss="sparse_categorical_crossentropy"):
    model = Sequential([Dense(3, "softmax")], **on)
    model.compile("sgd", loss)
    return model


def test_sorted_rows(on):
    x, y, model = np.arange(10) / 10, [0, 0, 0, 0, 1, 1, 1, 1, 2, 2], classifier(on)
    with pytest.warns(DualfitWarning, match="class 2 .* never trained on") as caught:
        history = model.fit(x, y, validation_split=0.2)
    assert caught[0].filename == __file__
    assert history.history["val_loss"] == [approx(model.evaluate(x[8:], y[8:]))]


@pytest.mark.parametrize(
    ("labels", "named"), [([1, 2, 3], "3"), ([-1, 0, 1], "-1"), ([0, 0.5, 1], "0.5")]
)
def test_labels_out_of_range(labels, named, on):
    with pytest.raises(DataError, match=f"label {re.escape(named)} .* from 0 to 2"):
        classifier(on).fit([1, 2, 3], labels)
    with pytest.raises(DataError, match="validation y holds the label"):
        classifier(on).fit([1], [0], validation_data=([1, 2, 3], labels))


def test_labels_for_one_hot_and_the_reverse(on):
    with pytest.raises(DataError, match=r"sparse_categorical_crossentropy.*to_categorical"):
        classifier(on, "categorical_crossentropy").fit([1, 2, 3], [0, 1, 2])
    with pytest.raises(DataError, match="use 'categorical_crossentropy'"):
        classifier(on).fit([1, 2, 3], np.eye(3))
    with pytest.warns(DualfitWarning, match=r"sums to 2.*binary_crossentropy"):
        classifier(on, "categorical_crossentropy").fit([1], [[1, 1, 0]])


def test_accuracy_of_a_regression(on):
    model = Sequential([Dense(1)], **on)
    model.compile("sgd", "mse", metrics=["accuracy"])
    with pytest.warns(DualfitWarning, match=r"'mae'.*R²"):
        model.fit([1, 2, 3, 4], [2.5, 4, 5.5, 7])
    assert "accuracy" in model.fit([1, 2, 3, 4], [0, 0, 1, 1]).history


def test_accuracy_of_logits_is_taken_at_zero(on):
    model = Sequential([Input((1,)), Dense(1, kernel_initializer="ones")], **on)
    model.compile(
        "sgd", losses.BinaryCrossentropy(True), metrics=["accuracy", "precision", "recall", "auc"]
    )
    assert model.evaluate([-0.2, 0.2, 3], [0, 1, 1])[1:] == [1, 1, 1, 1]


@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh", "softplus", "elu"])
def test_an_output_that_cannot_reach_the_targets(activation, on):
    with pytest.warns(DualfitWarning, match=f"{activation}.*from -5 to 4"):
        line(on, activation=activation).fit([1, 2, 3, 4], [-5, -2, 1, 4])


def test_the_same_seed(backend, device, capsys):
    code = f"""if True:
        from dualfit import Dense
        from dualfit import Sequential
        layers = [Dense(4, "tanh"), Dense(1)]
        model = Sequential(layers, seed=7, backend={backend!r}, device={device!r})
        model.compile("adam", "mse")
        model.fit(range(9), range(9), batch_size=2, epochs=5)
        print([weight.tobytes() for weight in model.get_weights()])
    """
    exec(code), exec(code), exec(code.replace("seed=7", "seed=8"))
    first, second, other = capsys.readouterr().out.splitlines()
    assert first == second == run_code(code).strip() != other
