"""Properties: units, the scale of the weights, names and order make no difference."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dualfit

pd = pytest.importorskip("pandas")
pytest.importorskip("sklearn")

from dualfit import DenseClassifier, DenseRegressor  # noqa: E402

pytestmark = [
    pytest.mark.needs("torch"),
    pytest.mark.filterwarnings("ignore::dualfit.DualfitWarning"),
]

SEEDS = st.integers(0, 2**16)
FACTORS = st.builds(
    lambda digits, power: digits * 10.0**power, st.floats(1, 10), st.integers(-30, 30)
)
KINDS = st.sampled_from([DenseRegressor, DenseClassifier])
HIDDEN = st.sampled_from([(), (16, 16)])


def table(seed, kind, rows=240):
    random = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "even": random.normal(size=rows),
            "tail": random.lognormal(0, 1.5, rows),
            "whole": random.poisson(2, rows),
            "few": np.resize(["a", "b", "c"], rows),  # as common as each other
            "many": [f"k{n}" for n in random.integers(25, size=rows)],
        }
    )
    y = np.sin(2 * x.even) + np.log(x["tail"]) + (x.few == "b") + x.many.str.len() + x.whole / 3
    x.loc[::11, "even"] = np.nan
    y = y.to_numpy() + random.normal(0, 0.3, rows)
    return x, np.digitize(y, np.quantile(y, [0.3, 0.7])) if kind is DenseClassifier else y


def predictions(kind, hidden, x, y, weights=None, new=None):
    model = kind(hidden, random_state=0, epochs=20).fit(x, y, weights)
    return getattr(model, "predict_proba", model.predict)(x if new is None else new)


def assert_same(found, expected, hidden):
    # Networks train in float32, whose rounding a fit magnifies a little.
    assert_allclose(found, expected, rtol=0, atol=np.ptp(expected) * (1e-4 if hidden else 1e-6))


@settings(max_examples=25)
@given(SEEDS, KINDS, HIDDEN, st.tuples(FACTORS, FACTORS, FACTORS), st.floats(-300, 300))
def test_a_columns_units_change_nothing(seed, kind, hidden, factors, shift):
    x, y = table(seed, kind)
    other = x.copy()
    other[["even", "tail", "whole"]] = (x[["even", "tail", "whole"]] + shift) * factors
    assert_same(predictions(kind, hidden, other, y), predictions(kind, hidden, x, y), hidden)


@settings(max_examples=10)
@given(SEEDS, HIDDEN, FACTORS)
def test_the_targets_units_scale_the_predictions(seed, hidden, factor):
    x, y = table(seed, DenseRegressor)
    scaled = predictions(DenseRegressor, hidden, x, y * factor)
    assert_same(scaled / factor, predictions(DenseRegressor, hidden, x, y), hidden)


@settings(max_examples=20)
@given(SEEDS, KINDS, HIDDEN, FACTORS, st.booleans())
def test_scaling_all_weights_changes_nothing(seed, kind, hidden, factor, even):
    x, y = table(seed, kind)
    weights = np.ones(len(y)) if even else np.random.default_rng(seed).choice([0, 1, 2, 40], len(y))
    expected = predictions(kind, hidden, x, y, weights)
    assert_same(predictions(kind, hidden, x, y, weights * factor), expected, hidden)


@settings(max_examples=10)
@given(SEEDS, KINDS, HIDDEN)
def test_the_order_of_rows_and_a_weight_for_a_repeat_change_nothing(seed, kind, hidden):
    (x, y), random = table(seed, kind), np.random.default_rng(seed)
    weights = random.integers(0, 5, len(y))
    rows = random.permutation(np.repeat(np.arange(len(y)), weights))
    expected = predictions(kind, hidden, x, y, weights)
    assert_same(predictions(kind, hidden, x.iloc[rows], y[rows], new=x), expected, hidden)


def renamed(x, random):
    names = {label: f"L{random.integers(10**9)}" for label in ["new", *x.few, *x.many]}
    return lambda frame: frame.replace(names)[list(random.permutation(x.columns))]


@settings(max_examples=15)
@given(SEEDS, KINDS)
def test_labels_and_the_order_of_columns_change_no_linear_prediction(seed, kind):
    x, y = table(seed, kind)
    new, rename = pd.concat([x, x[:9].assign(few="new")]), renamed(x, np.random.default_rng(seed))
    expected = predictions(kind, (), x, y, new=new)
    if kind is DenseClassifier:
        y, expected = np.array(["z", "y", "x"])[y], expected[:, ::-1]
    assert_same(predictions(kind, (), rename(x), y, new=rename(new)), expected, ())


@settings(max_examples=3)
@given(SEEDS, KINDS)
def test_nor_a_networks_score_beyond_its_spread_over_seeds(seed, kind):
    x, y = table(seed, kind, 2400)
    other = renamed(x, np.random.default_rng(seed))(x)

    def scores(frame):
        models = (kind(random_state=n).fit(frame[:400], y[:400]) for n in range(5))
        return [model.score(frame[400:], y[400:]) for model in models]

    before, after = scores(x), scores(other)
    assert abs(np.mean(after) - np.mean(before)) <= max(np.ptp(before), np.ptp(after))


TEXT = st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=6)
SOUND = [["AA", "Aa", "aa"], [2**53, 2**53 + 1]]  # which must not be refused
CELLS = st.one_of(
    TEXT,
    st.sampled_from(
        ["AA", "aa", "NA", "-", "+", "", "True", "1", "1.0", "01", "2020-01-31", "8:30"]
    ),
    st.integers(-(2**65), 2**65),
    st.floats(allow_nan=False, allow_infinity=False),
)


@settings(max_examples=30)
@given(st.lists(st.lists(CELLS, min_size=1, max_size=4), min_size=2, max_size=2), st.booleans())
@example(SOUND, False)
def test_a_saved_model_always_loads(run, pools, linear):
    frame = pd.DataFrame({"n": np.arange(24) % 5 + 0.5})
    frame["x"], frame["y"] = (np.resize(np.array(pool, object), 24) for pool in pools)
    frame.to_csv("t.csv", index=False)
    Path("m").unlink(missing_ok=True)
    status, out, errors = run(
        "fit", "t.csv", "-t", "y", "-o", "m", "--json", *["--linear"] * linear
    )
    if status and pools != SOUND:
        assert (status, len(errors.splitlines()), Path("m").exists()) == (2, 1, False)
        return
    classes = getattr(dualfit.load("m"), "classes_", np.array(None))
    assert classes.tolist() == json.loads(out)["classes"]
    status, out, errors = run("predict", "m", "t.csv")
    assert status == 0, errors
