"""Penalised linear models: ridge and logistic regression."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import threadpoolctl
from scipy.optimize import minimize
from scipy.special import expit, softmax

from dualfit.graph.checks import Array

PENALTIES = np.logspace(-1, 4, 11)
FAINT_PENALTY = 1e-6  # for each row; enough to settle collinear inputs
WEAKEST = 1e-12  # a direction with less than this share of the strongest's variance is noise
MAX_LEVERAGE = 1 - 1e-6
INTERCEPT_PRIOR = 0.01  # faint, but it keeps that of an absent class finite
PART = 2**21  # values at a time


def ridge(z: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """Fit centred targets to standardised inputs, with the penalty that predicts unseen rows best.

    Return the slopes, and each row's prediction by a fit without it.
    """
    parts = np.array_split(np.arange(len(z)), 1 + (z.size + y.size) // PART)
    strengths, directions = _principal_axes(z, weights, parts)
    pull = directions.T @ (z.T @ (y * weights[:, None]))
    inverses = 1 / (strengths[:, None] + np.append(FAINT_PENALTY * len(z), PENALTIES))

    def missed(rows: Array, inverses: Array) -> Iterator[Array]:
        rotated = z[rows] @ directions
        leverages = (np.square(rotated) @ inverses + 1 / len(z)) * weights[rows, None]
        for inverse, leverage in zip(
            inverses.T, np.minimum(leverages, MAX_LEVERAGE).T, strict=True
        ):
            yield (y[rows] - rotated @ (pull * inverse[:, None])) / (1 - leverage[:, None])

    errors = [
        [weights[rows] @ np.square(m).sum(1) for m in missed(rows, inverses)] for rows in parts
    ]
    best = inverses[:, [np.sum(errors, 0).argmin()]]
    return directions @ (pull * best), y - np.vstack([next(missed(rows, best)) for rows in parts])


def _principal_axes(z: Array, weights: Array, parts: list[Array]) -> tuple[Array, Array]:
    """Return the eigenvalues and eigenvectors of z'Wz, at the cost of the smaller side of z."""
    roots = np.sqrt(weights)[:, None]
    if len(z) >= z.shape[1]:
        scaled_parts = (z[rows] * roots[rows] for rows in parts)
        strengths, directions = np.linalg.eigh(sum(part.T @ part for part in scaled_parts))
        return np.maximum(strengths, 0), directions
    scaled = z * roots
    strengths, by_row = np.linalg.eigh(scaled @ scaled.T)
    kept = strengths > WEAKEST * strengths[-1]
    return strengths[kept], scaled.T @ (by_row[:, kept] / np.sqrt(strengths[kept]))


def logistic(
    z: Any, y: Array, weights: Array, classes: int | None, iterations: int, tolerance: float
) -> tuple[Array, Array]:
    """Return the slopes and intercepts of a logistic regression with a unit Gaussian prior.

    `z` may be sparse.
    """
    prior, total = np.append(np.ones(z.shape[1]), INTERCEPT_PRIOR)[:, None], weights.sum()

    def cost(flat: Array) -> tuple[float, Array]:
        w = flat.reshape(len(prior), -1)
        losses, slopes = cross_entropy(z @ w[:-1] + w[-1], y, classes)
        slopes *= weights[:, None]
        gradient = np.vstack([z.T @ slopes, slopes.sum(0)]) + prior * w
        return (weights @ losses + (prior * w * w).sum() / 2) / total, gradient.ravel() / total

    start = np.zeros(len(prior) * (classes or y.shape[1]))
    options = {"maxiter": iterations, "gtol": tolerance, "ftol": 0}
    # NumPy and SciPy each bring a BLAS, and their idle threads would hold up each other's work.
    with _blas().limit(limits=1 if z.size < PART else None):
        found = minimize(cost, start, jac=True, method="L-BFGS-B", options=options).x
    found = found.reshape(len(prior), -1)
    return found[:-1], found[-1]


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def probabilities(logits: Array, classes: int | None) -> Array:
    """Return those of the classes; or with no `classes`, of a yes for each output."""
    found: Array = softmax(logits, 1) if classes else expit(logits)
    return found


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
