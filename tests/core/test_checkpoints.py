"""Model files: whole across frameworks, and refused clearly when they are not."""

import contextlib
import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import dualfit
from dualfit import DualfitError, FileError, layers
from dualfit.saving import checkpoint
from helpers import ROOT, gap, identical, places, regression, run_code, small_model

VERSION_1 = ROOT / "tests/fixtures/version1.dualfit"
VERSION_2 = VERSION_1.with_name("version2.dualfit")


def everything(**settings):
    scaling = layers.Normalization()
    scaling.adapt(regression()[0] * 2 + 1)
    inner = dualfit.Sequential(
        [layers.Dense(4, "gelu", kernel_regularizer="l2"), layers.Dropout(0.25)], name="inner"
    )
    stack = [
        scaling,
        inner,
        layers.BatchNormalization(),
        layers.LeakyReLU(),
        layers.LayerNormalization(trainable=False),
    ]
    model = dualfit.Sequential(
        [*stack, layers.Dense(1, name="out")], **{"seed": 3, "dtype": "float64", **settings}
    )
    rate = dualfit.optimizers.schedules.CosineDecay(0.001, 200, warmup_target=0.01, warmup_steps=10)
    model.compile(dualfit.AdamW(rate, clipnorm=1.0), dualfit.losses.Huber(0.5), metrics=["mae"])
    return model


@pytest.mark.needs("torch")
def test_ten_epochs_saved_and_ten_more_elsewhere_are_twenty(on):
    x, y = regression()
    straight, first = (everything(backend="torch", device="cpu") for _ in range(2))
    expected = straight.fit(x, y, 8, 20).history
    first.fit(x, y, 8, 10)
    first.save("model.dualfit")
    second = dualfit.load("model.dualfit", on["backend"]).to(device=on["device"])
    assert second.fit(x, y, 8, 10).history["mae"] == approx(expected["mae"][10:], rel=1e-10)
    assert gap(second, straight) < 1e-10


def test_a_version_1_file_opens_whole(on):
    """The file holds `everything()` after five epochs. Never write it again."""
    expected = json.loads(VERSION_1.with_suffix(".json").read_text())
    model = dualfit.load(VERSION_1, on["backend"]).to(device=on["device"])
    x, y = np.array(expected["x"]), np.array(expected["y"])
    assert (model.seed, model.optimizer.iterations) == (3, 15)
    assert model.learner.input_columns(0) == ("a", "b", "c")
    assert gap([model.predict(x)], [expected["predictions"]]) < 1e-12
    assert model.fit(x, y, 8, 3).history["loss"] == approx(expected["next_losses"], rel=1e-10)


@pytest.mark.needs("torch", "pandas")
def test_a_version_1_file_of_a_table_opens_whole():
    import pandas as pd

    expected = json.loads(VERSION_1.with_suffix(".json").read_text())["table"]
    model = dualfit.load(VERSION_1.with_name("version1-table.dualfit"))
    assert model.predict(pd.DataFrame(expected["rows"])) == approx(
        expected["predictions"], rel=1e-10
    )


@pytest.mark.parametrize("suffix", [".dualfit", ".pickle"])
def test_a_version_2_file_opens_whole(suffix, on):
    """It holds a graph with every kind of user's code, after two epochs. Never write it again."""
    expected, path = (
        json.loads(VERSION_2.with_suffix(".json").read_text()),
        VERSION_2.with_suffix(suffix),
    )
    model = dualfit.load(path) if suffix == ".dualfit" else pickle.loads(path.read_bytes())
    model = model.to(on["backend"], on["device"])
    x, y = ({name: np.array(v) for name, v in expected[side].items()} for side in "xy")
    assert gap(model.predict(x), expected["predictions"]) < 1e-12
    history = model.fit(x, y, 8, 2).history
    assert history == {name: approx(v, rel=1e-10) for name, v in expected["next_history"].items()}


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_carries_on_alike_and_alone(duplicate, on):
    x, y = regression()
    model = everything(**on)
    model.fit(x, y, 8, 2)
    twin, before = duplicate(model), model.get_weights()
    twin.fit(x, y, 8, 2)
    assert identical(model, before)
    model.fit(x, y, 8, 2)
    assert identical(model, twin)


def test_weights_alone_and_a_model_never_compiled():
    source = dualfit.Sequential([dualfit.Input((3,)), layers.Dense(2)])
    source.save_weights("weights")
    assert dualfit.models.load_model("weights").optimizer is None
    target, misfit = dualfit.Sequential([layers.Dense(2)]), dualfit.Sequential([layers.Dense(5)])
    target.load_weights("weights")
    assert identical(target, source)
    with pytest.raises(DualfitError, match="needs shape"):
        misfit.load_weights("weights")
    assert not misfit.built


@pytest.mark.parametrize("name", ["model.H5", "model.KERAS"])
def test_never_under_a_name_that_keras_would_not_open(name):
    with pytest.raises(FileError, match="Keras file"):
        small_model().save(name)
    assert not list(Path().iterdir())


def rewritten(change, path=VERSION_1):
    saved = checkpoint.read(path)
    change(saved.metadata, saved.tensors)
    safetensors.numpy.save_file(saved.tensors, "model", {"dualfit": json.dumps(saved.metadata)})
    return "model"


def last_layer(metadata):
    return metadata["model"]["layers"][-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, t: m.update(format_version=3), "newer dualfit.*Upgrade"),
        (lambda m, t: m.pop("format_version"), "no format version"),
        (lambda m, t: m.pop("step"), "lacks the entry 'step'"),
        (lambda m, t: m.update(step=-1), "step must be"),
        (lambda m, t: m.update(columns=["a"]), "column names"),
        (lambda m, t: t.pop("layers.6.bias"), "slots do not fit the weights"),
        (lambda m, t: t.pop("layers.0.mean"), "nothing uses"),
        (lambda m, t: t.update(extra=np.ones(1)), "nothing uses the tensor extra"),
        (lambda m, t: t.update({"layers.6.bias": np.array([np.nan])}), "finite"),
        (lambda m, t: t.update({"layers.0.variance": -np.ones(3)}), "variance"),
        (lambda m, t: t.update({"optimizer.velocity": np.ones(3)}), "inconsistent"),
        (lambda m, t: last_layer(m)["config"].update(units=2), "layer 'out'|Layer 'out'"),
        (lambda m, t: last_layer(m).update(class_name="os.system"), "cannot be 'os.system'"),
        (lambda m, t: last_layer(m).update(class_name="Adam"), "cannot be 'Adam'"),
        (lambda m, t: m["model"].update(input_shape=None), "inconsistent"),
    ],
)
def test_an_inconsistent_or_newer_file(change, message):
    with pytest.raises(FileError, match=message):
        dualfit.load(rewritten(change))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a dualfit model"),
        (b"a,b\n1,2\n3,4\n", "not a dualfit model"),
        (pickle.dumps([1] * 9), "not a dualfit model"),
        (b"PK\x03\x04" + bytes(40), "cut short or damaged"),
        (b"\x89HDF\r\n\x1a\n" + bytes(40), "cut short or damaged"),
        (safetensors.numpy.save({"w": np.ones(1)}), "safetensors file, but not"),
        (VERSION_1.read_bytes()[:500], "cut short"),
        (VERSION_1.read_bytes()[:-1], "cut short"),
        ((2**26).to_bytes(8, "little") + b"{}", "more metadata than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_or_truncated_file(content, message):
    Path("model").write_bytes(content)
    with pytest.raises(FileError, match=message):
        dualfit.load("model")


JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "Dense", "relu", "x", "sum", "float", 2**70, 1, 2]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["class_name", "config", "a", "tensor", "layer", "tuple"]), inner
        )
    ),
    max_leaves=4,
)


@pytest.mark.needs("torch", "pandas")
@pytest.mark.parametrize("name", ["version1.dualfit", "version1-table.dualfit", "version2.dualfit"])
@settings(max_examples=500)
@given(st.integers(0, 10**6), JUNK)
def test_any_change_to_the_metadata_loads_or_is_refused(name, place, junk):
    saved = checkpoint.read(VERSION_1.with_name(name))
    found = list(places(saved.metadata))
    holder, key = found[place * 7919 % len(found)]
    holder[key] = junk
    safetensors.numpy.save_file(saved.tensors, "model", {"dualfit": json.dumps(saved.metadata)})
    with contextlib.suppress(FileError):
        model = dualfit.load("model")
        network = model if isinstance(model, dualfit.Model) else model.model_
        assert all(np.isfinite(weight).all() for weight in network.get_weights())


@pytest.mark.parametrize("path", [VERSION_1, VERSION_2], ids=["1", "2"])
@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=3))
def test_any_change_to_the_bytes_loads_or_is_refused(path, changes):
    content = bytearray(path.read_bytes())
    for place, value in changes:
        content[place * 7919 % len(content)] = value
    Path("model").write_bytes(content)
    with contextlib.suppress(FileError):
        assert dualfit.load("model").count_params() == dualfit.load(path).count_params()


def graph_claims():
    """Yield changes to a version 2 file that would take much memory or time, or never end."""

    def traced(metadata):
        return next(e for e in metadata["model"]["layers"] if e["class_name"] == "TracedLayer")

    def with_nodes(*nodes):
        return lambda m, t: traced(m)["graphs"][0]["nodes"].extend(nodes)

    def doubling(metadata, tensors):
        entries = metadata["model"]["layers"]
        for _ in range(14):
            inner = [len(entries) + 1] * 8
            config = {"config": {"name": "s"}, "seed": 0, "input": None, "layers": inner}
            entries.append({"class_name": "Sequential", **config})
        entries.append({"class_name": "ReLU", "config": {}})

    yield with_nodes(["broadcast_to", [1.0], {"shape": {"tuple": [2**14, 2**14]}}])
    yield with_nodes(["broadcast_to", [{"tensor": 0}], {"shape": {"tuple": [2**40, 8]}}])
    yield with_nodes(*[["exp", [{"tensor": 0}], {}]] * 200_000)
    wide = [{"array": ["float", [1] * n + [128] + [1] * (4 - n), [0] * 128]} for n in range(1, 5)]
    yield lambda m, t: (
        m["model"]["layers"].append({"class_name": "Add", "config": {}}),
        with_nodes([len(m["model"]["layers"]) - 1, [wide], {}], ["no op", [], {}])(m, t),
    )
    yield with_nodes([0, [{"tensor": 0}], {}])
    yield with_nodes(["convert_to_numpy", [{"tensor": 0}], {}])
    yield lambda m, t: traced(m)["weights"][0].update(shape=[2**27])
    yield doubling


def test_a_small_file_that_claims_a_huge_model_is_refused_at_once():
    def entry(kind, **config):
        return {"class_name": kind, "config": config}

    def nest(depth):
        return entry(
            "Sequential",
            name="n",
            seed=0,
            dtype="float64",
            input_shape=[3],
            layers=[nest(depth - 1)] if depth else [],
        )

    claims = [
        lambda m, t: last_layer(m)["config"].update(units=2**20),
        lambda m, t: last_layer(m)["config"].update(units=10**15),
        lambda m, t: m["model"].update(input_shape=[2**20]),
        lambda m, t: m["model"].update(layers=[entry("Dense", units=16000)] * 2),
        lambda m, t: m["model"].update(layers=[entry("ReLU")] * 100_000),
        lambda m, t: m["model"].update(
            input_shape=[2**20], layers=[entry("Normalization", mean=0, variance=1)] * 999
        ),
        lambda m, t: m["model"].update(layers=[nest(100)]),
    ]
    claims = [(claim, VERSION_1) for claim in claims] + [(c, VERSION_2) for c in graph_claims()]
    for number, claim in enumerate(claims):
        Path(rewritten(*claim)).rename(f"claim{number}")
    output = run_code("""
        import glob, resource, sys, dualfit
        used = next(int(l.split()[1]) for l in open("/proc/self/status") if l.startswith("VmData"))
        resource.setrlimit(resource.RLIMIT_DATA, (used * 1024 + 2**28,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        for path in glob.glob("claim*"):
            try:
                dualfit.load(path)
            except dualfit.FileError:
                print("refused")
        assert not {"torch", "tensorflow"} & sys.modules.keys()
    """)
    assert output.split() == ["refused"] * len(claims)


PICKLED = json.loads(VERSION_1.with_name("version1-pickles.json").read_text())


@pytest.mark.needs("torch")
def test_a_pickle_from_the_first_release_opens_whole():
    model = dualfit.saving.load_pickle(VERSION_1.with_suffix(".pickle"))
    x, y = np.array(PICKLED["x"]), np.array(PICKLED["y"])
    assert model.history.history == PICKLED["history"]
    assert gap([model.predict(x)], [PICKLED["predictions"]]) < 1e-12
    assert model.fit(x, y, 8, 3).history["loss"] == approx(PICKLED["next_losses"], rel=1e-10)


@pytest.mark.needs("torch", "pandas", "sklearn")
def test_so_does_an_estimator_that_joblib_dumped():
    import pandas as pd

    expected = PICKLED["table"]
    estimator = dualfit.saving.load_pickle(VERSION_1.with_name("version1-estimator.joblib"))
    table = pd.DataFrame(expected["rows"])
    assert estimator.predict(table) == approx(expected["predictions"], rel=1e-10)
    estimator.partial_fit(table, expected["targets"])
    assert estimator.predict(table) == approx(expected["next_predictions"], rel=1e-10)


@pytest.mark.needs("torch", "pandas")
@pytest.mark.parametrize("suffix", [".dualfit", ".pickle"])
def test_a_version_1_table_model_reads_columns_as_it_did(suffix):
    """Its labels are in lower case, and its file had decimal commas, units and a code for none."""
    import pandas as pd

    path = VERSION_1.with_name("version1-classes").with_suffix(suffix)
    expected = json.loads(path.with_suffix(".json").read_text())
    model = dualfit.load(path) if suffix == ".dualfit" else dualfit.saving.load_pickle(path)
    model.save("again")
    for each in (model, dualfit.load("again")):
        table = pd.DataFrame(expected["rows"])
        assert each.predict(table).tolist() == expected["labels"]
        assert each.predict_proba(table) == approx(np.array(expected["probabilities"]), rel=1e-10)


@pytest.mark.needs("torch", "sklearn", "pandas")
def test_a_version_1_line_goes_on_exactly():
    import pandas as pd

    expected = json.loads(VERSION_1.with_name("version1-classes.json").read_text())["line"]
    line = dualfit.saving.load_pickle(VERSION_1.with_name("version1-line.pickle"))
    table = pd.DataFrame(expected["rows"])
    found = line.partial_fit(table, expected["targets"]).predict(table)
    assert found == approx(expected["next_predictions"], rel=1e-10)


def test_a_version_1_file_keeps_its_floor_under_a_tiny_spread(backend):
    model = dualfit.load(VERSION_1.with_name("version1-narrow.dualfit"), backend)
    found = model.predict(np.array(PICKLED["x"]) * [1, 1e-10, 0])
    assert gap([found], [PICKLED["narrow"]]) < 1e-12
