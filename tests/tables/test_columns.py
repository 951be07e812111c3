"""Columns keep their meaning, and whatever is left out or changed is said."""

import datetime
import decimal
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dualfit
from dualfit import DataError, DualfitWarning

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
pytest.importorskip("sklearn")

from dualfit import DenseClassifier, DenseRegressor  # noqa: E402
from dualfit.tables.columns.cells import Notation  # noqa: E402
from dualfit.tables.columns.frames import raw_table  # noqa: E402
from dualfit.tables.columns.kinds import Reader  # noqa: E402

pytestmark = pytest.mark.needs("torch")

DAY = (datetime.date(2020, 1, 31) - datetime.date(1970, 1, 1)).days


def read(cells, **notation):
    return Reader(raw_table(pd.DataFrame({"x": cells})).columns, Notation(**notation)).read(0, "x")


def quietly(call, *arguments):
    with warnings.catch_warnings(action="ignore", category=DualfitWarning):
        return call(*arguments)


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["$1,234", "$987", None], "number", [1234, 987, np.nan]),
        (["(1,234.50)", "12.5-", "\u22123"], "number", [-1234.5, -12.5, -3]),
        (["1 234,5", "None", "N/A"], "number", [1234.5, np.nan, np.nan]),
        (["1.250 kg", "2 kg"], "number", [1.25, 2]),
        (["007", "010", "123"], "number", [7, 10, 123]),
        ([True, False, None], "number", [1, 0, np.nan]),
        (["TRUE", "false", ""], "number", [1, 0, np.nan]),
        ([1, "2.5", 3.25], "number", [1, 2.5, 3.25]),
        ([decimal.Decimal("1.5"), decimal.Decimal(2)], "number", [1.5, 2]),
        (pd.to_timedelta([36, 6], "h"), "number", [1.5, 0.25]),
        (["1 days 12:00:00", "0 days 06:00:00"], "number", [1.5, 0.25]),
        (["01/31/2020", "2/1/2020"], "date", [DAY, DAY + 1]),
        (["31.01.2020 12:00", "01.02.2020 06:00:00"], "date", [DAY + 0.5, DAY + 1.25]),
        (["Jan 31, 2020 6:00 PM", "Feb 1, 2020"], "date", [DAY + 0.75, DAY + 1]),
        (["2020-01-31T13:00+01:00", "2020-02-01 00:00:00 UTC"], "date", [DAY + 0.5, DAY + 1]),
        (["2020Q1", "2020-Q2"], "date", [DAY - 30, DAY + 61]),
        (["31/12/65", "31/01/20"], "date", [-1462, DAY]),
        ([datetime.date(2020, 1, 31), None], "date", [DAY, np.nan]),
        (pd.to_datetime(["2020-01-31 13:00"]).tz_localize("Europe/Paris"), "date", [DAY + 0.5]),
        (["08:30", "12:15 AM", "1:00:36 pm"], "time", [8.5, 0.25, 13.01]),
        (["00.00.00", "18.30.00"], "time", [0, 18.5]),
        (["Fri, 31 Jan 2020 12:00:00 GMT"], "date", [DAY + 0.5]),
        ([f"20/01/{day:02}" for day in range(1, 32)], "date", np.arange(DAY - 30, DAY + 1)),
        ([f"{day:02}/01/20" for day in range(1, 32)], "date", np.arange(DAY - 30, DAY + 1)),
        (["200000 days", "1 day"], "number", [200_000, 1]),
        (["10am", "3 PM"], "time", [10, 15]),
        (["01/01/1970", "01/02/1971", "01/03/1972"], "date", [0, 396, 790]),
        (["54:00", "1:03:00"], "time", [0.9, 1.05]),
        ([datetime.time(8, 30), None], "time", [8.5, np.nan]),
    ],
)
def test_reads_numbers_dates_and_times(cells, kind, expected):
    values = read(cells)
    assert values.kind == kind
    assert_allclose(values.data, expected, rtol=1e-14)


@pytest.mark.parametrize(
    "labels",
    [
        ["AA", "Aa", "aa"],
        ["AaBb", "Aabb", "aabb"],
        ["MW", "mW"],
        ["Polish", "polish"],
        ["AS", "EU", "NA"],
        ["APAC", "EMEA", "NA"],
        ["+", "-", "0"],
        ["K", "Mg", "Na"],
        ["None", "Some"],
        ["0", "1", "2", "3+"],
        ["01234", "01235", "12345"],
        ["007", "7"],
        ["0007", "0870", "1234"],
        ["1", "2", "None"],
        ["2011-12", "2012-13"],
        [2**53, 2**53 + 1, 2**53 + 2],
        [2**70, 2**70 + 1],
    ],
)
def test_distinct_labels_stay_distinct(labels):
    x, y = pd.DataFrame({"x": labels * 6}), np.tile(np.arange(len(labels)), 6) ** 2
    assert list(read(x["x"]).labels) == list(map(str, labels))
    assert_allclose(quietly(DenseRegressor(()).fit, x, y).predict(x), y, atol=1e-12)


def test_a_rare_genotype_is_no_slip():
    assert read(["AA"] * 81 + ["Aa"] * 18 + ["aa"]).labels == ["AA", "Aa", "aa"]


def test_slips_are_merged_under_the_usual_spelling_and_it_is_said():
    x = pd.DataFrame({"city": ["Bern"] * 8 + ["bern", "Bern "] + ["Lyon"] * 6 + ["N/A"]})
    y = [1] * 10 + [2] * 6 + [5]
    with pytest.warns(DualfitWarning, match="'N/A' counts as missing.*'bern' is read as 'Bern'"):
        model = DenseRegressor(()).fit(x, y)
    assert list(model.input_names_) == ["city=Lyon", "city is missing"]
    assert len(model.notes_) == 3
    assert_allclose(model.predict(x), y)


def test_a_full_stop_and_full_width_letters_are_slips():
    assert read(["Lyon"] * 9 + ["Lyon.", "\uff2c\uff59\uff4f\uff4e"]).labels == ["Lyon"]


def test_a_categorical_is_taken_as_it_is():
    labels = ["Yes"] * 9 + ["yes", "Yes ", "NA", "?"]
    x, y = pd.DataFrame({"x": pd.Categorical(labels)}), [0] * 9 + [1, 2, 3, 4]
    assert_allclose(DenseRegressor(()).fit(x, y).predict(x), y, atol=1e-12)


def test_a_short_label_in_another_case_is_not_taken_silently():
    model = DenseRegressor(()).fit(pd.DataFrame({"x": ["AA", "B"] * 3}), [1, 2] * 3)
    with pytest.warns(DualfitWarning, match="'aa', which is read as 'AA'"):
        model.predict(pd.DataFrame({"x": ["aa"]}))


@pytest.mark.parametrize("first", [object, "boolean", "category", "string"])
@pytest.mark.parametrize("later", [[1, 0], [1.0, 0.0], ["TRUE", "FALSE"], [True, False]])
def test_true_and_false_are_the_same_in_any_type(first, later):
    x = pd.DataFrame({"x": pd.Series([True, False, None] * 4, dtype=object).astype(first)})
    model = DenseRegressor(()).fit(x, [5, 2, 9] * 4)
    assert_allclose(model.predict(pd.DataFrame({"x": later})), [5, 2])


def test_a_column_that_varies_only_by_rounding_is_constant():
    random = np.random.default_rng(0)
    shares = random.dirichlet(np.ones(5), 100)
    x = pd.DataFrame({"a": shares[:, 0], "sum": shares.sum(1), "single": np.float32(shares).sum(1)})
    assert x["sum"].nunique() > 1 < x["single"].nunique()
    y = shares[:, 0] + random.normal(0, 0.1, 100)
    with pytest.warns(DualfitWarning, match="'sum' and 'single': it never changes"):
        DenseRegressor().fit(x, y)
    assert_array_equal(DenseRegressor(()).fit(x, y).coef_[1:], 0)


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("id", np.arange(1, 301)),
        ("PassengerId", np.arange(300) * 7 + 1000),
        ("Unnamed: 0", np.arange(300) % 200),
        ("__index_level_0__", np.arange(300)),
        ("Sr. No.", np.arange(1, 301)),
        ("id", np.append([1, np.nan], np.arange(1, 299))),
        ("S/N", np.arange(1001, 1301)),
        ("flower", np.arange(1, 301)),
    ],
)
def test_row_numbers_are_left_out(name, numbers):
    x = pd.DataFrame({name: numbers, "noise": np.random.default_rng(0).normal(size=300)})
    y = np.repeat(["a", "b", "c"], 100)
    with pytest.warns(DualfitWarning, match=f"Left out '{name}'"):
        model = DenseClassifier(random_state=0).fit(x, y)
    assert model.score(x, y) < 0.5


@pytest.mark.parametrize("name", ["x", "day", "year", "dose", "width"])
def test_a_measure_that_counts_up_is_kept(name):
    x = pd.DataFrame({name: np.arange(1, 301), "noise": np.random.default_rng(0).normal(size=300)})
    assert DenseRegressor(()).fit(x, 2 * x[name]).coef_ == pytest.approx([2, 0], abs=1e-9)
    if name != "width":  # which nothing but its name would tell from a sorted table's numbers
        assert DenseClassifier(()).fit(x, x[name] > 150).score(x, x[name] > 150) > 0.95


def sales(rows=200):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": random.lognormal(3, 1, rows).round(2),
            "city": random.choice(["Bern", "Lyon", "Graz", None], rows),
            "shop": [f"s{n}" for n in random.integers(30, size=rows)],
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(999, size=rows), "D"),
            "new": random.random(rows) < 0.5,
            "cost": random.integers(1000, 9000, rows),
            "same": 1.5,
        }
    )
    frame.loc[::13, "size"] = np.nan
    effects = frame.cost / 1000 + 3 * frame.new + 2 * (frame.city == "Bern")
    return frame, (effects + frame.shop.str.len() + random.normal(size=rows)).round(2).to_numpy()


@pytest.mark.needs("polars")
def test_every_kind_of_frame_gives_the_same_model():
    import polars as pl

    x, y = sales()
    typed = x.assign(city=x.city.astype("category"), sold=x.sold.dt.date)
    as_text = x.assign(cost=x.cost.map("${:,}".format), sold=x.sold.dt.strftime("%m/%d/%Y"))
    frames = [typed, as_text, pa.Table.from_pandas(typed), pl.from_pandas(typed)]
    frames += [x.convert_dtypes(dtype_backend="pyarrow"), x.astype(object)]
    first = quietly(DenseRegressor(random_state=0).fit, x, y)
    for frame in frames:
        model = quietly(DenseRegressor(random_state=0).fit, frame, pl.Series(y))
        assert list(model.feature_names_in_) == list(x.columns)
        assert_array_equal(model.predict(x), first.predict(frame))
    assert_array_equal(first.predict(frames[3].select(list(x)[::-1])), first.predict(x))
    with pytest.raises(DataError, match="collect"):
        first.predict(frames[3].lazy())


@pytest.mark.needs("polars", "openpyxl")
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "csv.gz"])
@pytest.mark.parametrize("classify", [False, True])
def test_a_file_and_a_frame_give_the_same_model(run, suffix, classify):
    import polars as pl

    x, y = sales()
    y = np.where(y > 10, "high", "low") if classify else y
    write = {"xlsx": "to_excel", "parquet": "to_parquet"}.get(suffix, "to_csv")
    getattr(x.assign(y=y), write)(f"t.{suffix}", index=True)
    assert run("fit", f"t.{suffix}", "-t", "y", "-o", "m")[0] == 0
    model = quietly((DenseClassifier if classify else DenseRegressor)(random_state=0).fit, x, y)
    method = "predict_proba" if classify else "predict"
    reordered = pl.from_pandas(x.iloc[:, ::-1])
    assert_array_equal(getattr(dualfit.load("m"), method)(reordered), getattr(model, method)(x))


def people(rows=400):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": random.integers(20, 71, rows),
            "smokes": random.choice(["yes", "no"], rows),
            "minutes": random.lognormal(3, 0.8, rows),
        }
    )
    y = 30 + 0.4 * frame.age + 3 * (frame.smokes == "yes") + np.log(frame.minutes)
    return frame, (y + random.normal(size=rows)).to_numpy()


@pytest.mark.parametrize("hidden", [(), (64, 64)])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.assign(age=[999, *x.age[1:]]), "'age' lies far outside the fit's 20 to 70"),
        (lambda x: x.assign(smokes=x.smokes.str[0].str.upper()), "'smokes' holds 'N' and 'Y'"),
        (lambda x: x.assign(minutes=x.minutes * 60), "'minutes' is around 1,1.*check its unit"),
        (lambda x: x.assign(minutes=x.minutes / 60), "'minutes' is around 0.3"),
        (lambda x: x.assign(age=None), "'age' is missing in 400 of 400"),
        (lambda x: x.assign(smokes=np.nan), "'smokes' is missing"),
    ],
)
def test_a_changed_input_is_named_and_networks_do_not_run_away(hidden, change, message):
    x, y = people()
    model = DenseRegressor(hidden, random_state=0).fit(x, y)
    model.predict(people(2000)[0])  # rows like those of the fit give no warning
    with pytest.warns(DualfitWarning, match=message):
        predicted = model.predict(change(x))
    if hidden:
        assert np.abs(predicted - y.mean()).max() < 1.2 * np.ptp(y)


@pytest.mark.parametrize(
    "cells",
    [
        ["20:00", "50:00", "1:02:10", "1:22:30"],
        ["10:00", "12:10", "23:10", "08:15:30"],
        ["00.00.00", "10.11.12", "18.30.00", "05.05.05"],
        ["03/04/2020", "13/04/2020", "01/05/2020", "30/06/2020"],
        ["1.250", "12,5", "2.000,25", "300"],
    ],
)
def test_a_row_is_read_alone_as_it_is_among_the_others(cells):
    x = pd.DataFrame({"x": cells})
    model = DenseRegressor(()).fit(x, [1, 2, 3, 5])
    assert_allclose([model.predict(x[n : n + 1])[0] for n in range(4)], model.predict(x))


@pytest.mark.parametrize(
    ("fitted", "later", "message"),
    [
        (["0.1", "0.5", "40"], ["30%"], "is in %, but was bare numbers"),
        (["10%", "50%", "90%"], ["1.2"], "is bare numbers, but was in %"),
        (["13/01/2020", "20/06/2020", "01/12/2020"], ["03/04/2020", "04/13/2020"], "month first"),
        (
            pd.date_range("2020", periods=3, tz="EST"),
            pd.date_range("2020", periods=1),
            "no time zone",
        ),
        (pd.Categorical(["1.1", "1.2", "1.1"]), ["1.10"], "'1.10', which is read as '1.1'"),
        ([20, 45, 70], [-1], "never negative"),
        ([0, 45, 700], np.linspace(0, 9, 30), "check its unit"),
    ],
)
def test_a_column_that_is_written_another_way_is_named(fitted, later, message):
    model = DenseRegressor(epochs=1).fit(pd.DataFrame({"x": fitted}), [1, 2, 4])
    with pytest.warns(DualfitWarning, match=message):
        model.predict(pd.DataFrame({"x": later}))


def test_a_decimal_mark_that_contradicts_the_fits_is_not_guessed():
    model = DenseRegressor(()).fit(pd.DataFrame({"x": ["1,5", "2.500", "3,25"]}), [1, 2, 4])
    with pytest.raises(DataError, match="thousands or decimals"):
        model.predict(pd.DataFrame({"x": ["2.500"], "z": ["1.5"]}))


def test_version_numbers_that_become_one_number_are_named():
    assert "'1.1' and '1.10'" in read(["1.1", "1.10", "1.2"] * 3).notes[0]


def test_columns_that_are_only_numbered_are_found_by_their_numbers():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)))
    assert_allclose(DenseRegressor(()).fit(x, x[0]).predict(x[[2, 0, 1]]), x[0])
    named = pa.RecordBatch.from_pandas(x.add_prefix("x"))
    assert_allclose(DenseRegressor(()).fit(named, x[0]).predict(named), x[0])


def test_a_column_of_another_kind_is_refused():
    x, y = sales()
    model = quietly(DenseRegressor(()).fit, x, y)
    with pytest.raises(DataError, match="'sold' held dates, but now holds numbers"):
        model.predict(x.assign(sold=18_000))
    with pytest.raises(DataError, match="'cost' held numbers, but now holds dates"):
        model.predict(x.assign(cost=x.sold))


def test_names_that_differ_only_in_case_do_not_stand_for_each_other():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)), columns=["a", "A"])
    model = DenseRegressor(()).fit(x, x["a"])
    with pytest.raises(DataError, match="needs a column 'a'"):
        model.predict(x[["A"]])
    with pytest.raises(DataError, match="Several columns are named 'a'"):
        DenseRegressor(()).fit(x.set_axis(["a", "a"], axis=1), x["a"])
