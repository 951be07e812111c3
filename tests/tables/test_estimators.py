"""The estimators, as scikit-learn's users meet them."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dualfit
from dualfit import DataError, DualfitWarning
from helpers import need, public_data, regression

pd = pytest.importorskip("pandas")
pytest.importorskip("sklearn")

from sklearn import datasets, model_selection  # noqa: E402
from sklearn.linear_model import LinearRegression  # noqa: E402
from sklearn.metrics import log_loss  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils.estimator_checks import parametrize_with_checks  # noqa: E402

from dualfit import DenseClassifier, DenseRegressor  # noqa: E402

pytestmark = pytest.mark.needs("torch")


@parametrize_with_checks(
    [
        *(kind(backend="torch") for kind in (DenseRegressor, DenseClassifier)),
        *(kind((8,), backend="tensorflow") for kind in (DenseRegressor, DenseClassifier)),
        DenseRegressor(()),
    ]
)
@pytest.mark.filterwarnings("ignore::dualfit.DualfitWarning")  # one check puts a dict among numbers
def test_scikit_learns_checks(estimator, check, request):
    need(request.config, estimator.backend or "torch")
    check(estimator)


def houses(rows=400, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": random.lognormal(4, 0.8, rows),
            "built": 1.7e9 + random.integers(0, 100, rows),
            "garden": random.random(rows) < 0.5,
            "city": random.choice(["Lyon", "Bern", "Graz"], rows),
            "grade": pd.Categorical(random.integers(1, 4, rows)),
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(0, 1500, rows), "D"),
            "rooms": pd.array(random.integers(1, 6, rows), "Int64"),
            "note": [f"house {n}" for n in range(rows)],
        }
    )
    price = (
        9 * np.log(frame.area)
        + 5 * frame.garden
        + 8 * (frame.city == "Bern")
        + (frame.built - 1.7e9) / 9
    )
    price += 4 * (frame.grade == 2) + 3 * np.sin(frame.sold.dt.day_of_year / 58)
    frame.loc[::17, ["rooms", "city"]] = None
    return frame, price.to_numpy() * 1e4


def test_takes_a_table_as_it_comes(backend):
    (x, y), (new_x, new_y) = houses(), houses(seed=1)
    with pytest.warns(DualfitWarning, match="Left out 'note'"):
        model = DenseRegressor(backend=backend, random_state=0).fit(x, y)
    assert model.score(new_x, new_y) > 0.97
    assert list(model.plan_.left_out) == ["note"]
    assert_array_equal(
        model.predict(new_x.iloc[:, ::-1].rename(columns=str.upper)), model.predict(new_x)
    )
    assert_allclose(model.model_.predict(model.prepare(new_x))[:, 0], model.predict(new_x))
    strange = new_x.assign(city="Oslo", area=np.nan, sold=pd.NaT)
    with pytest.warns(DualfitWarning, match="'area' is missing.*'city' holds 'Oslo'"):
        assert y.min() < model.predict(strange).mean() < y.max()
    plan = type(model.plan_).from_json(json.loads(json.dumps(model.plan_.to_json())))
    assert_array_equal(plan.apply(new_x), model.prepare(new_x))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(new_x), model.predict(new_x))
    with pytest.raises(DataError, match="needs a column 'area'"):
        model.predict(new_x.drop(columns="area"))


def test_a_stray_word_is_not_silently_a_category():
    x = pd.DataFrame({"size": ["1.5", "2", "tbd", "4", "?", "6"]})
    with pytest.warns(DualfitWarning, match="'size' holds numbers, but also 'tbd'"):
        model = DenseRegressor(()).fit(x, [3, 4, 0, 8, 0, 12])
    assert model.coef_[0] == pytest.approx(2)
    assert_allclose(model.predict(x), [3, 4, 0, 8, 0, 12], atol=1e-12)
    with pytest.raises(DataError, match="'soon'"):
        model.predict(pd.DataFrame({"size": ["soon"]}))


@pytest.mark.parametrize("name", ["Norris", "Pontius", "Longley", "Wampler1", "Filip"])
def test_no_hidden_layer_gives_nists_certified_values(name):
    certified = json.loads(public_data("nist/certified.json").read_text())[name]
    table = pd.read_csv(public_data(f"nist/{name}.csv"), float_precision="round_trip").astype(float)
    x = table.drop(columns="y").to_numpy()
    x = x ** np.arange(1, certified["degree"] + 1) if x.shape[1] == 1 else x
    model = DenseRegressor(hidden=()).fit(x, table.y)
    expected = [float(value) for value in certified["coefficients"].values()]
    # Rounding Filip's powers to float64 already costs all but seven digits.
    assert_allclose(
        [model.intercept_, *model.coef_], expected, rtol=1e-6 if name == "Filip" else 1e-9
    )


def test_no_hidden_layer_is_weighted_least_squares_in_one_piece_or_several():
    x, y = regression(60)
    y, weights = np.column_stack([y, x[:, 1] * 3 + 1]), np.arange(60) % 4
    expected = LinearRegression().fit(x, y, weights)
    whole, pieces = DenseRegressor(()).fit(x, y, weights), DenseRegressor(())
    for part in np.array_split(np.arange(60), 20):
        pieces.partial_fit(x[part], y[part], weights[part])
    for model in (whole, pieces):
        assert_allclose(model.coef_, expected.coef_, atol=1e-12)
        assert_allclose(model.predict(x), expected.predict(x), atol=1e-12)
    twice = DenseRegressor(()).fit(np.column_stack([x, x[:, 0] - x[:, 2]]), y)
    assert twice.collinear_ == ["x0", "x2", "x3"]


def test_falls_back_on_the_line_where_a_line_is_right():
    random = np.random.default_rng(0)
    x = random.lognormal(0, 1.3, (600, 6))
    y = x @ random.normal(size=6) + random.normal(size=600)
    ours, line = (
        m.fit(x[:200], y[:200]).predict(x[200:]) - y[200:]
        for m in (DenseRegressor(random_state=0), LinearRegression())
    )
    assert ours.std() < 1.05 * line.std()


def test_text_labels_probabilities_and_class_weights(backend):
    x, y = datasets.make_classification(800, 6, weights=[0.9], flip_y=0.05, random_state=0)
    labels, settings = np.array(["common", "rare"])[y], {"backend": backend, "random_state": 0}
    plain = DenseClassifier(**settings).fit(x[:500], labels[:500])
    assert plain.score(x[500:], labels[500:]) > 0.9
    assert log_loss(labels[500:], plain.predict_proba(x[500:])) < 0.3
    balanced = DenseClassifier(class_weight="balanced", **settings).fit(x[:500], labels[:500])
    assert (balanced.predict(x) == "rare").sum() > 1.3 * (plain.predict(x) == "rare").sum()


def test_a_few_patterns_repeated_are_all_learned():
    x = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (100, 1))
    assert (
        DenseClassifier(random_state=0).fit(x, x[:, 0] ^ x[:, 1]).score(x, x[:, 0] ^ x[:, 1]) == 1
    )


def test_partial_fit_learns_a_class_that_comes_later():
    x, y = datasets.make_blobs(900, centers=[[0, 0], [4, 0], [0, 4]], random_state=0)
    model = DenseClassifier(random_state=0).partial_fit(
        x[y < 2][:80], y[y < 2][:80], classes=[0, 1, 2]
    )
    with pytest.warns(DualfitWarning, match="'x1' lies far outside"):
        assert model.score(x, y) < 0.7
    for _ in range(20):
        model.partial_fit(x, y)
    assert model.score(x, y) > 0.9
    with pytest.raises(DataError, match="7, which is not a known class"):
        model.partial_fit(x[:1], [7])


def test_a_failed_fit_leaves_the_last_model_whole():
    x, y = regression()
    model = DenseRegressor((4,), random_state=0).fit(x, y)
    before = model.predict(x)
    with pytest.raises(dualfit.DualfitError, match="NaN"):
        model.fit(x[:, :2], y * np.nan)
    assert_array_equal(model.predict(x), before)


def test_works_in_searches_across_processes(monkeypatch):
    from helpers import PATHS

    monkeypatch.setenv("PYTHONPATH", ":".join(map(str, PATHS)))
    x, y = regression(200)
    y += x[:, 1] ** 2
    pipeline = make_pipeline(StandardScaler(), DenseRegressor(random_state=0, device="cpu"))
    search = model_selection.GridSearchCV(
        pipeline, {"denseregressor__hidden": [(), (16,)]}, cv=2, n_jobs=2
    )
    assert search.fit(x, y).best_params_ == {"denseregressor__hidden": (16,)}
    scores = model_selection.cross_val_score(search.best_estimator_, x, y, cv=2, n_jobs=2)
    assert scores.mean() == pytest.approx(search.best_score_)


def test_a_category_is_not_unique_just_because_its_rows_repeat():
    x = pd.DataFrame(
        {"g": list("abc") * 20, "month": pd.period_range("2020-01", periods=3, freq="M").repeat(20)}
    )
    y = pd.Series([True, False, True] * 20, dtype="boolean")
    assert DenseClassifier().fit(x[["g"]], y).predict(x[:3]).tolist() == [True, False, True]
    assert [column.kind for column in DenseClassifier().fit(x, y).plan_.columns] == [
        "category",
        "date",
    ]
