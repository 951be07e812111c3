"""Randomness keyed by seed, purpose and position, so that resuming needs no generator state."""

from __future__ import annotations

import itertools
import secrets
import zlib
from collections.abc import Iterator

import numpy as np

from dualfit.graph.checks import Array, Shape, index

DISTRIBUTIONS = ("normal", "truncated_normal", "uniform", "dropout")
# Training reads noise from a fixed pool, starting at one of this many places.
POOL_OFFSETS = 2**18

_seeds: Iterator[int] | None = None


def generator(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """Return the stream for one purpose at one position."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), *position, seed])


def set_random_seed(seed: int) -> None:
    """Make repeatable the seeds that later models draw when they are given none.

    Unlike Keras's function, this leaves Python's, NumPy's and the frameworks' generators alone.
    """
    global _seeds
    _seeds = itertools.count(int(generator(index("seed", seed), "models").integers(2**31)))


def is_seeded() -> bool:
    """Whether the seeds that models draw are repeatable."""
    return _seeds is not None


def draw_seed() -> int:
    """Return a seed for a model that was given none."""
    return secrets.randbits(31) if _seeds is None else next(_seeds)


def draw_noise(distribution: str, rate: float, shape: Shape, random: np.random.Generator) -> Array:
    """Draw from one of the DISTRIBUTIONS. Dropout's factors are 0, or 1 / (1 - rate)."""
    if distribution == "uniform":
        return random.random(shape)
    if distribution == "dropout":
        return np.asarray((random.random(shape) >= rate) / (1 - rate))
    values = random.standard_normal(shape)
    while distribution == "truncated_normal" and (far := np.abs(values) > 2).any():
        values[far] = random.standard_normal(np.count_nonzero(far))
    return values


def noise_pool(distribution: str, rate: float, size: int, dtype: str) -> Array:
    """Return the fixed pool from which training steps take `size` numbers each.

    A step's noise is `pool[offset : offset + size]`, row by row. A longer pool begins with the
    shorter one, so a row's noise does not depend on the size of the batch.
    """
    pool = draw_noise(distribution, rate, (POOL_OFFSETS,), random := generator(0, "dropout pool"))
    return np.concatenate([pool, draw_noise(distribution, rate, (size,), random)], dtype=dtype)


def noise_offsets(key: int, epochs: Array, batches: Array) -> Array:
    """Return where each step's noise starts in the pool: a hash of the key and the position."""
    mixed = (epochs.astype(np.uint64) << np.uint64(32)) + batches.astype(np.uint64) + np.uint64(key)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
        mixed *= np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(31)
    offsets: Array = (mixed % np.uint64(POOL_OFFSETS)).astype(np.int32)
    return offsets
