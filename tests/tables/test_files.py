"""Workbooks, encodings, limits, and what a command leaves behind."""

import datetime
import gzip
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from helpers import python

pytestmark = pytest.mark.needs("torch", "pyarrow", "sklearn", "openpyxl")

ROWS = [[n, ["Zürich", "Lyon"][n % 2], 2 * n + 5 * (n % 2)] for n in range(1, 13)]
LINES = ["x,city,y", *(",".join(map(str, row)) for row in ROWS)]
TEXT = "\n".join(LINES) + "\n"


@pytest.fixture
def fit(run):
    def fit(name, *options):
        status, out, errors = run("fit", name, "-t", "y", "--linear", "--json", *options)
        return errors if status else json.loads(out)

    return fit


def is_right(result, rows=12):
    assert result["rows"] == rows, result
    return result["coefficients"] == pytest.approx({"x": 2, "city=Lyon": 5})


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "utf-16-be"])
def test_a_byte_order_mark_is_honoured(fit, encoding):
    mark = "\ufeff" * encoding.endswith("be")
    Path("t.txt").write_bytes((mark + TEXT.replace(",", "\t")).encode(encoding))
    assert is_right(fit("t.txt"))
    assert is_right(fit("t.txt", "--encoding", "cp1252"))


def test_gzip(fit):
    Path("t.csv.gz").write_bytes(content := gzip.compress(TEXT.encode()))
    assert is_right(fit("t.csv.gz"))
    Path("t.csv.gz").write_bytes(content[:-9])
    assert "Cannot unpack" in fit("t.csv.gz")


@pytest.mark.parametrize("count", [1, 40, 2000])
@pytest.mark.parametrize("header", ["x,city,y", "# x,city,y"])
def test_comments_above_the_table(fit, count, header):
    comments = ['# one, two, "three', "# plain", "#", "# a, b, c, d; e", "# at 1, 2, 3"] * count
    Path("t.csv").write_text("\n".join([*comments[:count], header, *LINES[1:]]), "utf-8")
    assert is_right(fit("t.csv"))


def test_a_remark_after_the_last_rows_is_read_with_a_notice(fit, run):
    lines = [*LINES[:-2], *(f"{line},Provisional" for line in LINES[-2:])]
    Path("t.csv").write_text("\n".join(lines), "utf-8")
    result = fit("t.csv", "-o", "m")
    assert is_right(result)
    assert "'Provisional' follows 2 rows" in result["notes"][0]
    assert ",Provisional," in run("predict", "m", "t.csv")[1]


def test_a_comma_that_shifts_a_row_is_no_remark(fit):
    Path("t.csv").write_text("y,name,city\n" + "1,a,Bern\n2,b,Lyon\n" * 4 + "3,b, jr,Lyon\n")
    assert "more cells" in fit("t.csv")


@pytest.mark.parametrize("sep", ["\t", ","])
@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("column", [0, 1, 2])
def test_a_stray_quote_swallows_no_rows(fit, sep, closed, column):
    names = ["pipe"] * 60
    names[10], names[40] = '"big pipe', 'pipe 5"' if closed else "pipe"
    rows = [["x", "y"], *([str(n), str(2 * n)] for n in range(60))]
    for row, name in zip(rows, ["name", *names], strict=True):
        row.insert(column, name)
    Path("t.txt").write_text("".join(sep.join(row) + "\n" for row in rows))
    result = fit("t.txt")
    assert (result["rows"], result["coefficients"]["x"]) == (60, pytest.approx(2))
    assert "stray quote in line 12" in result["notes"][0]


@pytest.mark.parametrize("letter", ['Dear sir,\nthanks, really, a ""lot""\n', "Hello\n\nthere"])
def test_a_cell_of_several_lines_stays_one_cell(fit, letter):
    lines = [f'{n},{2 * n},"{letter if n % 2 else n}"' for n in range(9)]
    Path("t.csv").write_text("\n".join(["x,y,letter", *lines]))
    assert fit("t.csv", "--text", "letter")["rows"] == 9


@pytest.mark.parametrize("code", ["-200", "-200.0", "-2e2"])
def test_a_code_for_missing_is_compared_as_a_number(fit, code):
    Path("t.csv").write_text(TEXT + "-200,Lyon,9\n-200.0,Lyon,9\n3,Lyon,-200.00\n", "utf-8")
    result = fit("t.csv", f"--missing={code}")
    assert (result["rows"], result["coefficients"]["x"]) == (14, pytest.approx(2))


def test_rows_that_r_has_numbered(fit):
    lines = [LINES[0], *(f'"{n}",{line}' for n, line in enumerate(LINES[1:], 1))]
    Path("t.csv").write_text("\n".join(lines), "utf-8")
    assert is_right(fit("t.csv"))


def workbook(*rows, title="Sheet"):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.title = title
    for row in rows:
        book.active.append(row)
    return book


def test_merged_cells_are_filled_and_a_far_bold_cell_is_nothing(fit):
    from openpyxl.styles import Font

    book = workbook(["Prices"], ["x", "city", "y"], *ROWS[::2], *ROWS[1::2])
    for cells in ("A1:C1", "B3:B8", "B9:B14"):
        book.active.merge_cells(cells)
    book.active["XFD5"].font = Font(bold=True)
    book.save("t.xlsx")
    assert is_right(fit("t.xlsx"))


def test_the_table_is_found_on_a_later_sheet(fit, run):
    book = workbook(["About"], ["y", "what we measured"], ["x", "a count"], title="Notes")
    book.create_sheet("Empty")
    for title, rows in (("Data", ROWS), ("Half", ROWS[:6])):
        sheet = book.create_sheet(title)
        for row in [["x", "city", "y"], *rows]:
            sheet.append(row)
    book.save("t.xlsx")
    assert is_right(result := fit("t.xlsx"))
    assert "sheet 'Data'" in result["notes"][0]
    assert is_right(fit("t.xlsx", "--sheet", "4"), 6)
    assert is_right(fit("t.xlsx", "--sheet", "half", "-o", "m"), 6)
    assert len(run("predict", "m", "t.xlsx")[1].splitlines()) == 7
    assert "Did you mean 'Notes'" in fit("t.xlsx", "--sheet", "Ntoes")


def test_a_formula_with_no_stored_value_is_named(fit):
    rows = [[*row, f"=A{n}*2"] for n, row in enumerate(ROWS, 2)]
    workbook(["x", "city", "y", "twice"], *rows, [None, None, "=SUM(C2:C13)"]).save("t.xlsx")
    assert "'twice' has formulas with no stored value, as in cell D2" in fit("t.xlsx")
    assert is_right(fit("t.xlsx", "--drop", "twice"))


def test_times_of_day_and_real_numbers_in_a_workbook(fit):
    rows = [[datetime.time(n, 30), n % 3 + 0.125, 2 * n + n % 3] for n in range(12)]
    workbook(["at", "w", "y"], *rows).save("t.xlsx")
    for options in ([], ["--decimal", ","]):
        result = fit("t.xlsx", *options)
        assert result["coefficients"] == pytest.approx({"at (hours)": 2, "w": 1})


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TEXT.encode("cp1252"), ["--encoding", "cp1252"]),
        (TEXT.replace("x,city", "2019,2020").encode(), ["--header"]),
        (TEXT.replace(",", ":").encode("cp1252"), ["--sep", ":", "--encoding", "cp1252"]),
        (("a,b,c,d\n1,2,3,4,5\n" * 200 + TEXT).encode(), ["--skip-rows", "400"]),
    ],
)
def test_predict_remembers_the_options_but_takes_a_plain_file_too(fit, run, content, options):
    Path("t.csv").write_bytes(content)
    names = fit("t.csv", "-o", "m", *options)["features"]
    Path("plain.csv").write_text(TEXT.replace("x,city", ",".join(names)), "utf-8")
    same, plain = run("predict", "m", "t.csv"), run("predict", "m", "plain.csv")
    assert same == plain
    assert float(same[1].splitlines()[2].split(",")[-1]) == pytest.approx(4)


@pytest.mark.parametrize(
    ("start", "option"), [("400,410,0\n", "--header"), ("7,Bern,7\n" * 2, "--skip-rows=2")]
)
def test_predict_remembers_them_even_if_the_file_could_be_read_without(run, start, option):
    Path("t.csv").write_text(start + "\n".join(LINES[1:]), "utf-8")
    assert run("fit", "t.csv", "-t", "3", "--linear", "-o", "m", option)[0] == 0
    assert len(run("predict", "m", "t.csv")[1].splitlines()) == len(LINES)


def test_a_parquet_index_of_dates_is_an_input(fit):
    import pandas as pd

    days = pd.date_range("2020-01-01", periods=9, name="day")
    pd.DataFrame({"y": range(9)}, days).to_parquet("t.parquet")
    assert fit("t.parquet")["coefficients"] == pytest.approx({"day (days since 1970)": 1})


def test_the_limit_on_columns_is_true(fit):
    def write(width):
        header = ",".join(["y", *(f"c{n}" for n in range(1, width))])
        values = np.random.default_rng(0).integers(9, size=(12, width))
        np.savetxt("t.csv", values, "%d", ",", header=header, comments="")

    write(5000)
    assert len(fit("t.csv")["features"]) == 4999
    write(5001)
    assert "5,001 columns, past the limit of 5,000" in fit("t.csv")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("arguments", ["predict m t.csv", "fit t.csv -t y --linear"])
def test_a_full_disk_names_the_output(fit, arguments):
    Path("t.csv").write_text(TEXT, "utf-8")
    fit("t.csv", "-o", "m")
    code = (
        "import os, dualfit.cli; os.dup2(os.open('/dev/full', os.O_WRONLY), 1); dualfit.cli.main()"
    )
    result = python("-c", code, *arguments.split(), check=False)
    assert result.returncode == 2
    assert (
        result.stderr == "dualfit: Could not write to standard output: No space left on device.\n"
    )


@pytest.mark.skipif(os.name != "posix", reason="only POSIX can catch SIGTERM")
def test_a_command_that_is_stopped_leaves_nothing(fit):
    Path("t.csv").write_text(TEXT, "utf-8")
    fit("t.csv", "-o", "m")
    Path("scratch").mkdir()
    code = (  # which stops it at the worst moment, with the output all but in place
        "import os, signal, dualfit.cli;"
        "os.fsync = lambda file: signal.raise_signal(signal.SIGTERM); dualfit.cli.main()"
    )
    scratch = {"TMPDIR": str(Path("scratch").resolve())}
    result = python("-c", code, "predict", "m", "t.csv", "-o", "out.csv", check=False, env=scratch)
    assert result.returncode == 128 + signal.SIGTERM
    assert sorted(p.name for p in Path().rglob("*") if p.is_file()) == ["m", "t.csv"]
