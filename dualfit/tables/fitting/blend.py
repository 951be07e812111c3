"""The default models: two styles of network and a line, blended as held-out rows favour.

Smooth networks, under a heavy penalty, suit noisy tables. Sharp ones suit rules and interactions.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from scipy.optimize import minimize, nnls

from dualfit import losses, ops
from dualfit.graph.checks import Array
from dualfit.layers import Activation, Dense
from dualfit.tables.fitting.effects import learn_effects
from dualfit.tables.fitting.encoding import learn_encoding
from dualfit.tables.fitting.ensemble import Ensemble, Style
from dualfit.tables.fitting.held_out import Fitted, HeldOut
from dualfit.tables.fitting.job import Job, moments
from dualfit.tables.fitting.lines import classifier_end
from dualfit.tables.fitting.parts import Exponential, Part, held_out, held_outputs, model_of, scaled
from dualfit.tables.fitting.penalized import cross_entropy, logistic, probabilities, ridge

SMOOTH_NUMBERS = Style(rate=0.012, sharpness=1, penalty=0.1, bin_penalty=3)
SHARP_NUMBERS = Style(rate=0.02, sharpness=8, penalty=0.02)
SMOOTH_CLASSES = Style(rate=0.02, sharpness=1, penalty=0.6)
SHARP_CLASSES = Style(rate=0.008, sharpness=8, penalty=0.25)
HUBER_DELTA = 3  # in deviations of what the line misses
LOG_SPREAD = 0.1  # positive targets that vary by this share of their mean get a logarithm too
CEILING = 0.995  # and are not taken past this quantile by it, as exponentials run away
LOGISTIC_ROWS = 10_000  # more would hardly move a line
LOGISTIC_ITERATIONS, LOGISTIC_TOLERANCE = 100, 3e-4  # enough for a part of a blend
EXACT_LINE = 1e-12  # keeps the residuals' scale above zero; targets are standardised by then
# Of the line, the smooth networks and the sharp ones.
USUAL_SHARES, USUAL_LOGIT_SHARES = np.array([0, 0.5, 0.5]), np.array([0.2, 0.425, 0.425])
SHARE_PRIOR = 10  # a few held-out rows should not move the shares far from those
MAX_SHARE = 3
LINE_ALONE = np.array([1.0, 0, 0])
GAIN_BY_CHANCE, FEW_ROWS = 5, 60  # a chi-square, for up to so many rows
CONSTRAINT_WEIGHT = (
    1e4  # the weight of an equation that must hold, among those that are only fitted
)


def regression(job: Job, y: Array) -> Fitted:
    """Let networks learn what a ridge regression misses, and keep what held-out rows bear out."""
    level, spread = moments(y, job.weights)
    unit = np.where(spread > 0, spread, 1)
    standard = (y - level) / unit
    learn_effects(job, standard)
    ensemble = Ensemble(job, learn_encoding(job, standard), y)

    base = _ridge(ensemble, "hidden", standard)
    if (y > 0).all() and (spread > LOG_SPREAD * level).all():
        logarithms = np.log(y / level)
        centre = np.average(logarithms, 0, job.weights)
        ceiling = np.quantile(logarithms, CEILING, 0) - centre
        link = Exponential(np.exp(centre) * level / unit, ceiling)
        on_logarithms = _ridge(ensemble, "hidden", logarithms - centre)
        smooth = _curves(ensemble, SMOOTH_NUMBERS, *on_logarithms)._replace(link=link)
    else:
        smooth = _curves(ensemble, SMOOTH_NUMBERS, *base)
    differs = job.rows.common.any() or not all(own.linear and own.hidden for own in job.inputs)
    line, _ = _ridge(ensemble, "linear", standard) if differs else base
    parts = [line, smooth, _curves(ensemble, SHARP_NUMBERS, *base)]

    held = np.concatenate(ensemble.folds[1])
    missed = np.array([standard[held] - held_outputs(ensemble, part) for part in parts])
    biases = np.average(missed, 1, job.weights[held])  # as a logarithm and Huber's loss leave
    biases[0] = 0
    # The rows of one of the user's groups share their luck.
    count = len(held) if job.rows.single else len(np.unique(job.rows.groups[held]))
    shares = np.transpose(
        [_shares(own, job.weights[held], count) for own in (missed - biases[:, None]).T]
    )
    if not job.rows.can_be_scored:  # nothing bears the networks out
        shares = np.outer(LINE_ALONE, np.ones(len(level)))
    parts = [part.times(share) for part, share in zip(parts, shares, strict=True)]
    shift = level + spread * (shares * biases).sum(0)

    never_negative = y.min(0) >= 0
    units = units_layer(never_negative)
    model = model_of(ensemble, parts, units, "mse")
    units.set_weights([np.diag(spread), shift])

    def in_units(total: Array) -> Array:
        found: Array = np.maximum(total * spread + shift, np.where(never_negative, 0, -np.inf))
        return found

    return Fitted(model, _folds(ensemble, parts, in_units))


def _ridge(ensemble: Ensemble, role: Literal["linear", "hidden"], y: Array) -> tuple[Part, Array]:
    """Return a ridge regression, and what it would miss of each row without it.

    For the "hidden" role long tails are compressed, as they are for the networks.
    """
    job, held = ensemble.job, ensemble.folds[1]
    z, used = job.standardized(role, "float64")
    weights = job.rows.tempered if role == "hidden" else job.weights
    common = job.rows.common

    def fit(rows: Array | slice) -> tuple[Array, Array, Array]:
        own = weights[rows] / weights[rows].mean()
        centre, level = (np.average(values[rows], 0, own) for values in (z, y))
        slopes, unseen = ridge(z[rows] - centre, y[rows] - level, own)
        return slopes, level - centre @ slopes, unseen + level

    slopes, intercept, unseen = fit(slice(None))
    unseen[common] = z[common] @ slopes + intercept  # no fold is without these
    if job.rows.single is None and job.rows.can_hold_out:
        # Leaving out one row would leave in the rest of its group.
        return _by_fold(ensemble, z, used, lambda rows: fit(rows)[:2]), y - unseen
    line = [job.widen(slopes, used)] * len(held)
    return Part(line, intercept, [unseen[rows] for rows in held]), y - unseen


def _curves(ensemble: Ensemble, style: Style, line: Part, missed: Array) -> Part:
    size = moments(missed, ensemble.job.rows.tempered)[1] + EXACT_LINE
    networks = ensemble.train(style, missed / size, missed.shape[1], losses.Huber(HUBER_DELTA))
    return line._replace(networks=[scaled(weights, size) for weights in networks])


def _shares(missed: Array, weights: Array, count: int) -> Array:
    """Return the shares, none negative and 1 in all, from what each part misses of each row."""
    missed = missed * np.sqrt(weights)[:, None]
    noise = np.sqrt(np.square(missed).mean(0)).min() + EXACT_LINE
    prior, firm = SHARE_PRIOR**0.5, CONSTRAINT_WEIGHT * len(missed) ** 0.5
    equations = np.vstack([missed / noise, prior * np.eye(3), np.full(3, firm)])
    wanted = np.concatenate([np.zeros(len(missed)), prior * USUAL_SHARES, [firm]])
    shares = nnls(equations, wanted)[0]
    shares /= shares.sum()
    # By luck alone, networks seem to gain a little. Leave the line only as far as they gain more.
    line, blend = (np.square(missed @ own).mean() + EXACT_LINE**2 for own in (LINE_ALONE, shares))
    evidence = count * (1 - blend / line)
    luck = GAIN_BY_CHANCE * min(1, FEW_ROWS / count) ** 0.5  # with more, trusting luck costs little
    trust = 1 - (luck / evidence) ** 2 if evidence > luck else 0
    found: Array = LINE_ALONE + trust * (shares - LINE_ALONE)
    return found


def units_layer(never_negative: Array) -> Dense:
    """Return the layer that gives the targets their units, and keeps counts from going below 0.

    It is frozen, so that partial_fit's steps stay in scale.
    """
    floors = np.where(never_negative, 0, -np.finfo(float).max)

    def floor(values: Any) -> Any:
        return ops.maximum(values, floors)

    activation = "relu" if never_negative.all() else floor if never_negative.any() else None
    return Dense(len(floors), activation, trainable=False, name="units")


def classification(job: Job, y: Array, classes: int | None) -> Fitted:
    """Blend the networks' logits with a logistic regression's.

    `y` is a column of class numbers; or, with no `classes`, a 0 or a 1 for each of some labels.
    """
    hits = y == np.arange(classes) if classes else y
    centred, outputs = hits - np.average(hits, 0, job.weights), hits.shape[1]
    learn_effects(job, centred)
    ensemble = Ensemble(job, learn_encoding(job, centred), y)
    counts = job.weights * (job.rows.evidence / len(y))
    parts = [_logistic(ensemble, y, counts, classes)]
    kind = losses.SparseCategoricalCrossentropy if classes else losses.BinaryCrossentropy
    for style in (SMOOTH_CLASSES, SHARP_CLASSES):
        networks = ensemble.train(style, y, outputs, kind(from_logits=True))
        parts.append(parts[0].times(np.zeros(outputs))._replace(networks=networks))

    held = np.concatenate(ensemble.folds[1])
    logits = np.stack([held_outputs(ensemble, part) for part in parts], -1)

    def cost(shares: Array) -> tuple[float, Array]:
        each, slopes = cross_entropy(logits @ shares, y[held], classes)
        pulls = np.einsum("r,ro,rop->p", counts[held], slopes, logits)
        moved = shares - USUAL_LOGIT_SHARES
        return counts[held] @ each + SHARE_PRIOR * moved @ moved, pulls + 2 * SHARE_PRIOR * moved

    shares = minimize(cost, USUAL_LOGIT_SHARES, jac=True, bounds=[(0, MAX_SHARE)] * 3).x
    parts = [part.times(share) for part, share in zip(parts, shares, strict=True)]
    activation, loss = classifier_end(classes)
    folds = _folds(ensemble, parts, functools.partial(probabilities, classes=classes))
    return Fitted(model_of(ensemble, parts, Activation(activation), loss), folds)


def _logistic(ensemble: Ensemble, y: Array, counts: Array, classes: int | None) -> Part:
    z, used = ensemble.job.standardized("linear", "float64")

    def fit(training: Array) -> tuple[Array, Array]:
        rows = training[:LOGISTIC_ROWS]
        return logistic(
            z[rows], y[rows], counts[rows], classes, LOGISTIC_ITERATIONS, LOGISTIC_TOLERANCE
        )

    return _by_fold(ensemble, z, used, fit)


def _by_fold(
    ensemble: Ensemble, z: Array, used: Array, fit: Callable[[Array], tuple[Array, Array]]
) -> Part:
    """Fit a line to each fold's rows of some standardised columns."""
    slopes, intercepts, unseen = [], [], []
    for training, held in zip(*ensemble.folds, strict=True):
        kernel, bias = fit(training)
        slopes.append(ensemble.job.widen(kernel, used))
        intercepts.append(bias)
        unseen.append(z[held] @ kernel + bias)
    return Part(slopes, np.mean(intercepts, 0), unseen)


def _folds(
    ensemble: Ensemble, parts: list[Part], ending: Callable[[Array], Array]
) -> Iterator[HeldOut]:
    return (held_out(ensemble, parts, fold, ending) for fold in range(len(ensemble.folds[1])))
