"""dualfit is a guest in its process."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dualfit
from dualfit import Dense, Sequential
from helpers import command, gap, identical, regression, run_code, small_model

FIT = """
def fit(backend):
    import dualfit, helpers
    on = {"backend": backend, "dtype": "float32", "device": "cpu"}
    model = helpers.small_model(dualfit.Dropout(0.1), **on)
    model.fit(*helpers.regression(500), 200, 3, verbose=0)
    model.predict(helpers.regression(500)[0], verbose=0)
    return model
"""


def test_importing_and_asking_for_help_load_nothing_heavy():
    heavy = {"torch", "tensorflow", "sklearn", "pandas", "matplotlib", "rich", "joblib", "pyarrow"}
    assert run_code(f"import sys, dualfit.cli; print({heavy} & sys.modules.keys())") == "set()\n"
    assert all(name in command("--help").stdout for name in ("parity", "fit", "predict", "export"))


def test_one_backend_neither_imports_nor_needs_the_other_and_says_nothing(backend):
    other = {"torch": "tensorflow", "tensorflow": "torch"}[backend]
    output = run_code(
        f"{FIT}import sys\nmodel = fit({backend!r})\nassert {other!r} not in sys.modules\n"
        f"sys.modules[{other!r}] = None\nimport dualfit\n"
        f"try: model.to({other!r}).predict([[1, 2, 3]])\n"
        "except dualfit.BackendError as error: print(error)"
    )
    assert output.startswith(f"The {other} backend cannot be loaded")
    assert "pip install" in output


@pytest.mark.needs("torch", "tensorflow")
@pytest.mark.parametrize("order", [("torch", "tensorflow"), ("tensorflow", "torch")])
def test_the_users_own_work_is_the_same_before_and_after(order):
    code = f"""{FIT}
import {order[0]}, {order[1]}
import os, random, keras, numpy as np, dualfit, helpers
torch.set_float32_matmul_precision("medium")

def settings():
    threads = tensorflow.config.threading
    return repr((
        random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
        torch.get_num_threads(), torch.get_float32_matmul_precision(), torch.get_default_dtype(),
        torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision,
        torch.is_grad_enabled(), torch.is_inference_mode_enabled(), dict(os.environ),
        keras.config.floatx(), keras.config.dtype_policy().name, keras.backend.backend(),
        threads.get_intra_op_parallelism_threads(), threads.get_inter_op_parallelism_threads(),
        tensorflow.config.experimental.tensor_float_32_execution_enabled(),
    ))

def own_work():
    keras.utils.set_random_seed(0), torch.manual_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.compile("adam", "mse")
    layer = torch.nn.Linear(3, 2)
    layer(torch.randn(4, 3)).sum().backward()
    torch.optim.Adam(layer.parameters()).step()
    return model.train_on_batch(np.ones((4, 3)), np.ones((4, 2))), layer.weight.tolist()

first, name = own_work(), keras.layers.Dense(1).name
before = settings()
models = [fit(backend) for backend in {order}]
assert helpers.gap(*models) < 1e-5
module, theirs = models[0].to_torch(), models[0].to_keras()
parts = module, models[0].to_torch_optimizer(module), models[0].to_torch_loss(module)
dualfit.from_keras(theirs), dualfit.from_torch(*parts)
dualfit.diagnose(theirs, *parts, *helpers.regression(), steps=2)
assert settings() == before
print(name, keras.layers.Dense(1).name, own_work() == first)
"""
    assert run_code(code) == "dense_1 dense_2 True\n"


@pytest.mark.needs("torch", "tensorflow")
@pytest.mark.parametrize("name", ["torch", "jax"])
def test_with_keras_set_to_another_backend_torch_works_and_tensorflow_refuses(name):
    code = f"{FIT}import dualfit\nfit('torch')\ntry: fit('tensorflow')\n"
    code += "except dualfit.BackendError as error: print(error)"
    assert "KERAS_BACKEND=tensorflow" in run_code(code, env={"KERAS_BACKEND": name})


def wide_fit(**on):
    x, y = regression(256, 64)
    model = Sequential(
        [Dense(96, "tanh"), Dense(64, "tanh"), Dense(1)], **on | {"dtype": "float32"}
    )
    model.compile("adam", "mse")
    model.fit(x, y, 128, 2)
    return [*model.get_weights(), model.predict(x)]


@pytest.mark.parametrize(
    "mode", ["no_grad", "inference", "autocast", "dtype", "device", "precision"]
)
def test_the_callers_modes_change_no_bit(mode, on):
    @contextlib.contextmanager
    def setting(get, put, value):
        found = get()
        put(value)
        yield
        assert get() == value
        put(found)

    if on["backend"] == "torch":
        import torch

        context = {
            "no_grad": torch.no_grad(),
            "inference": torch.inference_mode(),
            "autocast": torch.autocast({"gpu": "cuda"}.get(on["device"], "cpu")),
            "dtype": setting(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
            "device": torch.device("meta"),
            "precision": setting(
                torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"
            ),
        }[mode]
    else:
        import keras
        import tensorflow as tf

        policy = keras.config.dtype_policy, keras.config.set_dtype_policy
        context = {
            "no_grad": tf.GradientTape(),
            "inference": tf.name_scope("theirs"),
            "autocast": setting(*policy, keras.DTypePolicy("mixed_bfloat16")),
            "dtype": setting(keras.config.floatx, keras.config.set_floatx, "float64"),
            "device": tf.device("/CPU:0"),
            "precision": setting(
                tf.config.functions_run_eagerly, tf.config.run_functions_eagerly, True
            ),
        }[mode]
    expected = wide_fit(**on)
    dualfit.trainer.get_trainer.cache_clear()  # so that its buffers are made in the mode, too
    with context:
        assert identical(wide_fit(**on), expected)
    assert identical(wide_fit(**on), expected)


def test_threads_fit_their_own_models(on):
    x, y = regression(200)

    def fit(seed):
        extra = [Dense(40, "relu")] * (seed % 2)  # some share a trainer, and some do not
        model = small_model(*extra, **on | {"seed": seed})
        for _ in range(5):
            model.fit(x, y, 64, 4, validation_split=0.2)
        return model

    dualfit.trainer.get_trainer.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fit, range(4)))
    assert all(identical(model, fit(seed)) for seed, model in enumerate(together))


def test_threads_predict_from_shared_models(on):
    models, x, barrier = (
        [small_model(**on | {"seed": n}) for n in (0, 1)],
        regression(300)[0],
        threading.Barrier(8),
    )
    expected = [model.to().predict(x) for model in models]

    def predict(number):
        barrier.wait()
        return max(
            gap([models[number % 2].predict(x[n:])], [expected[number % 2][n:]])
            for n in range(number, 280, 5)
        )

    with ThreadPoolExecutor(8) as pool:
        assert max(pool.map(predict, range(8))) < 1e-12


@pytest.mark.needs("tensorflow")
def test_tensorflow_has_tf32_off_on_a_gpu_and_puts_it_back():
    import tensorflow as tf

    from dualfit_tensorflow.devices import placed_on

    enabled = tf.config.experimental.tensor_float_32_execution_enabled
    with placed_on("gpu:0"):
        assert not enabled()
    assert enabled()


@pytest.mark.needs("tensorflow")
def test_tensorflow_computes_on_the_device_that_it_is_given():
    """A second logical CPU stands in for a GPU."""
    code = """
        import tensorflow as tf
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, halves)
        import dualfit, dualfit_tensorflow, helpers

        class Second(dualfit_tensorflow.Trainer):
            def __init__(self, recipe, device):
                super().__init__(recipe, "cpu:1")

            def run(self, state, data, block):
                result = super().run(state, data, block)
                batch = block.rows.shape[2]
                loop = self._loop(self._step(False), batch, batch, False, None)
                kept = [*loop.pools, loop._held[1]]  # the state stays there between blocks
                print({tensor.device[-5:] for tensor in kept})
                return result

        helpers.small_model(dualfit.Dropout(0.1), backend=Second).fit(*helpers.regression())
    """
    assert run_code(code) == "{'CPU:1'}\n"


def test_fitting_many_models_keeps_none_of_their_data(backend):
    import gc
    import weakref

    x = np.ones((40, 3))
    model = small_model(backend=backend)
    model.fit(x, x[:, 0], validation_split=0.2), model.predict(x)
    gone = weakref.ref(x)
    del x
    gc.collect()
    assert gone() is None
    for width in range(1, 40):
        small_model(Dense(width), backend="numpy").predict(np.ones((1, 3)))
    assert dualfit.trainer.get_trainer.cache_info().currsize == 32
