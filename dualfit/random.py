"""Random tensors, as in `keras.random`.

In a model, each call draws afresh at every step and every prediction. The core makes the numbers,
so both backends get the same ones. They follow from the model's seed, or from a `seed` given here.
"""

from typing import Any

from dualfit import ops
from dualfit.graph import checks, unsupported
from dualfit.graph.operations import Op, lengths_of
from dualfit.graph.randomness import DISTRIBUTIONS, draw_noise, draw_seed, generator
from dualfit.graph.shapes import Dims
from dualfit.graph.tensors import Value
from dualfit.ops.shaping import as_shape

__all__ = ["SeedGenerator", "dropout", "normal", "randint", "truncated_normal", "uniform"]
__getattr__ = unsupported.explain(__name__)


class SeedGenerator:
    """A seed that gives new numbers at each use on arrays, where a plain one gives the same."""

    @checks.strict
    def __init__(self, seed: int | None = None) -> None:
        self.seed = None if seed is None else checks.index("seed", seed)
        self.uses = 0


Seed = SeedGenerator | int | None


def _rule(*, shape: tuple[Any, ...], distribution: str, rate: float, seed: int | None) -> Dims:
    if distribution not in DISTRIBUTIONS:
        raise checks.refuse("distribution", f"one of {DISTRIBUTIONS}", distribution)
    checks.fraction("rate", rate)
    checks.index("seed", seed or 0)
    return lengths_of(shape)


def _draw(shape: tuple[int, ...], distribution: str, rate: float, seed: int | None) -> Any:
    random = generator(draw_seed() if seed is None else seed, "noise")
    return draw_noise(distribution, rate, shape, random)


_noise = Op("noise", _draw, _rule, result="float", always_traced=True)


def _standard(distribution: str, shape: Any, dtype: Any, seed: Seed, rate: float = 0.0) -> Value:
    shape = as_shape(shape)
    if isinstance(seed, SeedGenerator):
        owner, seed = seed, seed.seed
        if seed is not None and not _noise.is_symbolic((), {"shape": shape}):
            owner.uses += 1
            seed = int(generator(seed, "uses", owner.uses).integers(2**62))
    seed = None if seed is None else checks.index("seed", seed)
    noise = _noise(shape=shape, distribution=distribution, rate=rate, seed=seed)
    return ops.cast(noise, dtype or "float32")


def _stretched(noise: Value, start: Value, scale: Value) -> Value:
    """Return `start + scale * noise`, leaving out what would change nothing."""
    if not (isinstance(scale, int | float) and scale == 1):
        noise = ops.multiply(noise, scale)
    return noise if isinstance(start, int | float) and start == 0 else ops.add(noise, start)


@checks.strict
def normal(
    shape: Any, mean: Value = 0.0, stddev: Value = 1.0, dtype: Any = None, seed: Seed = None
) -> Value:
    """Draw from a normal distribution."""
    return _stretched(_standard("normal", shape, dtype, seed), mean, stddev)


@checks.strict
def truncated_normal(
    shape: Any, mean: Value = 0.0, stddev: Value = 1.0, dtype: Any = None, seed: Seed = None
) -> Value:
    """Draw from a normal distribution, but never beyond two deviations."""
    return _stretched(_standard("truncated_normal", shape, dtype, seed), mean, stddev)


@checks.strict
def uniform(
    shape: Any, minval: Value = 0.0, maxval: Value = 1.0, dtype: Any = None, seed: Seed = None
) -> Value:
    """Draw evenly from `minval` up to `maxval`."""
    return _stretched(_standard("uniform", shape, dtype, seed), minval, maxval - minval)


@checks.strict
def randint(shape: Any, minval: int, maxval: int, dtype: Any = "int32", seed: Seed = None) -> Value:
    """Draw whole numbers from `minval` up to, but not including, `maxval`."""
    count = checks.whole(1, 2**24)("maxval - minval", maxval - minval)
    drawn = ops.cast(uniform(shape, 0.0, count, seed=seed), "int32")
    return ops.cast(ops.minimum(drawn, count - 1) + minval, dtype)


def dropout_factors(shape: Any, rate: float, dtype: Any, seed: Seed) -> Value:
    """Draw what dropout multiplies by: 0 for a share `rate`, and 1 / (1 - rate) for the rest."""
    return _standard("dropout", shape, dtype, seed, rate)


@checks.strict
def dropout(inputs: Value, rate: float, noise_shape: Any = None, seed: Seed = None) -> Value:
    """Zero a share `rate` of some values, and scale the rest by 1 / (1 - rate)."""
    rate, shape = checks.fraction("rate", rate), ops.shape(inputs)
    if noise_shape is not None:  # None in it stands for the inputs' own length
        lengths = zip(noise_shape, shape[len(shape) - len(noise_shape) :], strict=True)
        shape = tuple(own if given is None else given for given, own in lengths)
    return ops.multiply(inputs, dropout_factors(shape, rate, None, seed)) if rate else inputs
