"""Exact linear regression."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import lsmr

from dualfit.errors import DataError
from dualfit.graph.checks import Array

COLLINEAR = 1e-11  # directions weaker than this share of the strongest count as collinear
ROUNDING = 1e-13  # a column that varies by less than this share of its size is constant
INVOLVED = 1e-10  # the least share of a column that lies in the collinear directions
ABSORBED = 1e-8  # labels explain a column if they leave less than this share of it
# A direction this much weaker than the one before must stand so many errors clear of noise.
GAP, SIGNIFICANT = 1e-6, 3
PRECISION, ITERATIONS_PER_LABEL = 1e-14, 100  # in taking labels out
REFINEMENTS = 3
PART = 2**20  # values in extended precision at a time


class LeastSquares:
    """The exact weighted fit. Among collinear inputs it takes the smallest standardised slopes.

    `summary` is a few rows that stand for all of them, from which a later fit can carry on.
    """

    summary: Array

    def __init__(self, x: Array, y: Array, weights: Array, earlier: Array | None = None) -> None:
        inputs, done = x.shape[1], 0 if earlier is None else len(earlier)
        table = np.empty((done + len(x), 1 + inputs + y.shape[1]), order="F")
        table[:done] = 0 if earlier is None else earlier
        table[done:, 0], table[done:, 1 : 1 + inputs], table[done:, 1 + inputs :] = 1, x, y
        table[done:] *= np.sqrt(weights)[:, None]
        ones, total = table[:, :1], table[:, 0] @ table[:, 0]
        means = ones[:, 0] @ table[:, 1:] / total
        scaled = np.multiply(ones, -means[:inputs], order="F")
        scaled += table[:, 1 : 1 + inputs]
        sizes = _norms(scaled)
        varies = sizes > ROUNDING * _norms(table[:, 1 : 1 + inputs])
        scales = np.divide(1, sizes, out=np.zeros(inputs), where=varies)
        scaled *= scales
        q, r = scipy.linalg.qr(scaled, overwrite_a=True, mode="economic", check_finite=False)
        u, strengths, directions = np.linalg.svd(r, full_matrices=False)
        centred_y = table[:, 1 + inputs :] - ones * means[inputs:]
        targets, kept = q.T @ centred_y, strengths > COLLINEAR * strengths[0]
        if earlier is None:
            kept &= ~_is_noise(strengths, u.T @ targets * kept[:, None], centred_y, kept.sum())
        u, strengths, directions = u[:, kept], strengths[kept, None], directions[kept]

        # Solving again for what is left over, in more precision, wins back the digits that
        # badly scaled inputs cost.
        answer = np.zeros((1 + inputs, y.shape[1]), np.longdouble)
        parts = np.array_split(table, 1 + table.size // PART)
        for _ in range(REFINEMENTS):
            left = np.vstack([p[:, 1 + inputs :] - p[:, : 1 + inputs] @ answer for p in parts])
            level = ones.T @ left.astype(float) / total
            pull = u.T @ (q.T @ (left.astype(float) - ones * level))
            slopes = scales[:, None] * (directions.T @ (pull / strengths))
            answer += np.vstack([level - means[:inputs] @ slopes, slopes])
        self.intercept, self.slopes = answer[0].astype(float), answer[1:].astype(float)
        self.collinear = np.flatnonzero(varies & (1 - np.square(directions).sum(0) > INVOLVED))
        centred = np.column_stack([np.zeros(len(r)), r * sizes, targets])
        self.summary = np.vstack([np.sqrt(total) * np.append(1, means), centred])


def _is_noise(strengths: Array, pulls: Array, y: Array, rank: int) -> Array:
    """Return which directions are only the rounding in columns that are otherwise collinear.

    An age that was worked out from two dates gives one. Its slope would be vast, and mean nothing.
    """
    unexplained = np.maximum(np.square(y).sum(0) - np.square(pulls).sum(0), 0)
    errors = np.sqrt(unexplained / max(1, len(y) - 1 - rank))
    # The powers of a polynomial are weak too, but fade step by step.
    past_gap = np.append(False, np.logical_or.accumulate(strengths[1:] < GAP * strengths[:-1]))
    found: Array = past_gap & (np.abs(pulls) <= SIGNIFICANT * errors).all(1)
    return found


def _norms(columns: Array) -> Array:
    norms: Array = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    return norms


def indicators(codes: Sequence[Array], sizes: Sequence[int]) -> scipy.sparse.csr_array:
    """Return a sparse column for each label of some columns. Codes below 0 count from the end."""
    rows, blocks = np.arange(len(codes[0])), []
    for own, size in zip(codes, sizes, strict=True):
        blocks.append(
            scipy.sparse.csr_array((np.ones(len(own)), (rows, own % size)), (len(own), size))
        )
    return scipy.sparse.hstack(blocks, format="csr")


def with_labels(
    x: Array, y: Array, weights: Array, labels: scipy.sparse.csr_array
) -> tuple[Array, Array, Array]:
    """Fit exactly to `x` and to the sparse indicators of many labels, by taking those out first.

    Return the slopes, each label's effect, and which columns of `x` are collinear.
    """
    both = np.column_stack([x, y])
    centre = np.average(both, 0, weights)
    both -= centre
    means = _means_by_label(labels, both, weights)
    left, inputs = both - labels @ means, x.shape[1]
    absorbed = _norms(left[:, :inputs]) <= ABSORBED * _norms(both[:, :inputs])
    left[:, :inputs][:, absorbed] = 0
    within = LeastSquares(left[:, :inputs], left[:, inputs:], weights)
    slopes = within.slopes
    if absorbed.any():  # their slopes matter only for a new label, so take them from the effects
        effects = labels @ (means[:, inputs:] - means[:, :inputs] @ slopes)
        slopes[absorbed] = LeastSquares(x[:, absorbed], effects, weights).slopes
    return slopes, means[:, inputs:] - means[:, :inputs] @ slopes, within.collinear


def _means_by_label(labels: scipy.sparse.csr_array, table: Array, weights: Array) -> Array:
    """Fit each of a table's columns to the labels alone."""
    roots = np.sqrt(weights)
    totals = labels.T @ weights
    scales = np.divide(1, np.sqrt(totals), out=np.zeros_like(totals), where=totals > 0)
    design = scipy.sparse.diags_array(roots) @ labels @ scipy.sparse.diags_array(scales)
    means = []
    for column in table.T:
        limit = ITERATIONS_PER_LABEL * len(totals)
        found, _, iterations, *_ = lsmr(
            design, column * roots, atol=PRECISION, btol=PRECISION, conlim=0, maxiter=limit
        )
        if iterations >= limit:
            raise DataError(
                "The columns of many labels overlap too closely to be fitted exactly; drop one."
            )
        means.append(found * scales)
    return np.column_stack(means)
