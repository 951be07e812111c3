"""How the prediction moves with one column, on average over the others: its partial dependence."""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np

from dualfit.errors import DualfitWarning
from dualfit.graph.checks import Array
from dualfit.tables.columns import calendar
from dualfit.tables.columns.values import MISSING, Values
from dualfit.tables.scoring.study import Study

ROWS = 200  # that are averaged over
POINTS, MAX_LABELS = 40, 12
OUTER = 0.01  # the share of rows at each end that the points leave out
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


class MainEffect(NamedTuple):
    """`means` has a row for each point, and a column for each target or class."""

    column: Values
    points: Array  # numbers, or the codes of the commonest labels
    means: Array
    is_ordered: bool = False  # whether labels have an order of their own


def main_effects(study: Study, name: str) -> list[MainEffect]:
    """Return that of a column; for a date, also those of its weekday and its hour."""
    table, estimator = study.data.inputs, study.estimator
    place, column = next(pair for pair in table.columns.items() if pair[1].name == name)
    points = _points(column)
    if len(points) < 2:
        return []
    rows = np.random.default_rng(0).permutation(len(table))[:ROWS]
    predict = estimator.predict_proba if study.data.target.classes else estimator.predict

    def means(values: Array) -> Array:
        """Take the column's values as (points, rows)."""
        repeated = table.take(np.tile(rows, len(values)))
        data = np.broadcast_to(values, (len(values), len(rows))).ravel()
        repeated.columns[place] = dataclasses.replace(column, data=data)
        with warnings.catch_warnings(action="ignore", category=DualfitWarning):  # of made-up rows
            found: Array = predict(repeated).reshape(len(values), len(rows), -1).mean(1)
        return found

    parts = next(own.calendar for own in estimator.plan_.columns if own.position == place)
    own, values, effects = column.data[rows], points[:, None], []
    if "weekday" in parts:
        days = np.arange(len(WEEKDAYS))
        weekdays = Values(f"{name}: the weekday", "category", days, WEEKDAYS)
        moved = own - calendar.weekday(np, own) + days[:, None]
        effects.append(MainEffect(weekdays, days, means(moved), is_ordered=True))
    if "hour" in parts:
        hours = np.arange(24.0)
        moved = np.floor(own) + hours[:, None] / 24
        effects.append(
            MainEffect(Values(f"{name}: the hour", "number", hours), hours, means(moved))
        )
    if effects:  # each row keeps its own weekday and hour, or those would hide the trend
        period = len(WEEKDAYS) if "weekday" in parts else 1
        values = values + (own - values) % period
    return [MainEffect(column, points, means(values)), *effects]


def _points(column: Values) -> Array:
    present = column.data[~column.missing]
    distinct, counts = np.unique(present, return_counts=True)
    if column.kind == "category":
        commonest: Array = distinct[np.argsort(-counts, kind="stable")[:MAX_LABELS]]
        return np.append(commonest, MISSING) if column.missing.any() else commonest
    if len(distinct) <= POINTS:
        return distinct
    return np.unique(np.quantile(present, np.linspace(OUTER, 1 - OUTER, POINTS), method="nearest"))
