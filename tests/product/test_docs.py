"""Every code block in the manual runs, and its links and its reference are current."""

import re
import shlex
import warnings
from pathlib import Path

import numpy as np
import pytest

from helpers import ROOT, command, python

pytestmark = pytest.mark.needs("torch", "tensorflow", "sklearn", "pyarrow", "matplotlib", "onnx")

PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]


def write_penguins():
    """Stand in for the public table, with made-up rows under its columns."""
    random = np.random.default_rng(0)
    lines = ["species,island,bill_length_mm,flipper_length_mm,body_mass_g,sex"]
    for n in range(60):
        species = ["Adelie", "Gentoo"][n % 2]
        flipper = int(190 + 20 * (n % 2) + random.normal(0, 5))
        mass, sex = 20 * flipper + random.integers(300), random.choice(["male", "female", "NA"])
        island = random.choice(["Biscoe", "Dream"])
        lines.append(f"{species},{island},{random.normal(44, 3):.1f},{flipper},{mass},{sex}")
    Path("penguins.csv").write_text("\n".join(lines))


def write_keras_files():
    import keras

    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    Path("model.json").write_text(model.to_json())
    with warnings.catch_warnings(action="ignore"):
        model.save("model.h5")
        model.save_weights("model.weights.h5")
    Path("model.weights.h5").rename("weights.h5")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs_and_the_links_lead_somewhere(page, capsys):
    write_penguins()
    if page.name == "porting.md":
        write_keras_files()
    text, names = page.read_text("utf-8"), {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        assert language in ("python", "sh", "text")
        if language == "python":
            exec(code, names)
        for line in code.splitlines() * (language == "sh"):
            program, *arguments = shlex.split(line, comments=True)
            if program == "dualfit":
                command(*arguments, check=True)
            elif program == "make":
                assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
            else:  # `make wheel` tries installing
                assert [program, arguments[0]] == ["pip", "install"]
    for target in re.findall(r"\]\((?!https:)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_table_of_differences_names_real_tests():
    tests = (ROOT / "tests/support/cases.py").read_text() + (
        ROOT / "tests/porting/test_diagnose.py"
    ).read_text()
    named = re.findall(
        r"\| `([^`]+)` \|$", (ROOT / "docs/porting.md").read_text("utf-8"), re.MULTILINE
    )
    assert len(named) > 15
    assert [name for name in named if f'"{name}"' not in tests] == []


def test_the_reference_is_what_the_docstrings_say():
    made = python("-X", "utf8", ROOT / "scripts/reference.py").stdout
    assert (ROOT / "docs/api.md").read_text("utf-8") == made, "run make reference"
