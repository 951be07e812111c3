"""Backend against backend at every step, and the proof that this comparison can fail."""

import dataclasses

import numpy as np
import pytest

import dualfit
import dualfit_numpy
from cases import CASES
from dualfit import SGD, Adam, Dense, Input, Sequential, compare, fit_many, losses
from dualfit.parity.comparison import side_by_side
from dualfit.trainer import trainer_class
from helpers import gap, identical, need, regression, small_model


def against(reference, model, *data, **arguments):
    return side_by_side([model.to(), model.to(reference, "cpu")], *data, **arguments)


@pytest.mark.parametrize("name", CASES)
def test_every_feature_agrees_at_every_step(name, on, request):
    first = (on["backend"], on["device"]) == ("torch", "cpu")
    reference = "tensorflow" if first else "torch"
    need(request.config, reference)
    # The pair of CPUs comes up twice, so one of the two takes float32.
    case, dtype = CASES[name], "float32" if first else "float64"
    result = against(reference, case.model(**on | {"dtype": dtype}), *case.data(), **case.arguments)
    assert result.agree, result
    assert len(result.gaps.loss) == len(result.losses[0]) >= 20


@pytest.mark.parametrize(
    "name",
    ["selu", "dropout", "batch_norm", "one_hot_logits", "bounded_relu", "everything", "subclassed"],
)
def test_a_long_fit_starts_as_a_short_one_does(name, on):
    """TensorFlow compiles the long one with XLA."""
    case, seen = CASES[name], []
    short, long = case.model(**on), case.model(**on)
    short.fit(*case.data(), **case.arguments)
    keep = dualfit.LambdaCallback(on_epoch_end=lambda *_: seen.append(long.get_weights()))
    long.fit(*case.data(), **case.arguments | {"epochs": 100}, callbacks=[keep])
    assert gap(short, seen[case.arguments["epochs"] - 1]) < 1e-10


def deep(activation, optimizer, **settings):
    layers = [Dense(16, activation), Dense(16, activation, use_bias=False), Dense(8, activation)]
    model = Sequential([Input((5,)), *layers, Dense(2)], **settings)
    model.compile(optimizer, "mse")
    x, y = regression(150, 5)
    return model, x, np.column_stack([y, x[:, 1]])


@pytest.mark.parametrize(
    ("activation", "optimizer"),
    [("relu", Adam()), ("tanh", SGD(0.02, 0.9)), ("sigmoid", SGD(0.05, 0.8, True)), (None, SGD())],
)
def test_a_thousand_shuffled_steps_agree_with_numpy(activation, optimizer, on):
    result = against("numpy", *deep(activation, optimizer, **on), epochs=200)
    assert len(result.gaps.weight) == 1000
    assert max(result.loss_gap, result.weight_gap) < 1e-10, result


def test_a_hundred_steps_agree_in_float32(on):
    result = against("numpy", *deep("tanh", Adam(0.001), **on | {"dtype": "float32"}), epochs=20)
    assert result.models[0].weights[0].dtype == np.float32
    assert 0 < max(result.loss_gap, result.weight_gap) < 1e-5, result


@pytest.mark.parametrize("name", CASES)
def test_a_stack_equals_separate_fits(name, on):
    case = CASES[name]
    together, apart = ([case.model(**on | {"seed": seed}) for seed in range(4)] for _ in range(2))
    histories = fit_many(together, *case.data(), **case.arguments)
    for history, stacked, alone in zip(histories, together, apart, strict=True):
        expected = alone.fit(*case.data(), **case.arguments).history
        assert gap(stacked, alone) < 1e-10
        assert gap([*history.history.values()], [*expected.values()]) < 1e-10


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cross_entropies_are_stable_at_logits_of_a_hundred(sign, dtype, on):
    for last, kernel, loss, y, expected in [
        ("sigmoid", [[100]], "binary_crossentropy", [sign < 0], 100),
        (None, [[100]], losses.BinaryCrossentropy(True), [sign < 0], 100),
        ("softmax", [[100, -100]], "sparse_categorical_crossentropy", [sign > 0], 200),
        (None, [[100, -100]], losses.CategoricalCrossentropy(True), [[sign < 0, sign > 0]], 200),
    ]:
        model = Sequential(
            [Input((1,)), Dense(len(kernel[0]), last, False)], **on | {"dtype": dtype}
        )
        model.set_weights([kernel])
        model.compile(SGD(1.0), loss)
        assert model.train_on_batch([sign], y) == pytest.approx(expected)
        assert np.abs(model.weights[0]) == pytest.approx(99)


def test_the_same_calls_give_the_same_bits_and_scoring_changes_nothing(on):
    x, y = regression()
    first, second = (
        small_model(dualfit.Dropout(0.2), **on | {"dtype": "float32"}) for _ in range(2)
    )
    first.fit(x, y, 8, 3)
    first.predict(x), first.evaluate(x, y), second.predict(x[:7])
    second.fit(x, y, 8, 3)
    assert identical(first, second)


def faulty(base, change):
    class Faulty(base):
        name = "faulty"

        def run(self, state, data, block):
            return change(super().run, state, data, block)

    return Faulty


def torch_epsilon(run, state, data, block):
    rates = block.rates.copy()
    rates[..., 1] = 1e-8 * np.sqrt(1 - 0.999 ** np.arange(1, len(rates) + 1))[:, None]
    return run(state, data, dataclasses.replace(block, rates=rates))


def transposed_kernel(run, state, data, block):
    state = state.copy()
    state[0, 0, :9] = state[0, 0, :9].reshape(3, 3).T.ravel()
    return run(state, data, block)


def dropped_last_batch(run, state, data, block):
    whole = block.sizes[..., None] == block.rows.shape[-1]
    return run(state, data, dataclasses.replace(block, row_weights=block.row_weights * whole))


@pytest.mark.parametrize(
    ("fault", "step"), [(torch_epsilon, 1), (transposed_kernel, 1), (dropped_last_batch, 4)]
)
def test_a_planted_fault_is_caught_at_its_first_step(fault, step, backend):
    model = Sequential([Dense(3, "tanh"), Dense(1)], seed=0)
    model.compile(Adam(), "mse")
    backends = (backend, faulty(trainer_class(backend), fault))
    result = compare(model, *regression(50), backends=backends, batch_size=16, epochs=3)
    assert (result.agree, result.first_divergence) == (False, step)
    assert f"part at step {step}" in str(result)
    assert "appears at once" in str(result)
    assert not model.built


def test_rounding_that_grows_is_told_from_a_fault(backend):
    model, x, y = deep("tanh", Adam(0.1), seed=0)
    result = compare(
        model, x, y, backends=(backend, dualfit_numpy.Trainer), epochs=400, batch_size=16
    )
    assert result.first_divergence > 20
    assert "began as rounding" in str(result)


def test_compare_holds_few_weights_at_once_and_follows_callbacks(backend, monkeypatch):
    monkeypatch.setattr("dualfit.training.plan.BLOCK_VALUES", 300)
    stop = dualfit.EarlyStopping(min_delta=10, patience=2)
    arguments = {"batch_size": 4, "epochs": 50, "validation_split": 0.2, "callbacks": [stop]}
    result = compare(small_model(), *regression(), backends=(backend, "numpy"), **arguments)
    assert result.agree
    assert [len(losses) for losses in result.losses] == [30, 30]
