"""From prepared columns and targets to one fitted Sequential."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from dualfit import losses
from dualfit.graph.checks import Array
from dualfit.graph.tensors import Tensor
from dualfit.layers import Dense, Input, Layer, Normalization
from dualfit.models import Sequential
from dualfit.optimizers import Adam
from dualfit.tables import columns, ensemble, rows
from dualfit.tables.ensemble import Weights
from dualfit.tables.linear import cross_entropy, logistic, ridge
from dualfit.tables.rows import Folds

LOGISTIC_ROWS = 10_000  # more would hardly move a line


@dataclass
class Job:
    """What an estimator hands over to be fitted."""

    x: Array
    inputs: list[columns.Input]
    weights: Array
    groups: Array
    hidden: tuple[int, ...]
    epochs: int | None
    learning_rate: float | None
    seed: int
    verbose: Any
    placement: dict[str, Any]  # the backend and the device

    def __post_init__(self) -> None:
        self.even = self.weights / self.weights.mean()
        self.mean, self.deviation = _moments(self.x, self.weights)

    def standardized(self, role: str, dtype: str) -> tuple[Array, Array]:
        """Return the varying inputs of the "linear" or the "hidden" part, and their places."""
        used = np.flatnonzero([getattr(item, role) for item in self.inputs] & (self.deviation > 0))
        used = used if len(used) else np.zeros(1, np.intp)
        z = np.empty((len(self.x), len(used)), dtype)
        for place, column in enumerate(used):
            z[:, place] = (self.x[:, column] - self.mean[column]) / (self.deviation[column] or 1)
        return z, used

    def folds(self, order: Array) -> Folds:
        """Return each member's training rows and held-out rows, spread evenly over `order`."""
        random = np.random.default_rng([self.seed, 0])
        return rows.member_rows(self.groups, order, self.weights, ensemble.MEMBERS, random)

    def networks(
        self, y: Array, folds: Folds, outputs: int, loss: losses.Loss
    ) -> tuple[list[Weights], Array]:
        """Train the members. Return their weights, and their outputs on their held-out rows."""
        random = np.random.default_rng([self.seed, 1])
        z, used = self.standardized("hidden", "float32")
        shape = (max(map(len, folds[0])), len(used), max(self.hidden, default=1))
        regimen = ensemble.Regimen.of(*shape, isinstance(loss, losses.Crossentropy), self.epochs)
        regimen = regimen._replace(rate=self.learning_rate or regimen.rate)
        widths = (len(used), *self.hidden, outputs)
        seeds = random.integers(2**31, size=ensemble.MEMBERS).tolist()
        members = [
            ensemble.new_member(widths, loss, regimen, seed=s, **self.placement) for s in seeds
        ]
        even = None if (self.even == 1).all() else self.even
        ensemble.train_members(members, z, y.astype(np.float32), even, folds, regimen, self.verbose)
        held = [m.predict(z[own], verbose=0) for m, own in zip(members, folds[1], strict=True)]
        weights = [member.get_weights() for member in members]
        for own in weights:
            own[0] = self.widen(own[0], used)
        return weights, np.concatenate(held, dtype=float)

    def widen(self, kernel: Array, used: Array) -> Array:
        """Give a kernel rows of zeros for the inputs that it does not use."""
        wide = np.zeros((len(self.inputs), kernel.shape[1]))
        wide[used] = kernel
        return wide

    def model(
        self, weights: Weights, last: list[Dense], loss: Any, scale: bool = True
    ) -> Sequential:
        """Return the Sequential that applies some weights, to standardised inputs if `scale`."""
        scaling = [Normalization(mean=self.mean, variance=self.deviation**2)] if scale else []
        biases = weights[1 : 2 * len(self.hidden) : 2]
        hidden = [Dense(len(bias), "silu", kernel_initializer="zeros") for bias in biases]
        layers: tuple[Tensor | Layer, ...] = (Input((len(self.inputs),)), *scaling, *hidden, *last)
        model = Sequential(layers, seed=self.seed, dtype="float64", **self.placement)
        model.set_weights(weights)
        model.compile(Adam(self.learning_rate or 0.001), loss)  # for partial_fit
        return model


def _moments(x: Array, weights: Array) -> tuple[Array, Array]:
    """Return each column's mean and deviation. That of a constant column is exactly 0."""
    mean, deviation = np.empty((2, x.shape[1]))
    for place, column in enumerate(x.T):
        moved = column - column[0]
        shift = np.average(moved, weights=weights)
        mean[place] = column[0] + shift
        deviation[place] = np.average(np.square(moved - shift), weights=weights) ** 0.5
    return mean, deviation


def regression(job: Job, y: Array) -> Sequential:
    """Let networks learn what a ridge regression misses, and keep what held-out rows bear out."""
    level, spread = _moments(y, job.weights)
    scaled, outputs = (y - level) / np.where(spread > 0, spread, 1), y.shape[1]

    def fit_ridge(role: str) -> tuple[Array, Array]:
        z, used = job.standardized(role, "float64")
        slopes, unseen = ridge(z, scaled, job.even)
        return job.widen(slopes, used), unseen

    # `base` has long tails compressed, as the networks do; `plain` is the line to fall back on.
    base_slopes, base = fit_ridge("hidden")
    same = all(item.linear and item.hidden for item in job.inputs)
    plain_slopes, plain = (base_slopes, base) if same else fit_ridge("linear")
    size = _moments(scaled - base, job.weights)[1] + 1e-12
    folds = job.folds(y[:, 0])
    members, curves = job.networks(
        (scaled - base) / size, folds, outputs, losses.MeanSquaredError()
    )
    held = np.concatenate(folds[1])
    gain, missed = base[held] + size * curves - plain[held], (scaled - plain)[held]
    share = np.clip(job.even[held] @ (gain * missed) / (job.even[held] @ gain**2 + 1e-300), 0, 1)
    line = [share * base_slopes + (1 - share) * plain_slopes, np.zeros(outputs)]
    weights = ensemble.merge(members, share * size, line)
    # The targets' units are a frozen layer of their own, so that partial_fit's steps stay in scale.
    last = [Dense(outputs), Dense(outputs, trainable=False, name="units")]
    return job.model([*weights, np.diag(spread), level], last, "mse")


def classification(job: Job, y: Array, classes: int | None) -> Sequential:
    """Blend the networks' logits with a logistic regression's, as held-out rows favour.

    `y` is a column of class numbers; or, with no `classes`, a 0 or a 1 for each of some labels.
    """
    kind = losses.SparseCategoricalCrossentropy if classes else losses.BinaryCrossentropy
    outputs, folds = classes or y.shape[1], job.folds(y[:, 0])
    members, curves = job.networks(y, folds, outputs, kind(from_logits=True))
    z, used = job.standardized("linear", "float64")
    lines = [
        logistic(z[own], y[own], job.even[own], classes)
        for own in (t[:LOGISTIC_ROWS] for t in folds[0])
    ]
    straight = np.concatenate([z[own] @ w + b for (w, b), own in zip(lines, folds[1], strict=True)])
    held = np.concatenate(folds[1])

    usual = np.array([0.6, 0.5])

    def cost(shares: Array) -> float:
        each = cross_entropy(shares[0] * curves + shares[1] * straight, y[held], classes)[0]
        # A few held-out rows should not move the shares far from an even blend.
        return float(job.even[held] @ each + 20 * np.square(shares - usual).sum())

    shares = minimize(cost, usual, bounds=[(0, 3)] * 2).x
    slopes, intercept = (shares[1] * np.mean(part, 0) for part in zip(*lines, strict=True))
    weights = ensemble.merge(members, shares[0], [job.widen(slopes, used), intercept])
    return job.model(weights, [Dense(outputs, "softmax" if classes else "sigmoid")], kind())
