"""Rows as a fit sees them: merged where they repeat, in an order of their own, and in folds.

So neither the order of a table's rows nor the choice between a weight and a repeat changes a fit.
"""

from typing import Any

import numpy as np
import pandas as pd

from dualfit.graph.checks import Array

MAX_VALIDATION = 5000  # rows in a fold; more would not choose a better epoch

Folds = tuple[list[Array], list[Array]]  # each network's training rows, and its held-out rows


def fingerprints(table: pd.DataFrame) -> Array:
    """Return a number for each row, equal for equal rows."""
    hashes: Array = pd.util.hash_pandas_object(table, index=False).to_numpy()
    return hashes


def merge(features: dict[int, Any], y: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the distinct rows that have any weight, their total weights, and their groups.

    Rows of one group have the same features.
    """
    kept = np.flatnonzero(weights)
    groups = fingerprints(pd.DataFrame(features, copy=False))
    whole = fingerprints(pd.DataFrame(y).assign(group=groups))
    _, first, places = np.unique(whole[kept], return_index=True, return_inverse=True)
    return kept[first], np.bincount(places, weights[kept]), groups[kept[first]]


def deal(groups: Array, y: Array, count: int, random: np.random.Generator) -> Array:
    """Give each row one of `count` folds. Groups stay whole, and each fold spans the targets."""
    _, first, places = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((random.random(len(first)), y[first]))
    hands = random.permuted(np.tile(np.arange(count), (-(-len(first) // count), 1)), axis=1)
    folds = np.empty(len(first), np.intp)
    folds[order] = hands.ravel()[: len(first)]
    return folds[places]


def member_rows(
    groups: Array, y: Array, weights: Array, count: int, random: np.random.Generator
) -> Folds:
    """Return the rows that each of some networks trains on, and those that it stops by."""
    everything = np.arange(len(y))
    if len(np.unique(groups)) < 3 * count:
        return [everything] * count, [everything] * count
    folds = deal(groups, y, max(count, -(-len(y) // MAX_VALIDATION)), random)
    # A row that stands for a good part of the table is no accident, and none should miss it.
    common = weights >= max(4, weights.sum() / 100)
    training = [np.flatnonzero((folds != fold) | common) for fold in range(count)]
    return training, [np.flatnonzero(folds == fold) for fold in range(count)]
