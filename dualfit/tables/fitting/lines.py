"""The models with no hidden layer: exact linear regression, and logistic regression."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dualfit import losses
from dualfit.graph.checks import Array
from dualfit.layers import Dense
from dualfit.models import Sequential
from dualfit.tables.fitting.held_out import SHUFFLED_ROWS, Fitted, HeldOut
from dualfit.tables.fitting.job import Job, Settings, chain
from dualfit.tables.fitting.least_squares import LeastSquares, indicators, with_labels
from dualfit.tables.fitting.penalized import logistic, probabilities
from dualfit.tables.fitting.rows import MAX_VALIDATION, folds_of

FOLDS = 5
TOLERANCE, FOLD_TOLERANCE = 1e-10, 1e-5  # of the gradient
WORK = 2e10  # products, after which a large logistic regression is near enough
MIN_ITERATIONS, MAX_ITERATIONS = 100, 5000
ALL_ROWS = slice(None)


class Line(NamedTuple):
    """A fit to some rows."""

    slopes: Array
    intercept: Array
    effects: list[Array]  # for each column of many labels
    collinear: Array = np.empty(0, np.intp)
    exact: LeastSquares | None = None  # if it can take more rows


def line_model(slopes: Array, intercept: Array, settings: Settings) -> Sequential:
    """Return the Sequential for a line, in the data's own units."""
    model = chain(len(slopes), [Dense(len(intercept))], "mse", settings)
    model.set_weights([slopes, intercept])
    return model


def linear_regression(job: Job, y: Array) -> tuple[Fitted, Line]:
    """Fit by least squares."""

    def fit(rows: Array | slice) -> Line:
        x, own, weights = job.x[rows], y[rows], job.weights[rows]
        if not job.many:
            exact = LeastSquares(x, own, weights)
            exact.summary *= np.sqrt(job.rows.unit)  # as later rows come in the user's weights
            return Line(exact.slopes, exact.intercept, [], exact.collinear, exact)
        slopes, effects, collinear = with_labels(x, own, weights, _labels(job, rows))
        intercept = np.average(own, 0, weights) - np.average(x, 0, weights) @ slopes
        return _with_effects(job, rows, Line(slopes, intercept, [], collinear), effects)

    line = _kept(job, fit(ALL_ROWS))
    model = line_model(line.slopes, line.intercept, job.settings)
    return Fitted(model, _folds(job, y, fit, np.asarray, np.asarray)), line


def logistic_regression(job: Job, y: Array, classes: int | None) -> Fitted:
    """Fit classes; or, with no `classes`, a 0 or a 1 for each of some labels."""
    z, used = job.standardized("linear", "float64")
    outputs, weights = classes or y.shape[1], job.weights * (job.rows.evidence / len(y))

    def fit(rows: Array | slice, tolerance: float = FOLD_TOLERANCE) -> Line:
        design = z[rows]
        if job.many:
            design = scipy.sparse.hstack([design, _labels(job, rows)], format="csr")
        iterations = int(np.clip(WORK / (design.size * outputs), MIN_ITERATIONS, MAX_ITERATIONS))
        found, intercept = logistic(design, y[rows], weights[rows], classes, iterations, tolerance)
        line = Line(job.widen(found[: len(used)], used), intercept, [])
        return _with_effects(job, rows, line, found[len(used) :])

    line = _kept(job, fit(ALL_ROWS, TOLERANCE))
    activation, loss = classifier_end(classes)
    model = job.model([Dense(outputs, activation)], loss)
    model.set_weights([line.slopes, line.intercept])
    finish = functools.partial(probabilities, classes=classes)
    return Fitted(model, _folds(job, y, fit, job.scaled, finish))


def classifier_end(classes: int | None) -> tuple[str, losses.Loss]:
    """Return the last activation of a classifier, and its loss."""
    if classes:
        return "softmax", losses.SparseCategoricalCrossentropy()
    return "sigmoid", losses.BinaryCrossentropy()


def _folds(
    job: Job,
    y: Array,
    fit: Callable[[Array], Line],
    scale: Callable[[Array], Array],
    finish: Callable[[Array], Array],
) -> Iterator[HeldOut]:
    """Fit again without each fold, until enough rows have been held out."""
    done = 0
    for training, held in zip(
        *folds_of(job.rows, y[:, 0], FOLDS, job.random("folds")), strict=True
    ):
        line, x = fit(training), job.x[held]
        for many, effects in zip(job.many, line.effects, strict=True):
            x[:, many.effects] = effects[many.codes[held]]
        x = scale(x)
        sums = x @ line.slopes + line.intercept
        yield HeldOut(held, sums, finish, x[:SHUFFLED_ROWS], job.owners, line.slopes)
        done += len(held)
        if 2 * done > MAX_VALIDATION:
            return


def _labels(job: Job, rows: Array | slice) -> scipy.sparse.csr_array:
    codes, sizes = [many.codes[rows] for many in job.many], [many.column.size for many in job.many]
    return indicators(codes, sizes)


def _with_effects(job: Job, rows: Array | slice, line: Line, effects: Array) -> Line:
    """Give a line its labels' effects, centred and with slopes of 1."""
    slopes, intercept, by_column = line.slopes.copy(), line.intercept, []
    for many in job.many:
        own, effects = np.split(effects, [many.column.size])
        mean = np.average(own[many.codes[rows]], 0, job.weights[rows])
        seen, centred = np.unique(many.codes[rows]), np.zeros_like(own)
        centred[seen] = own[seen] - mean
        by_column.append(centred)
        slopes[many.effects], intercept = np.eye(len(many.effects)), intercept + mean
    return line._replace(slopes=slopes, intercept=intercept, effects=by_column)


def _kept(job: Job, line: Line) -> Line:
    """Put a line's effects in the plan."""
    for many, effects in zip(job.many, line.effects, strict=True):
        many.column.effects = effects
    return line
