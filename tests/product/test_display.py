"""What a user sees: progress, summaries and pictures, in a pipe, a terminal and a notebook."""

import os
import pty
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import dualfit
from dualfit import Dense, Sequential
from dualfit.display import progress
from helpers import PATHS, regression, small_model

ON = {"backend": "numpy"}


def test_a_pipe_gets_nothing_or_a_line_an_epoch(capfd, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    x, y = regression()
    model, said = small_model(metrics=["mae"], **ON), {}
    for verbose in (0, "auto", 1, 2):
        model.fit(x, y, epochs=3, verbose=verbose, validation_split=0.2)
        said[verbose] = "".join(capfd.readouterr())
    assert said[0] == said["auto"] == ""
    line = r"Epoch {}/3 - loss: \S+ - mae: \S+ - val_loss: \S+ - val_mae: \S+\n"
    for verbose in (1, 2):
        assert re.fullmatch("".join(map(line.format, (1, 2, 3))), said[verbose])
    model.evaluate(x, y)
    assert capfd.readouterr().out == ""


def on_a_terminal(work, monkeypatch):
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        work()
        print("end")
    text = ""
    while "end" not in text:
        text += os.read(screen, 4096).decode()
    os.close(screen)
    return text


@pytest.mark.parametrize("last", [500, 30, 5])
def test_a_terminal_gets_a_dozen_epochs_however_soon_the_fit_ends(last, monkeypatch):
    model, data = small_model(**ON), regression()
    stop = dualfit.LambdaCallback(
        on_epoch_end=lambda n, _: setattr(model, "stop_training", n + 1 == last)
    )
    text = on_a_terminal(lambda: model.fit(*data, epochs=500, callbacks=[stop]), monkeypatch)
    shown = {int(n): float(loss) for n, loss in re.findall(r"Epoch +(\d+)/500 - loss: (\S+)", text)}
    assert (len(shown), min(shown), max(shown)) == (min(12, last), 1, last)
    assert np.ptp(np.diff(list(shown))) <= 1
    losses = model.history.history["loss"]
    assert shown == pytest.approx({n: losses[n - 1] for n in shown}, rel=1e-3)
    assert on_a_terminal(lambda: model.evaluate(*data), monkeypatch).startswith("loss: ")


@pytest.mark.parametrize(("patience", "shown"), [(0, True), (1e6, False)])
def test_a_terminal_gets_a_bar_once_the_run_has_lasted(patience, shown, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setattr("dualfit.training.plan.block_steps", lambda *_: 3)
    text = on_a_terminal(lambda: small_model(**ON).fit(*regression(), 8, 2), monkeypatch)
    assert bool(re.search(r"\repoch 0/2 \[=+ +\] \d+:\d\d left - loss", text)) == shown
    left = [line.rpartition("\r")[2][:9] for line in text.split("\r\n")]
    assert left == ["Epoch 1/2", "Epoch 2/2", "end", ""]


def test_a_summary_keeps_names_as_text(capsys):
    inner = Sequential([Dense(4, "relu", name="[red]<b>\x1b[2J")], name="inner")
    model = Sequential([inner, Dense(1, trainable=False)], seed=0)
    model.summary()
    assert "Not built yet" in capsys.readouterr().out
    model.build((None, 3))
    model.summary()
    text = capsys.readouterr().out
    assert re.search(r"inner/\[red\]<b>\\x1b\[2J +Dense, relu +\(None, 4\) +16", text)
    assert "Total params: 21 (16 trainable)" in text
    assert (
        "<b>\x1b" not in dualfit.models.summary.summarize(model, False, False, None)._repr_html_()
    )


@pytest.mark.needs("torch", "ipykernel")
def test_a_notebook_gets_a_bar_and_tables():
    from jupyter_client.manager import start_new_kernel

    cell = f"""
import sys; sys.path[:0] = {[str(path) for path in PATHS]}
import dualfit, helpers
dualfit.display.progress.PATIENCE = 0
model, data = helpers.small_model(device="cpu"), helpers.regression()
model.fit(*data, 1, 400)
model.summary()
dualfit.compare(model, *data, backends=("torch", "numpy"), verbose=0)
"""
    manager, client = start_new_kernel(
        env={**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    )
    messages = []
    try:
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=200)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    contents = [message["content"] for message in messages]
    text = "".join(content.get("text", "") for content in contents)
    assert "\repoch " in text
    assert text.count("Epoch ") == text.count("\n") == 12
    summary, comparison = (
        content["data"]["text/html"] for content in contents if "data" in content
    )
    assert "Output shape</th>" in summary
    assert "The runs agree" in comparison


@pytest.mark.needs("matplotlib")
def test_pictures_take_and_return_axes():
    from matplotlib import pyplot

    x, y = regression()
    model = small_model(**ON)
    history = model.fit(x, y, epochs=5, validation_split=0.2)
    figure, (given, *pair) = pyplot.subplots(1, 3)
    assert history.plot(ax=given) is given
    assert [list(line.get_ydata()) for line in given.lines] == list(history.history.values())

    left, right = model.plot(x, y, ax=pair)
    actual, predicted = left.collections[0].get_offsets().T
    np.testing.assert_allclose(np.sort(predicted), np.sort(model.predict(x)[:, 0]))
    np.testing.assert_allclose(right.collections[0].get_offsets()[:, 1], actual - predicted)

    line = Sequential([Dense(1)], **ON)
    grid, curve = line.plot(x[:, 0], y).lines[0].get_data()
    np.testing.assert_allclose(curve, line.predict(grid)[:, 0])

    losses, gaps = dualfit.compare(model, x, y, backends=("numpy", "numpy"), epochs=3).plot()
    assert [len(line.get_xdata()) for line in (*losses.lines, gaps.lines[0])] == [6, 6, 6]
    figure.savefig("picture.png")
    pyplot.close("all")


@pytest.mark.needs("matplotlib")
@pytest.mark.parametrize(
    ("last", "loss"),
    [
        (lambda: Dense(1, "sigmoid"), "binary_crossentropy"),
        (lambda: Dense(1), dualfit.losses.BinaryCrossentropy(from_logits=True)),
        (lambda: Dense(2, "softmax"), "sparse_categorical_crossentropy"),
    ],
)
def test_a_classifier_is_drawn_as_a_boundary_or_a_matrix(last, loss):
    from matplotlib import pyplot

    x, _ = regression()
    for features in (2, 3):
        model = Sequential([dualfit.Input((features,)), last()])
        model.compile("sgd", loss)
        kernel, bias = (np.zeros_like(weight) for weight in model.get_weights())
        kernel[0, -1], bias[-1] = 1, -0.5  # class 1 beyond x[:, 0] = 0.5
        model.set_weights([kernel, bias])
        axes = model.plot(x[:, :features], x[:, 0] > 0)
        if features == 2:
            edge = next(each for each in axes.collections if getattr(each, "filled", 1) is False)
            np.testing.assert_allclose(edge.get_paths()[0].vertices[:, 0], 0.5, atol=0.02)
        else:
            counts = [
                np.sum(x[:, 0] <= 0),
                0,
                np.sum(abs(x[:, 0] - 0.25) < 0.25),
                np.sum(x[:, 0] > 0.5),
            ]
            assert [int(text.get_text()) for text in axes.texts] == counts
    pyplot.close("all")


@pytest.mark.needs("matplotlib")
@pytest.mark.parametrize("rankdir", ["TB", "LR"])
def test_plot_model_draws_each_layer_apart_and_each_connection(rankdir):
    from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

    a, b, shared = dualfit.Input((3,)), dualfit.Input((3,)), Dense(3, name="$\\again$")
    joined = dualfit.layers.concatenate([shared(Dense(3)(shared(a))), Dense(2)(b), a])
    model = dualfit.Model([a, b], Dense(1)(joined))
    figure = dualfit.utils.plot_model(model, "model.png", True, True, True, rankdir)
    patches = figure.axes[0].patches
    boxes = [each.get_bbox() for each in patches if isinstance(each, FancyBboxPatch)]
    assert len(boxes) == len(model.layers)
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert sum(isinstance(each, FancyArrowPatch) for each in patches) == 8
    assert Path("model.png").read_bytes().startswith(b"\x89PNG")
