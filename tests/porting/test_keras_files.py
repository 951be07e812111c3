"""Keras's own files, of every age, whole or damaged."""

import contextlib
import json
import warnings
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dualfit
from dualfit import FileError
from dualfit.graph.trees import leaves
from helpers import command, gap, places, public_data, run_code

X = np.random.default_rng(0).normal(size=(6, 4, 3))


def entry(kind, name, **config):
    return {"class_name": kind, "config": {"name": name, **config}}


def write_old(path, layers, weights, version="2.1.6", backend="tensorflow"):
    """Write a Sequential as Keras 2.1 did. `weights` has the named arrays of each layer."""
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"], file.attrs["backend"] = version, backend
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": layers})
        group = file.create_group("model_weights")
        group.attrs["layer_names"] = [name.encode() for name in weights]
        for name, arrays in weights.items():
            own = group.create_group(name)
            own.attrs["weight_names"] = [f"{name}/{key}:0".encode() for key in arrays]
            for key, array in arrays.items():
                own[f"{name}/{key}:0"] = array
    return path


def drawn(**shapes):
    random = np.random.default_rng(1)
    return {key: random.normal(size=shape).astype("float32") for key, shape in shapes.items()}


GRU = drawn(kernel=(3, 6), recurrent_kernel=(2, 6), bias=6)
HEAD = drawn(kernel=(2, 1), bias=1)
KERNEL = "model_weights/head/head/kernel:0"


def old_gru(*more, path="old.h5"):
    gru = entry("GRU", "gru", units=2, batch_input_shape=[None, 4, 3])
    gru["config"]["recurrent_activation"] = "hard_sigmoid"
    layers = [gru, *more, entry("Dense", "head", units=1)]
    return write_old(path, layers, {"gru": GRU, "head": HEAD})


def old_gru_by_formula():
    (wz, wr, wh), (uz, ur, uh), (bz, br, bh) = (np.split(own, 3, -1) for own in GRU.values())
    h = np.zeros((len(X), 2))
    for x in X.transpose(1, 0, 2):
        z = np.clip(0.2 * (x @ wz + h @ uz + bz) + 0.5, 0, 1)
        r = np.clip(0.2 * (x @ wr + h @ ur + br) + 0.5, 0, 1)
        h = z * h + (1 - z) * np.tanh(x @ wh + (r * h) @ uh + bh)
    return h @ HEAD["kernel"] + HEAD["bias"]


@pytest.mark.parametrize(
    "name",
    ["dense-3.8.h5", "dense-2.7.h5", "conv-2.3.h5", "lstm-2.3.h5", "text-2.12.h5", "dronet.json"],
)
def test_a_published_file_predicts_as_its_keras_did(name, backend):
    model = dualfit.load(public_data(f"keras-files/{name}"), backend)
    expected, stem = np.load(public_data("keras-files/expected.npz")), Path(name).stem
    found = np.hstack(leaves(model.predict(expected[f"{stem} x"])))
    assert gap([found], [expected[f"{stem} y"]]) < 1e-5
    if stem != "dronet":
        assert model.optimizer.iterations >= 1000
        assert np.any(model.optimizer.slots_of(model.trainable_weights[-1]))


def test_old_defaults_keep_their_old_meaning(backend):
    model = dualfit.load(old_gru(), backend)
    assert gap([model.predict(X)], [old_gru_by_formula()]) < 1e-5
    model.save("again")
    assert np.array_equal(dualfit.load("again", backend).predict(X), model.predict(X))


@pytest.mark.needs("tensorflow")
def test_and_keep_it_in_keras_3():
    assert gap([dualfit.load(old_gru()).to_keras()(X).numpy()], [old_gru_by_formula()]) < 1e-5


def functional(*layers, outputs):
    """Return Keras 2's config for some entries, each with the names of those that feed it."""
    listed = [
        own | {"inbound_nodes": [[[x, 0, 0, {}] for x in fed]] if fed else []}
        for own, *fed in layers
    ]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [[outputs, 0, 0]]}
    return entry("Functional", "base", layers=listed, **ends)


def from_keras_2(config):
    return dualfit.models.model_from_json(json.dumps(config | {"keras_version": "2.12.0"}))


START = (entry("InputLayer", "x", batch_input_shape=[None, 4, 3]),)


@pytest.mark.needs("torch")
def test_a_functional_model_of_keras_2_within_a_sequential():
    base = functional(START, (entry("Dense", "inner", units=2), "x"), outputs="inner")
    layers = [*START, base, entry("Flatten", "flat")]
    assert from_keras_2(entry("Sequential", "whole", layers=layers)).predict(X).shape == (6, 8)


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    ("function", "keywords", "wanted"),
    [
        ("math.tanh", {}, np.tanh(X)),
        ("math.multiply", {"y": 2.0, "name": None}, X * 2),
        ("math.cumsum", {}, X.cumsum(0)),
        ("math.reduce_mean", {"axis": 1}, X.mean(1)),
        ("compat.v1.transpose", {"perm": [0, 2, 1], "conjugate": False}, X.transpose(0, 2, 1)),
    ],
)
def test_tensorflows_ops_between_layers(function, keywords, wanted):
    config = functional(START, (entry("TFOpLambda", "op", function=function), "x"), outputs="op")
    config["config"]["layers"][1]["inbound_nodes"] = [["x", 0, 0, keywords]]
    assert gap([from_keras_2(config).predict(X)], [wanted]) < 1e-6


@pytest.mark.parametrize(
    ("layer", "rule"),
    [
        ((entry("Add", "last"), "masked", "x"), "any one of its inputs"),
        ((entry("Rescaling", "last", scale=2.0), "masked"), "dropped the mask"),
        (
            (entry("GRU", "last", units=2, go_backwards=True, return_sequences=True), "masked"),
            "turn",
        ),
    ],
)
def test_masks_that_keras_2_handed_on_otherwise_are_refused(layer, rule):
    with pytest.raises(FileError, match=f"'last'.*{rule}"):
        from_keras_2(functional(START, (entry("Masking", "masked"), "x"), layer, outputs="last"))


def test_but_not_a_skip_connection_under_one_mask():
    middle = [(entry("Masking", "masked"), "x"), (entry("Dense", "dense", units=3), "masked")]
    last = (entry("Add", "last"), "masked", "dense")
    assert from_keras_2(functional(START, *middle, last, outputs="last")).count_params() == 12


def test_batch_norm_of_images_tracked_the_unbiased_variance():
    norm = entry("BatchNormalization", "norm", axis=[3], batch_input_shape=[None, 2, 2, 1])
    assert from_keras_2(entry("Sequential", "whole", layers=[norm])).layers[0].convention == "torch"


def test_batch_norm_at_each_step_is_said_to_train_differently():
    each = entry("TimeDistributed", "each", layer=entry("BatchNormalization", "norm"))
    with pytest.warns(dualfit.DualfitWarning, match="'each' predicts as it did"):
        from_keras_2(entry("Sequential", "whole", layers=[*START, each]))


def test_theano_turned_its_kernels_round():
    layers = [entry("Conv1D", "conv", filters=1, kernel_size=[2], batch_input_shape=[None, 4, 3])]
    weights = {"conv": drawn(kernel=(2, 3, 1), bias=1)}
    model = dualfit.load(write_old("old.h5", layers, weights, backend="theano"))
    assert np.array_equal(model.get_weights()[0], weights["conv"]["kernel"][::-1])


@pytest.mark.needs("torch")
def test_a_file_opens_without_tensorflow():
    old_gru()
    code = """
        import sys
        sys.modules.update(tensorflow=None, keras=None)
        import dualfit, numpy
        print(dualfit.load("old.h5").predict(numpy.ones((2, 4, 3))).shape)
    """
    assert run_code(code).strip() == "(2, 1)"


def as_json_and_weights():
    with h5py.File(old_gru()) as whole, h5py.File("weights.h5", "w") as file:
        config = json.loads(whole.attrs["model_config"]) | {"keras_version": "2.1.6"}
        for name in ("gru", "head"):
            whole.copy(f"model_weights/{name}", file)
        file.attrs.update(whole["model_weights"].attrs)
    Path("net.json").write_text(json.dumps(config))


@pytest.mark.needs("torch")
def test_a_json_file_and_its_weights():
    as_json_and_weights()
    by_steps = dualfit.models.model_from_json(Path("net.json").read_text())
    by_steps.load_weights("weights.h5")
    for model in (by_steps, dualfit.from_keras("net.json", weights="weights.h5")):
        assert gap([model.predict(X)], [old_gru_by_formula()]) < 1e-5
    with pytest.raises(FileError, match=r"no weights\. Name their file"):
        dualfit.load("net.json")
    with pytest.raises(FileError, match="holds weights, but no model"):
        dualfit.load("weights.h5")
    arguments = "export net.json --weights weights.h5 --to torch -o net.py"
    command(*arguments.split(), check=True)
    assert Path("net.py").is_file()


def test_weights_that_do_not_fit_are_refused_or_skipped():
    gru = dualfit.layers.GRU(2, reset_after=False, name="gru")
    model = dualfit.Sequential([dualfit.Input((4, 3)), gru, dualfit.Dense(5, name="head")])
    before = model.get_weights()
    with pytest.raises(FileError, match=r"'head'.*\(2, 5\).*\(2, 1\).*skip_mismatch"):
        model.load_weights(old_gru())
    assert gap(model, before) == 0
    model.load_weights("old.h5", skip_mismatch=True)
    assert gap(model, [*GRU.values(), *before[3:]]) == 0

    other = dualfit.Sequential([dualfit.Input((2,)), dualfit.Dense(1, name="head")])
    with pytest.raises(FileError, match="by_name=True"):
        other.load_weights("old.h5")
    other.load_weights("old.h5", by_name=True)
    assert gap(other, [*HEAD.values()]) == 0


def test_code_is_named_all_at_once_and_the_user_supplies_it(backend):
    class Shift(dualfit.layers.Layer):
        def __init__(self, by, **settings):
            super().__init__(**settings)
            self.by = by

        def call(self, x):
            return x + self.by

    double = entry("Lambda", "double", function=["4wEAAAA=", None, None], function_type="lambda")
    old_gru(double, entry("Shift", "shift", by=3.0))
    with pytest.raises(FileError, match=r"(?s)2 parts.*'double'.*never run.*'shift'") as caught:
        dualfit.load("old.h5")
    assert [own.part for own in caught.value.obstacles] == ["layer 'double'", "layer 'shift'"]
    supplied = {"double": lambda x: x * 2, "Shift": Shift}
    model = dualfit.load("old.h5", backend, custom_objects=supplied)
    wanted = 2 * old_gru_by_formula() - HEAD["bias"] + 3 * HEAD["kernel"].sum()
    assert gap([model.predict(X)], [wanted]) < 1e-5


def linked(file):
    file[KERNEL] = h5py.ExternalLink("other.h5", KERNEL)


def stored_outside(file):
    file.create_dataset(KERNEL, (2, 1), "f4", external=[("other.h5", 0, 8)])


def virtual(file):
    layout = h5py.VirtualLayout((2, 1), "f4")
    layout[:] = h5py.VirtualSource("other.h5", KERNEL, (2, 1))
    file.create_virtual_dataset(KERNEL, layout)


@pytest.mark.parametrize("change", [linked, stored_outside, virtual])
def test_other_files_are_never_read(change):
    old_gru(path="other.h5")
    with h5py.File(old_gru(), "r+") as file:
        del file[KERNEL]
        change(file)
    with pytest.raises(FileError, match="link to other data"):
        dualfit.load("old.h5")


def test_limits_hold_before_anything_is_allocated():
    with pytest.raises(FileError, match=r"limit|at most"):
        dualfit.load(old_gru(entry("Dense", "wide", units=10**12)))
    with pytest.raises(FileError, match="limit of 2,000 layers"):
        dualfit.load(old_gru(*(entry("Flatten", f"flat_{n}") for n in range(2001))))
    with zipfile.ZipFile("big.keras", "w", zipfile.ZIP_BZIP2) as archive:
        for name in ("config.json", "metadata.json", "model.weights.h5"):
            archive.writestr(name, bytes(10**7))
    with pytest.raises(FileError, match="past the limit"):
        dualfit.load("big.keras")


def test_a_saved_model_is_told_the_steps():
    Path("saved").mkdir()
    Path("saved/saved_model.pb").write_bytes(b"")
    for path in ("saved", "saved/saved_model.pb"):
        with pytest.raises(FileError, match=r"tf_keras.models.load_model\('saved'\)"):
            dualfit.load(path)


def opens_or_is_refused(path):
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(FileError):
        assert dualfit.load(path).built


@settings(max_examples=200)
@given(st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), max_size=8))
def test_damaged_bytes_open_or_are_refused(changes):
    content = bytearray(Path(old_gru()).read_bytes())
    for share, byte in changes:
        content[int(share * len(content))] = byte
    Path("damaged.h5").write_bytes(content)
    opens_or_is_refused("damaged.h5")


def test_damage_that_hdf5_itself_would_hang_or_crash_on():
    content = Path(old_gru()).read_bytes()
    first = content.index(b"GCOL") + 16
    Path("heap.h5").write_bytes(content[:first] + bytes(16) + content[first + 16 :])
    with pytest.raises(FileError, match="heap of strings is broken"):
        dualfit.load("heap.h5")
    with h5py.File("old.h5", "r+") as file:
        file.attrs["backend"] = [1, 2]
    with pytest.raises(FileError, match="backend is not text"):
        dualfit.load("old.h5")


JUNK = [None, True, -1, 0, 2, 10**12, 0.5, "", "gru", [], [[]], [0, 1], {}, {"class_name": "x"}]


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_damaged_config_opens_or_is_refused(suffix):
    import keras

    from cases import CASES

    with warnings.catch_warnings(action="ignore"):
        CASES["two_heads"].model(keras).save(f"model{suffix}")
    if suffix == ".h5":
        with h5py.File("model.h5") as file:
            texts = {key: file.attrs[key] for key in ("model_config", "training_config")}
    else:
        with zipfile.ZipFile("model.keras") as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        texts = {"config.json": members["config.json"]}

    random = np.random.default_rng(0)
    for _ in range(300):
        configs = {key: json.loads(text) for key, text in texts.items()}
        found = list(places(configs))
        holder, key = found[random.integers(len(found))]
        holder[key] = JUNK[random.integers(len(JUNK))]
        changed = {key: json.dumps(config) for key, config in configs.items()}
        if suffix == ".h5":
            with h5py.File("model.h5", "r+") as file:
                file.attrs.update(changed)
        else:
            with zipfile.ZipFile("model.keras", "w") as archive:
                for name, content in (members | changed).items():
                    archive.writestr(name, content)
        opens_or_is_refused(f"model{suffix}")
