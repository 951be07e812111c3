"""Linear models, solved directly: least squares, ridge and logistic regression."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from dualfit.graph.checks import Array

_RANK = 1e-11  # directions weaker than this share of the strongest count as collinear


class LeastSquares:
    """The exact weighted fit. Among collinear inputs it takes the smallest standardised slopes.

    It keeps a triangular summary of its rows, from which a later fit can carry on.
    """

    summary: Array

    def __init__(
        self, x: Array, y: Array, weights: Array, earlier: "LeastSquares | None" = None
    ) -> None:
        table = np.column_stack([np.ones(len(x)), x, y]) * np.sqrt(weights)[:, None]
        table = table if earlier is None else np.vstack([earlier.summary, table])
        ones, inputs = table[:, :1], x.shape[1]
        means = (ones.T @ table[:, 1:])[0] / (ones.T @ ones).item()
        centred = table[:, 1:] - ones * means
        sizes = np.linalg.norm(centred[:, :inputs], axis=0)
        varies = sizes > 1e-13 * np.linalg.norm(table[:, 1 : 1 + inputs], axis=0)
        scales = np.divide(1, sizes, out=np.zeros(inputs), where=varies)
        q, r = np.linalg.qr(centred[:, :inputs] * scales)
        u, strengths, directions = np.linalg.svd(r)
        rank = int((strengths > _RANK * strengths[0]).sum())
        solve = scales[:, None] * directions[:rank].T / strengths[:rank] @ u[:, :rank].T

        # Solving again for what is left over, in more precision, wins back the digits that
        # badly scaled inputs cost.
        answer = np.zeros((1 + inputs, y.shape[1]), np.longdouble)
        for _ in range(3):
            parts = np.array_split(table, 1 + table.size // 2**20)
            left = np.vstack(
                [p[:, 1 + inputs :] - p[:, : 1 + inputs] @ answer for p in parts]
            ).astype(float)
            level = ones.T @ left / (ones.T @ ones)
            slopes = solve @ (q.T @ (left - ones * level))
            answer += np.vstack([level - means[:inputs] @ slopes, slopes])
        self.intercept, self.slopes = answer[0].astype(float), answer[1:].astype(float)
        self.summary = np.asarray(np.linalg.qr(table, "r"))
        self.collinear = np.flatnonzero(varies & (np.abs(directions[rank:]) > 1e-6).any(0))


def ridge(z: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """Fit centred targets to standardised inputs, with the penalty that predicts unseen rows best.

    Return the slopes, and each row's prediction by a fit without it.
    """
    weighted = z * weights[:, None]
    strengths, directions = np.linalg.eigh(z.T @ weighted)
    strengths = np.maximum(strengths, 0)
    rotated, pull = z @ directions, directions.T @ (weighted.T @ y)
    squares = np.square(rotated)
    best = (np.inf, np.zeros_like(pull), np.zeros_like(y))
    for penalty in (1e-6 * len(z), *np.logspace(-1, 4, 11)):
        inverse = 1 / (strengths + penalty)
        leverage = (squares @ inverse + 1 / len(z)) * weights
        missed = (y - rotated @ (pull * inverse[:, None])) / np.maximum(1 - leverage, 1e-6)[:, None]
        if (error := (weights @ np.square(missed)).sum()) < best[0]:
            best = (error, directions @ (pull * inverse[:, None]), y - missed)
    return best[1], best[2]


def logistic(z: Array, y: Array, weights: Array, classes: int | None) -> tuple[Array, Array]:
    """Return the slopes and intercepts of a logistic regression with a unit Gaussian prior."""
    design = np.column_stack([z, np.ones(len(z))])
    # The faint prior on the intercepts keeps that of an absent class finite.
    prior = np.append(np.ones(z.shape[1]), 0.01)[:, None]

    def cost(flat: Array) -> tuple[float, Array]:
        w = flat.reshape(len(prior), -1)
        losses, slopes = cross_entropy(design @ w, y, classes)
        total = weights @ losses + (prior * w * w).sum() / 2
        return total / len(z), (design.T @ (slopes * weights[:, None]) + prior * w).ravel() / len(z)

    start = np.zeros(len(prior) * (classes or y.shape[1]))
    options = {"maxiter": 100, "gtol": 3e-4}
    found = minimize(cost, start, jac=True, method="L-BFGS-B", options=options).x.reshape(
        len(prior), -1
    )
    return found[:-1], found[-1]


def cross_entropy(logits: Array, y: Array, classes: int | None) -> tuple[Array, Array]:
    """Return each row's loss, and its gradient. With no `classes`, each output is a yes or a no."""
    if not classes:
        return (np.logaddexp(0, logits) - logits * y).sum(1), expit(logits) - y
    right = np.arange(len(y)), y[:, 0].astype(np.intp)
    logits = logits - logits.max(1, keepdims=True)
    powers = np.exp(logits)
    totals = powers.sum(1)
    slopes = powers / totals[:, None]
    slopes[right] -= 1
    return np.log(totals) - logits[right], slopes
