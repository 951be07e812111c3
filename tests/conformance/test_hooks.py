"""Callbacks within an epoch, and validation that skips some: each against stock Keras."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dualfit
from dualfit import DivergenceError, DualfitWarning, callbacks
from helpers import gap, identical, regression, small_model

NUMPY = {"backend": "numpy"}
X, Y = regression()
HOOKS = [name for name in vars(dualfit.Callback) if name.startswith("on_")]


def recorder(k, calls):
    def hook(name):
        def note(self, *args, logs=None):
            *numbers, logs = args if logs is None else (*args, logs)
            calls.append((name, numbers, dict(logs or {}), self.model.get_weights()[0].sum()))

        return note

    hooks = {name: hook(name) for name in HOOKS if not name.startswith("on_batch")}
    return type("Recorder", (k.callbacks.Callback,), hooks)()


def steering(k):
    class Steering(k.callbacks.Callback):
        def on_batch_begin(self, batch, logs=None):
            self.model.optimizer.learning_rate = 2.0 ** -(4 + batch)

        def on_batch_end(self, batch, logs=None):
            self.model.set_weights([weight * 0.875 for weight in self.model.get_weights()])
            self.model.stop_training = int(self.model.optimizer.iterations) == 11

    return Steering()


@pytest.mark.needs("tensorflow")
def test_every_hook_is_called_as_keras_calls_it(backend):
    import keras

    ours = small_model(optimizer=dualfit.SGD(), metrics=["mae"], dtype="float32", backend=backend)
    models, records, histories = {dualfit: ours, keras: ours.to_keras()}, [], []
    for k, model in models.items():
        records.append(calls := [])
        held = {"validation_data": (X[:20] + 1, Y[:20]), "validation_freq": 2, "shuffle": False}
        histories.append(model.fit(X, Y, 16, 9, 0, [steering(k), recorder(k, calls)], **held))
        model.evaluate(X, Y, 32, 0, callbacks=[recorder(k, calls)])
        model.predict(X, 32, 0, callbacks=[recorder(k, calls)])
    assert [call[:2] for call in records[0]] == [call[:2] for call in records[1]]
    for (hook, _, logs, weight), (_, _, their_logs, their_weight) in zip(*records, strict=True):
        assert logs.keys() == their_logs.keys(), hook
        for name in logs:
            assert_allclose(logs[name], their_logs[name], rtol=1e-4, atol=1e-6, err_msg=hook)
        assert weight == pytest.approx(their_weight, rel=1e-4)
    assert histories[0].epoch == histories[1].epoch == [0, 1, 2]
    assert gap(ours, models[keras].get_weights()) < 1e-5


def test_a_hook_that_only_watches_changes_no_bit(on):
    plain = small_model(dualfit.Dropout(0.25), metrics=["mae"], **on)
    watched, losses = plain.to(), []
    watch = callbacks.LambdaCallback(on_batch_end=lambda _, logs: losses.append(logs["loss"]))
    expected = plain.fit(X, Y, 8, 3, validation_split=0.1).history
    found = watched.fit(X, Y, 8, 3, callbacks=[watch], validation_split=0.1).history
    assert identical(watched, plain)
    assert found == {name: pytest.approx(own, rel=1e-12) for name, own in expected.items()}
    assert losses[5::6] == pytest.approx(expected["loss"])


@pytest.mark.parametrize(("freq", "epochs"), [(3, [2, 5, 8]), ([1, 4, 9, 20], [3, 8])])
def test_validation_freq(freq, epochs, tmp_path):
    settings = {"epochs": 10, "initial_epoch": 1, "validation_split": 0.2}
    every = small_model(**NUMPY).fit(X, Y, **settings).history
    best = callbacks.ModelCheckpoint("{epoch}.dualfit", save_best_only=True)
    for hooks in ([], [best, callbacks.EarlyStopping(patience=9), callbacks.CSVLogger("log.csv")]):
        history = small_model(**NUMPY).fit(X, Y, callbacks=hooks, validation_freq=freq, **settings)
        assert history.history["loss"] == every["loss"]
        assert history.history["val_loss"] == [every["val_loss"][n - 1] for n in epochs]
        assert history.epochs_of("val_loss") == epochs
    assert {int(path.stem) - 1 for path in tmp_path.glob("*.dualfit")} == set(epochs)
    lines = (tmp_path / "log.csv").read_text().split()
    assert [n for n, line in enumerate(lines[1:], 1) if not line.endswith("NA")] == epochs


def test_save_freq_counts_steps_across_epochs(tmp_path):
    model = small_model(**NUMPY)
    model.fit(X, Y, 10, 3, callbacks=[callbacks.ModelCheckpoint("{epoch}-{batch}", save_freq=4)])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1-4", "2-3", "3-2"]
    assert dualfit.load("2-3").optimizer.iterations == 8


def test_a_monitor_that_is_not_logged_warns_once_and_the_fit_goes_on(tmp_path):
    hooks = [callbacks.EarlyStopping(), callbacks.ModelCheckpoint("best", save_best_only=True)]
    with pytest.warns(DualfitWarning, match="not logged.*validation_split") as caught:
        assert len(small_model(**NUMPY).fit(X, Y, epochs=4, callbacks=hooks).epoch) == 4
    assert len(caught) == 2
    assert (tmp_path / "best").exists()


def test_terminate_on_nan_shows_the_blow_up(on):
    model = dualfit.Sequential([dualfit.Dense(1)], **on)
    model.compile(dualfit.SGD(0.5), "mse")
    data = np.arange(6.0), np.arange(6.0) * 3
    with pytest.warns(DualfitWarning, match="diverged"):
        history = model.fit(*data, epochs=99, callbacks=[callbacks.TerminateOnNaN()])
    losses = history.history["loss"]
    assert 2 < len(losses) == len(history.epoch) < 99
    assert losses == sorted(losses)
    assert model.evaluate(*data) == pytest.approx(losses[0])
    with pytest.raises(DivergenceError):
        model.fit(*data, epochs=99, callbacks=[callbacks.TerminateOnNaN(raise_error=True)])


@pytest.mark.needs("tensorboard")
def test_tensorboard_reads_what_was_logged():
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    def read(folder, tag):
        (events := EventAccumulator(folder)).Reload()
        return {each.step: make_ndarray(each.tensor_proto) for each in events.Tensors(tag)}

    board = callbacks.TensorBoard("logs", histogram_freq=2, update_freq=4)
    history = small_model(**NUMPY).fit(X, Y, 8, 3, callbacks=[board], validation_split=0.2).history
    for folder, name in (("logs/train", "loss"), ("logs/validation", "val_loss")):
        assert read(folder, "epoch_loss") == pytest.approx(dict(enumerate(history[name])))
    assert list(read("logs/train", "batch_loss")) == [4, 8, 12]
    counts = {n: own[:, 2].sum() for n, own in read("logs/train", "dense/kernel/histogram").items()}
    assert counts == {0: 18, 2: 18}
