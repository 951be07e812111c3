"""Weights, groups, many labels, wide tables and partial_fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dualfit
from dualfit import DataError, DualfitWarning

pd = pytest.importorskip("pandas")
pytest.importorskip("sklearn")

from sklearn import datasets  # noqa: E402
from sklearn.linear_model import LinearRegression, LogisticRegression  # noqa: E402
from sklearn.metrics import root_mean_squared_error  # noqa: E402

from dualfit import DenseClassifier, DenseRegressor  # noqa: E402
from dualfit.tables.fitting import ensemble, penalized  # noqa: E402

pytestmark = pytest.mark.needs("torch")


@pytest.fixture
def folds(monkeypatch):
    """The rows that each network trained on and those that it held out, as places in the table."""
    seen, train = [], ensemble.Ensemble.train

    def spy(own, *rest):
        pairs = zip(*own.folds, strict=True)
        seen[:] = [[own.job.rows.places[rows] for rows in pair] for pair in pairs]
        return train(own, *rest)

    monkeypatch.setattr(ensemble.Ensemble, "train", spy)
    return seen


@pytest.mark.parametrize("small", [5, 48, 52])
def test_a_heavy_row_is_held_out_like_any_other(folds, small):
    x, y = np.random.default_rng(0).normal(size=(2000, 3)), np.arange(2000) < small
    DenseClassifier(class_weight="balanced", epochs=1).fit(x, y)
    assert len(folds) == ensemble.FOLDS
    for training, held in folds:
        assert y[held].any()
        assert not set(training) & set(held)


def test_groups_are_held_out_whole(folds):
    x, groups = np.random.default_rng(0).normal(size=(300, 3)), np.repeat(list("abcdefghij"), 30)
    DenseRegressor(epochs=1).fit(x, x[:, 0], groups=groups)
    assert len(folds) == ensemble.FOLDS
    for training, held in folds:
        assert len(held) and not set(groups[training]) & set(groups[held])
    with pytest.raises(DataError, match="one label for each of the 300 rows"):
        DenseRegressor().fit(x, x[:, 0], groups=groups[:5])


@pytest.mark.parametrize("levels", [8, 40, 200])
def test_a_random_category_does_little_harm(levels):
    x, y = datasets.make_friedman1(6000, noise=1, random_state=0)
    plain = pd.DataFrame(x).add_prefix("x")
    noisy = plain.assign(
        code=[f"c{n}" for n in np.random.default_rng(0).integers(levels, size=6000)]
    )
    before, after = (
        root_mean_squared_error(
            y[3000:], DenseRegressor(random_state=0).fit(t[:3000], y[:3000]).predict(t[3000:])
        )
        for t in (plain, noisy)
    )
    assert after < 1.05 * before


def test_one_rare_label_that_matters_is_learned():
    random = np.random.default_rng(0)
    x = pd.DataFrame({"code": [f"c{n}" for n in random.integers(150, size=4000)]})
    x["size"] = random.normal(size=4000)
    y = x["size"] + 8 * (x.code == "c7") + random.normal(size=4000)
    predicted = DenseRegressor(random_state=0).fit(x, y).predict(x)
    assert (predicted - x["size"])[x.code == "c7"].mean() > 6


def postcodes(rows, levels):
    random = np.random.default_rng(0)
    codes, size = random.integers(levels, size=rows), random.normal(size=rows)
    y = 2 * random.normal(size=levels)[codes] + size + random.normal(0, 0.4, rows)
    return pd.DataFrame({"postcode": [f"P{n}" for n in codes], "size": size}), y


@pytest.mark.parametrize("hidden", [(), (64, 64)])
def test_every_one_of_a_thousand_postcodes_counts(hidden):
    x, y = postcodes(35_000, 1000)
    seen, held = slice(30_000), slice(30_000, None)
    model = DenseRegressor(hidden, random_state=0).fit(x[seen], y[seen])
    assert model.score(x[held], y[held]) > 0.96
    model = DenseClassifier(hidden, random_state=0).fit(x[seen], y[seen] > 0)
    assert model.score(x[held], y[held] > 0) > 0.92


@pytest.mark.parametrize("levels", [60, 1000])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_label_that_is_the_only_input_counts_too(levels, noise):
    random = np.random.default_rng(0)
    codes = random.integers(levels, size=20 * levels)
    x = pd.DataFrame({"postcode": [f"P{n}" for n in codes]})
    y = random.normal(size=levels)[codes] + noise * random.normal(size=len(x))
    seen, held = slice(15 * levels), slice(15 * levels, None)
    for kind, target in ((DenseRegressor, y), (DenseClassifier, y > 0)):
        models = (
            kind(hidden, random_state=0).fit(x[seen], target[seen]) for hidden in [(), (64, 64)]
        )
        line, networks = (model.score(x[held], target[held]) for model in models)
        assert networks > line - 0.03 > 0.8


def test_a_label_of_noise_that_is_the_only_input_is_not_believed():
    random = np.random.default_rng(0)
    x = pd.DataFrame({"postcode": [f"P{n}" for n in random.integers(500, size=3000)]})
    model = DenseClassifier(random_state=0).fit(x, random.random(3000) < 0.5)
    assert np.abs(model.predict_proba(x) - 0.5).mean() < 0.05


def test_a_line_through_many_labels_is_still_exact():
    x, y = postcodes(3000, 300)
    random = np.random.default_rng(1)
    x["agent"] = [f"a{n}" for n in random.integers(280, size=3000)]
    x["north"] = x.postcode.str.len() * 1.0  # which the postcode settles
    x.loc[::50, "postcode"] = None
    y, weights = np.column_stack([y, y**2]), random.uniform(0.5, 2, 3000)
    dummies = pd.get_dummies(x, dummy_na=True, dtype=float)
    expected = (
        dummies.to_numpy()
        @ np.linalg.lstsq(dummies * weights[:, None] ** 0.5, y * weights[:, None] ** 0.5)[0]
    )
    model = DenseRegressor(()).fit(x, y, weights)
    assert_allclose(model.predict(x), expected, atol=1e-8)
    with pytest.raises(DataError, match=r"'postcode' has so many labels.*partial_fit"):
        model.partial_fit(x, y)


def test_nested_labels_with_weights_far_apart_are_still_exact():
    for seed in range(4):
        random = np.random.default_rng(seed)
        shop = random.integers(600, size=2000)
        x = pd.DataFrame({"shop": shop, "town": shop // 2}).astype("category")
        y, weights = random.normal(size=2000), np.exp(4.5 * random.normal(size=2000))
        means = np.bincount(shop, weights * y)[shop] / np.bincount(shop, weights)[shop]
        assert_allclose(DenseRegressor(()).fit(x, y, weights).predict(x), means, atol=1e-6)


def test_the_rounding_in_a_derived_column_is_not_fitted():
    random = np.random.default_rng(0)
    x = random.uniform(0, 9000, (100, 2))
    x, y = np.column_stack([x, ((x[:, 0] - x[:, 1]) / 365).round(7)]), random.normal(size=100)
    model = DenseRegressor(()).fit(x, y)
    assert np.abs(model.coef_).max() < 0.1
    assert len(model.collinear_) == 3


@pytest.mark.parametrize(
    ("kind", "y", "message"),
    [
        (DenseRegressor, pd.to_timedelta([1, None, 3, 4], "D"), "dates or durations"),
        (DenseRegressor, np.array([1, 2, 3, 4]) * 1e160, "scale it down"),
        (DenseClassifier, pd.Series(["a", None, "b", "a"], dtype="string"), "missing at row 1"),
        (DenseClassifier, [[1, 2], [2, 1], [1, 1], [2, 2]], "only 0 and 1"),
    ],
)
def test_a_target_that_would_be_misread_is_refused(kind, y, message):
    with pytest.raises(DataError, match=message):
        kind().fit([[1], [2], [3], [5]], y)


def test_no_hidden_layer_is_logistic_regression():
    x, y = datasets.load_wine(return_X_y=True)
    z = (x - x.mean(0)) / x.std(0)
    expected = LogisticRegression(tol=1e-10, max_iter=5000).fit(z, y).predict_proba(z)
    # The two differ only by a faint prior on the intercepts.
    assert_allclose(DenseClassifier(()).fit(x, y).predict_proba(x), expected, atol=2e-3)


def test_many_copies_of_a_few_rows_count_as_many():
    x = pd.DataFrame({"sex": ["f"] * 500 + ["m"] * 500})
    y = np.repeat([1, 0, 1, 0], [475, 25, 50, 450])
    for hidden in [(), (64, 64)]:
        found = DenseClassifier(hidden, random_state=0).fit(x, y).predict_proba(x[499:501])
        assert_allclose(found[:, 1], [0.95, 0.1], atol=0.02)


def test_the_limit_on_inputs_is_named(monkeypatch):
    with pytest.raises(DataError, match="32,769 columns, past the limit of 32,768"):
        DenseRegressor().fit(np.zeros((2, 2**15 + 1)), [1, 2])
    monkeypatch.setattr("dualfit.tables.columns.learning.MAX_INPUTS", 3)
    with pytest.raises(DataError, match=r"4 inputs, past the limit of 3.*'city' gives 4"):
        DenseRegressor().fit(pd.DataFrame({"city": list("abcd") * 3}), range(12))


def test_a_wide_table_costs_by_its_smaller_side(monkeypatch):
    sizes = []
    for name in ("eigh", "svd"):
        original = getattr(np.linalg, name)

        def spy(*arguments, original=original, **options):
            result = original(*arguments, **options)
            sizes.extend(part.size for part in result)
            return result

        monkeypatch.setattr(np.linalg, name, spy)
    x = np.random.default_rng(0).normal(size=(40, 1000))
    DenseRegressor(epochs=1).fit(x, x[:, 0])
    assert_allclose(DenseRegressor(()).fit(x, x[:, 0]).predict(x), x[:, 0], atol=1e-10)
    assert 0 < max(sizes) <= x.size


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_ridge_predicts_each_row_as_a_fit_without_it_would(monkeypatch, shape):
    monkeypatch.setattr(penalized, "PENALTIES", [])
    monkeypatch.setattr(penalized, "FAINT_PENALTY", 3 / shape[0])
    random = np.random.default_rng(0)
    z, y = random.normal(size=shape), random.normal(size=(shape[0], 1))
    z, y = z - z.mean(0), y - y.mean()
    from sklearn.linear_model import Ridge

    slopes, unseen = penalized.ridge(z, y, np.ones(len(z)))
    assert_allclose(slopes[:, 0], Ridge(3).fit(z, y[:, 0]).coef_, atol=1e-12)
    assert_allclose(unseen[0], Ridge(3).fit(z[1:], y[1:, 0]).predict(z[:1]), atol=1e-12)


def hires(rows=1500):
    random = np.random.default_rng(0)
    x = pd.DataFrame({"hour": random.integers(24, size=rows), "warmth": random.normal(size=rows)})
    rate = 200 * np.exp(-((x.hour - 17) ** 2) / 8 + x.warmth / 2)
    return x, random.poisson(rate).astype(float)


def test_counts_are_never_negative(backend):
    x, y = hires()
    model = DenseRegressor(random_state=0, backend=backend).fit(x, y)
    assert model.predict(x).min() == 0
    assert model.score(x, y) > 0.97
    both = DenseRegressor(random_state=0, backend=backend).fit(x, np.column_stack([y, y - 50]))
    both.model_.save("m")
    lowest = dualfit.load("m").predict(both.prepare(x)).min(0)
    assert lowest[0] == 0 and lowest[1] < -40


def test_partial_fit_lifts_the_floor_when_a_target_goes_below_it():
    x, y = hires()
    model = DenseRegressor(random_state=0).partial_fit(x, y)
    for _ in range(10):
        model.partial_fit(x, y - 20)
    assert model.predict(x).min() < -10


def chunks():
    random = np.random.default_rng(0)
    x = pd.DataFrame(
        {"size": random.normal(size=90), "city": ["a", "b", "a"] * 10 + ["c", "a"] * 30}
    )
    x["late"] = np.where(np.arange(90) < 45, np.nan, random.normal(size=90))
    x.loc[60::7, "size"] = np.nan
    y = x["size"].fillna(4) + 5 * (x.city == "c") + x.late.fillna(0) + random.normal(size=90)
    return x, y.to_numpy()


@pytest.mark.parametrize("ends", [[1, 2, 3, 50], [30], [44, 45, 46]])
def test_a_line_learns_what_later_chunks_bring(ends):
    x, y = chunks()
    model, weights = DenseRegressor(()), np.arange(90) % 3 + 0.5
    for rows in np.split(np.arange(90), ends):
        model.partial_fit(x.iloc[rows], y[rows], weights[rows])
    whole = pd.get_dummies(x, dtype=float).assign(a=x["size"].isna(), b=x.late.isna()).fillna(0)
    assert_allclose(model.predict(x), LinearRegression().fit(whole, y, weights).predict(whole))
    assert len(model.coef_) == len(model.input_names_)


def test_networks_refuse_what_later_chunks_bring_and_stay_as_they_were():
    x, y = chunks()
    x = x[["size", "city"]]
    model = DenseRegressor(random_state=0).partial_fit(x[:30], y[:30])
    before = model.predict(x[:30])
    with pytest.raises(DataError, match="'city' holds 'c', which partial_fit cannot"):
        model.partial_fit(x[30:60], y[30:60])
    assert_array_equal(model.predict(x[:30]), before)
    with pytest.raises(DataError, match="'size' never changed in the first rows"):
        DenseRegressor().partial_fit(x[:1], y[:1]).partial_fit(x[2:3], y[:1])
    with pytest.raises(DataError, match="'size' has missing values"):
        model.partial_fit(x[:30].assign(size=np.nan), y[:30])
    with pytest.raises(DataError, match="y never changed"):
        DenseRegressor().partial_fit(x[:9], np.ones(9)).partial_fit(x[:9], y[:9])
    with pytest.warns(DualfitWarning, match="Left out 'city'"):
        model = DenseRegressor().fit(x[:30].assign(city="a"), y[:30])
    with pytest.raises(DataError, match="'city' was left out"):
        model.partial_fit(x, y)


def test_no_random_state_follows_numpys_seed(monkeypatch):
    monkeypatch.setattr("dualfit.graph.randomness._seeds", None)
    x, y = hires(100)
    found = []
    for seed in (1, 1, 2):
        np.random.seed(seed)
        found.append(DenseRegressor().fit(x, y).predict(x).tolist())
    assert found[0] == found[1] != found[2]


def test_a_holiday_and_a_sharp_threshold_get_bins_of_their_own():
    random = np.random.default_rng(0)
    x = pd.DataFrame({"day": pd.date_range("2001-01-01", "2012-12-31")})
    x["load"] = random.uniform(0, 100, len(x))
    is_christmas = (x.day.dt.month == 12) & (x.day.dt.day == 25)
    y = 4.0 * (x.load > 71.3) - 9 * is_christmas + (x.day.dt.day_of_week == 6)
    seen = (x.day.dt.year != 2008).to_numpy()  # a leap year
    model = DenseRegressor(random_state=0).fit(x[seen], y[seen] + random.normal(0, 0.3, seen.sum()))
    missed = (model.predict(x[~seen]) - y[~seen]).abs()
    assert missed[is_christmas[~seen]].max() < 1.5 and missed.mean() < 0.15


def test_the_calendar_is_numpys():
    from dualfit.tables.columns import calendar

    days = np.arange(-140_000, 100_000, dtype=float)
    dates = pd.DatetimeIndex(days.astype(int).astype("datetime64[D]"))
    assert_array_equal(calendar.days_of(np, dates.year, dates.month, dates.day), days)
    assert_array_equal(calendar.weekday(np, days + 0.5), dates.day_of_week)
    after_february = ~dates.is_leap_year & (dates.month > 2)
    assert_array_equal(calendar.day_of_the_year(np, days), dates.day_of_year - 1 + after_february)


@pytest.mark.parametrize("rows", [30, 200])
def test_a_small_linear_table_is_fitted_as_well_as_by_a_line(rows):
    ratios = []
    for seed in range(8):
        random = np.random.default_rng(100 + seed)
        x = random.uniform(-1, 1, (rows + 500, 4))
        y = x @ random.normal(size=4) + random.normal(0, 0.5, len(x))
        ours, line = (
            root_mean_squared_error(y[rows:], model.fit(x[:rows], y[:rows]).predict(x[rows:]))
            for model in (DenseRegressor(random_state=0), LinearRegression())
        )
        ratios.append(ours / line)
    assert np.mean(ratios) < 1.02


def test_more_effort_fits_a_hard_table_more_closely():
    x, y = datasets.make_friedman1(1500, 5, random_state=0)
    errors = [
        root_mean_squared_error(y[500:], model.fit(x[:500], y[:500]).predict(x[500:]))
        for model in (DenseRegressor(effort=effort, random_state=0) for effort in (0.1, 1, 4))
    ]
    assert errors[0] > errors[1] > errors[2]


def test_labels_of_a_few_rows_each_count_as_they_do_for_a_line():
    x, y = postcodes(6000, 300)
    seen, held = slice(900), slice(900, None)
    known = x.postcode[held].isin(x.postcode[seen]).to_numpy()
    model, line = (DenseRegressor(h, random_state=0).fit(x[seen], y[seen]) for h in [(64, 64), ()])
    new, truth = x[held][known], y[held][known]
    errors = [root_mean_squared_error(truth, own.predict(new)) for own in (model, line)]
    assert errors[0] < 1.1 * errors[1]
