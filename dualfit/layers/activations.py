"""Activations as layers of their own."""

from dualfit import activations, ops
from dualfit.activations import SOFTMAX_OF_ONE, AnyActivation, Nonlinearity
from dualfit.errors import SettingError
from dualfit.graph.checks import Axes, NonNegative, Positive
from dualfit.graph.shapes import check_axes
from dualfit.graph.tensors import Value
from dualfit.layers.base import Layer


class Activation(Layer):
    """An activation, by name or as a function."""

    activation: AnyActivation

    def call(self, inputs: Value) -> Value:
        return activations.apply(self.activation, inputs)


class _Fixed(Layer, abstract=True):
    @property
    def nonlinearity(self) -> Nonlinearity:
        raise NotImplementedError

    def call(self, inputs: Value) -> Value:
        return self.nonlinearity(inputs)


class ReLU(_Fixed):
    """`x` above `threshold`, capped at `max_value`; `negative_slope * (x - threshold)` below."""

    max_value: NonNegative | None = None
    negative_slope: NonNegative = 0.0
    threshold: NonNegative = 0.0

    @property
    def nonlinearity(self) -> Nonlinearity:
        return Nonlinearity.rectifier(self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(_Fixed):
    """`x` above 0, and `negative_slope * x` below."""

    negative_slope: NonNegative = 0.3

    @property
    def nonlinearity(self) -> Nonlinearity:
        return Nonlinearity("leaky_relu", self.negative_slope)


class ELU(_Fixed):
    """`x` above 0, and `alpha * (exp(x) - 1)` below."""

    alpha: Positive = 1.0

    @property
    def nonlinearity(self) -> Nonlinearity:
        return Nonlinearity("elu", self.alpha)


class Softmax(_Fixed):
    """Turns values into probabilities that sum to 1 along an axis."""

    axis: Axes = -1

    @property
    def nonlinearity(self) -> Nonlinearity:
        return Nonlinearity("softmax")

    def call(self, inputs: Value) -> Value:
        if all(inputs.shape[axis] == 1 for axis in check_axes(self.axis, inputs.ndim)):
            raise SettingError(SOFTMAX_OF_ONE)
        return ops.softmax(inputs, self.axis)


def nonlinearity_of(layer: Layer) -> Nonlinearity | None:
    """Return the built-in activation that a layer ends with, if any."""
    if isinstance(layer, _Fixed):
        return layer.nonlinearity
    name = layer.settings.get("activation")
    return Nonlinearity.named(name) if isinstance(name, str) and name != "linear" else None
