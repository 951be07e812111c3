"""Small things that many tests share."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from dualfit import Adam, Dense, Input, Sequential
from dualfit.graph.trees import leaves
from dualfit.trainer import BUILT_IN

ROOT = Path(__file__).parents[2]
PATHS = [ROOT, ROOT / "backends", ROOT / "tests" / "support"]


def python(*arguments, check=True, env=None, paths=PATHS, timeout=500, **options):
    """Run Python in a child process that finds dualfit even in an uninstalled checkout."""
    found = os.pathsep.join([*map(str, paths), os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep)
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": found, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_code(code, **options):
    return python("-c", textwrap.dedent(code), **options).stdout


def command(*arguments, **options):
    os.environ.pop("TF_CPP_MIN_LOG_LEVEL", None)  # JAX sets it, where TensorFlow finds JAX
    return python("-m", "dualfit", *arguments, **{"check": False, **options})


def public_data(name):
    """Return the path of a public data file kept beside the checkout, or skip."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not beside this checkout")
    return path


def regression(rows=50, features=3, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, features))
    return x, np.sin(x[:, 0]) + x[:, -1] / 2 + random.normal(0, 0.1, rows)


def small_model(*extra, optimizer=None, metrics=(), **settings):
    layers = [Input((3,)), Dense(6, "tanh"), *extra, Dense(1)]
    model = Sequential(layers, **{"seed": 0, "dtype": "float64", **settings})
    model.compile(optimizer or Adam(0.01), "mse", metrics=metrics)
    return model


def flat(weights):
    return np.concatenate(leaves(getattr(weights, "weights", weights)), axis=None)


def gap(these, those):
    """The largest difference, over the largest value: of two models, or two lists of arrays."""
    these, those = flat(these), flat(those)
    assert these.shape == those.shape
    return np.abs(these - those).max() / np.abs(those).max()


def state_of(model):
    """The weights, and the optimizer's slots for each."""
    slots = (model.optimizer.slots_of(weight) for weight in model.weights)
    return [*model.get_weights(), *(own for own in slots if own is not None)]


def identical(these, those):
    return np.array_equal(flat(these), flat(those))


def places(value):
    """Each (holder, key) in some JSON, for a test to damage."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def need(config, module):
    """Skip a test that lacks a module, or in CI fail it."""
    chosen = config.getoption("backend")
    if chosen and module in BUILT_IN and module not in chosen:
        pytest.skip(f"--backend leaves out {module}")
    if importlib.util.find_spec(module) is None:
        give_up = pytest.fail if os.environ.get("CI") or module in (chosen or ()) else pytest.skip
        give_up(f"{module} is not installed")
