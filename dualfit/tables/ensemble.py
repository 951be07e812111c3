"""Training a few small networks as a stack, and merging them with a linear part into one model."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from dualfit.callbacks import EarlyStopping
from dualfit.errors import DivergenceError
from dualfit.many import fit_many
from dualfit.model import Sequential
from dualfit.spec.checks import Array
from dualfit.spec.layers import Dense, Input
from dualfit.spec.losses import Loss
from dualfit.spec.optimizers import AdamW
from dualfit.spec.schedules import CosineDecay

MEMBERS = 4
T = dict(rate=0.02, decay=0.05, steps=1500, batch=64, patience=0.4, beta2=0.99, check=30, power=0.5)

Weights = list[Array]  # kernel, bias, kernel, bias and so on


class Budget(NamedTuple):
    """How long and how fast to train. One rule for every table, by its number of rows."""

    batch: int
    rows: int  # in an epoch, repeating the table's if they are few
    epochs: int
    rate: float

    @classmethod
    def of(cls, rows: int, epochs: int | None) -> "Budget":
        batch = int(np.clip(2 ** round(math.log2(rows**0.5 * T["batch"] / 30)), 16, 1024))
        steps = T["steps"] * (rows / 800) ** (T["power"] if rows < 800 else 0.25)
        repeats = max(1, round(T["check"] * batch / rows)) if epochs is None else 1
        epochs = epochs or max(6, round(steps * batch / (rows * repeats)))
        return cls(batch, rows * repeats, epochs, T["rate"])


def train_members(
    z: Array,
    y: Array,
    weights: Array | None,
    folds: tuple[list[Array], list[Array]],
    widths: tuple[int, ...],
    loss: Loss,
    budget: Budget,
    seeds: list[int],
    verbose: Any,
    **settings: Any,
) -> list[Sequential]:
    """Train a network on each fold, and leave each at the epoch that did best on its own."""
    steps = budget.epochs * -(-budget.rows // budget.batch)
    warmup = max(1, steps // 10)
    # Wider layers sum more inputs, so each weight should move less.
    peak = budget.rate * min(1, 64 / max((z.shape[1], *widths[:-1]))) ** 0.5
    rate = CosineDecay(peak / 20, steps, warmup_target=peak, warmup_steps=warmup)
    members = []
    for seed in seeds:
        layers = [Dense(units, "silu") for units in widths[:-1]]
        last = Dense(widths[-1], kernel_initializer="zeros")
        members.append(Sequential([Input(z.shape[1:]), *layers, last], seed=seed, **settings))
        members[-1].compile(AdamW(rate, T["decay"], beta_2=T["beta2"]), loss)
    patience = max(3, round(budget.epochs * T["patience"]))
    histories = fit_many(
        members,
        z,
        y,
        rows=[np.resize(rows, budget.rows) for rows in folds[0]],  # equal, so that they stack
        validation_rows=folds[1],
        callbacks=[EarlyStopping(patience=patience, restore_best_weights=True)],
        sample_weight=weights,
        batch_size=budget.batch,
        epochs=budget.epochs,
        verbose=verbose,
    )
    for history in histories:
        if history.error:
            raise DivergenceError(f"Lower learning_rate, or leave it at its default. {history.error}")
    return members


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
