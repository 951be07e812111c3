"""Exact linear regression."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import cg

from dualfit.graph.checks import Array

COLLINEAR = 1e-11  # directions weaker than this share of the strongest count as collinear
ROUNDING = 1e-13  # a column that varies by less than this share of its size is constant
INVOLVED = 1e-10  # the least share of a column that lies in the collinear directions
ABSORBED = 1e-8  # labels explain a column if they leave less than this share of it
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
        rank = int((strengths > COLLINEAR * strengths[0]).sum())
        u, strengths, directions = u[:, :rank], strengths[:rank, None], directions[:rank]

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
        targets = q.T @ (table[:, 1 + inputs :] - ones * means[inputs:])
        centred = np.column_stack([np.zeros(len(r)), r * sizes, targets])
        self.summary = np.vstack([np.sqrt(total) * np.append(1, means), centred])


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
    weighted = labels.T.multiply(weights).tocsr()
    normal = weighted @ labels
    totals = normal.diagonal()
    inverse = scipy.sparse.diags_array(np.divide(1, totals, where=totals > 0, out=totals * 0))
    means = np.column_stack(
        [cg(normal, own, rtol=1e-13, M=inverse)[0] for own in (weighted @ both).T]
    )
    left, inputs = both - labels @ means, x.shape[1]
    absorbed = _norms(left[:, :inputs]) <= ABSORBED * _norms(both[:, :inputs])
    left[:, :inputs][:, absorbed] = 0
    within = LeastSquares(left[:, :inputs], left[:, inputs:], weights)
    slopes = within.slopes
    if absorbed.any():  # their slopes matter only for a new label, so take them from the effects
        effects = labels @ (means[:, inputs:] - means[:, :inputs] @ slopes)
        slopes[absorbed] = LeastSquares(x[:, absorbed], effects, weights).slopes
    return slopes, means[:, inputs:] - means[:, :inputs] @ slopes, within.collinear
