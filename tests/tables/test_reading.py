"""Files as people save them give the same table, or a message that names the cause."""

import datetime
from pathlib import Path

import numpy as np
import pytest

from dualfit import DualfitError
from helpers import public_data

pytestmark = pytest.mark.needs("pyarrow", "pandas")

HEADER = ["area", "day", "city", "price"]
ROWS = [
    [
        30.5 + 211 * n,
        datetime.date(2024, 1 + n % 12, 2 + 2 * n),
        ["Zürich", "Lyon"][n % 2],
        1500.25 * n - 2000,
    ]
    for n in range(12)
]


def text(rows=ROWS, header=HEADER, sep=",", end="\n", number=str, date=str):
    def cell(value):
        return {float: number, datetime.date: date}.get(type(value), str)(value)

    return "".join(sep.join(map(cell, row)) + end for row in ([header] if header else []) + rows)


def german(value):
    return f"{value:,}".translate(str.maketrans(".,", ",."))


def read(content, target="price", name="table.csv", choice=None, **options):
    from dualfit.tables.reading.loading import Choice, Format, load_table

    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_table(Path(name), Format(**options), Choice([target], **choice or {}))


def inputs(data):
    """Each input's values by name, as Python's numbers, dates and text."""

    def value(column, cell):
        if column.kind == "date":
            return datetime.date(1970, 1, 1) + datetime.timedelta(cell)
        return cell if column.kind != "category" else column.labels[cell] if cell >= 0 else None

    columns = data.inputs.columns.values()
    return {c.name: [value(c, cell) for cell in c.data.tolist()] for c in columns}


def check(data):
    found = zip(*inputs(data).values(), data.target.y[:, 0], strict=True)
    assert [list(row) for row in found] == ROWS


SAME = {
    "clean": text(),
    "tabs": text(sep="\t"),
    "bars": text(sep="|"),
    "windows": "\ufeff" + text(end="\r\n"),
    "old mac": text(end="\r"),
    "no last newline": text().rstrip(),
    "decimal commas": text(sep=";", number=lambda v: str(v).replace(".", ",")),
    "german thousands": text(sep=";", number=german, date=lambda d: f"{d:%d.%m.%Y}"),
    "quoted decimal commas": text(number=lambda v: f'"{german(v)}"'),
    "quoted thousands": text(number=lambda v: f'"{v:,}"'),
    "money": text(number=lambda v: f'"${v:,}"' if v > 0 else f'"(${-v:,})"'),
    "units": text(number=lambda v: f"{v} m²"),
    "spaces": text(sep=" , ", header=[" Area", "DAY ", "city", "Price "]),
    "blank rows": "\n" + text(end="\n\n") + ",,,\n",
    "trailing separators": text(end=",\n"),
    "title": "House prices\n\n" + text(),
    "padded title": "House prices,,,\n,,,\n" + text(),
    "title with a comma": "Prices in Zürich, 2024\n" + text(),
    "title over semicolons": "Prices, by city\n" + text(sep=";", number=german),
    "metadata": "# Source: a survey\n# Exported: 2024-05-01\n" + text(),
    "separator line": "sep=;\n" + text(sep=";"),
    "units row": text([["m2", "", "", "EUR"], *ROWS]),
    "totals": text([*ROWS, ["Total", "", "", 75016.5]]),
    "bare totals": text([*ROWS, [sum(r[0] for r in ROWS), "", "", sum(r[3] for r in ROWS)]]),
    "remark": text() + "\nSource: a survey\n",
    "statistics": text([*ROWS, ["", "", "Mean", 1.0], ["", "", "Std", 2.0]]),
    "pivot total": text([*ROWS, ["", "", "All", sum(r[3] for r in ROWS)]]),
    "one bare total": text([*ROWS, ["", "", "", sum(r[3] for r in ROWS)]]),
    "named total": text([*ROWS, [1.0, "", "Total of all towns", sum(r[3] for r in ROWS)]]),
    "world": text([[sum(r[0] for r in ROWS), "", "Earth", sum(r[3] for r in ROWS)], *ROWS]),
    "subtotals": text([*ROWS[:5], ["Subtotal", "", "", 1.0], *ROWS[5:]]),
    "source": text() + "Source:,a survey,,\n",
    "wide comment": "# made by a tool, v1, on Monday, at noon\n" + text(),
    "two files joined": text(ROWS[:5]) + text(ROWS[5:]),
    "day first": text(date=lambda d: f"{d:%d/%m/%Y}"),
    "month first": text(date=lambda d: f"{d.month}/{d.day}/{d:%y}"),
    "month names": text(date=lambda d: f"{d:%d %b %Y}"),
    "no target": text([*ROWS, [1.0, ROWS[0][1], "Lyon", "NA"], [2.0, ROWS[0][1], "Lyon", "?"]]),
}


@pytest.mark.parametrize("name", SAME)
def test_gives_the_same_table(name):
    check(read(SAME[name]))


def test_without_a_header_the_first_row_is_kept():
    table = read(text(header=None), "4")
    check(table)
    check(read(text(header=None, sep=";", number=lambda v: str(v).replace(".", ",")), "4"))
    assert list(inputs(table)) == ["column1", "column2", "column3"]


def test_a_name_is_not_a_pattern():
    Path("d1.csv").write_text(text(ROWS[:3]))
    check(read(text(), name="d[1].csv"))
    check(read(text(), name="it's *.csv"))


@pytest.mark.needs("openpyxl")
def test_a_workbook_and_a_parquet_file():
    import openpyxl
    import pandas as pd

    book = openpyxl.Workbook()
    for row in [["House prices"], [], HEADER, *ROWS]:
        book.active.append(row)
    book.save("table.xlsx")
    check(read(None, name="table.xlsx"))
    pd.DataFrame(ROWS, columns=HEADER).to_parquet("table.parquet")
    check(read(None, name="table.parquet"))


def test_a_late_decimal_and_a_late_extra_cell_are_seen():
    rows = "".join(f"{n % 7},{n}\n" for n in range(50_000))
    assert inputs(read(f"x,price\n{rows}1.7,5\n"))["x"][-1] == 1.7
    with pytest.raises(DualfitError, match=r"row 50,001, '1, 7, 5', has more cells"):
        read(f"x,price\n{rows}1,7,5\n")


def pairs(values, header="x,price", sep=","):
    return header.replace(",", sep) + "\n" + "".join(f"{v}{sep}{n}\n" for n, v in enumerate(values))


UNCLEAR = {
    "stray word": (
        pairs([1, 2, "tbd", 4]),
        "'tbd' in data row 3.*--missing",
        {"missing": ["TBD"]},
        [1, 2, np.nan, 4],
    ),
    "comma": (pairs(['"1,234"', 5, 7]), "'1,234'.*--decimal", {"thousands": ","}, [1234, 5, 7]),
    "point": (
        pairs(["1.234", 5, 7], sep=";"),
        "'1.234'.*--decimal",
        {"decimal": ","},
        [1234, 5, 7],
    ),
    "latin": (
        pairs([1, 2], "é,price").encode("cp1252"),
        "--encoding",
        {"encoding": "cp1252"},
        [1, 2],
    ),
    "utf-16 with no mark": (
        pairs([1, 2]).encode("utf-16-le"),
        "--encoding",
        {"encoding": "utf-16-le"},
        [1, 2],
    ),
    "aligned": (pairs([1, 2], sep="   "), "--sep space", {"sep": "space"}, [1, 2]),
    "colons": (pairs([1, 2], sep=":"), "--sep", {"sep": ":"}, [1, 2]),
    "years": (
        pairs([5, 6, 7], "2019,2020"),
        "--header or --no-header",
        {"header": True},
        [5, 6, 7],
    ),
}


@pytest.mark.parametrize("name", UNCLEAR)
def test_names_the_cause_and_an_option_that_works(name):
    content, message, options, expected = UNCLEAR[name]
    with pytest.raises(DualfitError, match=message):
        read(content, "2")
    np.testing.assert_array_equal(*inputs(read(content, "2", **options)).values(), expected)


def test_dates_that_read_both_ways_are_not_guessed():
    content = pairs(["01/02/2024", "03/04/2024"])
    with pytest.raises(DualfitError, match=r"'01/02/2024'.*--day-first or --month-first"):
        read(content)
    assert [day.month for day in inputs(read(content, day_first=True))["x"]] == [2, 4]
    assert [day.month for day in inputs(read(content, day_first=False))["x"]] == [1, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("\n\n", "no rows"),
        ("x,price\n", "no rows"),
        (pairs(['"1,5"', "2.5", "3.25"]), "'1,5'.*decimal mark"),
        (pairs([1, "inf", 3]), "'inf'"),
        (pairs([1, "1_0", 3]), "'1_0'"),
        (pairs([1, "1e999", 3]), "1e999"),
        (pairs(["2024-01-0" + str(n) for n in range(1, 9)] + ["soon"]), "dates, but also 'soon'"),
        ('x,price\n1,2\n2,3\n3,5\n"4,6\n5,7\n', "numbers, but also '\"4' in data row 4"),
        (pairs([1, "2%", "3%"]), "mixes % and bare numbers"),
        (pairs(["$1", "€2", "$3"]), "one unit"),
        (pairs([f"24-01-{n}" for n in range(13, 19)]), "either way round"),
        (pairs([800, 900, "1.000", "1.100"], sep="\t"), "thousands or decimals"),
        ("name,2020\na,5\nb,6\nc,7\n", "names or data"),
        ("name,400,450\n" + "a,0.1,0.2\nb,0.3,0.1\n" * 3, "names or data"),
        ("a,price\n1,2,3\n4,5,6\n", "header.* fewer cells"),
        ("a,price\n1,2\n4,5,6\n7,8\n", "'4, 5, 6', has more cells"),
        ("a,b,price\n1,2,3\n4,5\n6,7,8\n9,1,2\n", "'4, 5', has fewer cells"),
        ('x,price\n1,2\n"3\n5,6\n', "in line 3 and never closes"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "not utf-8"),
        ('a,price\nx,y\n"x,y\n' + "x,y\n" * 9 + 'x",y\n', "line 3 opens a cell that would take in"),
        (pairs([1, 1, 1]), "No column is left"),
    ],
)
def test_refuses_with_the_cause(content, message):
    with pytest.raises(DualfitError, match=message):
        read(content)


def test_percentages_are_shares_and_mixed_text_is_announced():
    assert inputs(read(pairs(["45%", "7.5 %"])))["x"] == [0.45, 0.075]
    table = read(pairs([1, 2, 3, 4, "A5", "B6", "C7"] * 2))
    assert "mixes 8 numbers with words" in table.notes[0]
    assert inputs(read(pairs([1, 2, 2, "5more"]), choice={"text": ["x"]}))["x"][2:] == [
        "2",
        "5more",
    ]


def test_a_column_is_named_by_name_prefix_or_number():
    content = "Size,size class,Price (EUR),2\n1,2,3,4\n5,6,7,8\n"
    for word, name in [
        ("size", "Size"),
        ("size_c", "size class"),
        ("pr", "Price (EUR)"),
        ("3", "Price (EUR)"),
        ("2", "2"),
    ]:
        assert read(content, word).target.names == [name]
    assert list(inputs(read(content, "pr", choice={"drop": ["1,4"]}))) == ["size class"]
    with pytest.raises(DualfitError, match="could be any of 'Size' and 'size class'"):
        read(content, "si")
    with pytest.raises(DualfitError, match="Did you mean 'Size'"):
        read(content, "szie")


@pytest.mark.parametrize(
    ("name", "target", "shape", "options"),
    [
        ("ENB2012_data.csv", "Y1", (768, 9), {}),
        ("abalone.data", "9", (4177, 8), {}),
        ("airfoil_self_noise.dat", "6", (1503, 5), {}),
        ("auto-mpg.data", "1", (398, 7), {"sep": "space"}),
        ("concrete.csv", "concrete", (1030, 8), {}),
        ("penguins.csv", "body", (342, 7), {}),
        ("penguins_raw.csv", "body", (342, 14), {}),
        ("winequality-red.csv", "quality", (1599, 11), {}),
    ],
)
def test_public_tables_as_they_stand(name, target, shape, options):
    table = read(None, target, public_data(f"tables/{name}"), **options).inputs
    assert (len(table), len(table.columns)) == shape


@pytest.mark.parametrize(
    ("content", "target", "rows"),
    [
        ("age,group,yield\n21,y,3\n22,n,6\n23,y,7\n", "y", 3),
        ("x,y\n1,3\n2,6\n3,9\n4,12\n10,30\n", "y", 5),
        ("film,x,y\nUp,1,3\nJaws,2,5\nAlien,5,6\nCars,1,1\nTotal Recall,4,7.5\n", "y", 5),
        ("grade,x,y\nGood,1,3\nBad,2,5\nGood,5,6\nBad,1,1\nAverage,4,7.5\n", "y", 5),
        ("a,x,no\nb,y,no\na,y,yes\nb,x,yes\na,x,no\n", "3", 5),
        ("1kg,1cm\n2kg,2cm\n3kg,4cm\n", "2", 3),
        ("Results, 2024\nx,y\n1,2\n3,5\n4,4\n", "2", 3),
        ("x,y\n" + "".join(f"{2**n},{3 * 2**n}\n" for n in range(25)), "y", 25),
        ("#,x,y\n#1,1,3\n#2,2,5\nc,4,4\nd,2,2\n", "y", 4),
        ("a,x,y\nN,1,3\nN,2,5\nN Total,3,8\nS,4,4\nS,1,1\nS Total,5,5\n", "y", 4),
        ('a\tx\ty\npipe\t1\t3\n"\t2\t5\n"\t4\t4\n"\t3\t1\n', "y", 4),
        ("x,y,note\n1,2\n3,5,late\n4,4\n", "y", 3),
    ],
)
def test_rows_that_only_look_like_furniture_are_kept(content, target, rows):
    assert len(read(content, target).target.y) == rows


def test_one_columns_decimal_comma_does_not_reach_a_number_that_is_plain():
    table = read('x,w,price\n1.125,"1,5",1\n2.125,"2,5",2\n')
    assert inputs(table) == {"x": [1.125, 2.125], "w": [1.5, 2.5]}
