"""dualfit parity."""

import json
from pathlib import Path

import pytest

from dualfit import datasets
from helpers import PATHS, command


@pytest.mark.needs("torch", "tensorflow", "matplotlib")
def test_trains_every_tutorial_on_every_backend():
    result = command("parity", "--plot", "lines.png")
    assert (result.returncode, result.stderr) == (0, "")
    lines = result.stdout.splitlines()
    assert max(map(len, lines)) <= 100
    assert [line.split()[0] for line in lines if line.endswith("pass")] == datasets.names()
    assert sum("1.79794911  31.95252564" in line for line in lines) == 3
    assert Path("lines.png").stat().st_size > 10_000


def test_one_backend_is_checked_against_least_squares_alone(backend, device):
    arguments = ("parity", "unit_line", "--backend", backend, "--device", device, "--json")
    report = json.loads(command(*arguments, check=True).stdout)
    (tutorial,) = report["tutorials"]
    assert (report["passed"], report["compared"], tutorial["gap"]) == (True, False, None)
    assert tutorial["backends"][backend]["slope"] == pytest.approx(0.1)
    assert tutorial["backends"][backend]["device"].startswith(device)


@pytest.mark.parametrize("others", [[], ["--backend", "numpy"]])
def test_a_wrong_backend_fails_with_status_one(others):
    Path("dualfit_slow.py").write_text(
        "import dualfit_numpy\n"
        "class Trainer(dualfit_numpy.Trainer):\n"
        "    def update(self, state, g, rate, epsilon):\n"
        "        super().update(state, g, rate / 9, epsilon)\n"
    )
    result = command(
        "parity", "unit_line", "--backend", "slow", *others, paths=[*PATHS, Path.cwd()]
    )
    assert result.returncode == 1
    assert "FAIL" in result.stdout
    assert ("part at step 1" if others else "nothing was compared") in result.stdout
