"""Training a few small networks as a stack, and merging them with a linear part into one model."""

import itertools
import math
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from dualfit.callbacks import EarlyStopping
from dualfit.errors import DivergenceError
from dualfit.graph.checks import Array
from dualfit.layers import Dense, Dropout, Input
from dualfit.losses import Loss
from dualfit.models import Sequential
from dualfit.optimizers import AdamW
from dualfit.optimizers.schedules import CosineDecay
from dualfit.tables.rows import Folds
from dualfit.training.many import fit_many

MEMBERS = 4

Weights = list[Array]  # kernel, bias, kernel, bias and so on


class Regimen(NamedTuple):
    """How the members train. One rule serves every table, by its size."""

    batch: int
    rows: int  # in an epoch; a small table is repeated, so that validation takes little of the time
    epochs: int
    rate: float  # at its peak
    dropout: float  # of the inputs

    @classmethod
    def of(cls, rows: int, inputs: int, widest: int, classifies: bool, epochs: int | None) -> Self:
        """Choose for a table. Given `epochs`, each is one pass over the rows."""
        batch = int(np.clip(2 ** round(math.log2(2.1 * rows**0.5)), 16, 1024))
        steps = 1200 * (rows / 800) ** (0.5 if rows < 800 else 0.25)
        repeats = 1 if epochs else max(1, round(45 * batch / rows))
        epochs = epochs or max(6, round(steps * batch / (rows * repeats)))
        # Wider layers sum more inputs, so each weight should move less.
        rate = (0.007 if classifies else 0.02) * min(1, 64 / max(inputs, widest)) ** 0.5
        # With many inputs for its rows, a classifier soon grows sure of what is only noise.
        dropout = round(0.15 * min(1, inputs / rows**0.5), 2) if classifies else 0.0
        return cls(batch, rows * repeats, epochs, rate, dropout)


def train_members(
    members: list[Sequential],
    z: Array,
    y: Array,
    weights: Array | None,
    folds: Folds,
    regimen: Regimen,
    verbose: Any,
) -> None:
    """Train each member on its fold, and leave it at the epoch that did best on the rest."""
    stopping = EarlyStopping(
        patience=max(3, round(0.4 * regimen.epochs)), restore_best_weights=True
    )
    histories = fit_many(
        members,
        z,
        y,
        rows=[np.resize(rows, regimen.rows) for rows in folds[0]],  # equal, so that they stack
        validation_rows=folds[1],
        callbacks=[stopping],
        sample_weight=weights,
        batch_size=regimen.batch,
        epochs=regimen.epochs,
        verbose=verbose,
    )
    for history in histories:
        if history.error:
            raise DivergenceError("Training diverged. Lower learning_rate, or leave it at None.")


def new_member(
    widths: tuple[int, ...], loss: Loss, regimen: Regimen, **settings: Any
) -> Sequential:
    """Return a network of some widths, from its inputs to its outputs, with a one-cycle rate."""
    hidden = [Dense(units, "silu") for units in widths[1:-1]]
    last = Dense(widths[-1], kernel_initializer="zeros")
    member = Sequential([Input(widths[:1]), Dropout(regimen.dropout), *hidden, last], **settings)
    steps, peak = regimen.epochs * -(-regimen.rows // regimen.batch), regimen.rate
    rate = CosineDecay(peak / 20, steps, warmup_target=peak, warmup_steps=steps // 10)
    member.compile(AdamW(rate, 0.01, beta_2=0.99), loss)
    return member


def merge(members: list[Weights], share: float | Array, linear: Weights) -> Weights:
    """Return one network that gives `share` times the members' mean, plus a linear part.

    Hidden layers stand side by side, as blocks on a diagonal. The linear part passes through them
    exactly, as two units for each output: silu(t) - silu(-t) = t.
    """
    kernels, biases = (list(zip(*(w[start::2] for w in members), strict=True)) for start in (0, 1))
    slopes, intercept = linear
    out_bias = share * np.mean(biases[-1], 0, float) + intercept
    if len(kernels) == 1:
        return [share * np.mean(kernels[0], 0, float) + slopes, out_bias]
    both = np.hstack([np.eye(len(intercept)), -np.eye(len(intercept))])
    merged = [
        np.hstack([*kernels[0], slopes @ both]),
        *(block_diag(*layer, both.T @ both) for layer in kernels[1:-1]),
    ]
    padded = [np.concatenate([*layer, np.zeros(both.shape[1])]) for layer in biases[:-1]]
    out_kernel = np.vstack([share * np.vstack(kernels[-1], dtype=float) / len(members), both.T])
    return [*itertools.chain(*zip(merged, padded, strict=True)), out_kernel, out_bias]
