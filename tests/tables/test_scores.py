"""A score answers the question that was asked, and says how sure it is."""

import json

import numpy as np
import pytest

import dualfit
from dualfit.display.numbers import readable, with_margin

pd = pytest.importorskip("pandas")
pytest.importorskip("sklearn")

from sklearn.linear_model import LinearRegression  # noqa: E402

from dualfit.tables.fitting import scores  # noqa: E402

pytestmark = pytest.mark.needs("torch", "pyarrow")


@pytest.fixture
def fit(run):
    def fit(frame, *options, text=False):
        frame.to_csv("t.csv", index=False)
        status, out, errors = run("fit", "t.csv", "-t", "y", *options, *["--json"] * (not text))
        assert (status, errors) == (0, "")
        return out if text else json.loads(out)

    return fit


def walk():
    random = np.random.default_rng(0)
    days = pd.date_range("2020-01-01", periods=600)
    frame = pd.DataFrame({"day": days, "noise": random.normal(size=600)})
    return frame.assign(y=random.normal(size=600).cumsum()).sample(frac=1, random_state=0)


def test_dated_rows_are_also_scored_on_the_latest(fit):
    result = fit(walk())
    latest = result["latest"]
    assert (result["split"]["kind"], latest["held_out_rows"]) == ("random", 120)
    assert latest["metrics"]["rmse"] > 2 * result["metrics"]["rmse"]
    chosen = fit(walk(), "--time", "day")
    assert (chosen["split"], chosen["metrics"]) == (latest["split"], latest["metrics"])
    assert "latest" not in chosen
    assert "On the latest rows (day from 2021-04-25)" in fit(walk(), text=True).splitlines()[1]


def test_time_may_be_a_number_and_one_moment_stays_on_one_side(fit):
    frame = walk().assign(day=lambda frame: frame.day.dt.year)
    assert fit(frame, "--time", "day", "--linear")["held_out_rows"] == (frame.day == 2021).sum()


@pytest.mark.parametrize("name", [lambda n: f"p{n}", lambda n: n])
def test_several_rows_a_person_are_also_scored_on_new_people(fit, name):
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(80), 8)
    frame = pd.DataFrame({"id": map(name, person), "dose": random.normal(size=640)})
    frame[["height", "weight"]] = random.normal(size=(80, 2))[person]
    frame["y"] = frame.dose + 1.3 * random.normal(size=80)[person] + random.normal(0, 0.3, 640)
    result, chosen = fit(frame), fit(frame, "--group", "id")
    known = frame[["dose", "height", "weight"]]  # all that carries over to a new person
    best = LinearRegression().fit(known, frame.y).score(known, frame.y)
    assert result["metrics"]["r2"] > best + 0.2
    assert result["new_groups"]["metrics"]["r2"] < best + 0.02
    assert chosen["metrics"]["r2"] == pytest.approx(best, abs=0.05)
    assert (chosen["split"]["column"], list(chosen["left_out"])) == ("id", ["id"])
    assert fit(frame, "--drop", "id")["new_groups"]["split"]["column"] == "id"
    assert "--group 'id'" in " ".join(fit(frame, text=True).split())


@pytest.mark.parametrize("noisy_copies", [False, True])
def test_a_few_rows_repeated_many_times_give_a_steady_score(fit, noisy_copies):
    random = np.random.default_rng(0)
    rows = np.append(np.arange(400), np.repeat([400, 401, 402], 200))
    frame = pd.DataFrame(random.normal(size=(403, 3))[rows], columns=list("abc"))
    noise = random.normal(0, 0.5, 1000)
    frame["y"] = 2 * frame.a + frame.b**2 + (noise if noisy_copies else noise[rows])
    results = [fit(frame, "--seed", seed) for seed in range(3)]
    found = [result["metrics"]["r2"] for result in results]
    assert {result["held_out_rows"] for result in results} == {1000}
    assert min(found) > 0.85
    assert np.ptp(found) < results[0]["uncertainty"]["r2"] < 0.05


def test_a_rule_over_a_few_combinations_is_scored_on_rows_like_them(fit):
    frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(400, 3)), columns=list("abc"))
    assert fit(frame.assign(y=frame.sum(axis=1) % 2))["metrics"]["accuracy"] == 1


def test_the_interval_covers_the_true_score_about_as_often_as_it_says():
    random, covered = np.random.default_rng(0), []
    for _ in range(100):
        y = random.normal(size=200)
        measured = (scores.regression, y, y + random.normal(size=200), np.ones(200))
        margin = scores.margins(*measured, np.arange(200) % 20, None)["rmse"]
        covered.append(abs(scores.score(*measured)["rmse"] - 1) < margin)
    assert 0.88 <= np.mean(covered) < 1


def test_a_classifier_has_auc_and_each_classs_precision_and_recall(fit):
    random = np.random.default_rng(0)
    x = random.normal(size=600)
    frame = pd.DataFrame({"x": x, "y": np.where(x + random.normal(size=600) > 2, "Rare", "usual")})
    result = fit(frame)
    rare, usual = result["per_class"].values()
    assert 0.8 < result["metrics"]["auc"] < 0.97
    assert result["uncertainty"].keys() == result["metrics"].keys()
    assert (rare["rows"], usual["rows"]) == tuple(frame.y.value_counts().sort_index())
    assert rare["recall"] < 0.5 < 0.95 < usual["recall"]
    hits = rare["recall"] * rare["rows"] + usual["recall"] * usual["rows"]
    assert hits / 600 == pytest.approx(result["metrics"]["accuracy"])
    text = fit(frame, text=True)
    assert text.startswith("Predicts y with accuracy 0.9")
    assert "Precision" in text and "\nRare " in text


@pytest.mark.parametrize(
    "labels",
    [
        ["AA", "Aa", "aa"],
        ["AS", "EU", "NA"],
        ["+", "-", "0"],
        ["FALSE", "TRUE"],
        ["0.0", "1.0"],
        ["9007199254740992", "9007199254740993"],
    ],
)
def test_classes_are_as_the_user_spelled_them(fit, run, labels):
    frame = pd.DataFrame({"x": np.arange(60) % len(labels) + np.linspace(0, 0.1, 60)})
    frame["y"] = np.resize(labels, 60)
    result = fit(frame, "-o", "m")
    assert (result["rows"], list(result["per_class"])) == (60, labels)
    run("predict", "m", "t.csv", "-o", "out.csv")
    found = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert found.prediction.tolist() == frame.y.tolist()


def test_a_word_that_looks_missing_can_be_declared_a_label(fit):
    frame = pd.DataFrame({"x": np.arange(30) % 3, "y": ["Asia", "Europe", "NA"] * 10})
    result = fit(frame)
    assert (result["rows"], "--label" in result["notes"][0]) == (20, True)
    assert fit(frame, "--label", "NA")["classes"] == ["Asia", "Europe", "NA"]


def test_a_wide_table_gives_a_short_report_and_a_short_repr(fit):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 1200))).add_prefix("gene")
    text = fit(frame.assign(y=31_320 * frame.gene0), "--linear", "-o", "m", text=True)
    assert len(text.splitlines()) < 70
    assert "e+0" not in text
    assert "1,188 more inputs" in text
    assert repr(dualfit.load("m")) == "DenseRegressor(effort=1.0, hidden=(), random_state=0)"


@pytest.mark.parametrize(
    ("value", "text"),
    [(31_324.0, "31,320"), (0.87312, "0.8731"), (-0.0004, "-0.0004"), (2.0, "2"), (1e-12, "1e-12")],
)
def test_numbers_are_written_as_people_do(value, text):
    assert readable(value) == text


def test_a_score_has_the_digits_that_its_margin_supports():
    assert with_margin(31_324.0, 1234.0) == "31,320 ± 1,200"
    assert with_margin(0.87312, 0.0281) == "0.873 ± 0.028"
    assert with_margin(-0.00001, 0.03, show_margin=False) == "0.000"


@pytest.mark.needs("matplotlib")
def test_the_confusion_matrix_is_shaded_by_each_rows_share():
    from dualfit.display.plots import plot_confusion

    actual = np.repeat([0, 1], [96, 4])
    axes = plot_confusion(actual, np.repeat([0, 1], [97, 3]), ["usual", "rare"])
    assert axes.images[0].get_array().tolist() == [[1, 0], [0.25, 0.75]]
