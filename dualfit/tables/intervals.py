"""Conformal intervals for a regression, which are wider where its errors are larger.

The size of an error is modelled first: its logarithm is a sum of curves, in the prediction and in
any columns that plainly matter. Held-out errors, divided by that size, then give the quantiles.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from dualfit.errors import DataError
from dualfit.graph import checks
from dualfit.graph.checks import Array

PREDICTION = -1  # the place of a curve's values, when those stand after the prepared columns
MAX_CURVES, MAX_QUANTILES = 12, 400
MAX_STRATA, STRATUM_ROWS = 4, 250
BINS, MORE_BINS, MANY_ROWS = 4, 8, 800  # in a curve
SMOOTHING = 8  # rows' worth of belief that a curve is level across each bin
FOLDS, ITERATIONS = 5, 12
MAX_RATIO = 8  # an error counts as at most this many times its expected size
TINY = 1e-300


class Curve(NamedTuple):
    """What one column adds to the logarithm of an error's size. It is level past its knots."""

    place: int
    knots: Array
    values: Array


class Quantiles(NamedTuple):
    """Some held-out errors, over their sizes and in order, and the chance of one below each."""

    errors: Array
    chances: Array

    @classmethod
    def of(cls, errors: Array, counts: Array) -> Self:
        """`counts` says how many observations each error stands for."""
        order = np.argsort(errors)
        # As in any conformal method, n errors cut the next one's chances into n + 1 equal parts.
        chances = (counts[order].cumsum() - counts[order] / 2 + 0.5) / (counts.sum() + 1)
        kept = np.unique(np.linspace(0, len(errors) - 1, MAX_QUANTILES).round().astype(int))
        return cls(errors[order[kept]], chances[kept])

    @property
    def most_coverage(self) -> float:
        """What lies between the first error and the last, with equal tails."""
        return float(1 - 2 * max(self.chances[0], 1 - self.chances[-1]))

    def ends(self, coverage: float) -> Array:
        """Return bounds with as much chance below the one as above the other."""
        found: Array = np.interp(
            [0.5 - coverage / 2, 0.5 + coverage / 2], self.chances, self.errors
        )
        return found


@dataclass
class Intervals:
    """Those of one target."""

    size: float
    curves: list[Curve]
    pooled: Quantiles
    # Errors may be skewed one way for low predictions and another for high, as those of counts are.
    edges: Array
    strata: list[Quantiles]  # between those edges
    floor: float | None  # 0, if no target was negative

    @classmethod
    def of(
        cls,
        x: Array,
        y: Array,
        predicted: Array,
        weights: Array,
        count: float,
        groups: Array,
        floor: float | None,
    ) -> Self:
        """Learn from held-out rows, which stand for `count` observations."""
        weights, missed = weights / weights.mean(), y - predicted
        size = max(TINY, float(np.average(np.abs(missed), 0, weights)))
        values = np.column_stack([x, predicted])
        sizes, errors = np.abs(missed) / size, np.empty(len(y))
        curves = _choose_curves(values, sizes, weights)
        knots = {curve.place: curve.knots for curve in curves}
        folds = (
            np.unique(groups if np.ptp(groups) else np.arange(len(y)), return_inverse=True)[1]
            % FOLDS
        )
        for fold in np.unique(folds):  # curves that had seen an error would make it look smaller
            own = folds == fold
            others = _fit_curves(values[~own], knots, sizes[~own], weights[~own])
            errors[own] = missed[own] / (size * _factors(others, values[own]))
        counts, parts = weights * (count / len(y)), min(MAX_STRATA, len(y) // STRATUM_ROWS)
        edges = np.unique(np.quantile(predicted, np.arange(1, parts) / parts, method="nearest"))
        edges = edges[edges < predicted.max()]
        places = np.searchsorted(edges, predicted)
        strata = [
            Quantiles.of(errors[places == n], counts[places == n]) for n in range(len(edges) + 1)
        ]
        return cls(size, curves, Quantiles.of(errors, counts), edges, strata, floor)

    def around(self, x: Array, predicted: Array, coverage: float) -> Array:
        """Return the bounds for some predictions, as (rows, 2)."""
        most = self.pooled.most_coverage
        if coverage > most + 1e-9:
            raise DataError(
                f"The fit held out too few rows for a coverage of {coverage:g}. Ask for at most "
                f"{math.floor(most * 1e4 + 1e-6) / 1e4:g}, or fit to more rows."
            )
        sizes = self.size * _factors(self.curves, np.column_stack([x, predicted]))
        usable = [own if own.most_coverage >= coverage else self.pooled for own in self.strata]
        ends = np.array([own.ends(coverage) for own in usable])[
            np.searchsorted(self.edges, predicted)
        ]
        bounds: Array = predicted[:, None] + sizes[:, None] * ends
        return bounds if self.floor is None else np.maximum(bounds, self.floor)

    def to_json(self) -> dict[str, Any]:
        """Return it in a form that JSON can hold."""
        return vars(self) | {
            "curves": [[c.place, c.knots.tolist(), c.values.tolist()] for c in self.curves],
            "pooled": np.array(self.pooled).tolist(),
            "edges": self.edges.tolist(),
            "strata": [np.array(own).tolist() for own in self.strata],
        }

    @classmethod
    def from_json(cls, data: dict[str, Any], inputs: int) -> Self:
        """Rebuild it from the result of `to_json`, checking it."""
        place = checks.whole(PREDICTION, inputs - 1)
        curves = [Curve(place("A place", at), *_pairs(*rest)) for at, *rest in data["curves"]]
        floor = None if data["floor"] is None else checks.real("A floor", data["floor"])
        size = checks.positive("A size", data["size"])
        pooled, *strata = (Quantiles(*_pairs(*own)) for own in (data["pooled"], *data["strata"]))
        edges = np.array([checks.real("An edge", edge) for edge in data["edges"]])
        if len(strata) != len(edges) + 1:
            raise ValueError("an interval's strata do not fit their edges")
        return cls(size, curves, pooled, edges, strata, floor)


def _pairs(first: Any, second: Any) -> tuple[Array, Array]:
    both = checks.finite_array("An interval's numbers", [first, second]).astype(float)
    if both.ndim != 2 or not both.size:
        raise ValueError("an interval's numbers are not in pairs")
    return both[0], both[1]


def _factors(curves: list[Curve], values: Array) -> Array:
    terms = [np.interp(values[:, own.place], own.knots, own.values) for own in curves]
    factors: Array = np.exp(np.sum([np.zeros(len(values)), *terms], 0))
    return factors


def _choose_curves(values: Array, sizes: Array, weights: Array) -> list[Curve]:
    """Add columns one by one, while one explains more of the sizes than chance would."""
    bins = MORE_BINS if len(sizes) >= MANY_ROWS else BINS
    levels = np.linspace(0, 1, bins + 1).clip(0.02, 0.98)
    knots = {n: _knots(own, levels) for n, own in enumerate(values.T[:-1])}
    knots[PREDICTION] = _knots(values[:, PREDICTION], levels)
    knots = {place: own for place, own in knots.items() if len(own) > 1}
    # Each row is taken to its nearest knot.
    codes = {
        place: np.searchsorted(own[:-1] / 2 + own[1:] / 2, values[:, place]).astype(np.int8)
        for place, own in knots.items()
    }
    chosen = {PREDICTION: knots[PREDICTION]} if codes.pop(PREDICTION, None) is not None else {}
    while True:
        curves = _fit_curves(values, chosen, sizes, weights)
        ratios = np.minimum(sizes / _factors(curves, values), MAX_RATIO)
        scores = {place: _evidence(own, ratios, weights) for place, own in codes.items()}
        best = max(scores, key=scores.__getitem__, default=None)
        if best is None or len(chosen) == MAX_CURVES or scores[best] < 2 * math.log(2 * len(knots)):
            return curves
        chosen[best] = knots[best]
        del codes[best]


def _knots(values: Array, levels: Array) -> Array:
    knots = np.unique(np.quantile(values, levels, method="nearest"))
    return knots if len(knots) > 1 else np.unique([values.min(), values.max()])


def _evidence(codes: Array, ratios: Array, weights: Array) -> float:
    """Return how far some bins' mean ratios differ: a chi-square, less 2 for each bin past one."""
    centred = ratios - np.average(ratios, 0, weights)
    totals, sums = np.bincount(codes, weights), np.bincount(codes, weights * centred)
    variance = np.average(np.square(centred), 0, weights) + TINY
    enough = totals >= SMOOTHING  # or one outlier would be the evidence
    return float((sums[enough] ** 2 / totals[enough]).sum() / variance - 2 * (enough.sum() - 1))


def _fit_curves(
    values: Array, knots: dict[int, Array], sizes: Array, weights: Array
) -> list[Curve]:
    """Fit a gamma regression with a logarithmic link, by Fisher's scoring."""
    if not knots or not len(sizes):
        return []
    ramps = [
        np.clip((values[:, [place]] - own[:-1]) / np.diff(own), 0, 1)
        for place, own in knots.items()
    ]
    design = np.hstack([np.ones((len(sizes), 1)), *ramps])
    prior = np.append(0, np.full(design.shape[1] - 1, SMOOTHING))
    inverse = np.linalg.inv(design.T @ (design * weights[:, None]) + np.diag(prior))
    slopes = np.zeros(design.shape[1])
    for _ in range(ITERATIONS):
        ratios = np.minimum(sizes * np.exp(-design @ slopes), MAX_RATIO)
        slopes += inverse @ (design.T @ (weights * (ratios - 1)) - prior * slopes)
    rises = np.split(slopes[1:], np.cumsum([own.shape[1] for own in ramps])[:-1])
    curves = [
        Curve(place, own, np.append(0, rise.cumsum()))
        for (place, own), rise in zip(knots.items(), rises, strict=True)
    ]
    return [curves[0]._replace(values=curves[0].values + slopes[0]), *curves[1:]]
