"""The parts of a blend, and their sum: as one graph, and as each fold predicts unseen rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from dualfit import ops
from dualfit.graph.checks import Array
from dualfit.graph.tensors import Value
from dualfit.layers import Dense, Input, Layer
from dualfit.models import Model, Sequential
from dualfit.tables.fitting.ensemble import Ensemble
from dualfit.tables.fitting.held_out import SHUFFLED_ROWS, HeldOut
from dualfit.tables.fitting.job import Weights


class Exponential(NamedTuple):
    """The way back from the logarithms of targets."""

    factor: Array
    ceiling: Array  # of the logarithms

    def __call__(self, logarithms: Value) -> Value:
        return ops.exp(ops.minimum(logarithms, self.ceiling)) * self.factor


class Part(NamedTuple):
    """A line plus the mean of some networks, if any; and then a link, if any.

    Each list is by fold.
    """

    slopes: list[Array]  # of the standardised columns
    intercept: Array
    unseen: list[Array]  # the line's predictions for the held-out rows, made without them
    networks: Sequence[Weights] = ()
    link: Exponential | None = None

    def times(self, share: Array) -> "Part":
        """Return it with each output multiplied."""
        if self.link:
            return self._replace(link=self.link._replace(factor=self.link.factor * share))
        return Part(
            [slopes * share for slopes in self.slopes],
            self.intercept * share,
            [values * share for values in self.unseen],
            [scaled(weights, share) for weights in self.networks],
        )

    def first_sums(self, fold: int, z: Array) -> Array:
        """Return a fold's line, and beside it the sums in its network's first layer."""
        if not self.networks:
            return self.unseen[fold]
        kernel, bias, *_ = self.networks[fold]
        return np.hstack([self.unseen[fold], z @ kernel + bias])

    def finish(self, fold: int, sums: Array) -> Array:
        """Return a fold's outputs, from its `first_sums`."""
        line, hidden = np.hsplit(sums, [len(self.intercept)])
        if self.networks:
            weights, hidden = self.networks[fold], hidden.astype(np.float32)
            for kernel, bias in zip(weights[2::2], weights[3::2], strict=True):
                hidden = hidden * expit(hidden) @ kernel.astype(np.float32) + bias.astype(
                    np.float32
                )
            line = line + hidden
        return np.asarray(self.link(line)) if self.link else line


def scaled(network: Weights, factor: Array | float) -> Weights:
    """Return a network whose outputs are multiplied."""
    return [*network[:-2], network[-2] * factor, network[-1] * factor]


def held_outputs(ensemble: Ensemble, part: Part) -> Array:
    """Return a part's outputs for the rows that each fold holds out, one fold after another."""
    found = []
    for fold, rows in enumerate(ensemble.folds[1]):
        found.append(part.finish(fold, part.first_sums(fold, ensemble.z[rows, : ensemble.inputs])))
    return np.concatenate(found)


def held_out(
    ensemble: Ensemble, parts: Sequence[Part], fold: int, ending: Callable[[Array], Array]
) -> HeldOut:
    """Return how a fold predicts its held-out rows: by `ending`, from the sum of the parts."""
    job, rows = ensemble.job, ensemble.folds[1][fold]
    z, shuffled = ensemble.z[rows, : ensemble.inputs], slice(SHUFFLED_ROWS)
    sums = [part.first_sums(fold, z) for part in parts]
    edges = np.cumsum([own.shape[1] for own in sums])[:-1]

    def finish(values: Array) -> Array:
        pairs = zip(parts, np.hsplit(values, edges), strict=True)
        return ending(np.sum([part.finish(fold, own) for part, own in pairs], 0))

    kernels = []
    for part in parts:
        slopes = part.slopes[fold]
        first = part.networks[fold][0] if part.networks else np.empty((ensemble.inputs, 0))
        kernels.append(block_diag(slopes, first))
    return HeldOut(
        rows,
        np.hstack(sums),
        finish,
        inputs=np.hstack([job.scaled(job.x[rows[shuffled]]), z[shuffled]]),
        owners=np.concatenate([job.owners, job.owners[ensemble.encoding.sources]]),
        kernel=np.hstack(kernels),
    )


def model_of(ensemble: Ensemble, parts: Sequence[Part], last: Layer, loss: Any) -> Sequential:
    """Return the model that standardises the prepared columns, and gives `last` the parts' sum."""
    weights: dict[Dense, Weights] = {}

    def dense(x: Value, kernel: Array, bias: Array, activation: str | None = None) -> Value:
        layer = Dense(len(bias), activation, kernel_initializer="zeros")
        weights[layer] = [kernel, bias]
        return layer(x)

    def total(own: Sequence[Part]) -> Value:
        slopes = np.sum([np.mean(part.slopes, 0) for part in own], 0)
        result = dense(x, slopes, np.sum([part.intercept for part in own], 0))
        for part in own:
            for network in part.networks:
                *hidden, kernel, bias = scaled(network, 1 / len(part.networks))
                values = z
                for pair in zip(hidden[::2], hidden[1::2], strict=True):
                    values = dense(values, *pair, "silu")
                result = result + dense(values, kernel, bias)
        return result

    x = Input((len(ensemble.job.inputs),))
    z = ensemble.encoding(x)
    result = total([part for part in parts if not part.link])
    for part in parts:
        if part.link:
            result = result + part.link(total([part]))
    model = ensemble.job.model([Model(x, result, name="blend", dtype="float64"), last], loss)
    for layer, own in weights.items():
        layer.set_weights(own)
    return model
