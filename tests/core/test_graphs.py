"""The functional API, as users meet it."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import dualfit
import graphs
from cases import CASES
from dualfit import DataError, Dense, Embedding, Input, Model, Sequential, SettingError, layers, ops
from helpers import gap, identical, regression, small_model

EVERYTHING = CASES["everything"]


def test_inputs_and_targets_go_by_name_or_in_order(on):
    model, (x, y) = EVERYTHING.model(**on), EVERYTHING.data()
    assert [tensor.name for tensor in model.inputs] == ["shop", "size"]
    assert model.output_shape == {"price": (None, 2), "sold": (None, 1)}
    by_name = model.evaluate(x, y, return_dict=True)
    assert list(by_name) == ["loss", "price_loss", "sold_loss", "price_mae", "sold_accuracy"]
    assert by_name["loss"] == approx(by_name["price_loss"] / 2 + 1.5 * by_name["sold_loss"])
    assert model.evaluate([x["shop"], x["size"]], [y["price"], y["sold"]]) == [*by_name.values()]
    assert model(x)["sold"].numpy().shape == (45, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"size": x["size"]}, "lacks the input 'shop'"),
        (lambda x: {"size": x["size"], "shops": x["shop"]}, "Did you mean 'shop'"),
        (lambda x: x["size"], "has 2 inputs"),
        (lambda x: x | {"shop": x["shop"][:9]}, r"x\['shop'\] has 9 rows"),
        (lambda x: x | {"shop": x["shop"] + 0.5}, "row 0.*Pass whole numbers"),
    ],
)
def test_inputs_that_do_not_fit_are_named(change, message):
    with pytest.raises(DataError, match=message):
        EVERYTHING.model().predict(change(EVERYTHING.data()[0]))


@pytest.mark.parametrize("index", [7, -1])
def test_an_index_out_of_range_is_refused_with_its_row(index, on):
    model, (x, y) = EVERYTHING.model(**on), EVERYTHING.data()
    before, x["shop"][31, 1] = model.get_weights(), index
    for call in (lambda: model.fit(x, y), lambda: model.evaluate(x, y), lambda: model.predict(x)):
        with pytest.raises(DataError, match=f"0 to 6, but gets the index {index} in row 31"):
            call()
    assert identical(model, before)
    with pytest.raises(DataError, match="in row 1"):
        Embedding(7, 2)(np.array([0, index]))


def test_an_index_that_the_model_computes_cannot_be_silently_wrong(on):
    x = Input((1,))
    index = ops.cast(Dense(1, kernel_initializer="ones")(x), "int32")
    model = Model(x, Embedding(3, 2)(index), **on)
    assert np.isfinite(model.predict([2.0])).all()
    assert np.isnan(model.predict([3.0])).all()


def test_integers_keep_their_digits(backend):
    ids = Input((1,), dtype="int64")
    found = Model(ids, ids % 10, backend=backend).predict([[2**60 + 1]])
    assert (found.dtype, found.item()) == (np.int64, 7)


def test_a_part_of_a_model_shares_its_weights(on):
    x, _ = regression()
    whole = Sequential([Input((3,)), Dense(2, "tanh", name="code"), Dense(3)], **on)
    parts = [
        Sequential(whole.layers[:1], **on),
        Model(whole.inputs, whole.get_layer("code").output, **on),
    ]
    before = parts[0].predict(x)
    whole.compile("adam", "mse")
    whole.fit(x, x)
    kernel, bias = whole.get_weights()[:2]
    for part in parts:
        assert_allclose(part.predict(x), np.tanh(x @ kernel + bias))
        assert not np.allclose(part.predict(x), before)
    parts[0].trainable = False
    assert len(whole.trainable_weights) == 2


def test_a_layer_that_is_used_twice_has_one_set_of_weights(on):
    twice = Dense(3, use_bias=False)
    model = Sequential([Input((3,)), twice, twice], **on)
    assert model.count_params() == 9
    assert_allclose(model.predict(np.eye(3)), twice.kernel.numpy() @ twice.kernel.numpy())


def test_weights_are_live_variables_that_serve_as_arrays(on):
    model, (x, y) = small_model(**on), regression()
    kernel, before = model.weights[0], model.get_weights()[0]
    assert (kernel.name, kernel.shape, kernel.dtype) == ("kernel", (3, 6), "float64")
    model.fit(x, y)
    assert_array_equal(kernel.numpy(), model.get_weights()[0])
    assert 0 < np.abs(kernel - before).max() == abs(kernel.T - before.T).max()
    kernel.assign(np.zeros((3, 6)))
    assert np.ptp(model.predict(x)) == 0
    with pytest.raises(SettingError, match="transpose"):
        kernel.assign(np.zeros((6, 3)))


def test_layers_losses_and_activations_take_arrays():
    dense = Dense(1, kernel_initializer="ones")
    assert dense([[1.0, 2.0]]).numpy().tolist() == [[3]]
    assert layers.Add()([np.ones((1, 2)), np.ones((1, 2))]).numpy().tolist() == [[2, 2]]
    assert dualfit.losses.Huber()([[0.0], [3.0]], [[1.0], [0.0]]).numpy() == 1.5
    assert dualfit.activations.relu(np.array([-1.0, 2.0])).numpy().tolist() == [0, 2]


def test_a_summary_lists_each_layers_sources(capsys):
    EVERYTHING.model().summary()
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert rows["dense"].endswith("size, flatten")
    assert rows["add"].endswith("concatenate, gate")
    assert "Sources" in rows["Layer"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda a, b: Model(a, layers.add([a, b])), "not among the inputs"),
        (lambda a, b: Model(a, Dense(1)), "a symbolic tensor"),
        (lambda a, b: Model(a, ops.sum(a)), "an entry for each row"),
        (lambda a, b: layers.Add()(a), "a list of tensors"),
        (lambda a, b: layers.add([a, Dense(3)(b)]), r"\(None, 2\) and \(None, 3\)"),
        (lambda a, b: Dense(1)(Dense(2)), "given a layer"),
        (lambda a, b: layers.Reshape((3,))(a), "must stay the same"),
        (lambda a, b: Model(a, Dense(1, name="n")(Dense(1, name="n")(a))), "pick another name"),
        (lambda a, b: Model(a, [a * 2, a + 1]).compile("sgd", ["mse"] * 3), "has 2 outputs"),
    ],
)
def test_a_graph_that_makes_no_sense_is_refused(build, message):
    with pytest.raises(SettingError, match=message):
        build(Input((2,)), Input((2,)))


def test_a_deep_graph_is_copied_and_saved_without_recursion():
    x = start = Input((2,))
    for _ in range(450):
        x = x + Dense(2, kernel_initializer="zeros")(x) * 2
    model = Model(start, x)
    model.save("model")
    assert identical(copy.deepcopy(model), dualfit.load("model"))


def test_fit_many_takes_shared_layers_that_training_leaves_alone(on):
    x, y = regression()
    base = Dense(6, "tanh", name="base")
    models = [Sequential([Input((3,)), base, Dense(1)], **on | {"seed": n}) for n in range(4)]
    for model in models:
        model.compile("adam", "mse")
    with pytest.raises(SettingError, match="Layer 'base' is in several of the models"):
        dualfit.fit_many(models, x, y)
    base.trainable = False
    alone = copy.deepcopy(models[2])
    dualfit.fit_many(models, x, y, epochs=2)
    alone.fit(x, y, epochs=2)
    assert gap(models[2], alone) < 1e-12


def test_workers_take_graphs_and_users_code(backend):
    here, there = ([EVERYTHING.model(backend=backend, seed=n) for n in (0, 1)] for _ in range(2))
    dualfit.fit_many(here, *EVERYTHING.data(), epochs=2)
    dualfit.fit_many(there, *EVERYTHING.data(), epochs=2, n_jobs=2)
    assert all(gap(*pair) < 1e-6 for pair in zip(here, there, strict=True))


def test_callbacks_follow_one_outputs_loss(on):
    model = graphs.two_heads(dualfit, **on)
    model.compile(dualfit.SGD(0.0), ["mse", "sparse_categorical_crossentropy"])
    stop = dualfit.EarlyStopping("val_kind_loss", patience=2)
    history = model.fit(
        *CASES["two_heads"].data(), epochs=9, validation_split=0.2, callbacks=[stop]
    )
    assert history.epoch == [0, 1, 2]
