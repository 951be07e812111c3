"""What a model's state is after each thing that users do to it, or around it."""

import functools
import multiprocessing

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import dualfit
from dualfit import SGD, Adam, Dense, DivergenceError, Input, Normalization, Sequential, callbacks
from dualfit.trainer import get_trainer
from dualfit.training import loop
from helpers import gap, identical, regression, run_code, small_model

X, Y = regression()


def each_epoch(function):
    return [dualfit.LambdaCallback(on_epoch_end=lambda epoch, logs: function(epoch))]


def test_a_rate_reaches_every_model_of_an_optimizer(on):
    optimizer = SGD(0.1)
    models = [small_model(optimizer=optimizer, **on) for _ in range(2)]
    before, optimizer.learning_rate = models[0].get_weights(), 0.0
    for model in models:
        model.fit(X, Y)
        assert identical(model, before)


def test_reading_while_frozen_changes_nothing(on):
    plain, read = small_model(**on), small_model(**on)
    for model in (plain, read):
        model.fit(X, Y, epochs=3)
    read.trainable = False
    read.predict(X), read.evaluate(X, Y), read.save("model"), read.summary(print_fn=len)
    read.trainable = True
    assert plain.train_on_batch(X, Y) == read.train_on_batch(X, Y)
    assert identical(plain, read)


def test_assigning_an_optimizer_or_a_loss_is_compiling(on):
    assigned, compiled = (small_model(optimizer=SGD(0.1, 0.9), **on) for _ in range(2))
    assigned.fit(X, Y), compiled.fit(X, Y)
    assigned.optimizer, assigned.loss = Adam(), "mae"
    compiled.compile(Adam(), "mae")
    assert assigned.fit(X, Y).history == compiled.fit(X, Y).history
    assert identical(assigned, compiled)


def test_rates_share_compiled_code_and_a_stack(on, monkeypatch):
    get_trainer.cache_clear()
    models = [small_model(optimizer=Adam(0.001 * n), **on) for n in range(1, 7)]
    for model in models:
        model.fit(X, Y)
    assert get_trainer.cache_info().misses <= 2  # to train, and to score
    found, stacks = [], loop.stacks
    monkeypatch.setattr(loop, "stacks", lambda runs: found.extend(stacks(runs)) or found)
    dualfit.fit_many(models, X, Y)
    assert [len(stack) for stack in found] == [6]


def test_models_that_differ_only_in_their_noise_do_not_share_it(on):
    light, heavy = (small_model(dualfit.Dropout(rate), **on) for rate in (0.1, 0.9))
    assert heavy.fit(X, Y).history["loss"][0] > 1.5 * light.fit(X, Y).history["loss"][0]


class StopAtTen(dualfit.Callback):
    def __init__(self):
        self.seen = []

    def on_epoch_end(self, epoch, logs=None):
        self.seen.append(epoch)
        self.model.stop_training = len(self.seen) >= 10


def test_each_model_of_many_gets_a_callback_with_its_own_state(on):
    models = [small_model(**on | {"seed": seed}) for seed in range(4)]
    histories = dualfit.fit_many(models, X, Y, epochs=30, callbacks=[StopAtTen()])
    assert [len(history.epoch) for history in histories] == [10] * 4


def test_a_fit_inside_a_callback_does_not_cancel_a_stop(on):
    model = small_model(**on)
    stop = dualfit.EarlyStopping("loss", min_delta=100, patience=2)
    inner = each_epoch(lambda _: model.train_on_batch(X, Y))
    assert model.fit(X, Y, epochs=20, callbacks=[stop, *inner]).epoch == [0, 1, 2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_fit_trains_on_the_data_as_it_was_at_the_start(dtype, on):
    y, edited, plain = Y.astype(dtype), small_model(**on), small_model(**on)
    plain.fit(X, y, epochs=12)
    edited.fit(X, y, epochs=12, callbacks=each_epoch(lambda _: y.fill(0)))
    assert gap(edited, plain) < 1e-12


def test_a_slow_blow_up_in_a_loop_of_batches_is_raised_early(on):
    x, model = np.array([-1.0, 1.0]), Sequential([Input((1,)), Dense(1)], **on)
    model.compile(SGD(1.01), "mse")
    first = model.evaluate(x, 2 * x + 1)
    with pytest.raises(DivergenceError):
        for _ in range(200):
            model.train_on_batch(x, 2 * x + 1)
    assert model.evaluate(x, 2 * x + 1) < 2 * first


@pytest.mark.parametrize("restores", [False, True])
def test_a_late_blow_up_goes_back_to_a_healthy_epoch_and_blames_its_rate(restores, on):
    x, model = X[:, 0], Sequential([Input((1,)), Dense(1)], **on)
    model.compile(SGD(dualfit.optimizers.schedules.ExponentialDecay(0.05, 1, 1.025)), "mse")
    best = [dualfit.EarlyStopping("loss", patience=999, restore_best_weights=True)] * restores
    with pytest.raises(DivergenceError, match=r"learning rate, [1-9]"):
        model.fit(x, Y, len(x), epochs=400, callbacks=best)
    assert len(model.history.epoch) > 100
    assert model.line() == approx(np.polyfit(x, Y, 1), abs=1e-6 if restores else 0.2)


@pytest.mark.needs("polars", "pyarrow")
@pytest.mark.parametrize("library", ["polars.DataFrame", "pyarrow.table"])
def test_any_frame_is_matched_by_name(library, backend):
    module, name = library.split(".")
    frame, model = getattr(__import__(module), name), small_model(backend=backend)
    model.fit(frame(dict(zip("abc", X.T, strict=True))), Y)
    swapped = frame(dict(zip("cba", X.T[::-1], strict=True)))
    assert_allclose(model.predict(swapped), model.predict(X))


def test_a_tiny_spread_is_scaled_to_one_and_the_statistics_can_be_read():
    scaling = Normalization()
    scaling.adapt(X * 1e-10)
    assert_allclose(scaling(X * 1e-10).std(0), 1)
    assert_allclose(scaling.mean, X.mean(0) * 1e-10)


def test_normalization_keeps_the_axis_that_it_is_given():
    x, scaling = X.reshape(25, 2, 3) * [[1], [9]], Normalization(axis=1)
    scaling.adapt(x)
    assert_allclose(scaling.variance, x.var((0, 2)))


def test_auto_keeps_a_tiny_model_and_an_unusable_gpu_apart(monkeypatch):
    import torch

    from dualfit_torch import devices

    count = torch.cuda.device_count()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count + 1)
    assert f"gpu:{count}" not in devices.find_devices()
    monkeypatch.setattr("dualfit.trainer._find_device", lambda *_: "gpu:0")
    assert small_model(backend="torch").device == "cpu"
    assert Sequential([Input((400,)), Dense(400)], backend="torch").device == "gpu:0"


@pytest.mark.needs("tensorflow")
def test_memory_growth_is_asked_for_on_the_way_into_keras():
    assert "asked card" in run_code("""
        import tensorflow as tf, dualfit
        tf.config.list_physical_devices = lambda kind: ["card"]
        tf.config.experimental.set_memory_growth = lambda card, grow: print("asked", card)
        dualfit.Sequential([dualfit.Input((1,)), dualfit.Dense(1)]).to_keras()
    """)


def test_adding_a_layer_does_not_revisit_the_earlier_ones(monkeypatch):
    visits, own_weights = [], dualfit.Layer.own_weights.fget
    counted = property(lambda layer: visits.append(layer) or own_weights(layer))
    monkeypatch.setattr(dualfit.Layer, "own_weights", counted)
    model, counts = Sequential([Input((2,))]), []
    for _ in range(990):
        visits.clear()
        model.add(Dense(2))
        counts.append(len(visits))
    assert 0 < counts[-1] <= counts[1]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_fork_after_a_fit_works_or_says_to_use_spawn(backend):
    said = run_code(f"""
        import multiprocessing, numpy as np, dualfit
        def fit():
            model = dualfit.Sequential([dualfit.Dense(512)], backend={backend!r}, device="cpu")
            model.compile("sgd", "mse")
            model.fit(np.ones((512, 512)), np.ones((512, 512)), batch_size=512)
            return "fitted"
        fit()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            try:
                print(pool.apply_async(fit).get(60))
            except dualfit.BackendError as error:
                print(error)
    """)
    assert {"torch": "fitted", "tensorflow": "spawn"}[backend] in said


@pytest.mark.needs("torch")
def test_fit_many_under_joblibs_multiprocessing():
    models, alone = [small_model(seed=seed) for seed in range(2)], small_model(seed=1)
    with joblib.parallel_config("multiprocessing"):
        dualfit.fit_many(models, X, Y, n_jobs=2)
    alone.fit(X, Y)
    assert gap(models[1], alone) < 1e-12


def test_a_scheduler_takes_a_partial(on):
    halved = functools.partial(lambda epoch, rate, by: rate * by, by=0.5)
    history = small_model(**on).fit(
        X, Y, epochs=2, callbacks=[callbacks.LearningRateScheduler(halved)]
    )
    assert history.history["learning_rate"] == approx([0.005, 0.0025])


def test_stopping_on_what_a_callback_logs_asks_for_a_mode(on):
    logger = dualfit.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(score=-epoch))
    with pytest.raises(dualfit.SettingError, match="mode"):
        small_model(**on).fit(X, Y, epochs=9, callbacks=[logger, dualfit.EarlyStopping("score")])
    stop = dualfit.EarlyStopping("score", mode="max", patience=2)
    assert small_model(**on).fit(X, Y, epochs=9, callbacks=[logger, stop]).epoch == [0, 1, 2]
