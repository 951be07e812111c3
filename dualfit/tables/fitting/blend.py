"""The default models: networks blended with a linear part, as held-out rows favour."""

from typing import Any, Literal

import numpy as np
from scipy.optimize import minimize

from dualfit import losses, ops
from dualfit.graph.checks import Array
from dualfit.layers import Dense
from dualfit.models import Sequential
from dualfit.tables.fitting import ensemble, rows
from dualfit.tables.fitting.effects import learn_effects
from dualfit.tables.fitting.job import Job, moments
from dualfit.tables.fitting.lines import classifier_end
from dualfit.tables.fitting.penalized import cross_entropy, logistic, ridge

LOGISTIC_ROWS = 10_000  # more would hardly move a line
LOGISTIC_ITERATIONS, LOGISTIC_TOLERANCE = 100, 3e-4  # enough for a part of a blend
EXACT_LINE = 1e-12  # keeps the residuals' scale above zero; targets are standardised by then
USUAL_SHARES = np.array([0.6, 0.5])  # of the networks' logits, and of the logistic regression's
SHARE_PRIOR = 20  # a few held-out rows should not move the shares far from those
MAX_SHARE = 3


def regression(job: Job, y: Array) -> Sequential:
    """Let networks learn what a ridge regression misses, and keep what held-out rows bear out."""
    level, spread = moments(y, job.weights)
    scaled, outputs = (y - level) / np.where(spread > 0, spread, 1), y.shape[1]
    learn_effects(job, scaled)
    # `base` has long tails compressed, as the networks do; `plain` is the line to fall back on.
    base_slopes, base = _ridge(job, "hidden", scaled)
    same = all(item.linear and item.hidden for item in job.inputs)
    plain_slopes, plain = (base_slopes, base) if same else _ridge(job, "linear", scaled)
    size = moments(scaled - base, job.weights)[1] + EXACT_LINE
    folds = rows.member_rows(job.rows, y[:, 0], ensemble.MEMBERS, job.random("folds"))
    members, curves = ensemble.train(
        job, (scaled - base) / size, folds, outputs, losses.MeanSquaredError()
    )
    held = np.concatenate(folds[1])
    gain, missed = base[held] + size * curves - plain[held], (scaled - plain)[held]
    fit, power = job.weights[held] @ (gain * missed), job.weights[held] @ gain**2
    share = np.divide(fit, power, out=np.zeros(outputs), where=power > 0).clip(0, 1)
    line = [share * base_slopes + (1 - share) * plain_slopes, np.zeros(outputs)]
    weights = ensemble.merge(members, share * size, line)
    last = [Dense(outputs), units_layer(y.min(0) >= 0)]
    return job.model([*weights, np.diag(spread), level], last, "mse")


def units_layer(never_negative: Array) -> Dense:
    """Return the layer that gives the targets their units, and keeps counts from going below 0.

    It is frozen, so that partial_fit's steps stay in scale.
    """
    floors = np.where(never_negative, 0, -np.finfo(float).max)

    def floor(values: Any) -> Any:
        return ops.maximum(values, floors)

    activation = "relu" if never_negative.all() else floor if never_negative.any() else None
    return Dense(len(floors), activation, trainable=False, name="units")


def classification(job: Job, y: Array, classes: int | None) -> Sequential:
    """Blend the networks' logits with a logistic regression's.

    `y` is a column of class numbers; or, with no `classes`, a 0 or a 1 for each of some labels.
    """
    kind = losses.SparseCategoricalCrossentropy if classes else losses.BinaryCrossentropy
    outputs = classes or y.shape[1]
    if job.many:
        hits = y == np.arange(classes) if classes else y
        learn_effects(job, hits - np.average(hits, 0, job.weights))
    folds = rows.member_rows(job.rows, y[:, 0], ensemble.MEMBERS, job.random("folds"))
    members, curves = ensemble.train(job, y, folds, outputs, kind(from_logits=True))
    z, used = job.standardized("linear", "float64")
    counts = job.weights * (job.rows.evidence / len(y))
    lines = [
        logistic(z[own], y[own], counts[own], classes, LOGISTIC_ITERATIONS, LOGISTIC_TOLERANCE)
        for own in (training[:LOGISTIC_ROWS] for training in folds[0])
    ]
    straight = np.concatenate([z[own] @ w + b for (w, b), own in zip(lines, folds[1], strict=True)])
    held = np.concatenate(folds[1])

    def cost(shares: Array) -> tuple[float, Array]:
        each, slopes = cross_entropy(shares[0] * curves + shares[1] * straight, y[held], classes)
        pulls = [counts[held] @ (slopes * part).sum(1) for part in (curves, straight)]
        moved = shares - USUAL_SHARES
        return counts[held] @ each + SHARE_PRIOR * moved @ moved, pulls + 2 * SHARE_PRIOR * moved

    shares = minimize(cost, USUAL_SHARES, jac=True, bounds=[(0, MAX_SHARE)] * 2).x
    slopes, intercept = (shares[1] * np.mean(part, 0) for part in zip(*lines, strict=True))
    weights = ensemble.merge(members, shares[0], [job.widen(slopes, used), intercept])
    return job.model(weights, *classifier_end(outputs, classes))


def _ridge(job: Job, role: Literal["linear", "hidden"], y: Array) -> tuple[Array, Array]:
    z, used = job.standardized(role, "float64")
    slopes, unseen = ridge(z, y, job.weights)
    return job.widen(slopes, used), unseen
