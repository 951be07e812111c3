"""The check behind `dualfit parity`: the tutorials, against least squares and across backends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dualfit import datasets
from dualfit.display.reports import Report
from dualfit.parity.comparison import Comparison, side_by_side
from dualfit.parity.gaps import TOLERANCE
from dualfit.trainer import Backend, trainer_class

LINE_TOLERANCE = 1e-6


@dataclass
class Outcome:
    """One tutorial, trained to convergence in float64 on each backend."""

    tutorial: datasets.Tutorial
    comparison: Comparison

    @property
    def gap(self) -> float | None:
        """The largest gap between backends at any step, or None with only one backend."""
        runs = self.comparison
        return max(runs.loss_gap, runs.weight_gap) if len(runs.models) > 1 else None

    @property
    def passed(self) -> bool:
        """Whether every backend found the least-squares line, by the same steps."""
        best = self.tutorial.least_squares()
        return self.comparison.agree and all(
            abs(found - wanted) <= LINE_TOLERANCE
            for model in self.comparison.models
            for found, wanted in zip(model.line(), best, strict=True)
        )

    def as_json(self) -> dict[str, Any]:
        """Return the outcome in a form that JSON can hold."""
        runs = zip(
            self.comparison.names, self.comparison.models, self.comparison.seconds, strict=True
        )
        return {
            "name": self.tutorial.name,
            "least_squares": self.tutorial.least_squares()._asdict(),
            "backends": {
                name: {**model.line()._asdict(), "device": model.device, "seconds": seconds}
                for name, model, seconds in runs
            },
            "gap": self.gap and min(self.gap, 1e300),  # JSON has no infinity
            "passed": self.passed,
        }


def check(name: str, backends: Sequence[Backend], device: str = "auto") -> Outcome:
    """Train one tutorial on some backends."""
    tutorial = datasets.load(name)
    for backend in backends:
        trainer_class(backend)  # so that no run's time includes an import
    settings = {"device": device, "dtype": "float64", "seed": 0}
    models = [tutorial.model(tutorial.converged, backend=b, **settings) for b in backends]
    arguments = tutorial.converged.fit_arguments
    return Outcome(tutorial, side_by_side(models, tutorial.x, tutorial.y, verbose=0, **arguments))


def report(outcomes: Sequence[Outcome]) -> Report:
    """Put outcomes in one table."""
    rows: list[tuple[str, ...]] = []
    for outcome in outcomes:
        result = outcome.as_json()
        gap = "-" if outcome.gap is None else f"{outcome.gap:.0e}"
        verdict = "pass" if outcome.passed else "FAIL"
        line = _line(result["least_squares"])
        rows.append((result["name"], "least squares", *line, "", "", gap, verdict))
        for name, run in result["backends"].items():
            rows.append(("", name, *_line(run), run["device"], f"{run['seconds']:.2f} s", "", ""))
    passed = sum(outcome.passed for outcome in outcomes)
    rule = (
        f"{passed} of {len(outcomes)} pass: in float64, within {LINE_TOLERANCE:g} of least squares"
    )
    notes = ["", f"{rule} and {TOLERANCE['float64']:g} of each other at every step."]
    if outcomes[0].gap is None:
        only = outcomes[0].comparison.names[0]
        notes = ["", f"{rule}.", f"Only {only} ran, so nothing was compared between backends."]
    notes += [
        f"{o.tutorial.name}: {o.comparison.gaps.verdict()}"
        for o in outcomes
        if not o.comparison.agree
    ]
    header = (
        "Tutorial",
        "Fitted by",
        "Slope",
        "Intercept",
        "Device",
        "Time",
        "Largest gap",
        "Result",
    )
    return Report("", header, rows, "llrrlrrl", notes)


def _line(values: dict[str, Any]) -> tuple[str, str]:
    return f"{values['slope']:.8f}", f"{values['intercept']:.8f}"
