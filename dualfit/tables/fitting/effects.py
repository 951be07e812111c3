"""What each of many labels adds to the target, as one input in place of an input for each.

A network would learn a rare label's few rows by heart. An effect is shrunk towards zero as far as
held-out rows ask, and each row trains on the effect that the other rows give its label.
"""

import numpy as np

from dualfit.graph.checks import Array
from dualfit.tables.columns.cells import MOST
from dualfit.tables.columns.values import MISSING
from dualfit.tables.fitting.job import Job
from dualfit.tables.fitting.penalized import ridge
from dualfit.tables.fitting.rows import deal

FOLDS = 10
PRIOR_ROWS = (0.01, 0.1, 0.3, 1, 3, 10, 30)  # with no effect, that each label is given too
SWEEPS = 2  # over several columns, each of which learns what the others leave
DAMPING = 10  # of the indicators of a column that shows no effect; it may yet matter with another


def learn_effects(job: Job, y: Array) -> None:
    """Find what each of many labels adds to a line through the other inputs. `y` is centred."""
    if not job.many:
        return
    z, used = job.standardized("hidden", "float64")
    z[:, np.isin(used, np.concatenate([many.indicators for many in job.many]))] = 0
    left = y - ridge(z, y, job.weights)[1]
    folds = deal(job.rows.groups, y[:, 0], FOLDS, job.random("effects"))
    # Repeats that agree in their numbers and their target are copies, which a label only names.
    has_numbers = not all(item.indicator or item.effect for item in job.inputs)
    copies = has_numbers and job.rows.groups.max() + 1 == len(y)
    single = None if copies else job.rows.single
    found = [(np.empty(0), np.zeros_like(y))] * len(job.many)
    for _ in range(min(SWEEPS, len(job.many))):
        for number, many in enumerate(job.many):
            left += found[number][1]
            found[number] = label_effects(
                many.codes, many.column.size, left, job.weights, folds, single
            )
            left -= found[number][1]
    for many, (effects, by_row) in zip(job.many, found, strict=True):
        if not effects.any():
            job.deviation[many.indicators] *= DAMPING
        # Beside a label's own input, the effect that other rows give it would betray the row's.
        effects[: len(many.indicators)] = effects[MISSING] = 0
        by_row[many.codes < len(many.indicators)] = 0
        many.column.effects = effects if len(many.effects) else None
        job.replace(many.effects, by_row[:, : len(many.effects)])


def label_effects(
    codes: Array, size: int, residuals: Array, weights: Array, folds: Array, single: float | None
) -> tuple[Array, Array]:
    """Return the effect of each of `size` codes, and each row's from outside its fold.

    Where a label is all that tells rows apart, one fold has all its rows. Then a row's effect
    leaves out just one observation, of weight `single`.

    All are zero unless they predict the residuals better than zero does, by a standard error.
    """
    codes, weighted = codes % size, residuals * weights[:, None]
    cells = np.unique(codes * FOLDS + folds, return_inverse=True)[1]
    totals, sums = np.bincount(codes, weights, size)[:, None], sums_by_code(codes, weighted, size)
    other_totals = np.maximum(totals[codes] - np.bincount(cells, weights)[cells, None], 0)
    other_sums = sums[codes] - sums_by_code(cells, weighted, 0)[cells]
    observations = np.ones(len(codes))
    if single and np.mean(other_totals < single / 2) > MOST:
        other_totals, other_sums = totals[codes] - single, sums[codes] - single * residuals
        observations = weights / single

    def gains(prior: float) -> Array:
        left = residuals - other_sums / (other_totals + prior)
        by_row: Array = weights * (np.square(residuals) - np.square(left)).sum(1)
        return by_row

    best = max(PRIOR_ROWS, key=lambda prior: gains(prior).sum())
    if gains(best).sum() <= np.linalg.norm(gains(best) / np.sqrt(observations)):
        return np.zeros_like(sums), np.zeros_like(residuals)
    return sums / (totals + best), other_sums / (other_totals + best)


def sums_by_code(codes: Array, values: Array, size: int) -> Array:
    """Add up the rows that have each of at least `size` codes."""
    return np.column_stack([np.bincount(codes, column, size) for column in values.T])
