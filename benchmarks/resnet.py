"""Porting ResNet50: how long it takes, and how its exported class runs beside Keras on torch.

Keras's backend is fixed when it is imported, so this runs in a process of its own.
"""

import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import figure, heading, race, row, versus


def resnet() -> None:
    environment = os.environ | {"KERAS_BACKEND": "torch"}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


def main() -> None:
    import keras
    import torch

    import dualfit

    theirs = keras.applications.ResNet50(weights=None)
    model = dualfit.from_keras(theirs)
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "net.py")
        model.export(script, "torch")
        net, x = runpy.run_path(str(script))["load"](), torch.randn(16, 224, 224, 3)
        calls = {
            "from_keras": lambda: dualfit.from_keras(theirs),
            "to_torch": model.to_torch,
            "export, with its check": lambda: model.export(script, "torch"),
            "from_torch, of that class": lambda: dualfit.from_torch(net, example=x),
            "copy_weights, from Keras into it": lambda: dualfit.copy_weights(theirs, net),
        }
        heading("Porting ResNet50: seconds", ["call", "time"])
        for name, seconds in race(calls, 3).items():
            row([name, figure(seconds)])

    def step(network, rows: int, **mode) -> None:
        network.zero_grad()
        network(x[:rows], **mode).log().mean().backward()

    heading("ResNet50: milliseconds (times Keras)", ["work", "Keras on torch", "exported class"])
    for rows in (1, 16):
        with torch.inference_mode():
            times = race({"keras": lambda n=rows: theirs(x[:n]), "net": lambda n=rows: net(x[:n])})
        _report(f"predict {rows}", times)
    net.train()
    times = race({"keras": lambda: step(theirs, 8, training=True), "net": lambda: step(net, 8)})
    _report("gradients of 8", times)


def _report(work: str, times: dict[str, float]) -> None:
    row([work, figure(times["keras"] * 1e3), versus(times["net"] * 1e3, times["keras"] * 1e3)])


if __name__ == "__main__":
    main()
