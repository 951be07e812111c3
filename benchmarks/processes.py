"""Whole processes: the time to a first fit, and memory over many calls."""

import os
import subprocess
import sys
from pathlib import Path

from contenders import OURS
from timing import figure, heading, race, row, versus
from workloads import STANDARD

HERE = Path(__file__).parent


def python(code: str) -> str:
    paths = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": paths, "MPLBACKEND": "Agg"}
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


def first_fits() -> None:
    names = ("torch loop", "dualfit, torch", "Keras", "dualfit, TensorFlow")
    heading("A first fit in a new process, imports included: seconds", ["work", *names])
    short = "SMALL.but(name='2,000 x 8, 32-32, only 315 steps', epochs=5)"
    for label, work in [
        *((w.name, f"STANDARD[{n}]") for n, w in enumerate(STANDARD)),
        ("2,000 x 8, 32-32, only 315 steps", short),
    ]:
        code = (
            f"from workloads import *; import contenders; contenders.enter({work}, [%r])[%r].fit()"
        )
        loop, torch, keras, tensorflow = race(
            {n: lambda n=n, c=code: python(c % (n, n)) for n in names}, 3
        ).values()
        row([label, figure(loop), versus(torch, loop), figure(keras), versus(tensorflow, keras)])
    keras, ours = race(
        {k: lambda k=k: python(CELSIUS.format(k=k)) for k in ("keras", "dualfit")}, 3
    ).values()
    row(["the celsius script, against Keras", "-", versus(ours, keras), figure(keras), "-"])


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
    ):
        codes = (MEMORY.format(backend=b, count=count, call=call) for b in ("torch", "tensorflow"))
        row([label, *(python(code).strip() for code in codes)])
