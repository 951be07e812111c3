"""How the prediction moves with one column, on average over the others: its partial dependence."""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np

from dualfit.errors import DualfitWarning
from dualfit.graph.checks import Array
from dualfit.tables.columns.values import MISSING, Values
from dualfit.tables.scoring.study import Study

ROWS = 200  # that are averaged over
POINTS, MAX_LABELS = 40, 12
OUTER = 0.01  # the share of rows at each end that the points leave out


class MainEffect(NamedTuple):
    """`means` has a row for each point, and a column for each target or class."""

    column: Values
    points: Array  # numbers, or the codes of the commonest labels
    means: Array


def main_effect(study: Study, name: str) -> MainEffect | None:
    """Return that of a column; or None, if it has only one value beside missing ones."""
    table, estimator = study.data.inputs, study.estimator
    place, column = next(pair for pair in table.columns.items() if pair[1].name == name)
    points = _points(column)
    if len(points) < 2:
        return None
    rows = np.random.default_rng(0).permutation(len(table))[:ROWS]
    repeated = table.take(np.tile(rows, len(points)))
    repeated.columns[place] = dataclasses.replace(column, data=np.repeat(points, len(rows)))
    predict = estimator.predict_proba if study.data.target.classes else estimator.predict
    with warnings.catch_warnings(action="ignore", category=DualfitWarning):  # of made-up rows
        found = predict(repeated)
    return MainEffect(column, points, found.reshape(len(points), len(rows), -1).mean(1))


def _points(column: Values) -> Array:
    present = column.data[~column.missing]
    distinct, counts = np.unique(present, return_counts=True)
    if column.kind == "category":
        commonest: Array = distinct[np.argsort(-counts, kind="stable")[:MAX_LABELS]]
        return np.append(commonest, MISSING) if column.missing.any() else commonest
    if len(distinct) <= POINTS:
        return distinct
    return np.unique(np.quantile(present, np.linspace(OUTER, 1 - OUTER, POINTS), method="nearest"))
