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
from dualfit.losses.probabilistic import Crossentropy
from dualfit.models import Sequential
from dualfit.optimizers import AdamW
from dualfit.optimizers.schedules import CosineDecay
from dualfit.tables.fitting.job import Job, Weights
from dualfit.tables.fitting.rows import Folds
from dualfit.training.many import fit_many

MEMBERS = 4
BATCH_PER_ROOT = 2.1  # a batch is about this times the root of the rows
MIN_BATCH, MAX_BATCH = 16, 1024
USUAL_ROWS, USUAL_STEPS = 800, 1200  # a smaller table needs fewer steps, a larger hardly more
LEAST_BATCHES = 45  # in an epoch, so that validation takes little of the time
LEAST_EPOCHS, LEAST_PATIENCE = 6, 3
PATIENCE = 0.4  # as a share of the epochs
REGRESSION_RATE, CLASSIFICATION_RATE = 0.02, 0.007  # at their peak
USUAL_WIDTH = 64  # wider layers sum more inputs, so each weight should move less
MAX_DROPOUT = 0.15
WEIGHT_DECAY, BETA_2 = 0.01, 0.99
WARMUP, START_RATE = 0.1, 0.05  # as shares of the steps, and of the peak rate


class Hyperparameters(NamedTuple):
    """How the members train. One rule serves every table, by its size."""

    batch: int
    rows: int  # in an epoch; a small table is repeated
    epochs: int
    rate: float  # at its peak
    dropout: float  # of the inputs

    @classmethod
    def of(cls, rows: int, inputs: int, widest: int, classifies: bool, epochs: int | None) -> Self:
        """Choose for a table. Given `epochs`, each is one pass over the rows."""
        batch = 2 ** round(math.log2(BATCH_PER_ROOT * rows**0.5))
        batch = int(np.clip(batch, MIN_BATCH, MAX_BATCH))
        steps = USUAL_STEPS * (rows / USUAL_ROWS) ** (0.5 if rows < USUAL_ROWS else 0.25)
        repeats = 1 if epochs else max(1, round(LEAST_BATCHES * batch / rows))
        epochs = epochs or max(LEAST_EPOCHS, round(steps * batch / (rows * repeats)))
        rate = CLASSIFICATION_RATE if classifies else REGRESSION_RATE
        rate *= min(1, USUAL_WIDTH / max(inputs, widest)) ** 0.5
        # With many inputs for its rows, a classifier soon grows sure of what is only noise.
        dropout = round(MAX_DROPOUT * min(1, inputs / rows**0.5), 2) if classifies else 0.0
        return cls(batch, rows * repeats, epochs, rate, dropout)


def train(
    job: Job, y: Array, folds: Folds, outputs: int, loss: Loss
) -> tuple[list[Weights], Array]:
    """Train each member on its fold, and leave it at the epoch that did best on the rest.

    Return the members' weights, and their outputs on their held-out rows.
    """
    settings = job.settings
    z, used = job.standardized("hidden", "float32")
    shape = (max(map(len, folds[0])), len(used), max(settings.hidden))
    chosen = Hyperparameters.of(*shape, isinstance(loss, Crossentropy), settings.epochs)
    chosen = chosen._replace(rate=settings.learning_rate or chosen.rate)
    widths = (len(used), *settings.hidden, outputs)
    seeds = job.random("members").integers(2**31, size=MEMBERS).tolist()
    members = [_member(widths, loss, chosen, seed=seed, **settings.placement) for seed in seeds]
    patience = max(LEAST_PATIENCE, round(PATIENCE * chosen.epochs))
    weights = job.weights.astype(np.float32)
    histories = fit_many(
        members,
        z,
        y.astype(np.float32),
        rows=[np.resize(rows, chosen.rows) for rows in folds[0]],  # equal, so that they stack
        validation_rows=folds[1],
        callbacks=[EarlyStopping(patience=patience, restore_best_weights=True)],
        sample_weight=None if (weights == 1).all() else weights,
        batch_size=chosen.batch,
        epochs=chosen.epochs,
        verbose=settings.verbose,
    )
    if any(history.error for history in histories):
        raise DivergenceError("Training diverged. Lower learning_rate, or leave it at None.")
    held = [m.predict(z[own], verbose=0) for m, own in zip(members, folds[1], strict=True)]
    found = [member.get_weights() for member in members]
    return [[job.widen(own[0], used), *own[1:]] for own in found], np.concatenate(held, dtype=float)


def _member(
    widths: tuple[int, ...], loss: Loss, chosen: Hyperparameters, **settings: Any
) -> Sequential:
    """Return a network of some widths, from its inputs to its outputs, with a one-cycle rate."""
    hidden = [Dense(units, "silu") for units in widths[1:-1]]
    last = Dense(widths[-1], kernel_initializer="zeros")
    member = Sequential([Input(widths[:1]), Dropout(chosen.dropout), *hidden, last], **settings)
    steps, peak = chosen.epochs * -(-chosen.rows // chosen.batch), chosen.rate
    rate = CosineDecay(
        START_RATE * peak, steps, warmup_target=peak, warmup_steps=int(WARMUP * steps)
    )
    member.compile(AdamW(rate, WEIGHT_DECAY, beta_2=BETA_2), loss)
    return member


def merge(members: list[Weights], share: float | Array, linear: Weights) -> Weights:
    """Return one network that gives `share` times the members' mean, plus a linear part.

    Hidden layers stand side by side, as blocks on a diagonal. The linear part passes through them
    exactly, as two units for each output: silu(t) - silu(-t) = t.
    """
    kernels, biases = (list(zip(*(w[start::2] for w in members), strict=True)) for start in (0, 1))
    slopes, intercept = linear
    out_bias = share * np.mean(biases[-1], 0, float) + intercept
    both = np.hstack([np.eye(len(intercept)), -np.eye(len(intercept))])
    merged = [
        np.hstack([*kernels[0], slopes @ both]),
        *(block_diag(*layer, both.T @ both) for layer in kernels[1:-1]),
    ]
    padded = [np.concatenate([*layer, np.zeros(both.shape[1])]) for layer in biases[:-1]]
    out_kernel = np.vstack([share * np.vstack(kernels[-1], dtype=float) / len(members), both.T])
    return [*itertools.chain(*zip(merged, padded, strict=True)), out_kernel, out_bias]
