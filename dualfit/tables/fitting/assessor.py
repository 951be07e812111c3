"""What a fit's held-out rows say of it: its scores, which columns matter, and its intervals."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualfit.graph.checks import Array
from dualfit.tables.assessment import Assessment
from dualfit.tables.fitting import scores
from dualfit.tables.fitting.held_out import Fitted, HeldOut, importances
from dualfit.tables.fitting.job import Job, moments
from dualfit.tables.intervals import Intervals

# A fold's model had fewer rows than the whole model, and no others to be averaged with, so its
# errors overstate. Those on training rows understate. This much of the latter is about right.
IN_SAMPLE = 0.1


class Assessor:
    """`y` is as the fit had it. If no rows could be held out, only importances can be had."""

    def __init__(self, job: Job, fitted: Fitted, y: Array) -> None:
        self.job, self.model, self.y = job, fitted.model, y
        self.folds: list[HeldOut] = list(fitted.folds)
        self.rows = np.concatenate([fold.rows for fold in self.folds])
        self.predicted = np.concatenate([fold.finish(fold.sums) for fold in self.folds])

    def of_numbers(self, names: Sequence[str], has_floor: bool) -> Assessment:
        """Return a regression's scores, importances and intervals."""
        y, weights, x = self.y[self.rows], self.job.weights[self.rows], self.job.x[self.rows]
        spread = moments(self.y, self.job.weights)[1]

        def loss(rows: Array, predicted: Array) -> Array:
            missed = (predicted - self.y[rows]) / np.where(spread > 0, spread, 1)
            losses: Array = np.square(missed).sum(1)
            return losses

        shares = importances(self.job, self.folds, loss)
        if not self.job.rows.can_be_scored:
            return Assessment(shares)
        pairs = zip(y.T, self.predicted.T, strict=True)
        found = [scores.score(scores.regression, *pair, weights) for pair in pairs]
        nearer = self.predicted
        if self.job.rows.single:  # with the user's groups, training rows say nothing of new ones
            nearer = nearer + IN_SAMPLE * (self.model.predict(x, verbose=0) - nearer)
        # A row that weighs more in the loss is no likelier to come again.
        copies, groups = self.job.rows.copies[self.rows], self.job.rows.groups[self.rows]
        count = len(y) * self.job.rows.evidence / len(self.y)
        floors = [0.0 if has_floor and lowest >= 0 else None for lowest in self.y.min(0)]
        intervals = [
            Intervals.of(x, own, predicted, copies, count, groups, floor)
            for own, predicted, floor in zip(y.T, nearer.T, floors, strict=True)
        ]
        return Assessment(shares, self._scores(names, found), intervals)

    def of_classes(
        self, names: Sequence[str], weights: Array, threshold: float | None
    ) -> Assessment:
        """Return a classification's scores and importances. `weights` are without the classes'."""
        is_several = self.y.shape[1] > 1

        def targets_and_chances(rows: Array, predicted: Array) -> list[tuple[Array, Array]]:
            y = self.y[rows].astype(int)
            if not is_several:
                return [(y[:, 0], predicted)]
            return [
                (own, np.column_stack([1 - p, p])) for own, p in zip(y.T, predicted.T, strict=True)
            ]

        def loss(rows: Array, predicted: Array) -> Array:
            right = [p[np.arange(len(y)), y] for y, p in targets_and_chances(rows, predicted)]
            losses: Array = -np.log(np.maximum(right, scores.LEAST_PROBABILITY)).sum(0)
            return losses

        shares = importances(self.job, self.folds, loss)
        if not self.job.rows.can_be_scored:
            return Assessment(shares)
        measure = functools.partial(scores.classification, threshold=threshold)
        pairs = targets_and_chances(self.rows, self.predicted)
        found = [scores.score(measure, *pair, weights[self.rows]) for pair in pairs]
        return Assessment(shares, self._scores(names, found))

    def _scores(self, names: Sequence[str], found: list[scores.Scores]) -> dict[str, Any]:
        return {
            "held_out_rows": int(self.job.rows.copies[self.rows].sum()),
            "metrics": scores.by_target(names, found),
        }
