"""The rows that a fit holds out, and what they say of which columns matter."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dualfit.graph.checks import Array
from dualfit.models import Sequential
from dualfit.tables.fitting.job import Job

SHUFFLED_ROWS = 1000  # of a fold, at most
LEAST_SHUFFLED, SHUFFLED_VALUES = 100, 2**16  # rows in all, and those times the columns


class HeldOut(NamedTuple):
    """How a fold's model predicts the rows that it did not train on.

    Its first step is linear, so a change to one column costs no pass over the others.
    """

    rows: Array
    sums: Array  # what that step gives
    finish: Callable[[Array], Array]  # from sums to predictions or probabilities
    inputs: Array  # what that step takes, for the first SHUFFLED_ROWS
    owners: Array  # the column that each of the inputs is made from
    kernel: Array


class Fitted(NamedTuple):
    """A model, and its folds. Those are worked out only as they are read, and once."""

    model: Sequential
    folds: Iterator[HeldOut]


def importances(job: Job, folds: list[HeldOut], loss: Callable[[Array, Array], Array]) -> Array:
    """Return each column's share of the rise in held-out loss when its values are shuffled.

    `loss` takes the numbers of some rows and their predictions, and gives each row's.
    """
    columns = job.columns
    rises, random = np.zeros(columns), job.random("importance")
    wanted = max(LEAST_SHUFFLED, SHUFFLED_VALUES // columns)
    for fold in folds:
        count = min(wanted, len(fold.inputs))
        rows, sums, inputs = fold.rows[:count], fold.sums[:count], fold.inputs[:count]
        order, others = random.permutation(count), np.empty(count, np.intp)
        others[order] = np.roll(order, 1)  # so that no row keeps its own
        changes, before = inputs[others] - inputs, loss(rows, fold.finish(sums))
        for column in np.unique(fold.owners):
            own = fold.owners == column
            after = loss(rows, fold.finish(sums + changes[:, own] @ fold.kernel[own]))
            rises[column] += job.weights[rows] @ (after - before)
        wanted -= count
        if not wanted:
            break
    rises = np.maximum(rises, 0)
    return rises / rises.sum() if rises.any() else rises
