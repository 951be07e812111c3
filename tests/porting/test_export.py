"""Exports run where dualfit cannot be imported."""

import json
import pickle
import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy

from cases import CASES, GRAPHS, take, trained
from dualfit import (
    Dense,
    DualfitWarning,
    FileError,
    Input,
    Model,
    Sequential,
    SettingError,
    layers,
    ops,
    random,
)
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
# For torch's layouts and stock modules; and a bias that Keras trains on its rounding.
ONLY_IN_TORCH = ["batch_norm_after_bias", "images", "recurrence", "wrappers"]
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
    names = [*SOME, *(ONLY_IN_TORCH if form == "torch" else ())]
    for name in names:
        model, x, y = trained(name, dtype)
        model.export(f"{name}_model.py", form, training=True)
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


def test_the_command_writes_a_short_class_and_prints_the_gap():
    names = ("first", "second", "last")
    Sequential([Input((3,)), *(Dense(4, "relu", name=name) for name in names)]).save(
        "model.dualfit"
    )
    result = command("export", "model.dualfit", "--to", "torch", "-o", "net.py")
    wrote, checked = result.stdout.splitlines()
    assert (result.returncode, wrote) == (0, "Wrote net.py and net.safetensors.")
    assert float(checked.split()[-1].rstrip(".")) < 1e-6
    assert len(Path("net.py").read_text().splitlines()) <= 30
    assert tuple(dict(runpy.run_path("net.py")["load"]().named_children())) == names
    Path("model.dualfit").rename("model.safetensors")
    result = command("export", "model.safetensors", "--to", "torch", "-o", "model.py")
    assert "would overwrite" in result.stderr


@pytest.mark.parametrize("name", GRAPHS)
def test_any_graph_is_exported_in_either_layout(name):
    model, _, _ = trained(name)
    found = [model.export("net.py", "torch", channels_first=first) for first in (False, True)]
    assert max(found) < 1e-12


def test_random_predictions_are_run_but_not_compared():
    noisy = layers.Lambda(lambda x: x + random.normal(ops.shape(x)))
    assert Sequential([Input((3,)), noisy]).export("net.py", "torch") is None


def images():
    x = start = Input((8, 6, 3))
    x = layers.Conv2D(40, 3, 2, "same", kernel_initializer="he_normal", name="a")(x)
    x = layers.ReLU()(layers.BatchNormalization()(x))
    x = layers.Concatenate()([x, x + layers.SeparableConv2D(40, 3, padding="same")(x)])
    x = layers.Reshape((3, -1))(layers.MaxPooling2D((4, 1))(x))
    x = layers.GRU(50, name="gru")(layers.LSTM(50, return_sequences=True, name="lstm")(x))
    return Model(start, Dense(2, "softmax")(x), seed=0)


def test_the_class_has_stock_layers_few_permutes_and_keras_initializers():
    import torch

    model = images()
    model.export("net.py", "torch")
    assert Path("net.py").read_text().count("permute") == 2  # on the way in, and for the Reshape
    torch.manual_seed(0)
    script = runpy.run_path("net.py")
    fresh, saved = script["Net"](), script["load"]()
    assert all(type(part).__module__.startswith("torch.nn") for part in fresh.children())
    for name, start in saved.state_dict().items():  # which are still as Keras starts them
        sizes = [own.double().square().mean().item() for own in (fresh.state_dict()[name], start)]
        assert sizes[0] == pytest.approx(sizes[1], rel=0.2), name
    assert torch.equal(fresh.lstm.bias_ih_l0, saved.lstm.bias_ih_l0)
    assert not fresh.lstm.bias_hh_l0.requires_grad


def test_an_export_that_disagrees_is_not_written():
    model = images()
    wrong_gates = mock.patch("dualfit_torch.convert.stock.GRU_GATES", (0, 1, 2))
    with wrong_gates, pytest.raises(SettingError, match="differ from the model's"):
        model.export("net.py", "torch")
    assert not list(Path().iterdir())


def test_options_that_do_not_apply_are_refused():
    with pytest.raises(SettingError, match="compile the model"):
        images().export("net.py", "torch", training=True)
    with pytest.raises(SettingError, match="no channels_first"):
        images().export("net.onnx", channels_first=True)


@pytest.mark.parametrize(
    ("name", "form"), [("m.py", None), ("m.txt", "torch"), ("torch.py", "torch"), ("m.py", "jax")]
)
def test_a_bad_name_or_format_writes_nothing(name, form):
    with pytest.raises(SettingError):
        small_model().export(name, form)
    assert not list(Path().iterdir())


def test_the_weights_replace_only_those_of_an_earlier_export():
    Path("net.safetensors").write_text("a week of training")
    with pytest.raises(FileError, match=r"would overwrite 'net\.safetensors'"):
        small_model().export("net.py", "torch")
    assert [path.read_text() for path in Path().iterdir()] == ["a week of training"]
    small_model().export("other.py", "torch")
    before = Path("other.safetensors").read_bytes()
    small_model(Dense(2)).export("other.py", "torch")
    assert Path("other.safetensors").read_bytes() != before
    safetensors.numpy.save_file({"trained": np.ones(1)}, "other.safetensors")
    with pytest.raises(FileError, match="would overwrite"):
        small_model().export("other.py", "torch")
    Path("other.weights.h5").write_text("another week")
    with pytest.raises(FileError, match="would overwrite"):
        small_model().export("other.py", "keras")
