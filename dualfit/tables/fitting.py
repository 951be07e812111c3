"""From prepared columns and targets to one fitted Sequential."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_expit, log_softmax

from dualfit.model import Sequential
from dualfit.spec import losses
from dualfit.spec.checks import Array
from dualfit.spec.layers import Dense, Input
from dualfit.spec.normalization import Normalization
from dualfit.spec.optimizers import Adam
from dualfit.tables import columns, ensemble, rows
from dualfit.tables.ensemble import Weights
from dualfit.tables.linear import LeastSquares, ridge

MODE = "blend"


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
        """Return the varying inputs that the "linear" or the "hidden" part uses, and which they are."""
        used = np.flatnonzero([getattr(item, role) for item in self.inputs] & (self.deviation > 0))
        used = used if len(used) else np.zeros(1, np.intp)
        z = np.empty((len(self.x), len(used)), dtype)
        for place, column in enumerate(used):
            z[:, place] = (self.x[:, column] - self.mean[column]) / (self.deviation[column] or 1)
        return z, used

    def networks(self, y: Array, order: Array, outputs: int, loss: losses.Loss) -> tuple[list[Weights], Array, Array]:
        """Train the members. Return their weights, the rows they were not trained on, and their outputs there."""
        random = np.random.default_rng(self.seed)
        z, used = self.standardized("hidden", "float32")
        folds = rows.member_rows(self.groups, order, self.weights, ensemble.MEMBERS, random)
        budget = ensemble.Budget.of(max(map(len, folds[0])), self.epochs)
        members = ensemble.train_members(
            z,
            y.astype(np.float32),
            None if (self.even == 1).all() else self.even,
            folds,
            (*self.hidden, outputs),
            loss,
            budget._replace(rate=self.learning_rate or budget.rate),
            random.integers(2**31, size=ensemble.MEMBERS).tolist(),
            self.verbose,
            **self.placement,
        )
        held = [m.predict(z[own], verbose=0) for m, own in zip(members, folds[1], strict=True)]
        weights = [member.get_weights() for member in members]
        for own in weights:
            own[0] = self.widen(own[0], used)
        return weights, np.concatenate(folds[1]), np.concatenate(held, dtype=float)

    def widen(self, kernel: Array, used: Array) -> Array:
        """Give a kernel rows of zeros for the inputs that it does not use."""
        wide = np.zeros((len(self.inputs), kernel.shape[1]))
        wide[used] = kernel
        return wide

    def model(self, weights: Weights, last: Dense, loss: str, learning_rate: float = 1e-3) -> Sequential:
        """Return the Sequential that standardises the inputs and applies some weights."""
        scaling = Normalization(mean=self.mean, variance=self.deviation**2)
        hidden = [Dense(len(bias), "silu", kernel_initializer="zeros") for bias in weights[1 : 2 * len(self.hidden) : 2]]
        layers = [Input((len(self.inputs),)), scaling, *hidden, *last]
        model = Sequential(layers, seed=self.seed, dtype="float64", **self.placement)
        model.set_weights(weights)
        model.compile(Adam(self.learning_rate or learning_rate), loss)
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
    """Blend the networks with a ridge regression, in the proportion that held-out rows favour."""
    level, spread = _moments(y, job.weights)
    scaled = (y - level) / np.where(spread > 0, spread, 1)
    z, used = job.standardized("linear", "float64")
    slopes, linear = ridge(z, scaled, job.even)
    fitted = z @ slopes
    del z
    outputs = y.shape[1]
    if MODE == "blend":
        members, held, curved = job.networks(scaled, y[:, 0], outputs, losses.MeanSquaredError())
        extra, missed = curved - linear[held], scaled[held] - linear[held]
    else:
        res = linear if MODE == "loo" else fitted
        size = (scaled - res).std(0) + 1e-9
        members, held, curved = job.networks((scaled - res) / size, y[:, 0], outputs, losses.MeanSquaredError())
        extra, missed = curved * size, scaled[held] - linear[held]
    share = np.clip(job.even[held] @ (extra * missed) / (job.even[held] @ extra**2 + 1e-300), 0, 1)
    keep = 1 - share if MODE == "blend" else 1
    share = share if MODE == "blend" else share * size
    weights = ensemble.merge(members, share, [job.widen(slopes * keep, used), np.zeros(outputs)])
    # The targets' units are a frozen layer of their own, so that partial_fit's steps stay in scale.
    last = [Dense(outputs), Dense(outputs, trainable=False, name="units")]
    return job.model([*weights, np.diag(spread), level], last, "mse")


def classification(job: Job, y: Array, classes: int | None) -> Sequential:
    """Average the networks' logits. `y` holds class numbers, or with no `classes`, 0s and 1s."""
    kind = losses.SparseCategoricalCrossentropy if classes else losses.BinaryCrossentropy
    outputs = classes or y.shape[1]
    members, held, logits = job.networks(y, y[:, 0], outputs, kind(from_logits=True))
    nothing = [np.zeros((len(job.inputs), outputs)), np.zeros(outputs)]
    last = [Dense(outputs, "softmax" if classes else "sigmoid")]
    return job.model(ensemble.merge(members, 1.0, nothing), last, kind())
