"""How start weights are drawn. The core draws them, so every backend starts alike."""

import functools
import math
from typing import Annotated, Any, ClassVar

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import unsupported
from dualfit.graph.checks import Array, Constants, Index, Positive, Real, Shape, one_of
from dualfit.graph.description import Description, resolve
from dualfit.graph.randomness import draw_noise
from dualfit.graph.tensors import EagerTensor, Value
from dualfit.graph.variables import Variable

type Random = "np.random.Generator"  # quoted: numpy.random loads on first use

# The deviation of a standard normal that is cut at two deviations.
_CUT_DEVIATION = 0.87962566103423978


class Initializer(Description, abstract=True):
    """A rule for start weights. One with a `seed` of its own ignores the model's."""

    def draw(self, shape: Shape, random: Random) -> Array:
        """Return float64 values of a shape."""
        raise NotImplementedError

    def plain(self, shape: Shape) -> "Initializer":
        """Return the rule for one shape, as one that does not count inputs or units."""
        return self

    def __call__(self, shape: Any, dtype: Any = None) -> Value:
        """Return values of a shape."""
        values = Variable(self, shape).start_values()
        return values.astype(dtype or "float32").view(EagerTensor)


class Zeros(Initializer):
    """All 0."""

    def draw(self, shape: Shape, random: Random) -> Array:
        return np.zeros(shape)


class Ones(Initializer):
    """All 1."""

    def draw(self, shape: Shape, random: Random) -> Array:
        return np.ones(shape)


class Constant(Initializer):
    """One number everywhere, or an array that broadcasts to the weight's shape."""

    value: Constants = 0.0

    def draw(self, shape: Shape, random: Random) -> Array:
        try:
            return np.broadcast_to(self.value, shape).copy()
        except ValueError:
            raise SettingError(
                f"Constant's value has shape {np.shape(self.value)}, but the weight has shape "
                f"{shape}; give one number, or an array of that shape."
            ) from None


class RandomUniform(Initializer):
    """Uniform between `minval` and `maxval`."""

    minval: Real = -0.05
    maxval: Real = 0.05
    seed: Index | None = None

    def draw(self, shape: Shape, random: Random) -> Array:
        return self.minval + (self.maxval - self.minval) * random.random(shape)


class RandomNormal(Initializer):
    """Normal."""

    mean: Real = 0.0
    stddev: Positive = 0.05
    seed: Index | None = None

    def draw(self, shape: Shape, random: Random) -> Array:
        return random.normal(self.mean, self.stddev, shape)


class TruncatedNormal(RandomNormal):
    """Normal, with values beyond two deviations drawn again."""

    def draw(self, shape: Shape, random: Random) -> Array:
        return self.mean + self.stddev * draw_noise("truncated_normal", 0, shape, random)


class VarianceScaling(Initializer):
    """Variance `scale / n`, where n counts the inputs, the units, or their mean."""

    scale: Positive = 1.0
    mode: Annotated[str, one_of("fan_in", "fan_out", "fan_avg")] = "fan_in"
    distribution: Annotated[
        str, one_of("truncated_normal", "untruncated_normal", "normal", "uniform")
    ] = "truncated_normal"
    seed: Index | None = None

    def draw(self, shape: Shape, random: Random) -> Array:
        return self.plain(shape).draw(shape, random)

    def plain(self, shape: Shape) -> Initializer:
        # As in Keras, any axes before the last two count towards both.
        fan_in = fan_out = math.prod(shape)
        if len(shape) > 1:
            fan_in, fan_out = (size * math.prod(shape[:-2]) for size in shape[-2:])
        fans = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}
        deviation = (self.scale / fans[self.mode]) ** 0.5
        if self.distribution == "uniform":
            return RandomUniform(-deviation * 3**0.5, deviation * 3**0.5)
        if self.distribution == "untruncated_normal":
            return RandomNormal(0, deviation)
        return TruncatedNormal(0, deviation / _CUT_DEVIATION)


class _Named(Initializer, abstract=True):
    seed: Index | None = None
    _rule: ClassVar[VarianceScaling]

    def draw(self, shape: Shape, random: Random) -> Array:
        return self._rule.draw(shape, random)

    def plain(self, shape: Shape) -> Initializer:
        return self._rule.plain(shape)


class GlorotUniform(_Named):
    """Uniform with variance 2 / (inputs + units): the default for kernels."""

    _rule = VarianceScaling(1, "fan_avg", "uniform")


class GlorotNormal(_Named):
    """Truncated normal with variance 2 / (inputs + units)."""

    _rule = VarianceScaling(1, "fan_avg")


class HeUniform(_Named):
    """Uniform with variance 2 / inputs."""

    _rule = VarianceScaling(2, "fan_in", "uniform")


class HeNormal(_Named):
    """Truncated normal with variance 2 / inputs."""

    _rule = VarianceScaling(2, "fan_in")


class LecunUniform(_Named):
    """Uniform with variance 1 / inputs."""

    _rule = VarianceScaling(1, "fan_in", "uniform")


class LecunNormal(_Named):
    """Truncated normal with variance 1 / inputs."""

    _rule = VarianceScaling(1, "fan_in")


class Orthogonal(Initializer):
    """Orthonormal rows or columns, times `gain`."""

    gain: Real = 1.0
    seed: Index | None = None

    def draw(self, shape: Shape, random: Random) -> Array:
        if len(shape) < 2:
            raise SettingError("Orthogonal is for kernels; use 'zeros' for a bias.")
        flat = (math.prod(shape[:-1]), shape[-1])
        q, r = np.linalg.qr(random.standard_normal((max(flat), min(flat))))
        matrix: Array = self.gain * q * np.sign(np.diag(r))
        return (matrix if flat[0] >= flat[1] else matrix.T).reshape(shape)


class Adjusted:
    """The base for a layer's own change to what an initializer draws."""

    def __init__(self, rule: Initializer) -> None:
        self.rule = rule
        if hasattr(rule, "seed"):  # which is how a Variable tells that it draws at random
            self.seed = rule.seed

    def plain(self, shape: Shape) -> Initializer:
        """Return the rule that it adjusts, for one shape."""
        return self.rule.plain(shape)


_ALIASES = {"normal": "random_normal", "uniform": "random_uniform", "zero": "zeros", "one": "ones"}


def get(value: Any, label: str = "initializer") -> Initializer:
    """Return the initializer that an object, a name or a config stands for."""
    if isinstance(value, str):
        return _by_name(value, label)
    return resolve(Initializer, label, value, _ALIASES)


@functools.lru_cache(128)
def _by_name(name: str, label: str) -> Initializer:
    return resolve(Initializer, label, name, _ALIASES)


def _check(label: str, value: Any) -> Initializer | str:
    value = "glorot_uniform" if value is None else value  # as in Keras, even for a bias
    initializer = get(value, label)
    return value if isinstance(value, str) else initializer  # a name prints as it was written


AnyInitializer = Annotated[Initializer | str, _check]


# Keras's other names for them.
zeros, ones, constant, orthogonal = Zeros, Ones, Constant, Orthogonal
random_normal, random_uniform, truncated_normal = RandomNormal, RandomUniform, TruncatedNormal
glorot_normal, glorot_uniform, variance_scaling = GlorotNormal, GlorotUniform, VarianceScaling
he_normal, he_uniform, lecun_normal, lecun_uniform = HeNormal, HeUniform, LecunNormal, LecunUniform

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Initializer",
    "LecunNormal",
    "LecunUniform",
    "Ones",
    "Orthogonal",
    "RandomNormal",
    "RandomUniform",
    "TruncatedNormal",
    "VarianceScaling",
    "Zeros",
]
__getattr__ = unsupported.explain(__name__)
