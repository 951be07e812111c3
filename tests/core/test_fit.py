"""The fit loop: shuffling, callbacks, divergence, windows, and many models at once."""

import copy
import csv
import warnings
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import dualfit
from cases import steps_of
from dualfit import (
    SGD,
    Adam,
    AdamW,
    Dense,
    DivergenceError,
    Dropout,
    DualfitWarning,
    EarlyStopping,
    Input,
    LambdaCallback,
    Sequential,
    SettingError,
    callbacks,
    fit_many,
)
from dualfit.training import shuffling
from helpers import PATHS, flat, gap, identical, regression, run_code, small_model, state_of


@pytest.mark.parametrize("rows", [10, 1000, 1025, 5003])
def test_each_epoch_has_every_row_once_in_a_new_order(rows, monkeypatch):
    monkeypatch.setattr(shuffling, "GROUP", 64)
    monkeypatch.setattr(shuffling, "POOL", 1024)
    monkeypatch.setattr(shuffling, "RUN", 8)
    orders = shuffling.Shuffle(0, rows).positions(range(20), 0, rows)
    assert (np.sort(orders) == np.arange(rows)).all()
    assert len(np.unique(orders, axis=0)) == 20
    assert orders[:, -(rows // 5) :].mean() == approx((rows - 1) / 2, rel=0.2)
    assert (
        shuffling.Shuffle(0, rows).positions(range(7, 13), 3, rows - 2) == orders[7:13, 3:-2]
    ).all()


def test_dropout_masks_are_fair_and_do_not_repeat():
    model = Sequential([Input((3,)), Dense(40), Dropout(0.3), Dropout(0.3), Dense(1)], seed=0)
    model.compile("sgd", "mse")
    masks = np.array([masks for _, masks in steps_of(model, *regression(64), epochs=100)])
    assert masks.mean() == approx(1, abs=0.005)
    assert np.abs((masks == 0).mean((0, 2)) - 0.3).max() < 0.03  # for each unit of each layer
    correlations = np.corrcoef(masks.reshape(400, -1))
    assert np.abs(correlations[np.triu_indices(400, 1)]).mean() < 0.03


def test_callbacks_see_each_epoch_as_it_was_and_can_steer(on):
    x, y = regression()
    steered, by_hand, seen = small_model(**on), small_model(**on), []

    def steer(model, epoch):
        if epoch == 3:
            model.optimizer.learning_rate = 0.1
        if epoch == 6:
            model.set_weights([weight / 2 for weight in model.get_weights()])
        if epoch == 9:
            model.layers[0].trainable = False
        model.stop_training = epoch == 12

    hooks = LambdaCallback(
        on_train_begin=lambda logs: seen.append("begin"),
        on_epoch_begin=lambda epoch, logs: seen.append(epoch),
        on_epoch_end=lambda epoch, logs: (
            seen.append(steered.evaluate(x, y)),
            steer(steered, epoch),
        ),
        on_train_end=lambda logs: seen.append("end"),
    )
    history = steered.fit(x, y, 16, 40, callbacks=[hooks])
    expected = ["begin"]
    for epoch in range(13):
        by_hand.fit(x, y, 16)
        expected += [epoch, by_hand.evaluate(x, y)]
        steer(by_hand, epoch)
    assert seen == [*expected, "end"]
    assert identical(steered, by_hand)
    assert (history.epoch, history.params) == (
        [*range(13)],
        {"verbose": "auto", "epochs": 40, "steps": 4},
    )


def test_a_scheduler_sets_each_epochs_rate_before_it(on):
    x, y = regression()
    scheduled, by_hand = small_model(**on), small_model(**on)
    halve = callbacks.LearningRateScheduler(
        lambda epoch, rate: rate / 2 if epoch % 3 == 2 else rate
    )
    rates = scheduled.fit(x, y, epochs=7, callbacks=[halve]).history["learning_rate"]
    assert rates == [0.01, 0.01, 0.005, 0.005, 0.005, 0.0025, 0.0025]
    for by_hand.optimizer.learning_rate in rates:
        by_hand.fit(x, y)
    assert identical(scheduled, by_hand)


def test_one_models_callbacks_do_not_change_anothers_rate():
    optimizer = Adam(0.01)
    first, second = (small_model(optimizer=optimizer, backend="numpy") for _ in range(2))
    first.fit(
        *regression(),
        epochs=3,
        callbacks=[callbacks.ReduceLROnPlateau("loss", patience=1, min_delta=9)],
    )
    third = small_model(optimizer=optimizer)
    assert [m.optimizer.learning_rate for m in (first, second, third)] == approx([1e-4, 0.01, 0.01])


def test_checkpoints_and_logs_of_each_epoch(on):
    x, y = regression()
    model = small_model(optimizer=Adam(0.3), metrics=["mae"], **on)
    hooks = [
        callbacks.ModelCheckpoint("runs/{epoch:02d}.dualfit"),
        callbacks.ModelCheckpoint("best.dualfit", "val_mae", save_best_only=True),
        callbacks.CSVLogger("log.csv"),
    ]
    history = model.fit(x, y, epochs=5, validation_data=(x[:9], y[:9]), callbacks=hooks).history
    scores = [
        dualfit.load(path, on["backend"]).evaluate(x[:9], y[:9])[1]
        for path in sorted(Path("runs").iterdir())
    ]
    assert scores == approx(history["val_mae"])
    assert dualfit.load("best.dualfit", on["backend"]).evaluate(x[:9], y[:9])[1] == approx(
        min(scores)
    )
    assert min(scores) < scores[-1]

    again = callbacks.CSVLogger("log.csv", append=True)
    model.fit(x, y, epochs=6, initial_epoch=5, validation_split=0.2, callbacks=[again])
    logged = list(csv.DictReader(Path("log.csv").read_text().splitlines()))
    assert [int(row["epoch"]) for row in logged] == [*range(6)]
    assert [float(row["val_loss"]) for row in logged[:5]] == history["val_loss"]
    with pytest.raises(dualfit.FileError, match="other columns"):
        model.fit(x, y, callbacks=[again])


@pytest.mark.parametrize(
    ("optimizer", "hidden", "batch"),
    [
        (SGD(0.9), None, 50),
        (SGD(0.9, 0.9), None, 5),
        (SGD(5.0), 6, 8),
        (Adam(1e6), 6, 8),
        (SGD(1e30), 6, 8),
    ],
)
@pytest.mark.parametrize("watched", [False, True])
def test_a_run_that_blows_up_raises_and_the_advice_works(optimizer, hidden, batch, watched, on):
    x, y = regression()
    model = Sequential(
        [*[Dense(hidden or 1, "relu")] * bool(hidden), Dense(1)], **on | {"dtype": "float32"}
    )
    model.compile(optimizer, "mse")
    seen = []
    hooks = [LambdaCallback(on_epoch_end=lambda *_: seen.append(flat(model)))] * watched
    with pytest.raises(DivergenceError, match="learning rate") as caught:
        model.fit(x * 1.2, y, batch, 30, callbacks=hooks, validation_split=0.1 * watched)
    assert np.isfinite(seen).all()
    assert model.evaluate(x, y) < 20
    assert model.learner.epoch == len(model.history.epoch)
    limit = str(caught.value).partition("rates under ")[2].split()
    model.compile(SGD(float(limit[0]), optimizer.momentum) if limit else Adam(0.001), "mse")
    losses = model.fit(x * 1.2, y, batch, 100).history["loss"]
    assert losses[-1] < losses[0]


def test_a_late_blow_up_keeps_what_was_learned_before_it(on):
    x, y = regression()
    model = small_model(optimizer=SGD(0.1), **on)
    spoil = callbacks.LearningRateScheduler(lambda epoch: 0.1 if epoch < 40 else 50)
    with pytest.raises(DivergenceError):
        model.fit(x, y, 10, 80, callbacks=[spoil])
    assert len(model.history.epoch) == 40
    assert model.evaluate(x, y) < 0.1


@pytest.mark.needs("torch")
def test_healthy_runs_never_raise():
    random = np.random.default_rng(0)
    for seed in range(300):
        x, y = regression(int(random.integers(1, 60)), seed=seed)
        y = y * random.choice([0, 1e-6, 1, 1e4]) + (np.arange(len(y)) == 0) * random.choice([0, 50])
        optimizer = [Adam(0.1), Adam(), SGD(0.01, 0.9), dualfit.RMSprop(0.01)][seed % 4]
        hidden = (
            []
            if isinstance(optimizer, SGD)
            else [Dense(8, "relu"), Dropout(0.3), dualfit.BatchNormalization()][: seed % 3 + 1]
        )
        model = Sequential([*hidden, Dense(1)], seed=seed, device="cpu")
        model.compile(optimizer, "mse")
        for _ in range(3):
            model.fit(x, y, int(random.choice([4, 32])), int(random.choice([1, 2, 12])))
        assert np.isfinite(flat(model)).all()


def test_data_in_windows_gives_the_same_bits(on, monkeypatch):
    x, y = regression(300)
    np.save("x.npy", x)
    arguments = {
        "batch_size": 8,
        "epochs": 2,
        "validation_split": 0.2,
        "sample_weight": np.arange(300) % 3,
    }
    whole, windowed = (small_model(metrics=["mae", "r2"], **on) for _ in range(2))
    expected = whole.fit(x, y, **arguments).history
    for name in (
        "data.examples.RESIDENT_MAPPED",
        "data.examples.WINDOW",
        "data.arrays.WINDOW",
        "training.plan.BLOCK_VALUES",
    ):
        monkeypatch.setattr(f"dualfit.{name}", 200)
    mapped = np.load("x.npy", mmap_mode="r")
    found = windowed.fit(mapped, y, **arguments).history
    assert identical(windowed, whole)
    assert gap([*found.values()], [*expected.values()]) < 1e-12
    assert gap([windowed.predict(mapped)], [whole.predict(x)]) < 1e-12


def test_a_memory_map_far_larger_than_the_memory_allowed(backend):
    output = run_code(f"""
        import resource, numpy as np
        from dualfit import Dense
        from dualfit import Normalization
        from dualfit import Sequential
        rows, width = 2**19, 1024  # 2 GiB, nearly all of it a hole in the file
        x = np.memmap("x", "float32", "w+", shape=(rows, width))
        x[::997, 0] = 1
        y = np.array(x[:, 0] * 2 + 1)
        x = np.memmap("x", "float32", "r", shape=(rows, width))
        model = Sequential([Normalization(None, 0, 1), Dense(1)], backend={backend!r}, device="cpu")
        model.compile("sgd", "mse")
        model.fit(x[:1024], y[:1024], 256, 80), model.predict(x[:9])  # load all that will be used
        used = next(int(l.split()[1]) for l in open("/proc/self/status") if l.startswith("VmData"))
        resource.setrlimit(resource.RLIMIT_DATA, (used * 1024 + 2**29,) * 2)
        model.fit(x, y, 256, validation_split=0.1)
        print(model.optimizer.iterations, round(float(np.median(model.predict(x))), 1))
    """)
    assert output.split() == [str(320 + 1844), "1.0"]


def assorted(on):
    """Models that differ in all that a stack allows, and two that cannot join it."""
    models = []
    for n in range(7):
        scaling = dualfit.Normalization()
        scaling.adapt(regression()[0][n:])
        layers = [
            scaling,
            Dense(6 if n < 6 else 4, "tanh"),
            Dropout(0.1),
            dualfit.BatchNormalization(),
            Dense(1),
        ]
        models.append(Sequential(layers, **on | {"seed": n}))
        models[-1].compile(AdamW(0.02 * (n + 1), n / 10), "mse", metrics=["mae"] * (n % 2))
    return models


FOLDS = [np.arange(50) % 7 != n for n in range(5)] + [np.arange(50) < 20, np.arange(50) > 9]
STEERING = [
    EarlyStopping(patience=3, restore_best_weights=True),
    callbacks.ReduceLROnPlateau(patience=1, factor=0.5),
]


def fit_assorted(models, **arguments):
    folds = {"rows": FOLDS, "validation_rows": [np.flatnonzero(~fold) for fold in FOLDS]}
    return fit_many(
        models, *regression(), **folds, callbacks=STEERING, batch_size=8, epochs=60, **arguments
    )


def test_fit_many_with_folds_and_early_stopping_equals_separate_fits(on):
    (x, y), together = regression(), assorted(on)
    histories = fit_assorted(together)
    assert len({len(history.epoch) for history in histories}) > 3
    for stacked, alone, history, fold in zip(together, assorted(on), histories, FOLDS, strict=True):
        expected = alone.fit(
            x[fold], y[fold], 8, 60, validation_data=(x[~fold], y[~fold]), callbacks=STEERING
        )
        assert history is stacked.history
        assert gap([*history.history.values()], [*expected.history.values()]) < 1e-10
        assert gap(stacked, alone) < 1e-10


def test_one_that_diverges_does_not_spoil_the_rest(on):
    x, y = regression()
    models = [small_model(optimizer=SGD(rate), **on) for rate in (0.01, 1e4, 0.05, 0.1)]
    with pytest.warns(DualfitWarning, match=r"models\[1\].*diverged"):
        histories = fit_many(models, x, y, epochs=200)
    assert [len(h.epoch) if not h.error else None for h in histories] == [200, None, 200, 200]
    assert np.isfinite(flat(models[1])).all()
    alone = small_model(optimizer=SGD(0.05), **on)
    alone.fit(x, y, epochs=200)
    assert gap(models[2], alone) < 1e-10


def test_many_models_cannot_share_a_file():
    with pytest.raises(SettingError, match="one file"):
        fit_many(
            [small_model(), small_model()],
            *regression(),
            callbacks=[callbacks.CSVLogger("log.csv")],
        )


def assert_same_in_workers(backend):
    on = {"backend": backend, "device": "cpu", "dtype": "float64"}
    here, there = assorted(on), assorted(on)
    expected, found = fit_assorted(here), fit_assorted(there, n_jobs=2)
    for a, b, first, second in zip(here, there, expected, found, strict=True):
        assert gap(state_of(b), state_of(a)) < 1e-10
        assert (b.optimizer.iterations, b.optimizer.learning_rate) == (
            a.optimizer.iterations,
            a.optimizer.learning_rate,
        )
        assert gap([*second.history.values()], [*first.history.values()]) < 1e-10


def test_worker_processes_give_the_same_results(backend, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(map(str, PATHS)))
    assert_same_in_workers(backend)


@pytest.mark.needs("torch", "distributed")
def test_so_does_a_dask_cluster(monkeypatch):
    import distributed
    import joblib

    monkeypatch.setenv("PYTHONPATH", ":".join(map(str, PATHS)))
    settings = {
        "threads_per_worker": 1,
        "processes": True,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        warnings.catch_warnings(action="ignore", category=ResourceWarning),
        distributed.LocalCluster(n_workers=2, **settings) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert_same_in_workers("torch")
        assert any(client.run(lambda: "dualfit_torch" in __import__("sys").modules).values())


def test_lagging_statistics_and_tiny_targets_are_no_divergence(on):
    x, y = regression(100)
    lagging = Sequential([dualfit.BatchNormalization(), Dense(32, "relu"), Dense(1)], **on)
    lagging.compile(SGD(0.01), "mse")
    lagging.fit(x + 2000, 9 * y, epochs=2)
    assert lagging.evaluate(x + 2000, 9 * y) > 1e3 * lagging.history.history["loss"][-1]
    lagging.compile(SGD(50), "mse")
    with pytest.raises(DivergenceError):
        lagging.fit(x + 2000, 9 * y, epochs=2)

    still = Sequential([Dense(1, kernel_initializer="zeros")], **on)
    still.compile(Adam(0.01), "mse")
    assert max(still.fit(x, y * 1e-7, epochs=3).history["loss"]) > 1e6 * np.mean((y * 1e-7) ** 2)


def test_a_class_weight_for_no_class_is_refused():
    model = Sequential([Dense(1, "sigmoid")])
    model.compile("sgd", ["binary_crossentropy"])
    with pytest.raises(SettingError, match="key 2"):
        model.fit([1, 2], [0, 1], class_weight={1: 1, 2: 30})


@pytest.mark.parametrize("extra", [[], [dualfit.layers.Dropout(0.25)]])
def test_single_steps_are_fits_of_one_batch_whatever_changes_between(extra, on):
    x, y = regression()
    by_step, by_fit = (small_model(*copy.deepcopy(extra), metrics=["mae"], **on) for _ in range(2))
    for step in range(80):
        rows = slice(step % 7, step % 7 + (5 if step % 9 == 8 else 8))
        weights = {"sample_weight": y[rows] ** 2} if step % 11 == 10 else {}
        for model in (by_step, by_fit) if step == 70 else ():
            model.optimizer.learning_rate = 0.003
        logs = by_step.train_on_batch(x[rows], y[rows], **weights, return_dict=True)
        history = by_fit.fit(x[rows], y[rows], **weights).history
        assert logs == pytest.approx({name: own[0] for name, own in history.items()}, rel=1e-12)
    assert gap(state_of(by_step), state_of(by_fit)) < 1e-12
