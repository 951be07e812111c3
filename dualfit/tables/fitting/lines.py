"""The models with no hidden layer: exact linear regression, and logistic regression."""

import numpy as np
import scipy.sparse

from dualfit import losses
from dualfit.graph.checks import Array
from dualfit.layers import Dense
from dualfit.models import Sequential
from dualfit.tables.fitting.job import Job, Settings, chain
from dualfit.tables.fitting.least_squares import LeastSquares, indicators, with_labels
from dualfit.tables.fitting.penalized import logistic

TOLERANCE = 1e-10  # of the gradient
WORK = 2e10  # products, after which a large logistic regression is near enough
MIN_ITERATIONS, MAX_ITERATIONS = 100, 5000


def line_model(slopes: Array, intercept: Array, settings: Settings) -> Sequential:
    """Return the Sequential for a line, in the data's own units."""
    model = chain(len(slopes), [Dense(len(intercept))], "mse", settings)
    model.set_weights([slopes, intercept])
    return model


def linear_regression(job: Job, y: Array) -> tuple[Sequential, Array, LeastSquares | None]:
    """Return the model, its collinear inputs, and if it can take more rows, the exact fit."""
    if not job.many:
        exact = LeastSquares(job.x, y, job.weights)
        exact.summary *= np.sqrt(job.rows.unit)  # as later rows come in the user's weights
        return line_model(exact.slopes, exact.intercept, job.settings), exact.collinear, exact
    slopes, effects, collinear = with_labels(job.x, y, job.weights, _labels(job))
    intercept = np.average(y, 0, job.weights) - job.mean @ slopes + _keep(job, effects, slopes)
    return line_model(slopes, intercept, job.settings), collinear, None


def logistic_regression(job: Job, y: Array, classes: int | None) -> Sequential:
    """Fit classes; or, with no `classes`, a 0 or a 1 for each of some labels."""
    z, used = job.standardized("linear", "float64")
    design = scipy.sparse.hstack([z, _labels(job)], format="csr") if job.many else z
    outputs, weights = classes or y.shape[1], job.weights * (job.rows.evidence / len(y))
    iterations = int(np.clip(WORK / (design.size * outputs), MIN_ITERATIONS, MAX_ITERATIONS))
    found, intercept = logistic(design, y, weights, classes, iterations, TOLERANCE)
    slopes = job.widen(found[: len(used)], used)
    intercept += _keep(job, found[len(used) :], slopes)
    return job.model([slopes, intercept], *classifier_end(outputs, classes))


def classifier_end(outputs: int, classes: int | None) -> tuple[list[Dense], losses.Loss]:
    """Return the last layer of a classifier, and its loss."""
    if classes:
        return [Dense(outputs, "softmax")], losses.SparseCategoricalCrossentropy()
    return [Dense(outputs, "sigmoid")], losses.BinaryCrossentropy()


def _labels(job: Job) -> scipy.sparse.csr_array:
    return indicators([many.codes for many in job.many], [many.column.size for many in job.many])


def _keep(job: Job, effects: Array, slopes: Array) -> Array:
    """Put the labels' effects in the plan, centred and with slopes of 1. Return their mean."""
    level = np.zeros(effects.shape[1])
    for many in job.many:
        own, effects = np.split(effects, [many.column.size])
        mean, seen = np.average(own[many.codes], 0, job.weights), np.unique(many.codes)
        many.column.effects = np.zeros_like(own)
        many.column.effects[seen] = own[seen] - mean
        slopes[many.effects], level = np.eye(len(many.effects)), level + mean
    return level
