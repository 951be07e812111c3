"""Layers that add noise in training."""

from typing import Annotated, Any

from dualfit import ops, random
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Fraction, Index, NonNegative
from dualfit.graph.shapes import Dims, OpenShape
from dualfit.graph.tensors import Tensor, Value
from dualfit.layers.builtin import BuiltIn
from dualfit.layers.windows import DataFormat, Spatial


def _noise_shape(label: str, value: Any) -> OpenShape:
    if not isinstance(value, list | tuple):
        raise checks.refuse(label, "a shape such as (None, 1, 8)", value)
    return tuple(None if length is None else checks.width(label, length) for length in value)


class Noise(BuiltIn, abstract=True):
    """What changes its input at random in training, and otherwise leaves it alone."""

    is_random = True

    supports_masking = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._seeds = random.SeedGenerator(self.settings["seed"])

    def acts_in_training(self) -> bool:
        return bool(self.settings.get("rate") or self.settings.get("stddev"))

    def formula(self, inputs: Value, training: bool) -> Value:
        return self._noisy(inputs) if training else inputs

    def _noisy(self, inputs: Value) -> Value:
        raise NotImplementedError

    def output_dims(self, inputs: Tensor) -> Dims:
        return inputs.dims


class Dropout(Noise):
    """In training, zeroes a share `rate` of its inputs and scales the rest by 1 / (1 - rate).

    Along an axis where `noise_shape` has a 1, all share one fate. None is the input's own length.
    """

    rate: Fraction
    noise_shape: Annotated[OpenShape, _noise_shape] | None = None
    seed: Index | None = None

    def check_input(self, shape: OpenShape) -> None:
        given = self.noise_shape or ()
        pairs = zip(given[::-1], shape[::-1], strict=False)
        if len(given) > len(shape) or any(own not in (None, 1, length) for own, length in pairs):
            raise SettingError(
                f"{self.label}'s noise_shape {given} does not fit input of shape {shape}; for each "
                "axis give 1, or None for the input's own length."
            )

    def _noisy(self, inputs: Value) -> Value:
        return random.dropout(inputs, self.rate, self.noise_shape, self._seeds)


class _SpatialDropout(Noise, Spatial, abstract=True):
    rate: Fraction

    def _noisy(self, inputs: Value) -> Value:
        return random.dropout(inputs, self.rate, (None, *[1] * self.rank, None), self._seeds)


class SpatialDropout1D(_SpatialDropout):
    """Dropout of whole channels of a signal, since neighbouring steps say much the same."""

    seed: Index | None = None

    rank = 1


class SpatialDropout2D(_SpatialDropout):
    """Dropout of whole channels of an image."""

    data_format: DataFormat | None = None
    seed: Index | None = None

    rank = 2


class SpatialDropout3D(_SpatialDropout):
    """Dropout of whole channels of a volume."""

    data_format: DataFormat | None = None
    seed: Index | None = None

    rank = 3


class GaussianNoise(Noise):
    """In training, adds normal noise with a deviation of `stddev`."""

    stddev: NonNegative
    seed: Index | None = None

    def _noisy(self, inputs: Value) -> Value:
        noise = random.normal(ops.shape(inputs), 0.0, self.stddev, inputs.dtype, self._seeds)
        return ops.add(inputs, noise)


class GaussianDropout(Noise):
    """In training, multiplies by normal noise with the mean and the variance of dropout's."""

    rate: Fraction
    seed: Index | None = None

    def _noisy(self, inputs: Value) -> Value:
        deviation = (self.rate / (1 - self.rate)) ** 0.5
        factors = random.normal(ops.shape(inputs), 1.0, deviation, inputs.dtype, self._seeds)
        return ops.multiply(inputs, factors)
