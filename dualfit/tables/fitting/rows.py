"""Rows as a fit sees them: merged where they repeat, in an order of their own, and in folds.

That order comes from the ranks of the values. So a fit depends neither on the order of the table's
rows, nor on its columns' units, nor on the scale of the weights.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dualfit.graph.checks import Array
from dualfit.tables.columns.rounding import ranks

MAX_VALIDATION = 5000  # rows in a fold; more would not choose a better blend
LEAST_GROUPS, LEAST_ROWS = 8, 40  # either of which is enough to hold some out
FEW_TARGETS = 20  # distinct values
MANY_COPIES = 10  # inputs that a table holds so often are no accident
COMMON_SHARE = 0.01  # and if they are this share of it too, no network should miss them

Folds = tuple[list[Array], list[Array]]  # each fold's training rows, and its held-out rows


@dataclass
class Rows:
    """The distinct rows of a table that have any weight."""

    places: Array  # in the table
    copies: Array  # how many of its rows each stands for
    weights: Array  # with a mean of 1
    unit: float  # what a weight of 1 here is in the user's weights
    groups: Array  # numbers from 0; rows of one group are held out together
    common: Array  # whether every network trains on a row, even the one that is scored on it
    tempered: Array  # the weights, with no inputs counting for more than makes them common
    evidence: float  # how many observations the rows amount to
    single: float | None  # the weight of one of them; None if the user's groups must stay whole

    @property
    def can_be_scored(self) -> bool:
        """Rows that all recur many times need not be held out: new ones will be like them."""
        return self.can_hold_out or bool(self.common.all())

    @property
    def can_hold_out(self) -> bool:
        """A few large groups, such as sites, still make folds. A few rows do not."""
        groups = int(self.groups.max()) + 1
        return groups >= LEAST_GROUPS or (groups > 1 and len(self.groups) >= LEAST_ROWS)


def fingerprints(columns: Iterable[Array], start: Array) -> Array:
    """Mix some columns into a number for each row, which is equal for equal rows."""
    mixed = start.astype(np.uint64)
    for column in columns:
        if (own := ranks(column)).any():
            mixed = pd.util.hash_array(mixed + pd.util.hash_array(own))
    return mixed


def numbered(values: Array) -> Array:
    """Return, for each value, its place among the distinct ones."""
    return np.unique(values, return_inverse=True)[1]


def is_common(copies: Array, rows: int) -> Array:
    """Return whether inputs that stand in so many of a table's rows are no accident."""
    return copies >= max(MANY_COPIES, COMMON_SHARE * rows)


def distinct_rows(columns: Iterable[Array], y: Array, weights: Array, groups: Array | None) -> Rows:
    """Merge the rows that repeat, and put them in groups if the user has not.

    With few distinct targets, as with classes, the rows of the same inputs make a group: apart,
    one outcome would be trained on and the other held out.
    """
    kept = np.flatnonzero(weights)
    inputs = fingerprints((column[kept] for column in columns), np.zeros(len(kept)))
    given = [] if groups is None else [groups[kept]]
    whole = fingerprints([*y[kept].T, *given], inputs)
    _, first, places = np.unique(whole, return_index=True, return_inverse=True)
    largest = weights.max()
    merged = np.bincount(places, weights[kept] / largest)
    same = numbered(inputs)
    copies = np.bincount(same)[same[first]]
    common = is_common(copies, len(kept)) & (groups is None)
    evidence = np.where(copies >= MANY_COPIES, np.bincount(places), 1).sum()
    if groups is not None:
        own_groups = numbered(groups[kept])[first]
    elif len(np.unique(y[kept, 0])) > FEW_TARGETS:
        own_groups = np.arange(len(first))
    else:
        own_groups = same[first]
    even = merged / merged.mean()
    single = float(np.min(even / np.bincount(places))) if groups is None else None
    tempered = even * np.where(common, max(MANY_COPIES, COMMON_SHARE * len(kept)) / copies, 1)
    return Rows(
        places=kept[first],
        copies=np.bincount(places),
        weights=even,
        unit=merged.mean() * largest,
        groups=own_groups,
        common=common,
        tempered=tempered / tempered.mean() if common.any() else even,
        evidence=float(evidence),
        single=single,
    )


def deal(groups: Array, y: Array, count: int, random: np.random.Generator) -> Array:
    """Give each row one of `count` folds. Groups stay whole, and each fold spans the targets."""
    _, first, places = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((random.random(len(first)), ranks(y[first])))
    hands = random.permuted(np.tile(np.arange(count), (-(-len(first) // count), 1)), axis=1)
    folds = np.empty(len(first), np.intp)
    folds[order] = hands.ravel()[: len(first)]
    return folds[places]


def folds_of(rows: Rows, y: Array, count: int, random: np.random.Generator) -> Folds:
    """Return the rows that each of up to `count` folds trains on, and those that it holds out.

    If none can be held out, there is one fold, with all of them on both sides.
    """
    groups, everything = rows.groups.max() + 1, np.arange(len(y))
    if not rows.can_hold_out:
        return [everything], [everything]
    parts = min(groups, max(count, -(-len(y) // MAX_VALIDATION)))
    folds, used = deal(rows.groups, y, parts, random), range(min(count, parts))
    training = [np.flatnonzero((folds != fold) | rows.common) for fold in used]
    return training, [np.flatnonzero(folds == fold) for fold in used]
