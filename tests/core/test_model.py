"""Building a model, and getting things in and out of it."""

import copy
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import dualfit
from dualfit import (
    Adam,
    BackendError,
    DataError,
    Dense,
    Dropout,
    Input,
    Normalization,
    Sequential,
    SettingError,
    initializers,
)
from dualfit.parity.comparison import side_by_side
from dualfit.trainer import trainer_class
from helpers import gap, identical, regression, small_model


def test_descriptions_print_as_they_were_written():
    assert repr(Dense(8, activation="relu")) == "Dense(8, activation='relu')"
    assert repr(Adam(0.1, convention="torch")) == "Adam(learning_rate=0.1, convention='torch')"
    assert repr(dualfit.Line(1.797949, 31.95253)) == "Line(slope=1.79795, intercept=31.9525)"


@pytest.mark.parametrize(
    "first", [[Input((3,)), Dense(2)], [Dense(2, input_shape=[3])], [Dense(2, input_dim=3)]]
)
def test_the_width_comes_from_the_first_layer_or_the_first_data(first):
    declared, late = Sequential(seed=1), Sequential([Dense(2), Dense(1)], seed=1, backend="numpy")
    for layer in (*first, Dense(1)):
        declared.add(layer)
    assert late.get_weights() == []
    late.predict(np.ones((1, 3)))
    assert identical(declared, late)
    assert (declared.input_shape, declared.output_shape, declared.count_params()) == (
        (None, 3),
        (None, 1),
        11,
    )
    assert [layer.name for layer in declared.layers] == ["dense", "dense_1"]


def test_a_drawn_seed_is_kept_and_can_be_made_repeatable(monkeypatch):
    model = Sequential([Input((3,)), Dense(2)])
    assert identical(model, Sequential([Input((3,)), Dense(2)], seed=model.seed))
    monkeypatch.setattr("dualfit.graph.randomness._seeds", None)
    seeds = []
    for _ in range(2):
        dualfit.utils.set_random_seed(3)
        seeds.append([Sequential().seed, Sequential().seed])
    assert seeds[0] == seeds[1]
    assert seeds[0][0] != seeds[0][1]


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize(
    "kind", [k for k in initializers.Initializer.members() if "seed" in k.setting_fields]
)
def test_initializers_draw_as_keras_does(kind):
    import keras

    ours = Sequential([Input((300,)), Dense(200, kernel_initializer=kind())], seed=0).weights[0]
    theirs = getattr(keras.initializers, kind.__name__)(seed=0)((300, 200)).numpy()
    levels = [0.001, 0.02, 0.2, 0.5, 0.8, 0.98, 0.999]
    assert_allclose(
        np.quantile(ours, levels), np.quantile(theirs, levels), atol=0.12 * theirs.std()
    )


def test_an_initializer_with_its_own_seed_ignores_the_models():
    start = initializers.HeNormal(seed=5)
    assert identical(
        *(Sequential([Input((3,)), Dense(2, kernel_initializer=start)], seed=n) for n in (0, 1))
    )


def test_the_backend_is_the_argument_then_set_backend_then_the_environment(monkeypatch):
    monkeypatch.setattr("dualfit.trainer._chosen", None)
    assert Sequential().backend == "torch"
    monkeypatch.setenv("DUALFIT_BACKEND", "TensorFlow")
    assert Sequential().backend == "tensorflow"
    dualfit.set_backend("numpy")
    assert (Sequential().backend, Sequential(backend="torch").backend) == ("numpy", "torch")
    dualfit.set_backend(None)
    monkeypatch.setenv("DUALFIT_BACKEND", "pytorch")
    with pytest.raises(BackendError, match=r"DUALFIT_BACKEND.*Choose from 'torch'"):
        Sequential()


def test_a_gpu_that_is_absent_is_an_error_and_auto_takes_one_that_is_there(backend):
    found = trainer_class(backend).devices()
    with pytest.raises(BackendError, match="finds only cpu"):
        Sequential(backend=backend, device=f"gpu:{len(found) - 1}")
    assert Sequential([Input((400,)), Dense(400)], backend=backend).device == found[:2][-1]


def test_a_second_fit_carries_on_even_elsewhere(on):
    x, y = regression()
    whole, halves = small_model(**on), small_model(**on | {"backend": "numpy", "device": "cpu"})
    expected = whole.fit(x, y, 8, 10).history["loss"]
    first = halves.fit(x, y, 8, 5).history["loss"]
    before, moved = halves.get_weights(), halves.to(on["backend"], on["device"])
    assert first + moved.fit(x, y, 8, 5).history["loss"] == approx(expected, rel=1e-10)
    assert gap(moved, whole) < 1e-10
    assert identical(halves, before)


def test_train_on_batch_is_one_step(on):
    x, y = regression()
    stepped, fitted = small_model(metrics=["mae"], **on), small_model(metrics=["mae"], **on)
    history = fitted.fit(x, y, len(x), 3).history
    found = [stepped.train_on_batch(x, y) for _ in range(3)]
    assert_allclose(found, np.transpose([history["loss"], history["mae"]]))
    assert identical(stepped, fitted)
    assert (stepped.history, stepped.metrics_names) == (None, ["loss", "mae"])


def test_weights_that_go_in_or_come_out_are_copies(on):
    model, x = small_model(**on), regression()[0]
    weights, before = model.get_weights(), model.predict(x)
    model.set_weights(weights)
    for weight in (*weights, *model.get_weights(), model.predict(x)):
        weight[...] = 0
    assert_array_equal(model(x), before)
    with pytest.raises(ValueError, match="read-only"):
        model.layers[0].kernel[0, 0] = 1
    model.layers[1].set_weights([np.zeros((6, 1)), [7]])
    assert (model.predict(x) == 7).all()


def test_a_copied_layer_is_left_alone_but_a_nested_model_learns(on):
    x, y = regression()
    first = small_model(**on)
    second = Sequential([Input((3,)), *copy.deepcopy(first.layers)], **on)
    assert identical(first, second)
    before, encoder = first.get_weights(), Sequential([Dense(2, "tanh")], **on)
    outer = Sequential([encoder, Dense(1)], **on)
    for model in (second, outer):
        model.compile(Adam(0.05), "mse")
        model.fit(x, y, epochs=3)
    assert identical(first, before)
    kernel, bias = outer.get_weights()[:2]
    assert_allclose(encoder.predict(x), np.tanh(x @ kernel + bias))
    encoder.trainable = False  # its momentum must not carry it on either
    outer.fit(x, y)
    assert identical(encoder, [kernel, bias])
    encoder.trainable = True
    outer.fit(x, y)
    assert not identical(encoder, [kernel, bias])


def test_line_sees_through_everything_that_is_straight(on):
    x, y = regression()
    scaling = Normalization()
    scaling.adapt(x * 3 + 2)
    layers = [
        scaling,
        Dense(4),
        dualfit.BatchNormalization(),
        Dropout(0.2),
        Normalization(None, 1, 4),
        Dense(2),
    ]
    model = Sequential(layers, **on)
    model.compile("adam", "mse")
    model.fit(x, np.column_stack([y, -y]), epochs=3)
    slope, intercept = model.line()
    assert_allclose(x @ slope + intercept, model.predict(x), atol=1e-12)
    with pytest.raises(SettingError, match="because of its tanh"):
        small_model().line()


def test_timestamps_keep_their_digits_behind_normalization(backend):
    x = 1.7e9 + np.arange(40.0)
    plain = Sequential([Dense(1)], backend=backend)
    plain.compile("sgd", "mse")
    with pytest.raises(DataError, match=r"flatten column 0.*Normalization"):
        plain.fit(x, np.arange(40))
    scaling = Normalization()
    model = Sequential([scaling, Dense(1)], backend=backend)
    model.compile(dualfit.SGD(0.2), "mse")
    with pytest.raises(SettingError, match="adapt"):
        model.fit(x, np.arange(40))
    scaling.adapt(x)
    model.fit(x, np.arange(40), epochs=50)
    assert model.predict([1.7e9 + 12.5]).item() == approx(12.5, abs=1e-3)


def test_adapt_is_exact_across_windows_and_leaves_a_constant_unscaled(monkeypatch):
    monkeypatch.setattr("dualfit.data.arrays.WINDOW", 14)
    x, scaling = np.column_stack([regression()[1] + 1e8, np.full(50, 0.1)]), Normalization()
    scaling.adapt(x)
    assert_allclose(scaling.get_weights()[:2], [x.mean(0), [x[:, 0].var(), 0]], rtol=1e-12)
    assert Sequential([scaling], backend="numpy").predict([[1e8, 2.1]])[0, 1] == approx(2)


@pytest.mark.needs("pandas")
def test_columns_are_matched_by_name_after_a_fit_on_a_frame(on):
    import pandas as pd

    x, _ = regression()
    frame, model = pd.DataFrame(x, columns=list("abc")), Sequential([Dense(2)], **on)
    model.compile("sgd", "mse")
    shuffled = frame[["c", "a", "b"]].assign(note="text")
    history = model.fit(frame, frame[["a", "b"]], validation_data=(shuffled, frame[["b", "a"]]))
    assert history.history["val_loss"] == [approx(model.evaluate(x, x[:, :2]))]
    model.save("model")
    assert_allclose(dualfit.load("model", on["backend"]).predict(shuffled), model.predict(x))
    with pytest.raises(DataError, match="lacks the column 'b'"):
        model.predict(frame.rename(columns={"b": "B"}))
    with pytest.raises(DataError, match="row 4, column 'c'"):
        model.predict(frame.astype("Float64").mask(frame == x[4, 2]))


@pytest.mark.needs("torch", "tensorflow")
def test_every_kind_of_array_goes_in(on):
    import tensorflow as tf
    import torch

    model, x = small_model(**on), regression()[0].round(1).astype("float32")
    frozen = x.astype(float)
    frozen.flags.writeable = False
    forms = [
        x.tolist(),
        tuple(map(tuple, x)),
        np.asfortranarray(x),
        x.astype(">f8"),
        x.astype(object),
        frozen,
    ]
    forms += [
        torch.tensor(x, requires_grad=True),
        tf.constant(x),
        tf.Variable(x),
        x[::-1].copy()[::-1],
    ]
    for form in forms:
        assert_array_equal(model.predict(form), model.predict(x))


@pytest.mark.parametrize("rows", [1, 5, 97, 70_000])
def test_predict_gives_every_row_its_own_output(rows, on):
    model, x = small_model(**on), regression(rows)[0]
    a, b, c, d = model.get_weights()
    assert_allclose(model.predict(x), np.tanh(x @ a + b) @ c + d, atol=1e-12)


def test_large_float32_products_are_right(on):
    """These take another library's kernels on some processors."""
    x, y = regression(600, 70)
    model = Sequential(
        [Dense(200, "tanh"), Dense(260, "tanh"), Dense(1)], **on | {"dtype": "float32"}
    )
    model.compile("sgd", "mse")
    result = side_by_side([model.to(), model.to("numpy", "cpu")], x, y, batch_size=600, epochs=3)
    assert result.agree, result
    assert gap(*([m.predict(x)] for m in result.models)) < 1e-5


def test_a_config_is_json_and_rebuilds_the_untrained_model():
    inner = Sequential(
        [Dense(2, kernel_regularizer="l2", kernel_initializer=initializers.Constant([1, 2]))],
        name="inner",
    )
    model = Sequential([Input((3,)), inner, Dropout(0.5), Dense(1, name="out")], seed=4)
    again = Sequential.from_config(json.loads(json.dumps(model.get_config())))
    assert again.get_config() == model.get_config()
    assert identical(again, model)
    assert again.get_layer("out") is again.get_layer(index=-1)


def test_to_categorical():
    assert dualfit.utils.to_categorical([[2], [0]]).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert dualfit.utils.to_categorical(1, 3).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("from dualfit.layers import ConvLSTM2D", r"to_keras\(\) or model.to_torch\(\)"),
        ("dualfit.layers.LSTM(2, stateful=True)", "initial_state"),
        ("class Mine(dualfit.Adam): pass", "Your own code can be a layer"),
        ("class Mine(dualfit.Model): train_step = None", "add_loss"),
        ("dualfit.ops.while_loop", "Python loop"),
        ("dualfit.Sequential(dtype='mixed_float16')", "mixed precision"),
        ("from dualfit import applications", "no pretrained weights"),
        ("dualfit.data.Dataset", "fit takes it as it is"),
    ],
)
def test_what_is_left_out_says_what_to_do_instead(code, advice):
    with pytest.raises(dualfit.DualfitError, match=advice):
        exec(code)


def test_a_nested_model_is_shared_by_all_that_hold_it():
    x, y = regression()
    encoder = Sequential([Input((3,)), Dense(2, "tanh")], backend="numpy")
    first, second = (Sequential([encoder, Dense(1)], backend="numpy") for _ in range(2))
    first.compile("sgd", "mse")
    first.fit(x, y)
    assert identical(second.weights[:2], first.weights[:2])
    encoder.trainable = False
    assert [weight.shape for weight in second.trainable_weights] == [(2, 1), (1,)]
    assert first.test_on_batch(x, y) == approx(np.mean((first.predict_on_batch(x)[:, 0] - y) ** 2))
    first.save("model")
    assert dualfit.models.load_model("model", compile=False).optimizer is None


@pytest.mark.needs("pandas")
def test_adapting_again_goes_by_name_too():
    import pandas as pd

    x, y = regression()
    frame, scaling = pd.DataFrame(x * [1, 10, 100], columns=list("abc")), Normalization()
    scaling.adapt(frame.to_numpy())
    model = Sequential([scaling, Dense(1)], backend="numpy")
    model.compile("sgd", "mse")
    model.fit(frame, y)
    scaling.adapt(frame[list("cba")])
    assert_allclose(scaling(frame), (x - x.mean(0)) / x.std(0))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_predicting_again_follows_every_change_and_checks_the_values(dtype, on):
    x, y = regression()
    model, rows = small_model(scaling := Normalization(), **on), (x[:5] * 3).astype(dtype)
    changes = [
        lambda: scaling.adapt(np.arange(12.0).reshape(2, 6)),
        lambda: model.train_on_batch(x, y),
        lambda: model.layers[0].bias.assign(np.ones(6)),
        lambda: scaling.adapt(x.repeat(2, 1)),
        lambda: model.add(Dense(2)),
    ]
    for change in changes:
        change()
        first, second = model.predict(rows), model.predict(rows[::-1])
        assert gap([first, second[::-1]], [model.to().predict(rows.tolist())] * 2) < 1e-12
    if dtype != "int64":
        rows[3, 1] = np.nan
        with pytest.raises(DataError, match="row 3, column 1"):
            model.predict(rows)
