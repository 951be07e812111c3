"""The example scripts, on each backend and, where they say so, on real Keras."""

import re
import runpy
from pathlib import Path

import pytest

from helpers import ROOT

pytestmark = [
    pytest.mark.needs("matplotlib", "sklearn", "pandas"),
    pytest.mark.filterwarnings("ignore:.*non-interactive"),
]

TUTORIALS = {
    "celsius": r"slope=1.7979\d, intercept=31.952\d.*100 C: 0.0[23]",
    "exact_line": r"16.769.*27.7808.*27.98.*27.95.*27.997",
    "noisy_line": r"epoch 80: .*slope=2.96\d+, intercept=0.05",
    "unit_line": r"181 +0.1000+ +0.3000+",
    "typo_line": r"65.0\d.*67.6\d.*68.00",
}
# The last number that each prints, and the range in which a well-trained model has it.
KERAS_SCRIPTS = {
    "regression": (35, 55),
    "binary": (0.94, 1),
    "digits": (0.94, 1),
    "imbalanced": (0.7, 1),
    "autoencoder": (0.35, 0.7),
    "quantiles": (0.72, 0.88),
    "convolution": (0.95, 1),
    "forecast": (0.08, 0.2),
    "sentiment": (0.97, 1),
    "recommender": (0.3, 0.45),
}


@pytest.fixture
def output_of(capsys, monkeypatch):
    monkeypatch.setattr("dualfit.graph.randomness._seeds", None)

    def run(path):
        runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_every_example_is_covered():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {*TUTORIALS, *KERAS_SCRIPTS}


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial(name, backend, output_of, monkeypatch):
    monkeypatch.setenv("DUALFIT_BACKEND", backend)
    assert re.search(TUTORIALS[name], output_of(ROOT / "examples" / f"{name}.py"), re.DOTALL)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=pytest.mark.needs(*["tensorflow"] * (n in ("binary", "sentiment"))))
        for n in KERAS_SCRIPTS
    ],
)
def test_a_keras_script_on_dualfit(name, backend, output_of, monkeypatch):
    monkeypatch.setenv("DUALFIT_BACKEND", backend)
    low, high = KERAS_SCRIPTS[name]
    assert low <= float(output_of(ROOT / "examples" / f"{name}.py").split()[-1]) <= high


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("name", KERAS_SCRIPTS)
def test_the_same_script_on_keras(name, output_of):
    code = (
        (ROOT / "examples" / f"{name}.py")
        .read_text()
        .replace("import dualfit as keras", "import keras")
    )
    assert "import dualfit" not in code
    Path("script.py").write_text(code)
    low, high = KERAS_SCRIPTS[name]
    assert low <= float(output_of("script.py").split()[-1]) <= high
