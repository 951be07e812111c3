"""What a model keeps of its held-out rows."""

from dataclasses import dataclass
from typing import Any, Self

from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.tables.columns.plan import ColumnPlan
from dualfit.tables.intervals import Intervals


@dataclass(frozen=True)
class Assessment:
    """Scores and intervals are None if no rows could be held out."""

    importances: Array  # of the plan's columns
    scores: dict[str, Any] | None = None
    intervals: list[Intervals] | None = None  # of a regression's targets

    def to_json(self) -> dict[str, Any]:
        """Return it in a form that JSON can hold."""
        intervals = [own.to_json() for own in self.intervals] if self.intervals else None
        return vars(self) | {"importances": self.importances.tolist(), "intervals": intervals}

    @classmethod
    def from_json(cls, data: dict[str, Any], plan: ColumnPlan, outputs: int) -> Self:
        """Rebuild it from the result of `to_json`, checking it."""
        importances = checks.finite_array("The importances", data["importances"]).astype(float)
        intervals, inputs = data["intervals"], len(plan.inputs())
        if intervals is not None:
            intervals = [Intervals.from_json(own, inputs) for own in intervals]
        if importances.shape != (len(plan.columns),) or (intervals and len(intervals) != outputs):
            raise ValueError("its importances or intervals do not fit its model")
        return cls(importances, data["scores"] and dict(data["scores"]), intervals)
