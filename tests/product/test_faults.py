"""Interrupts, failing callbacks, kills and full disks lose nothing and half-write nothing."""

import linecache
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import dualfit
from dualfit import Dropout, LambdaCallback
from helpers import gap, identical, python, regression, small_model


def interrupted_at(line, work):
    """Raise KeyboardInterrupt at the nth line of dualfit's that runs. Return how many did run."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        if not frame.f_globals.get("__name__", "").startswith("dualfit"):
            return None
        # Python itself never interrupts between the end of a with block and its exit.
        text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and not text.lstrip().startswith(("with ", "try:")):
            count += 1
            if count == line:
                raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(None)
    return count


@pytest.mark.parametrize("watched", [False, True])
def test_after_ctrl_c_anywhere_carrying_on_gives_the_unbroken_run(watched, on, monkeypatch):
    monkeypatch.setattr("dualfit.training.plan.block_steps", lambda *_: 12 if watched else 3)
    x, y = regression()
    arguments = {
        "batch_size": 8,
        "validation_split": 0.2,
        "callbacks": [LambdaCallback()] * watched,
    }

    def new():
        return small_model(Dropout(0.2), metrics=["mae"], **on)

    unbroken = new()
    expected = unbroken.fit(x, y, epochs=6, **arguments).history
    lines = interrupted_at(0, lambda: new().fit(x, y, epochs=6, **arguments))
    setting_up, seen = interrupted_at(0, new), set()
    for line in np.random.default_rng(0).integers(
        1, lines - setting_up, 200 if on["backend"] == "torch" else 40
    ):
        model = new()
        with pytest.raises(KeyboardInterrupt):
            interrupted_at(line, lambda model=model: model.fit(x, y, epochs=6, **arguments))
        so_far = model.history or dualfit.History()
        done = len(so_far.epoch)
        rest = model.fit(x, y, epochs=6, initial_epoch=done, **arguments).history
        assert identical(model, unbroken), line
        assert {
            name: so_far.history.get(name, []) + values for name, values in rest.items()
        } == expected
        seen.add(done)
    assert len(seen) >= 3


def test_a_real_signal_reaches_the_caller(on):
    x, y = regression(2000)
    model, unbroken = small_model(**on), small_model(**on)
    model.to().fit(x, y, epochs=5)
    arm = LambdaCallback(
        on_epoch_end=lambda epoch, _: epoch == 5 and signal.setitimer(signal.ITIMER_REAL, 0.05)
    )
    found = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(x, y, epochs=10**9, callbacks=[arm])
    finally:
        signal.signal(signal.SIGALRM, found)
    unbroken.fit(x, y, epochs=len(model.history.epoch))
    assert gap(model, unbroken) < 1e-10


def test_an_error_in_a_callback_leaves_the_epoch_that_it_saw(on):
    x, y = regression()
    model, expected = small_model(**on), small_model(**on)
    with pytest.raises(ZeroDivisionError):
        model.fit(
            x,
            y,
            epochs=50,
            callbacks=[LambdaCallback(on_epoch_end=lambda epoch, _: 1 / (epoch - 6))],
        )
    assert model.history.history == expected.fit(x, y, epochs=7).history
    assert identical(model, expected)


WRITERS = {
    "model": ("model.save('model')", []),
    "model.keras": ("model.save('model.keras')", ["tensorflow"]),
    "model.onnx": ("model.export('model.onnx')", ["onnx"]),
    "model.safetensors": ("model.export('model.py', 'torch')", ["torch"]),
    "model.weights.h5": ("model.export('model.py', 'keras')", ["tensorflow"]),
    "plot.png": ("plots.save(model.history.plot().figure, Path('plot.png'))", ["matplotlib"]),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.needs(*w[1])) for n, w in WRITERS.items()]
)
def test_a_full_disk_and_then_a_kill_leave_the_old_file(name):
    """A limit on file size fails a write partway, as a full disk does; its signal then kills."""
    code = f"""if True:
        import resource, signal, dualfit, helpers
        from pathlib import Path
        if {name == "plot.png"}:
            from dualfit.display import plots
        model = helpers.small_model(dualfit.Dense(900), backend="numpy", dtype="float32")
        model.fit(*helpers.regression())
        {WRITERS[name][0]}
        before = {{path.name: path.read_bytes() for path in Path().iterdir()}}
        model.fit(*helpers.regression())
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
        try:
            {WRITERS[name][0]}
        except dualfit.FileError as error:
            assert before == {{path.name: path.read_bytes() for path in Path().iterdir()}}
            print(before[{name!r}].hex(), error, flush=True)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        {WRITERS[name][0]}
    """
    result = python("-B", "-c", code, check=False)
    assert result.returncode == -signal.SIGXFSZ, result.stderr
    content, _, message = result.stdout.partition(" ")
    assert "untouched" in message
    assert Path(name).read_bytes().hex() == content


def test_a_full_disk_leaves_only_whole_lines_in_a_log():
    code = """if True:
        import resource, dualfit, helpers
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
        model = helpers.small_model(backend="numpy")
        try:
            model.fit(*helpers.regression(), epochs=99, callbacks=[dualfit.CSVLogger("log.csv")])
        except dualfit.FileError:
            print(len(model.history.epoch))
    """
    epochs = int(python("-B", "-c", code).stdout)
    assert Path("log.csv").read_bytes().endswith(b"\n")
    assert len(np.loadtxt("log.csv", delimiter=",", skiprows=1)) == epochs - 1


def test_saving_keeps_a_files_permissions_and_writes_through_a_link():
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    small_model().save("link")
    assert Path("link").is_symlink()
    assert Path("real").stat().st_mode & 0o777 == 0o600
    assert identical(dualfit.load("real"), small_model())
