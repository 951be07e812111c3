"""dualfit fit and dualfit predict."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

import dualfit
from helpers import command, public_data

pytestmark = pytest.mark.needs("torch", "pyarrow", "sklearn", "pandas")


@pytest.fixture
def houses():
    random = np.random.default_rng(0)
    lines = ["id,Floor Area,city,sold,price,sells"]
    for n in range(120):
        area, bern = round(random.uniform(30, 200), 1), n % 3 == 0
        price, sold = 3 * area + 50 * bern + 10, f"{1 + n % 28}/{1 + n % 12}/2024"
        city, sells = "Bern" if bern else "Lyon", "Yes" if area < 99 else "no"
        lines.append(f"h{n},{area},{city},{sold},{price:.1f},{sells}")
    Path("houses.csv").write_text("\n".join([*lines, "h,50,Bern,1/1/2024,NA,"]))
    return "houses.csv"


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_a_linear_fit_reports_what_it_read_and_its_equation(run, houses):
    status, out, _ = run("fit", houses, "--target", "pri", "--linear", "--drop", "sold,sells")
    assert status == 0
    for part in (
        "Read 120 rows",
        "mostly unique",
        "1 of 121 rows",
        "Task: regression",
        "constant baseline",
    ):
        assert part in out
    assert "price = 10 + 3 * Floor Area + 50 * city=Bern" in out
    assert max(map(len, out.splitlines())) <= 100

    result = json.loads(
        run(
            "fit", houses, "-t", "5", "--linear", "--features", "floor", "--features", "3", "--json"
        )[1]
    )
    assert (result["rows"], result["features"]) == (120, ["Floor Area", "city"])
    assert result["coefficients"] == pytest.approx({"Floor Area": 3, "city=Bern": 50})
    assert result["intercept"] == pytest.approx(10)
    assert result["metrics"]["rmse"] < 1e-9 < result["baselines"]["constant"]["rmse"]


def test_the_saved_model_predicts_from_a_file_or_a_raw_frame(run, houses, backend):
    import pandas as pd

    assert (
        run(
            "fit",
            houses,
            "-t",
            "price",
            "--drop",
            "sells",
            "--backend",
            backend,
            "-o",
            "m",
            "--plot",
            "p.png",
        )[0]
        == 0
    )
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    Path("new.csv").write_text("CITY;note;sold;floor_area\nbern ;a;25.12.2024;100,5\nOslo;b;;NA\n")
    status, out, errors = run("predict", "m", "new.csv", "--backend", backend)
    assert "'city' holds 'Oslo'" in errors
    known, strange = rows(out)
    assert (status, known["note"]) == (0, "a")
    assert float(known["prediction"]) == pytest.approx(361.5, abs=1)
    assert 100 < float(strange["prediction"]) < 700

    assert run("predict", "m", houses, "-o", "out.csv")[:2] == (0, "")
    direct = dualfit.load("m").predict(pd.read_csv(houses))
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], direct, rtol=1e-12)


def test_classes_come_with_probabilities(run, houses):
    status, out, _ = run(
        "fit", houses, "-t", "sells", "--drop", "price", "-o", "m", "--plot", "p.svg"
    )
    assert status == 0
    assert "Task: classification" in out
    found = rows(run("predict", "m", houses)[1])[:120]
    assert np.mean([row["prediction"] == row["sells"] for row in found]) > 0.95
    assert float(found[0]["probability_no"]) + float(found[0]["probability_Yes"]) == pytest.approx(
        1
    )


def test_without_a_header_columns_go_by_place_with_or_without_the_target(run):
    Path("t.dat").write_text(
        "".join(f"{n}\t{2 * n + 3 * (n % 4) + 1}\t{n % 4}\n" for n in range(20))
    )
    assert run("fit", "t.dat", "-t", "2", "--linear", "-o", "m")[0] == 0
    for content in ("10\t0\t2\n", "10\t2\n"):
        Path("new.dat").write_text(content)
        assert float(rows(run("predict", "m", "new.dat")[1])[0]["prediction"]) == pytest.approx(27)


def test_a_plain_model_predicts_by_the_names_it_was_fitted_on(run):
    import pandas as pd

    model = dualfit.Sequential([dualfit.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(pd.DataFrame({"a": [1.0, 2], "b": [0.0, 1]}), [1, 2])
    model.save("m")
    Path("new.csv").write_text("b,a\n3,5\n")
    assert float(rows(run("predict", "m", "new.csv")[1])[0]["prediction"]) == pytest.approx(
        model([[5, 3]]).item()
    )


def test_several_targets_and_collinear_inputs(run):
    path = public_data("tables/ENB2012_data.csv")
    result = json.loads(
        run("fit", path, "-t", "Y1", "-t", "Y2", "--linear", "--json", "-o", "m")[1]
    )
    assert result["collinear"] == ["X2", "X3", "X4"]
    assert result["metrics"].keys() == result["coefficients"].keys() == {"Y1", "Y2"}
    assert list(rows(run("predict", "m", path)[1])[0])[-2:] == ["prediction_Y1", "prediction_Y2"]


def test_duplicates_stay_on_one_side_of_the_split(run):
    noise = np.random.default_rng(0).normal(size=(60, 9))
    np.savetxt("t.csv", np.tile(noise, (5, 1)), delimiter=",")
    result = json.loads(run("fit", "t.csv", "-t", "9", "--json")[1])
    assert result["held_out_rows"] % 5 == 0
    assert result["metrics"]["r2"] < 0.3  # the target is noise: only a leak could explain it


def test_predicts_in_windows(run, houses, monkeypatch):
    run("fit", houses, "-t", "price", "--linear", "-o", "m")
    whole = rows(run("predict", "m", houses)[1])
    for size in ("writing.WINDOW", "model.WINDOW_VALUES", "model.WINDOW_ROWS"):
        monkeypatch.setattr(f"dualfit.tables.{size}", 50)
    for row, expected in zip(rows(run("predict", "m", houses)[1]), whole, strict=True):
        assert float(row.pop("prediction")) == pytest.approx(float(expected.pop("prediction")))
        assert row == expected


def test_a_users_text_stays_text(run):
    lines = [f"{n},{['=1+1', '@a'][n % 2]},-{n}.5,{['+cmd', '$x^$'][n > 9]}" for n in range(20)]
    Path("t.csv").write_text("\n".join(["[bold]x:smile:,\x1b[2Jkind,=sum(1),$y_{$", *lines]))
    status, out, _ = run("fit", "t.csv", "-t", "4", "--linear", "-o", "m", "--plot", "p.png")
    assert status == 0
    assert "[bold]x:smile:" in out
    assert "\x1b" not in out
    header, first, *_ = csv.reader(io.StringIO(run("predict", "m", "t.csv")[1]))
    assert (header[2], first[:5]) == ("'=sum(1)", ["0", "'=1+1", "-0.5", "'+cmd", "'+cmd"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit houses.csv -t prise", "Did you mean 'price'"),
        ("fit houses.csv", "--target"),
        ("fit houses.csv -t price --linar", "--linear"),
        ("fit absent.csv -t price", "No such file"),
        ("fit . -t price", "directory"),
        ("fit houses.csv -t price -o houses.csv", "would overwrite"),
        ("fit houses.csv -t price -o a.png --plot a.png", "would overwrite"),
        ("fit houses.csv -t price -o no/m", "does not exist"),
        ("fit houses.csv -t price -o m.keras", "Keras file"),
        ("fit houses.csv -t price --plot p.txt", "name it .png"),
        ("fit houses.csv -t price --drop price", "is the target"),
        ("fit houses.csv -t city --task regression", "holds text"),
        ("fit houses.csv -t id", "too many"),
        ("fit houses.csv -t sold", "holds dates"),
        ("fit houses.csv -t price --task guess", "--task"),
        ("fit houses.csv -t price --backend jax", "Choose from 'torch'"),
        ("fit houses.csv -t price --sep ab", "--sep"),
        ("fit houses.csv -t price --decimal x", "--decimal"),
        ("fit houses.csv -t price --encoding morse", "--encoding"),
        ("fit houses.csv -t price --seed -1", "--seed"),
        ("predict houses.csv houses.csv", "not a dualfit model"),
        ("export absent --to onnx -o m.onnx", "Cannot open"),
        ("export houses.csv --to jax -o m.py", "--to"),
        ("parity celcius", "Did you mean 'celsius'"),
        ("parity --device tpu", "device"),
        ("train", "No such command"),
    ],
)
def test_an_error_is_one_line_and_status_two(run, houses, arguments, message):
    before = Path(houses).read_bytes()
    status, out, errors = run(*arguments.split())
    assert (status, out, len(errors.splitlines())) == (2, "", 1)
    assert message in errors
    assert [path.name for path in Path().iterdir()] == [houses]
    assert Path(houses).read_bytes() == before


def test_a_bad_row_leaves_the_output_as_it_was(run, houses):
    run(
        "fit",
        houses,
        "-t",
        "price",
        "--features",
        "floor",
        "--linear",
        "-o",
        "m",
        "--plot",
        "p.png",
    )
    Path("new.csv").write_text("floor area\n1\n2\nlarge\n")
    Path("out.csv").write_text("earlier")
    status, _, errors = run("predict", "m", "new.csv", "-o", "out.csv")
    assert (status, Path("out.csv").read_text()) == (2, "earlier")
    assert "'large' in data row 3" in errors
    Path("link.csv").symlink_to("new.csv")
    assert "would overwrite" in run("predict", "m", "new.csv", "-o", "link.csv")[2]


def test_reads_standard_input():
    result = command("fit", "-", "-t", "y", "--linear", input="x,y\n0,-2\n1,1\n2,4\n")
    assert (result.returncode, result.stderr) == (0, "")
    assert "y = -2 + 3 * x" in result.stdout


@pytest.mark.parametrize(
    ("cells", "options", "new", "expected"),
    [
        ([f"{n}.000" for n in range(1, 9)], ["--decimal", ","], "3.000", 2),
        ([f"{n} kg" for n in range(1, 9)], [], "3", 2),
        ([f"{n}%" for n in range(1, 9)], [], "3%", 2),
        ([f"{n}/02/2024" for n in range(10, 18)], [], "09/02/2024", -1),
        ([*range(1, 8), -999], ["--missing=-999"], "-999", 7),
    ],
)
def test_a_model_remembers_how_its_file_was_written(run, cells, options, new, expected):
    import pandas as pd

    Path("t.csv").write_text("x;y\n" + "".join(f"{cell};{n}\n" for n, cell in enumerate(cells)))
    assert run("fit", "t.csv", "-t", "y", "--linear", "-o", "m", *options)[0] == 0
    Path("new.csv").write_text(f"x\n{new}\n")
    assert float(rows(run("predict", "m", "new.csv")[1])[0]["prediction"]) == pytest.approx(
        expected
    )
    assert dualfit.load("m").predict(pd.DataFrame({"x": [new]})) == pytest.approx([expected])
    if "kg" in str(cells[0]):
        Path("new.csv").write_text("x\n5000 g\n")
        assert "fitted on kg" in run("predict", "m", "new.csv")[2]
