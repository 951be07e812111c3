"""Exports run where dualfit cannot be imported."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from cases import CASES, GRAPHS, take, trained
from dualfit import Dense, DualfitWarning, FileError, Sequential, SettingError
from dualfit.graph.trees import leaves
from helpers import command, gap, python, regression, run_code, small_model

pytestmark = pytest.mark.needs("torch")

SOME = [
    "linear",
    "selu",
    "bounded_relu",
    "flatten",
    "normalization",
    "inner_normalization",
    "batch_norm_after_bias",
    "layer_norm",
    "penalties",
    "frozen",
    "nested",
    "rmsprop_centered",
    "global_clipnorm",
    "warmup",
    "staircase",
    "binary",
    "sparse",
    "summed",
    "own_functions",
    "operators",
    "shared_models",
    "two_heads",
    "everything",
]
RUN = """
import importlib, pathlib, pickle, sys
import numpy as np
sys.modules["dualfit"] = sys.modules["dualfit_torch"] = sys.modules["dualfit_tensorflow"] = None
def each(function, tree):
    if isinstance(tree, dict):
        return {{key: function(values) for key, values in tree.items()}}
    return list(map(function, tree)) if isinstance(tree, list | tuple) else function(tree)
for name in {names}:
    script, path = importlib.import_module(name + "_model"), pathlib.Path(name)
    model, (x, y) = script.load(), pickle.loads(path.read_bytes())
    if hasattr(script, "train"):
        import torch
        x = each(torch.tensor, [x[key] for key in sorted(x)] if isinstance(x, dict) else x)
        inputs = x if isinstance(x, list) else [x]
        predict = lambda: each(lambda values: values.detach().numpy(), model(*inputs))
        before = predict()
        script.train(model, script.load_optimizer(model), x, each(torch.tensor, y), 2, 8, False)
    else:
        predict = lambda: each(np.asarray, model(x))
        before = predict()
        model.fit(x, y, 8, 2, verbose=0, shuffle=False)
    path.write_bytes(pickle.dumps((before, predict())))
"""


@pytest.mark.needs("ruff")
@pytest.mark.parametrize(
    ("form", "dtype", "tolerance"),
    [
        ("torch", "float64", 1e-10),
        pytest.param("keras", "float32", 1e-4, marks=pytest.mark.needs("tensorflow")),
    ],
)
def test_a_script_loads_predicts_and_goes_on_training(form, dtype, tolerance):
    expected = {}
    names = [name for name in SOME if form == "torch" or name != "batch_norm_after_bias"]
    for name in names:
        model, x, y = trained(name, dtype)
        model.export(f"{name}_model.py", form)
        Path(name).write_bytes(pickle.dumps((x, y)))
        before = model.predict(x)
        model.fit(x, y, 8, 2, shuffle=False)
        expected[name] = (before, model.predict(x))
    run_code(RUN.format(names=names), paths=[Path.cwd()])
    for name in names:
        before, after = pickle.loads(Path(name).read_bytes())
        assert gap([before], expected[name][:1]) < tolerance / 100, name
        assert gap([after], expected[name][1:]) < tolerance, name
    python("-m", "ruff", "check", "--isolated", "--select", "E,F,I,B", ".")
    python("-m", "ruff", "format", "--isolated", "--diff", ".")


@pytest.mark.needs("pandas", "tensorflow")
def test_names_stay_text_in_generated_code():
    import pandas as pd

    hostile = ['"""\nraise SystemExit(3) #', "a'b\\", "{x} \u202e \x00 nn.Linear/"]
    x, y = regression()
    model = Sequential([Dense(2, name=hostile[0]), Dense(1, name=hostile[2])], name=hostile[1])
    model.compile("sgd", "mse")
    model.fit(pd.DataFrame(x, columns=hostile), y)
    model.export("it's torch.py", "torch")
    model.export("for_keras.py", "keras")
    code = """
        import json, runpy
        for name in ("it's torch.py", "for_keras.py"):
            script = runpy.run_path(name)
            script["load"]()
            print(json.dumps(script["COLUMNS"]))
    """
    assert [json.loads(line) for line in run_code(code).splitlines()] == [hostile, hostile]


@pytest.mark.needs("onnx", "onnxruntime")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-12)])
@pytest.mark.parametrize(
    "name", [*list(CASES)[: list(CASES).index("nested") + 1], "binary", "sparse", *GRAPHS]
)
def test_onnx_passes_the_checker_and_agrees_at_any_batch_size(name, dtype, tolerance):
    import onnx
    import onnxruntime

    model, x, _ = trained(name, dtype)
    if name in ("encoder_decoder", "masked_words"):  # recurrence is unrolled
        with pytest.raises(SettingError, match="Make a model with a fixed Input"):
            model.export("model.onnx")
        return
    if (name, dtype) == ("gelu", "float64"):
        tolerance = 1e-7
        with pytest.warns(DualfitWarning, match="erf only in float32"):
            model.export("model.onnx")
    else:
        model.export("model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    session, expected = onnxruntime.InferenceSession("model.onnx"), model.predict(x)
    names = list(x) if isinstance(x, dict) else [given.name for given in session.get_inputs()]
    for rows in (slice(2), slice(7), slice(None)):
        arrays = [x[name][rows] for name in names] if isinstance(x, dict) else leaves(take(x, rows))
        arrays = arrays if name != "masked_loss" else [arrays[0].astype(dtype)]  # as its Input is
        found = session.run(None, dict(zip(names, arrays, strict=True)))
        for values, wanted in zip(found, leaves(expected), strict=True):
            assert np.abs(values - wanted[rows]).max() < tolerance * np.abs(wanted).max()


def test_the_command_writes_a_script_that_runs():
    small_model().save("model.dualfit")
    result = command("export", "model.dualfit", "--to", "torch", "-o", "net.py")
    assert (result.returncode, result.stdout) == (0, "Wrote net.py and net.pt.\n")
    assert "Linear(in_features=3, out_features=6" in python("net.py").stdout
    Path("model.dualfit").rename("model.pt")
    assert (
        "would overwrite" in command("export", "model.pt", "--to", "torch", "-o", "model.py").stderr
    )


@pytest.mark.parametrize(
    ("name", "form"), [("m.py", None), ("m.txt", "torch"), ("torch.py", "torch"), ("m.py", "jax")]
)
def test_a_bad_name_or_format_writes_nothing(name, form):
    with pytest.raises(SettingError):
        small_model().export(name, form)
    assert not list(Path().iterdir())


def test_the_weights_replace_only_those_of_an_earlier_export():
    Path("net.pt").write_text("a week of training")
    with pytest.raises(FileError, match=r"would overwrite 'net\.pt'"):
        small_model().export("net.py", "torch")
    assert [path.read_text() for path in Path().iterdir()] == ["a week of training"]
    small_model().export("other.py", "torch")
    before = Path("other.pt").read_bytes()
    small_model(Dense(2)).export("other.py", "torch")
    assert Path("other.pt").read_bytes() != before
    Path("other.weights.h5").write_text("another week")
    with pytest.raises(FileError, match="would overwrite"):
        small_model().export("other.py", "keras")
