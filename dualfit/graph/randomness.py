"""Randomness keyed by seed, purpose and position, so that resuming needs no generator state."""

from __future__ import annotations

import itertools
import secrets
import zlib
from collections.abc import Iterator

import numpy as np

from dualfit.graph.checks import Array, index

# Dropout reads each mask from one fixed pool of uniforms, starting at one of this many places.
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


def draw_seed() -> int:
    """Return a seed for a model that was given none."""
    return secrets.randbits(31) if _seeds is None else next(_seeds)


def dropout_pool(rate: float, mask_size: int, dtype: str) -> Array:
    """Return the pool of dropout factors, each 0 or 1 / (1 - rate).

    The mask for a batch is `pool[offset : offset + rows * units]`, row by row. A longer pool
    begins with the shorter one, so a row's mask does not depend on the size of the batch.
    """
    uniforms = generator(0, "dropout pool").random(POOL_OFFSETS + mask_size)
    return ((uniforms >= rate) / (1 - rate)).astype(dtype)


def dropout_offsets(key: int, epochs: Array, batches: Array) -> Array:
    """Return where each step's mask starts in the pool: a hash of the key and the position."""
    mixed = (epochs.astype(np.uint64) << np.uint64(32)) + batches.astype(np.uint64) + np.uint64(key)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
        mixed *= np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(31)
    offsets: Array = (mixed % np.uint64(POOL_OFFSETS)).astype(np.int32)
    return offsets
