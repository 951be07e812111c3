"""Long fits on torch, whose steps are compiled: they give what replay does, and are cached."""

import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import dualfit
from cases import CASES
from dualfit import SGD, Dense, DivergenceError, Input, Sequential, fit_many, layers
from dualfit.trainer import get_trainer
from dualfit_torch import fast
from dualfit_torch.fast.pointwise import POINTWISE
from helpers import gap, identical, regression, run_code, small_model, state_of

pytestmark = pytest.mark.needs("torch", "llvmlite")

ON = {"backend": "torch", "device": "cpu", "dtype": "float32", "seed": 0}
# These make a call that the table lacks: sort, sin, upsampling or a transposed convolution.
REPLAYED = {"other_activations", "own_functions", "signals", "images", "volumes"}


@pytest.fixture
def blocks(monkeypatch):
    """The lengths of the blocks that compiled code has taken."""
    from dualfit_torch.fast.loop import CompiledLoop

    lengths, run = [], CompiledLoop.run

    def counted(loop, state, data, block):
        result = run(loop, state, data, block)
        lengths.extend([len(block.rows)] if result else [])
        return result

    monkeypatch.setattr(CompiledLoop, "run", counted)
    monkeypatch.setenv("DUALFIT_CACHE", str(Path.cwd()))
    get_trainer.cache_clear()
    yield lengths
    get_trainer.cache_clear()


@pytest.fixture
def always(blocks, monkeypatch):
    """Compiles even the shortest fit."""
    monkeypatch.setattr(fast, "MIN_STEPS", 0)
    monkeypatch.setattr(fast, "MIN_SECONDS_SAVED", -np.inf)
    return blocks


@pytest.mark.parametrize("name", CASES)
def test_every_case_ends_where_replay_does(name, always, monkeypatch):
    case = CASES[name]
    ours, theirs = case.model(**ON), case.model(**ON)
    found = ours.fit(*case.data(), **case.arguments).history
    assert bool(always) == (name not in REPLAYED)
    monkeypatch.setenv("DUALFIT_FAST", "0")
    always.clear()
    expected = theirs.fit(*case.data(), **case.arguments).history
    assert not always
    assert gap(ours, theirs) < 1e-5
    for key, values in expected.items():
        assert found[key] == pytest.approx(values, rel=1e-4)


def test_only_a_long_fit_in_float32_is_compiled(blocks):
    x, y = regression(320)
    small_model(**ON).fit(x, y, epochs=20)
    small_model(**ON | {"dtype": "float64"}).fit(x, y, epochs=600)
    assert not blocks
    small_model(**ON).fit(x, y, epochs=600)
    assert sum(blocks) == 6000


@pytest.mark.needs("tensorflow")
def test_compare_runs_the_frameworks_own_kernels(always):
    assert dualfit.compare(small_model(**ON), *regression(), dtype="float32", verbose=0).agree
    assert not always


def test_many_short_fits_or_single_steps_add_up_to_a_long_one(blocks):
    (x, y), by_fits, by_steps = regression(320), small_model(**ON), wide()
    for _ in range(30):
        by_fits.fit(x, y, epochs=20)
    assert 0 < sum(blocks) < 3000
    blocks.clear()
    x, y = regression(128, 600)
    for _ in range(2000):
        by_steps.train_on_batch(x, y)
    assert 0 < sum(blocks) < 800


def test_batches_of_many_lengths_are_not_each_compiled(blocks):
    model = Sequential([Input((None, 2)), layers.GlobalAveragePooling1D(), Dense(1)], **ON)
    model.compile("adam", "mse")
    batches = ((np.ones((4, 1 + n // 2 % 9, 2)), np.ones(4)) for n in range(18))
    with pytest.warns(dualfit.DualfitWarning):  # that they have run out
        model.fit(batches, steps_per_epoch=18, epochs=1000)
    assert sum(blocks) == 2  # the first length's, before anything showed that others follow


def wide(seed=0):
    parts = [Dense(96, "relu"), layers.BatchNormalization(), layers.Dropout(0.25), Dense(1)]
    model = Sequential([Input((600,)), *parts], **ON | {"seed": seed})
    model.compile("adam", "mse", metrics=["mae"])
    return model


def test_threads_stacks_and_blocks_change_no_bit(always, monkeypatch):
    (x, y), results = regression(100, 600), []
    for threads, callbacks in (
        (1, []),
        (3, []),
        (2, [dualfit.callbacks.LambdaCallback(on_train_batch_end=lambda *_: None)]),
    ):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        model = wide()
        results.append(
            (model.fit(x, y, epochs=5, callbacks=callbacks).history["loss"], state_of(model))
        )
    monkeypatch.setattr("dualfit.training.plan.stack_size", lambda *_: 5)
    models = [wide(seed) for seed in (3, 2, 1, 0, 4)]
    results.append((fit_many(models, x, y, epochs=5)[3].history["loss"], state_of(models[3])))
    assert sum(always) == 4 * 20
    for losses, state in results[1:]:
        assert losses == results[0][0] and identical(state, results[0][1])


def test_a_run_that_blows_up_is_reported_and_rolled_back(always):
    model = small_model(Dense(8, "relu"), optimizer=SGD(30.0), **ON)
    with pytest.raises(DivergenceError):
        model.fit(*regression(), epochs=50)
    assert always and all(np.isfinite(weight).all() for weight in model.get_weights())


def test_tiny_numbers_are_as_they_were_for_other_code(always):
    small_model(**ON).fit(*regression())
    assert always and np.float32(1e-30) * np.float32(1e-10) > 0


def test_compiled_code_that_differs_gives_way_to_replay(always, monkeypatch, caplog):
    monkeypatch.setitem(POINTWISE, "tanh_backward", lambda g, y: g * y)
    warm_up = dualfit.optimizers.schedules.PolynomialDecay(0.0, 4, 0.1)  # its first step is idle
    faulty, sound = (
        small_model(optimizer=SGD(warm_up), **ON | {"dtype": dtype})
        for dtype in ("float32", "float64")
    )
    with caplog.at_level("INFO", "dualfit"):
        for model in (faulty, sound):
            model.fit(*regression(), epochs=3)
    assert "gives other results" in caplog.text
    assert not always and gap(faulty, sound) < 1e-5


def test_a_compiler_that_fails_ends_no_fit(always, monkeypatch):
    monkeypatch.setattr("dualfit_torch.fast.machine.Library", mock.Mock(side_effect=OSError))
    assert small_model(**ON).fit(*regression()).history["loss"]
    assert not always


def test_what_other_models_met_has_no_bearing_on_one(always):
    def fit(rows, scale=1.0):
        optimizer = dualfit.optimizers.Adamax(convention="torch")
        model = small_model(layers.BatchNormalization(), layers.ReLU(), optimizer=optimizer, **ON)
        x, y = regression(rows)
        model.fit(x, y * scale, epochs=2)
        return model

    first = fit(64)
    fit(65), fit(64, 1e15)
    assert identical(fit(64), first) and sum(always) == 4 + 6 + 4 + 4


def test_a_helper_that_outlives_ctrl_c_keeps_the_memory_that_it_works_on(always, monkeypatch):
    from dualfit_torch.fast import jobs

    waiting, results, start = [], [], jobs.Job.__init__

    def noted(job, *arguments):
        start(job, *arguments)
        results.append(weakref.ref(job.result.terms))

    def interrupted(pool, *work):
        waiting.append(work)
        raise KeyboardInterrupt

    monkeypatch.setattr(jobs.Job, "__init__", noted)
    monkeypatch.setattr(ThreadPoolExecutor, "submit", interrupted)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    with pytest.raises(KeyboardInterrupt):
        wide().fit(*regression(100, 600))
    gc.collect()
    assert results[-1]() is not None
    waiting.clear()
    gc.collect()
    assert results[-1]() is None


def test_a_fit_goes_on_alone_once_no_thread_can_start(always, monkeypatch):
    data, helped, alone = regression(100, 600), wide(), wide()
    helped.fit(*data)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(ThreadPoolExecutor, "submit", submit := mock.Mock(side_effect=RuntimeError))
    alone.fit(*data)
    assert submit.called and identical(alone, helped)


def fit_in_a_process(cache, before=""):
    """Return whether it needed torch, whether it ran compiled code, and its last loss."""
    code = f"""
        import sys, helpers
        {before}
        model = helpers.small_model(dtype="float32")
        loss = model.fit(*helpers.regression(320), epochs=600, verbose=0).history["loss"][-1]
        print("torch" in sys.modules, "dualfit_torch.fast.loop" in sys.modules, loss)
    """
    has_torch, is_fast, loss = run_code(code, env={"DUALFIT_CACHE": str(cache.resolve())}).split()
    return has_torch == "True", is_fast == "True", float(loss)


def test_the_cache_serves_later_processes_and_survives_a_race_and_damage():
    cache = Path("cache")
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(fit_in_a_process, [cache, cache])
    (entry,) = (cache / "compiled-steps").iterdir()
    assert first[1:] == second[1:] and (first[0] or second[0])
    assert fit_in_a_process(cache) == (False, True, first[2])

    whole = entry.read_bytes()
    entry.write_bytes(whole[:-99] + bytes(99))
    assert fit_in_a_process(cache) == (True, True, first[2])
    assert entry.read_bytes() == whole

    Path("file").touch()  # so no folder can be made there
    assert fit_in_a_process(Path("file")) == (True, True, first[2])
    without = fit_in_a_process(cache, "sys.modules['llvmlite'] = None")
    assert without == (True, False, pytest.approx(first[2], rel=1e-3))


def test_a_recipes_key_is_the_same_in_every_process():
    code = """
        from cases import CASES
        import dualfit.training.placement as placement

        def stop(_, recipe, *rest):
            print(recipe.key.hex())
            raise InterruptedError

        placement.Placement.run = stop
        for case in CASES.values():
            try:
                case.model(dtype="float32").fit(*case.data(), **case.arguments)
            except InterruptedError:
                pass
    """
    first, second = (run_code(code, env={"PYTHONHASHSEED": seed}).split() for seed in "12")
    assert first == second and len(first) == len(CASES)


@pytest.mark.parametrize("limit", ["MAX_ENTRIES", "MAX_BYTES"])
def test_the_cache_keeps_only_the_entries_that_were_used_last(limit, always, monkeypatch):
    from dualfit_torch.fast import cache

    small_model(**ON).fit(*regression())
    (entry,) = cache.folder().iterdir()
    schedule, size = cache.read(entry.name), entry.stat().st_size
    entry.unlink()
    monkeypatch.setattr(cache, limit, 2 if limit == "MAX_ENTRIES" else int(2.5 * size))
    for age, key in enumerate("ab"):
        cache.write(key, schedule)
        os.utime(cache.folder() / key, (age, age))
    assert cache.read("a").code == schedule.code
    cache.write("c", schedule)
    assert [bool(cache.read(key)) for key in "abc"] == [True, False, True]
    (cache.folder() / "a").chmod(0o666)
    assert cache.read("a") is None


def test_large_models_go_side_by_side_and_end_as_each_would_alone(always):
    (x, y), alone, models = regression(1024, 600), wide(1), [wide(seed) for seed in range(2)]
    fit_many(models, x, y, batch_size=512)
    assert always == [2]
    alone.fit(x, y, batch_size=512)
    assert identical(alone, models[1])
