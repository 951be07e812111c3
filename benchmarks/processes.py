"""Whole processes: the time to a first fit, and memory over many calls."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from contenders import OURS
from timing import figure, heading, race, row, versus

HERE = Path(__file__).parent


def python(code: str, **variables: str) -> str:
    paths = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": paths, "MPLBACKEND": "Agg"} | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    arguments = [sys.executable, "-c", code]
    return subprocess.run(
        arguments, env=environment, capture_output=True, text=True, check=True
    ).stdout


CELSIUS = """
import numpy as np
import {k} as k
x, y = np.array([[-40.0, -10, 0, 8, 15, 22, 38], [-40, 14, 32, 46, 59, 72, 100]])
model = k.Sequential([k.Input((1,)), k.layers.Dense(1)])
model.compile(optimizer=k.optimizers.Adam(0.1), loss="mse")
model.fit(x, y, epochs=500, verbose=0)
print(model.predict(np.array([200.0]), verbose=0))
"""


FIT = """
import contenders
from workloads import *
work = {work}
contender = contenders.enter(work, [{name!r}])[{name!r}]
contender.fit()
if {predicts}:
    contender.predict(work.training[0][:100])
"""


def first_fits() -> None:
    columns = ["JAX", "dualfit, torch", "JAX, and predict", "dualfit, and predict"]
    columns += ["JAX, cold", "dualfit, cold", "DUALFIT_FAST=0"]
    heading("A whole process: seconds (times JAX)", ["work", *columns, "dualfit, TensorFlow"])
    jax_cache = tempfile.TemporaryDirectory()
    warm = {
        "JAX_COMPILATION_CACHE_DIR": jax_cache.name,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for label, work in {
        "2,000 x 8, 32-32, 315 steps": "SMALL.but(epochs=5)",
        "2,000 x 8, 32-32, 3,780 steps": "SMALL.but(epochs=60)",
        "2,000 x 8, 32-32, 50,400 steps": "SMALL.but(epochs=800)",
        "20,000 x 16, 64-64, 50,000 steps": "MEDIUM.but(epochs=80)",
        "100,000 x 64, 256-256, 588 steps": "LARGE",
    }.items():

        def run(name: str, predicts: bool = False, work: str = work, **variables: str) -> None:
            python(FIT.format(work=work, name=name, predicts=predicts), **variables)

        def cold() -> None:
            with tempfile.TemporaryDirectory() as folder:
                run("dualfit, torch", DUALFIT_CACHE=folder)

        runs = [
            lambda: run("JAX", **warm),
            lambda: run("dualfit, torch"),
            lambda: run("JAX", predicts=True, **warm),
            lambda: run("dualfit, torch", predicts=True),
            lambda: run("JAX"),
            cold,
            lambda: run("dualfit, torch", DUALFIT_FAST="0"),
            lambda: run("dualfit, TensorFlow"),
        ]
        jax, ours, jax_both, both, *others = race(dict(enumerate(runs)), 3).values()
        pairs = [figure(jax), versus(ours, jax), figure(jax_both), versus(both, jax_both)]
        row([label, *pairs, *map(figure, others)])
    jax_cache.cleanup()
    heading("A beginner's script: seconds", ["work", "Keras", "dualfit, torch"])
    keras, ours = race(
        {k: lambda k=k: python(CELSIUS.format(k=k)) for k in ("keras", "dualfit")}, 3
    ).values()
    row(["the celsius line, 500 epochs", figure(keras), versus(ours, keras)])


MEMORY = """
import gc, numpy as np, psutil
from contenders import Dualfit
from workloads import SMALL
x = np.ones((1000, 8), "float32")
work = SMALL.but(rows=64, epochs=1)
ours = Dualfit(work, {backend!r})
ours.fit()
sizes = []
for half in range(2):
    for n in range(half * {count} // 2, (half + 1) * {count} // 2):
        {call}
    gc.collect()
    sizes.append(psutil.Process().memory_info().rss / 2**20)
print(f"{{sizes[0]:,.0f}}, then {{sizes[1]:,.0f}}")
"""


def memory() -> None:
    heading("Memory halfway through, then at the end: MiB", ["loop", *OURS])
    for label, count, call in (
        ("1,000 models of one shape", 1000, "ours.fit()"),
        (
            "1,000 models, each of a new shape",
            1000,
            "Dualfit(work.but(hidden=(n % 40 + 1, n // 40 + 1)), ours.settings['backend']).fit()",
        ),
        ("100,000 predictions of 1 to 1,000 rows", 100_000, "ours.predict(x[: n * 37 % 1000 + 1])"),
        ("20,000 of train_on_batch", 20_000, "ours.model.train_on_batch(x[:32], x[:32, 0])"),
    ):
        codes = (MEMORY.format(backend=b, count=count, call=call) for b in ("torch", "tensorflow"))
        row([label, *(python(code).strip() for code in codes)])
