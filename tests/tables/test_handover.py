"""What a colleague gets: the file, intervals, importances, ONNX on raw columns, and the page."""

import base64
import html.parser
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dualfit
from dualfit import DataError, DualfitWarning, SettingError

pd = pytest.importorskip("pandas")
pytest.importorskip("sklearn")

from sklearn.base import clone  # noqa: E402
from sklearn.inspection import partial_dependence, permutation_importance  # noqa: E402

from dualfit import DenseClassifier, DenseRegressor  # noqa: E402

pytestmark = pytest.mark.needs("torch")

QUICK = {"effort": 0.3, "random_state": 0}


def sales(rows=600, seed=0):
    """A table with every kind of column. The noise grows with `size`, and is larger in Bern."""
    random = np.random.default_rng(seed)
    minutes = random.integers(0, 1500 * 24 * 60, rows)
    x = pd.DataFrame(
        {
            "size": random.lognormal(0, 0.6, rows),
            "city": random.choice(["Bern", "Graz", "Lyon"], rows),
            "shop": [f"s{n}" for n in random.zipf(1.3, rows) % 90],
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(minutes, "min"),
            "opens": [f"{n // 60}:{n % 60:02}" for n in random.integers(1440, size=rows)],
            "noise": random.normal(size=rows),
        }
    )
    spread = x["size"] * np.where(x.city == "Bern", 2, 0.7)
    y = 6 * x["size"] + 5 * (x.city == "Graz") + 4 * (x.when.dt.day_of_week > 4)
    y = (y + spread * random.normal(size=rows)).rename("sold")
    for name in ("noise", "shop", "opens"):
        x.loc[random.random(rows) < 0.05, name] = None
    return x, y


def fitted(case):
    x, y = sales()
    kind, target, settings = {
        "numbers": (DenseRegressor, y, {}),
        "positive": (DenseRegressor, np.exp(y / 20), {}),
        "two targets": (DenseRegressor, pd.DataFrame({"a": y, "b": x["size"]}), {}),
        "line": (DenseRegressor, y, {"hidden": ()}),
        "yes or no": (DenseClassifier, np.where(y > 12, "yes", "no"), {"threshold": 0.2}),
        "weighted": (DenseClassifier, y > 12, {"class_weight": {True: 3, False: 1}}),
        "three classes": (DenseClassifier, np.digitize(y, [7, 12]) * 5, {"hidden": ()}),
        "two labels": (DenseClassifier, np.column_stack([y > 7, y > 12]) * 1, {}),
        "one class": (DenseClassifier, ["only"] * len(y), {}),
    }[case]
    return kind(**QUICK | settings).fit(x, target), x


CASES = ["numbers", "positive", "two targets", "line", "yes or no", "weighted", "three classes"]
CASES += ["two labels", "one class"]


def for_onnx(x):
    text = x.drop(columns=["size", "noise"]).astype(str).fillna("")
    return {name: np.array(text.get(name, x[name])) for name in x}


@pytest.mark.needs("onnx", "onnxruntime")
@pytest.mark.parametrize("case", CASES)
def test_the_file_the_command_and_onnx_all_give_what_the_estimator_does(case, run):
    import onnxruntime

    model, x = fitted(case)
    x.loc[3, "city"], x.loc[4, "shop"], x.loc[5, "size"] = "LYON", "s100", np.nan
    x.loc[6, "when"] = pd.NaT
    model.save("m")
    again = dualfit.load("m")
    assert type(again) is type(model) and again.scores_ == model.scores_
    assert again.get_params() == model.get_params()
    assert_array_equal(again.feature_importances_, model.feature_importances_)
    assert again.feature_names_in_.tolist() == list(x)
    with pytest.warns(DualfitWarning, match="'size' is missing"):
        predicted, loaded = model.predict(x), again.predict(x.iloc[:, ::-1])
        chances = model.predict_proba(x) if hasattr(model, "classes_") else np.empty((len(x), 0))
    assert_array_equal(loaded, predicted, strict=True)

    x.to_csv("new.csv", index=False)
    assert (
        run("predict", "m", "new.csv", "-o", "out.csv")[0]
        == run("export", "m", "-o", "m.onnx")[0]
        == 0
    )
    written = pd.read_csv("out.csv").drop(columns=list(x))
    session = onnxruntime.InferenceSession("m.onnx")
    assert [given.name for given in session.get_inputs()] == list(x)
    assert [made.name for made in session.get_outputs()] == list(written)
    expected = [*predicted.reshape(len(x), -1).T, *chances.T]
    for name, exported, right in zip(
        written, session.run(None, for_onnx(x)), expected, strict=True
    ):
        for found in (exported, written[name].to_numpy()):
            assert found.tolist() == pytest.approx(right.tolist(), abs=1e-5)


@pytest.mark.needs("onnx", "onnxruntime")
def test_onnx_stops_at_a_date_that_it_would_misread():
    import onnxruntime

    model, x = fitted("numbers")
    model.export("m.onnx")
    session, given = onnxruntime.InferenceSession("m.onnx"), for_onnx(x[:2])

    def predicted(*dates):
        return session.run(None, given | {"when": np.array(dates, object)})[0]

    assert_allclose(
        predicted("2021-03-06", "2020-02-29T08:30"),
        model.predict(x[:2].assign(when=["2021-03-06 00:00", "2020-02-29 08:30"])),
    )
    for wrong in ("06/03/2021", "2021-03-06T08:30:00-05:00", "2021-02-29"):
        with pytest.raises(Exception, match="when must be written like"):
            predicted("2021-03-06", wrong)


def test_a_small_table_makes_a_small_file():
    x, y = sales(30)
    DenseRegressor().fit(x[["size", "city"]], y).save("m")
    assert Path("m").stat().st_size < 400_000


@pytest.mark.parametrize("hidden", [(), (64, 64)])
def test_intervals_cover_overall_and_in_each_quarter(hidden):
    (x, y), (new, truth) = sales(3000), sales(8000, 1)
    model = DenseRegressor(hidden, random_state=0).fit(x, y)
    bounds = model.predict_interval(new)
    covered = truth.between(*bounds.T)
    assert bounds.shape == (8000, 2) and covered.mean() == pytest.approx(0.9, abs=0.03)
    quarters = [pd.qcut(own, 4) for own in (model.predict(new), new["size"], new.noise)]
    for groups in (*quarters, new.city):
        assert covered.groupby(groups).mean().between(0.83, 0.97).all()
    assert truth.between(*model.predict_interval(new, 0.5).T).mean() == pytest.approx(0.5, abs=0.04)


def test_intervals_for_counts_cover_whatever_the_weights():
    random = np.random.default_rng(0)
    x = random.normal(size=(9000, 2))
    y, weights = random.poisson(np.exp(x[:, 0])), random.lognormal(0, 1, 3000)
    model = DenseRegressor(**QUICK).fit(x[:3000], y[:3000], weights)
    covered = pd.Series(y[3000:]).between(*model.predict_interval(x[3000:]).T)
    assert covered.groupby(pd.qcut(x[3000:, 0], 4)).mean().between(0.83, 0.97).all()


def test_with_groups_scores_and_intervals_are_for_new_groups():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(300), 15)
    x = pd.DataFrame({"size": random.normal(size=4500), "who": [f"g{n}" for n in groups]})
    y = x["size"] + 2 * random.normal(size=300)[groups] + random.normal(0, 0.3, 4500)
    model = DenseRegressor(**QUICK).fit(x[:1500], y[:1500], groups=groups[:1500])
    assert model.scores_["metrics"]["rmse"] > 1.6
    with pytest.warns(DualfitWarning, match="the model knows only"):
        assert y[1500:].between(*model.predict_interval(x[1500:]).T).mean() > 0.8


def test_with_a_time_column_intervals_allow_for_later_rows(run):
    walk = np.random.default_rng(0).normal(size=500).cumsum()
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=500), "y": walk})
    table.to_csv("t.csv", index=False)
    widths = []
    for options in ([], ["--time", "day"]):
        run("fit", "t.csv", "-t", "y", "--effort", "0.3", "-o", "m", *options)
        widths.append(np.diff(dualfit.load("m").predict_interval(table[-1:])).item())
    assert widths[1] > 2 * widths[0]


def test_a_few_rows_that_recur_are_scored_as_many():
    random = np.random.default_rng(0)
    x = random.integers(2, size=(2000, 1))
    model = DenseRegressor(**QUICK).fit(x, random.poisson(3 + 2 * x[:, 0]))
    assert model.scores_["held_out_rows"] == 2000
    assert model.predict_interval([[0]], 0.99)[0] == pytest.approx([0, 8.5], abs=1)


@pytest.mark.needs("onnx", "onnxruntime")
def test_untidy_labels_and_a_true_or_false_target_survive_the_handover(run):
    import onnxruntime

    table = pd.DataFrame({"city": ["ab   ", "New  York", "  paris"] * 30, "n": np.arange(90) % 7})
    table.assign(y=table.city == "New  York").to_csv("t.csv", index=False)
    run("fit", "t.csv", "-t", "y", "--linear", "-o", "m")
    assert dualfit.load("m").score(table, pd.read_csv("t.csv").y) == 1
    with pytest.warns(DualfitWarning, match="differ only in spacing"):
        table.loc[0, "city"] = "ab"
        model = DenseRegressor(()).fit(table, np.arange(90) % 3)
    model.export("m.onnx")
    given = {"city": table.city.to_numpy(object), "n": table.n.to_numpy(float)}
    assert_allclose(
        onnxruntime.InferenceSession("m.onnx").run(None, given)[0], np.arange(90) % 3, atol=1e-9
    )


def test_intervals_that_held_out_rows_cannot_give_are_refused():
    x, y = sales(30)
    x = x[["size"]]
    model = DenseRegressor(**QUICK).fit(x, y)
    with pytest.raises(DataError, match=r"too few rows for a coverage of 0.99.*at most 0.935"):
        model.predict_interval(x, 0.99)
    with pytest.raises(SettingError, match="coverage"):
        model.predict_interval(x, 90)
    with pytest.raises(DataError, match="has had partial_fit since"):
        model.partial_fit(x, y).predict_interval(x)
    assert not hasattr(model, "feature_importances_") and not hasattr(model, "scores_")
    assert DenseRegressor().fit(x[:5], y[:5]).scores_ is None


@pytest.mark.parametrize("hidden", [(), (64, 64)])
@pytest.mark.parametrize("kind", [DenseRegressor, DenseClassifier])
def test_importances_and_scores_come_from_held_out_rows(kind, hidden):
    (x, y), (new, truth) = sales(1500), sales(3000, 1)
    x["note"] = [f"row {n}" for n in range(len(x))]
    y, truth = (y > 10, truth > 10) if kind is DenseClassifier else (y, truth)
    with pytest.warns(DualfitWarning, match="Left out 'note'"):
        model = kind(hidden, random_state=0).fit(x, y)
    shares = pd.Series(model.feature_importances_, model.feature_names_in_)
    assert shares.sum() == pytest.approx(1) and shares["note"] == 0
    assert shares.idxmax() == "size" and shares["city"] > 0.03
    assert (shares["when"] > 0.03) == bool(hidden)  # a line has no input for the weekend
    assert shares[["noise", "shop", "opens"]].max() < 0.02
    score = model.scores_["metrics"]["accuracy" if kind is DenseClassifier else "r2"]
    assert score == pytest.approx(model.score(new, truth), abs=0.04)


def test_scores_leave_the_class_weights_out():
    x = np.random.default_rng(0).normal(size=(1000, 2))
    model = DenseClassifier((), class_weight={0: 1, 1: 1000}).fit(x, np.arange(1000) < 100)
    assert model.scores_["metrics"]["accuracy"] == pytest.approx(0.1, abs=0.01)


def test_the_commands_file_is_an_estimator_with_the_reports_scores(run):
    x, y = sales()
    x.assign(sold=y)[["size", "sold", "city", "noise"]].to_csv("t.csv", index=False)
    report = json.loads(
        run("fit", "t.csv", "-t", "sold", "--effort", "0.3", "-o", "m", "--json")[1]
    )
    model, x = dualfit.load("m"), x[["size", "city", "noise"]]
    assert model.scores_["metrics"] == report["metrics"]
    assert model.scores_["baselines"] == report["baselines"]
    assert (
        dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))
        == report["importances"]
    )
    assert permutation_importance(model, x, y, random_state=0).importances_mean.argmax() == 0
    curve = partial_dependence(model, x, ["size"], grid_resolution=5)["average"][0]
    assert (np.diff(curve) > 0).all()
    assert clone(model).fit(x, y).effort == 0.3

    assert run("predict", "m", "t.csv", "--interval", "0.8", "-o", "out.csv")[0] == 0
    assert_allclose(pd.read_csv("out.csv")[["lower", "upper"]], model.predict_interval(x, 0.8))


def test_class_weights_and_a_threshold_find_more_of_a_rare_class(run):
    x, y = sales()
    x[["size", "city"]].assign(risk=np.where(y > 15, "bad", "good")).to_csv("t.csv", index=False)

    def recall(*options):
        out = run("fit", "t.csv", "-t", "risk", "--linear", "-o", "m", "--json", *options)[1]
        return json.loads(out)["per_class"]["bad"]["recall"]

    plain = recall()
    assert (
        min(recall("--class-weight", "balanced"), recall("--class-weight", "bad=9")) > plain + 0.2
    )
    assert dualfit.load("m").class_weight == {"bad": 9, "good": 1}
    assert recall("--threshold", "bad=0.1") > plain + 0.2
    for options, least in (([], 0.1), (["--threshold", "bad=0.7"], 0.7)):
        run("predict", "m", "t.csv", "-o", "out.csv", *options)
        found = pd.read_csv("out.csv")
        assert_array_equal(found.prediction == "bad", found.probability_bad > least)
    for arguments, message in {
        "fit t.csv -t risk --threshold bda=0.1": "Did you mean 'bad'",
        "fit t.csv -t risk --threshold 30": "above 0 and below 1",
        "fit t.csv -t city --threshold 0.3": "for two classes",
        "fit t.csv -t size --class-weight balanced": "is a regression",
        "fit t.csv -t risk --class-weight 3": "CLASS=WEIGHT",
        "fit t.csv -t risk --effort 0": "effort",
        "fit t.csv -t risk --report r.pdf": "r.html",
        "predict m t.csv --interval 0.9": "probabilities, not intervals",
    }.items():
        status, _, errors = run(*arguments.split())
        assert status == 2 and message in errors


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.needs("matplotlib")
@pytest.mark.parametrize("classifies", [False, True])
def test_the_page_stands_alone_and_a_users_text_stays_text(run, classifies):
    (x, y), name, label = sales(), '<script>"a"</script>', "<i>$x^$ 東京"
    table = x[["size", "city", "when"]].replace({"city": {"Graz": label}})
    table["y"] = np.where(y > 10, "<u>", "&amp;") if classifies else y
    table.rename(columns={"city": name}).to_csv("t.csv", index=False)
    status, _, errors = run("fit", "t.csv", "-t", "y", "--effort", "0.3", "--report", "r.html")
    assert (status, errors) == (0, "")
    page = Page("r.html")
    assert not page.tags & {"script", "i", "u", "link"}
    for part in (name, "linear baseline", "Over when", "Which columns matter", "main effects"):
        assert part in page.text
    pictures = [
        base64.b64decode(s.removeprefix("data:image/svg+xml;base64,")) for s in page.sources
    ]
    words = [word for own in pictures for word in ElementTree.fromstring(own).itertext()]
    assert len(pictures) == 7 and {label, "Sunday"} <= set(words)
