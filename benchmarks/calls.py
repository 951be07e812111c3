"""How long the other calls take: predict, evaluate, single steps, files and conversion."""

import functools
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import dualfit
from contenders import OURS, best_threads, enter
from timing import figure, heading, race, repeat, row, versus
from workloads import LARGE, MEDIUM, SMALL


def steps() -> None:
    names = ["torch loop", "Keras, tuned", *OURS]
    heading("train_on_batch: microseconds (times a torch step)", ["work", *names])
    for work, calls in ((SMALL, 1000), (MEDIUM, 1000), (LARGE, 500)):
        contenders = enter(work.but(rows=work.batch, epochs=1), names)
        x, y = (values[: work.batch] for values in work.training)
        runs = {}
        for name, contender in contenders.items():
            contender.fit()
            step = getattr(contender, "model", contender).train_on_batch
            runs[name] = repeat(functools.partial(step, x, y), calls)

        def on_its_best_threads(run=runs["torch loop"], work=work):
            with best_threads(work):
                run()

        times = race(runs | {"torch loop": on_its_best_threads}, 3)
        loop, keras, *ours = (value / calls * 1e6 for value in times.values())
        row([work.name, figure(loop), figure(keras), *(versus(value, loop) for value in ours)])


def predictions() -> None:
    peers = ("scikit-learn", "torch loop", "Keras", "JAX")
    heading("predict: microseconds a call (times the fastest peer)", ["work", *peers, *OURS])
    for work, rows, calls in (
        (SMALL, 1, 50),
        (SMALL, 1000, 20),
        (MEDIUM, 10**6, 1),
        (LARGE, 10**6, 1),
    ):
        contenders = enter(work.but(rows=work.batch, epochs=1), [*peers, *OURS])
        x = np.random.default_rng(0).normal(size=(rows, work.features)).astype("float32")
        runs, counts = {}, {}
        for name, contender in contenders.items():
            contender.fit()
            counts[name] = 1 if rows > 1000 or "Keras" in name else 20 * calls
            runs[name] = repeat(lambda c=contender, x=x: c.predict(x), counts[name])
        times = {name: value / counts[name] * 1e6 for name, value in race(runs).items()}
        best = min(times[name] for name in peers)
        label = f"{rows:,} x {work.features}, {'-'.join(map(str, work.hidden))}"
        row([label, *(figure(times[n]) for n in peers), *(versus(times[n], best) for n in OURS)])


def interfaces() -> None:
    import keras

    heading("Other calls: milliseconds (times Keras)", ["call", "Keras", *OURS])
    warnings.simplefilter("ignore", dualfit.DualfitWarning)
    with tempfile.TemporaryDirectory() as folder:
        for work in (SMALL, LARGE):
            contenders = enter(work.but(epochs=1), ["Keras", *OURS])
            for contender in contenders.values():
                contender.fit()
            models = {name: contender.model for name, contender in contenders.items()}
            for label, (call, times) in _calls(work, Path(folder), keras).items():
                runs = {n: repeat(lambda m=m, call=call: call(m), times) for n, m in models.items()}
                peer, *ours = (value / times * 1e3 for value in race(runs, 3).values())
                row(
                    [
                        f"{label}, {work.name.split(', ')[0]}",
                        figure(peer),
                        *(versus(v, peer) for v in ours),
                    ]
                )


def _calls(work, folder: Path, keras) -> dict:
    (x, y), batch = work.training, work.batch
    frame, lists = pd.DataFrame(x).add_prefix("x"), x.tolist()

    def ours(model) -> bool:
        return isinstance(model, dualfit.Sequential)

    def path(model) -> Path:
        return folder / ("model.dualfit" if ours(model) else "model.keras")

    def load(model):
        return (
            dualfit.load(path(model), model.backend)
            if ours(model)
            else keras.saving.load_model(path(model))
        )

    def fit(data):
        return lambda m: m.fit(
            data if ours(m) or data is frame else np.array(data), y, batch, verbose=0
        )

    def export(model):
        if ours(model):
            return model.export(folder / "model.onnx")
        return model.export(folder / "saved", verbose=False)  # a SavedModel, its own default

    return {
        "evaluate": (lambda m: m.evaluate(x, y, 8192, verbose=0), 3),
        "an epoch from a DataFrame": (fit(frame), 1),
        "an epoch from lists": (fit(lists), 1),
        "predict from a DataFrame": (lambda m: m.predict(frame, 8192, verbose=0), 3),
        "save": (lambda m: m.save(path(m)), 3),
        "load": (load, 3),
        "export": (export, 1),
    }


def porting() -> None:
    heading("Comparing and porting: milliseconds", ["call", "2,000 x 8", "100,000 x 64"])
    columns = [_time_porting(work) for work in (SMALL, LARGE.but(epochs=1))]
    for name in columns[0]:
        row([name, *(figure(column[name] * 1e3) for column in columns)])


def _time_porting(work) -> dict[str, float]:
    ours, (x, y) = enter(work, OURS)["dualfit, torch"], work.training
    ours.fit()
    model, arguments = ours.model, {"batch_size": work.batch, "epochs": work.epochs, "verbose": 0}
    theirs, module = model.to_keras(), model.to_torch()
    port = (module, model.to_torch_optimizer(module), model.to_torch_loss(module))
    both = [model.to(backend) for backend in ("torch", "tensorflow")]
    with tempfile.TemporaryDirectory() as folder:
        runs = {
            "compare, in float32": lambda: dualfit.compare(
                model, x, y, dtype="float32", **arguments
            ),
            "its two fits alone": lambda: [m.to().fit(x, y, **arguments) for m in both],
            "to_keras": model.to_keras,
            "from_keras": lambda: dualfit.from_keras(theirs),
            "to_torch": model.to_torch,
            "from_torch": lambda: dualfit.from_torch(*port),
            "diagnose": lambda: dualfit.diagnose(theirs, *port, x, y),
            "export a torch script": lambda: model.export(Path(folder, "torch_net.py"), "torch"),
            "export a Keras script": lambda: model.export(Path(folder, "keras_net.py"), "keras"),
        }
        return race(runs, 3)
