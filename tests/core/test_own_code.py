"""Users' own layers, losses and the like: what is traced, and what is said when it cannot be."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import dualfit
from cases import CASES
from dualfit import SGD, Dense, DivergenceError, Input, Sequential, SettingError, layers, ops
from helpers import PATHS, gap, identical, regression, run_code, small_model, state_of


def branches(x):
    return x if ops.mean(x) > 0 else -x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branches, r"branches on a tensor's value, at line \d+ of .*test_own_code.*ops.where"),
        (lambda x: np.mean(x, axis=1), "Use dualfit.ops.mean"),
        (lambda x: x * float(x[0, 0]), "asked for its values"),
        (lambda x: x / len(x), r"ops.shape\(x\)\[0\]"),
        (lambda x: Dense(1)(x), "Make layers in __init__ or build"),
    ],
)
def test_code_that_cannot_be_traced_is_named(function, message):
    with pytest.raises(SettingError, match=message):
        small_model(layers.Lambda(function)).fit(*regression())


@pytest.mark.needs("torch", "tensorflow")
def test_so_is_a_frameworks_own_op():
    import tensorflow as tf
    import torch

    functions = {
        "sum": lambda x: tf.reduce_sum(x, 1),
        "exp": lambda x: torch.exp(x),
    }
    for op, function in functions.items():
        with pytest.raises(SettingError, match=f"Use dualfit.ops.{op}"):
            small_model(layers.Lambda(function))


class Scale(dualfit.Layer):
    factor = 1.0

    def call(self, inputs):
        return inputs * self.factor


def test_a_changed_attribute_takes_effect(on):
    model = Sequential([Input((1,)), scale := Scale()], **on)
    assert model.predict([2.0]).item() == 2
    scale.factor = 3.0
    assert model.predict([2.0]).item() == 6


class Noisy(dualfit.Layer):
    def call(self, inputs):
        return inputs + dualfit.random.normal(ops.shape(inputs), stddev=2.0)


def test_noise_is_fresh_at_each_call_and_follows_the_seed(on):
    first, second = (Sequential([Input((1,)), Noisy()], **on) for _ in range(2))
    drawn = first.predict(np.zeros(4000))
    assert (drawn.mean(), drawn.std()) == approx((0, 2), abs=0.1)
    assert identical(drawn, second.predict(np.zeros(4000)))
    assert not identical(drawn, first.predict(np.zeros(4000)))


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda r, n: r.uniform(n, 1.0, 3.0), 2, 3**-0.5),
        (lambda r, n: r.truncated_normal(n, 1.0), 1, 0.8796),
        (lambda r, n: r.randint(n, 2, 5), 3, (2 / 3) ** 0.5),
        (lambda r, n: r.dropout(ops.ones(n), 0.5), 1, 1),
    ],
)
def test_each_distribution_on_arrays_and_in_a_model(draw, mean, deviation, backend):
    layer = layers.Lambda(lambda x: draw(dualfit.random, ops.shape(x)))
    model = Sequential([Input((100,)), layer], backend=backend, seed=0)
    for drawn in (model.predict(np.zeros((400, 100))), np.asarray(draw(dualfit.random, (40000,)))):
        assert (drawn.mean(), drawn.std()) == approx((mean, deviation), abs=0.04)


@pytest.mark.parametrize("offset", [0, -1e4, 1e4, -1.3])
@pytest.mark.parametrize(
    ("rate", "diverges"), [(0.1, False), (0.9, False), (1.05, True), (3, True)]
)
def test_adding_a_constant_to_a_loss_changes_no_verdict(offset, rate, diverges, on):
    x, model = np.array([-1.0, 1.0] * 4), Sequential([Input((1,)), Dense(1)], **on)
    model.compile(SGD(rate), lambda y, p: ops.mean(ops.square(y - p), -1) + offset)
    if diverges:
        with pytest.raises(DivergenceError, match="learning rate"):
            model.fit(x, 2 * x + 1, epochs=40)
    else:
        model.fit(x, 2 * x + 1, epochs=100)
        assert model.line() == approx((2, 1), abs=1e-6)


def test_a_loaded_loss_still_sees_the_logits(on):
    model = Sequential([Input((1,)), Dense(1, "sigmoid", False)], **on)
    model.set_weights([[[100]]])
    model.compile("sgd", lambda y, p: 2 * dualfit.losses.binary_crossentropy(y, p))
    model.save("model")
    assert (
        dualfit.load("model", on["backend"]).evaluate([1], [0]) == model.evaluate([1], [0]) == 200
    )


@pytest.mark.needs("torch")
@pytest.mark.parametrize("name", CASES)
def test_every_case_is_saved_whole(name):
    case = CASES[name]
    model = case.model(seed=0)
    model.fit(*case.data(), **case.arguments)
    model.save("model")
    dualfit.load("model").save("again")
    for loaded in (dualfit.load("again"), twin := pickle.loads(pickle.dumps(model))):
        assert identical(state_of(loaded), state_of(model))
    history = dualfit.load("again").fit(*case.data(), **case.arguments).history
    assert history == twin.fit(*case.data(), **case.arguments).history
    assert history == model.fit(*case.data(), **case.arguments).history


def test_a_model_opens_in_a_process_that_has_none_of_its_code(on):
    case = CASES["everything"]
    model, data = case.model(**on), case.data()
    model.fit(*data, epochs=2)
    model.save("model.dualfit")
    Path("data").write_bytes(pickle.dumps(data))
    code = """
        import importlib.util, pathlib, pickle, dualfit
        assert importlib.util.find_spec("graphs") is None
        model = dualfit.load("model.dualfit")
        model.fit(*pickle.loads(pathlib.Path("data").read_bytes()), epochs=2)
        model.save("later.dualfit")
    """
    run_code(code, paths=PATHS[:2])
    model.fit(*data, epochs=2)
    assert gap(dualfit.load("later.dualfit"), model) < 1e-10


class Stack(dualfit.Model):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.blocks, self.add = [Dense(3)], layers.Add()

    def call(self, x):
        for block in self.blocks:
            x = self.add([x, block(x)])
        return x


def test_so_does_a_layer_that_is_appended_to_a_list(on):
    model, (x, _) = Stack(**on), regression()
    before = model.predict(x)
    model.blocks.append(Dense(3, kernel_initializer="zeros", bias_initializer="ones"))
    assert gap([model.predict(x)], [before + 1]) < 1e-12
    model.save("model")
    assert dualfit.load("model").count_params() == 24


def test_and_an_attribute_of_a_copied_loss(on):
    model = CASES["own_functions"].model(**on).to()
    before = model.evaluate(*CASES["own_functions"].data())[0]
    model.loss.quantile = 0.1
    assert model.evaluate(*CASES["own_functions"].data())[0] != approx(before)


class OfFlatTargets(dualfit.Loss):
    def call(self, y_true, y_pred):
        return ops.square(y_true - y_pred[:, 0])


def test_your_code_gets_targets_as_you_pass_them_and_never_broadcasts_them(on):
    model, (x, y) = small_model(**on), regression()
    errors = model.predict(x)[:, 0] - y
    model.compile("sgd", OfFlatTargets(), metrics=["mse", lambda t, p: ops.abs(t - p[:, 0])])
    assert model.evaluate(x, y) == approx([np.mean(errors**2)] * 2 + [np.abs(errors).mean()])
    with pytest.raises(SettingError, match="pairs each row's target with every row's output"):
        model.fit(x, y[:, None])
    model.compile("sgd", "mse", metrics=[lambda t, p: ops.abs(t - p)])
    with pytest.raises(SettingError, match=r"The metric 'lambda' joins"):
        model.fit(x, y)


class Above(dualfit.Metric):
    def __init__(self):
        super().__init__()
        self.limits, self.count = np.array([-9.0]), self.add_weight(())

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.count.assign_add(ops.sum(y_pred > self.limits))

    def result(self):
        return self.count


def test_a_metrics_array_that_is_changed_in_place_takes_effect(on):
    model = small_model(metrics=[metric := Above()], **on)
    assert model.evaluate(*regression())[1] == 50
    metric.limits[0] = 9
    assert model.evaluate(*regression())[1] == 0


class WarmedUp(dualfit.Layer):
    def build(self, input_shape):
        self.share = self.add_weight((), "zeros", trainable=False)

    def call(self, x):
        self.add_loss(self.share * (1 + ops.mean(x**2)))
        return x


def test_warming_up_a_term_of_the_loss_is_no_divergence(on):
    model = small_model(layer := WarmedUp(), optimizer=SGD(), **on)
    warm = dualfit.LambdaCallback(on_epoch_end=lambda epoch, _: layer.share.assign(epoch / 4))
    losses = model.fit(*regression(), 50, 20, callbacks=[warm]).history["loss"]
    assert losses[-1] > 3 * losses[0]


def test_a_dropout_that_stays_on(on):
    class MonteCarlo(layers.Dropout):
        def call(self, x):
            return super().call(x, training=True)

    model = Sequential([Input((99,)), MonteCarlo(0.5)], **on)
    assert set(model.predict(np.ones((1, 99))).flat) == {0, 2}
