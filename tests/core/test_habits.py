"""Keras's everyday calls that take no part in training."""

import random
import re
import traceback

import numpy as np
import pytest

import dualfit
from cases import CASES, GRAPHS
from dualfit import Dense, Input, Model, Sequential, SettingError, layers, models
from dualfit.errors import nearest
from helpers import gap, identical, regression, run_code, small_model

X, Y = regression()
NUMPY = {"backend": "numpy"}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_clone_has_the_layers_but_not_the_weights(name):
    model = CASES[name].model(seed=0, dtype="float64")
    before, clone = model.get_weights(), models.clone_model(model)
    assert [type(x) for x in clone.all_layers()] == [type(x) for x in model.all_layers()]
    assert (clone.optimizer, clone.dtype) == (None, "float64")
    assert not {*clone.weights} & {*model.weights}
    assert not identical(clone, model)
    clone.set_weights(before)
    for twin in (clone, models.model_from_json(model.to_json())):
        assert twin.get_config()["layers"][0].keys() == model.get_config()["layers"][0].keys()
        assert [w.shape for w in twin.weights] == [w.shape for w in model.weights]
    assert identical(model, before)


def test_a_clone_starts_afresh_and_its_towers_apart():
    x, towers = Input((3,)), [Sequential([Input((3,)), Dense(4)], seed=n) for n in range(2)]
    model = Model(x, towers[0](x) + towers[1](x), **NUMPY)
    model.set_weights([weight + 9 for weight in model.get_weights()])
    first, first_bias, second, _ = models.clone_model(model).get_weights()
    assert np.abs(first).max() < 1
    assert not first_bias.any()
    assert not np.allclose(first, second)
    assert not identical(*(models.model_from_json(model.to_json()) for _ in range(2)))


def test_a_clone_through_a_function_or_onto_other_inputs():
    x = Input((3,), name="x")
    graph = Model(x, Dense(2, name="last")(Dense(4, name="first")(x) * 2))
    for model in (graph, Sequential([x, *graph.layers[1:]])):
        clone = models.clone_model(model, None, lambda own: Dense(own.units + 1, name=own.name))
        assert [weight.shape for weight in clone.weights] == [(3, 5), (5,), (5, 3), (3,)]
        assert models.clone_model(model, start := Input((3,))).inputs[0] is start
        shared = models.clone_model(model, clone_function=lambda own: own)
        assert identical([shared.predict(X)], [model.predict(X)])


def test_pop(on):
    model = small_model(**on)
    model.fit(X, Y)
    kernel, bias = model.get_weights()[:2]
    assert model.pop().name == "dense_1"
    assert gap([model.predict(X)], [np.tanh(X @ kernel + bias)]) < 1e-12
    model.add(Dense(2, name="dense_1"))
    assert model.fit(X, np.c_[Y, Y]).epoch == [0]
    model.save("model")
    assert identical([dualfit.load("model", on["backend"]).predict(X)], [model.predict(X)])
    model.pop(), model.pop()
    with pytest.raises(SettingError, match="no layers"):
        model.pop()


def test_summarys_arguments():
    x, inner = Input((3,), name="x"), Input((3,))
    encoder = Model(inner, Dense(2, name="code", trainable=False)(inner), name="encoder")
    model, said = Model(x, Dense(1, name="out")(encoder(x))), []
    model.summary(print_fn=said.append, expand_nested=True, show_trainable=True)
    assert re.search(r"encoder/code .* 8 +x +no\nout .* 3 +encoder/code +yes", said[0])
    model.summary(40, None, said.append, layer_range=["enc", "encoder"])
    assert max(map(len, said[1].splitlines())) <= 40
    assert "encoder" in said[1]
    assert not re.search("^out", said[1], re.MULTILINE)


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("name", ["relu", "batch_norm", "recurrence", "masked_values"])
def test_an_h5_file_opens_in_keras_and_whole_in_dualfit(name):
    import keras

    case = CASES[name]
    model, (x, y) = case.model(seed=0), case.data()
    model.fit(x, y)
    model.save("model.h5")
    theirs = keras.models.load_model("model.h5")
    assert gap([theirs.predict(x, verbose=0)], [model.predict(x)]) < 1e-5
    assert theirs.evaluate(x, y, verbose=0) == pytest.approx(model.evaluate(x, y), rel=1e-5)
    again, fresh = models.load_model("model.h5", {"unused": Dense}), case.model(seed=1)
    fresh.load_weights("model.h5")
    assert identical(fresh, model)
    again.fit(x, y), model.fit(x, y)
    assert identical(again, model)


@pytest.mark.needs("torch")
def test_set_random_seed_seeds_everything(monkeypatch):
    import torch

    monkeypatch.setattr("dualfit.graph.randomness._seeds", None)

    def draws(seed):
        dualfit.utils.set_random_seed(seed)
        return random.random(), np.random.random(), torch.rand(1).item(), Sequential().seed

    assert draws(1) == draws(1)
    assert all(map(lambda a, b: a != b, draws(1), draws(2)))


def test_hasattr_is_false_for_what_is_left_out():
    for owner, name in [
        (dualfit, "applications"),
        (layers, "ConvLSTM1D"),
        (dualfit.optimizers, "Lion"),
    ]:
        assert not hasattr(owner, name)
        with pytest.raises(AttributeError) as caught:
            getattr(owner, name)
        assert "Did you mean" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("typed", "known", "is_offered"),
    [
        ("rleu", "relu", True),
        ("sigmod", "sigmoid", True),
        ("mean squared error", "mean_squared_error", True),
        ("sparse_categorial_crossentroy", "sparse_categorical_crossentropy", True),
        ("celu", "relu", False),
        ("mape", "mae", False),
        ("Conv4D", "Conv3D", False),
        ("Adafactor", "Adagrad", False),
        ("softmin", "softmax", False),
        ("min_value", "max_value", False),
        ("weighted_metrics", "metrics", False),
    ],
)
def test_did_you_mean_offers_only_the_word_that_was_mistyped(typed, known, is_offered):
    assert nearest(typed, [known]).startswith("Did you mean") == is_offered


@pytest.mark.needs("tensorflow")
def test_helpers_for_data_are_keras_own():
    import keras
    from dualfit.datasets.mnist import load_data
    from dualfit.preprocessing.text import Tokenizer

    assert load_data is keras.datasets.mnist.load_data
    assert dualfit.datasets.imdb is keras.datasets.imdb
    assert Tokenizer.__module__.startswith("keras.")
    assert dualfit.preprocessing.sequence.pad_sequences is keras.utils.pad_sequences
    for name in ("get_file", "PyDataset", "Sequence", "timeseries_dataset_from_array"):
        assert getattr(dualfit.utils, name) is getattr(keras.utils, name)
    with pytest.raises(SettingError, match="before the model"):
        Sequential([layers.TextVectorization()])


def test_without_keras_they_name_the_extra():
    said = run_code("""
        import sys
        sys.modules["tensorflow"] = sys.modules["keras"] = None
        import dualfit
        assert not hasattr(dualfit.utils, "get_file")
        for code in ("dualfit.datasets.mnist", "from dualfit.utils import pad_sequences"):
            try: exec(code)
            except dualfit.DualfitError as error: print(error)
    """)
    assert said.count("dualfit[tensorflow]") == 2


@pytest.mark.needs("tensorflow")
def test_keras_own_objects_stand_for_dualfits():
    import keras

    def fitted(k):
        start, penalty = k.initializers.Constant(0.25), k.regularizers.L2(0.01)
        limit, rates = k.constraints.MaxNorm(0.5), k.optimizers.schedules.CosineDecay(0.1, 9)
        layer = Dense(2, k.activations.tanh, True, start, "ones", penalty, kernel_constraint=limit)
        model = Sequential([Input((3,)), layer], seed=0)
        metrics = [k.metrics.MeanAbsoluteError(name="error"), k.losses.mean_squared_error]
        model.compile(k.optimizers.Adam(rates, 0.8), k.losses.Huber(0.5), metrics=metrics)
        return model.fit(X, np.tanh(X[:, :2]), epochs=2).history

    assert fitted(keras) == fitted(dualfit)
    with pytest.raises(SettingError, match="use_ema"):
        small_model(optimizer=keras.optimizers.Adam(use_ema=True))
    theirs = keras.optimizers.AdamW()
    model, stop = small_model(optimizer=theirs), []
    freeze = dualfit.LambdaCallback(
        on_epoch_end=lambda *_: (stop.append(model.get_weights()), theirs.learning_rate.assign(0))
    )
    model.fit(X, Y, epochs=3, callbacks=[freeze])
    assert identical(model, stop[0])
    theirs.exclude_from_weight_decay(var_names=["bias"])
    with pytest.raises(SettingError, match="exclude_from_weight_decay"):
        small_model(optimizer=theirs)


def test_what_older_programs_do_with_an_optimizer():
    with pytest.warns(dualfit.DualfitWarning, match="decay has no effect"):
        optimizer = dualfit.SGD(0.5, decay=0.1)
    optimizer.learning_rate.assign(optimizer.learning_rate.numpy() / 2)
    dualfit.backend.set_value(optimizer.learning_rate, optimizer.learning_rate / 2)
    model = small_model(optimizer=optimizer, **NUMPY)
    plain = small_model(optimizer=dualfit.SGD(0.125), **NUMPY)
    model.fit(X, Y), plain.fit(X, Y)
    assert identical(model, plain)
    assert dualfit.backend.get_value(optimizer.iterations) == 2
