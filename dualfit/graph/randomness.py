"""Randomness keyed by seed, purpose and position, so that resuming needs no generator state."""

from __future__ import annotations

import itertools
import random
import secrets
import sys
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
    """Make a program repeatable: the seeds that later models draw when they are given none.

    As in Keras, it also seeds Python, NumPy and any framework that is loaded, and so the shuffling
    of a DataLoader or a tf.data.Dataset.
    """
    global _seeds
    seed = index("seed", seed)
    _seeds = itertools.count(int(generator(seed, "models").integers(2**31)))
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.random.set_seed(seed)


def is_seeded() -> bool:
    """Whether the seeds that models draw are repeatable."""
    return _seeds is not None


def draw_seed() -> int:
    """Return a seed for a model that was given none."""
    return secrets.randbits(31) if _seeds is None else next(_seeds)


def draw_noise(distribution: str, rate: float, shape: Shape, stream: np.random.Generator) -> Array:
    """Draw from one of the DISTRIBUTIONS. Dropout's factors are 0, or 1 / (1 - rate)."""
    if distribution == "uniform":
        return stream.random(shape)
    if distribution == "dropout":
        return np.asarray((stream.random(shape) >= rate) / (1 - rate))
    values = stream.standard_normal(shape)
    while distribution == "truncated_normal" and (far := np.abs(values) > 2).any():
        values[far] = stream.standard_normal(np.count_nonzero(far))
    return values


def noise_pool(distribution: str, rate: float, size: int, dtype: str) -> Array:
    """Return the fixed pool from which training steps take `size` numbers each.

    A step's noise is `pool[offset : offset + size]`, row by row. A longer pool begins with the
    shorter one, so a row's noise does not depend on the size of the batch.
    """
    pool = draw_noise(distribution, rate, (POOL_OFFSETS,), stream := generator(0, "dropout pool"))
    return np.concatenate([pool, draw_noise(distribution, rate, (size,), stream)], dtype=dtype)


def noise_offsets(key: int, epochs: Array, batches: Array) -> Array:
    """Return where each step's noise starts in the pool: a hash of the key and the position."""
    mixed = (epochs.astype(np.uint64) << np.uint64(32)) + batches.astype(np.uint64) + np.uint64(key)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
        mixed *= np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(31)
    offsets: Array = (mixed % np.uint64(POOL_OFFSETS)).astype(np.int32)
    return offsets
