"""Activations as layers of their own."""

from typing import ClassVar

import numpy as np

from dualfit import activations, ops
from dualfit.activations import SOFTMAX_OF_ONE, AnyActivation, Nonlinearity
from dualfit.constraints import AnyConstraint
from dualfit.errors import SettingError
from dualfit.graph.checks import Axes, NonNegative, Positive, Shape
from dualfit.graph.description import state
from dualfit.graph.shapes import OpenShape, check_axes
from dualfit.graph.tensors import Value, mask_of
from dualfit.graph.variables import Variable
from dualfit.initializers import AnyInitializer
from dualfit.layers import masks
from dualfit.layers.base import Layer
from dualfit.layers.builtin import BuiltIn
from dualfit.regularizers import AnyRegularizer


class Activation(Layer):
    """An activation, by name or as a function."""

    activation: AnyActivation

    supports_masking = True

    def call(self, inputs: Value) -> Value:
        return activations.apply(self.activation, inputs)


class _Fixed(Layer, abstract=True):
    supports_masking = True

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
    """`x` above 0, and `negative_slope * x` below. As in Keras, `alpha=` gives the slope too."""

    negative_slope: NonNegative = 0.3

    _other_names: ClassVar = {"alpha": "negative_slope"}

    @property
    def nonlinearity(self) -> Nonlinearity:
        return Nonlinearity("leaky_relu", self.negative_slope)


class ELU(_Fixed):
    """`x` above 0, and `alpha * (exp(x) - 1)` below."""

    alpha: Positive = 1.0

    @property
    def nonlinearity(self) -> Nonlinearity:
        return Nonlinearity("elu", self.alpha)


class PReLU(BuiltIn):
    """`x` above 0, and `alpha * x` below, with an `alpha` learned for each value of a row.

    Along `shared_axes`, which count from 1, there is one for all: `[1, 2]` for an image.
    """

    alpha_initializer: AnyInitializer = "zeros"
    alpha_regularizer: AnyRegularizer | None = None
    alpha_constraint: AnyConstraint | None = None
    shared_axes: Axes | None = None

    alpha: Variable = state()

    supports_masking = True

    def _alpha_shape(self, shape: OpenShape) -> Shape:
        shared = check_axes(() if self.shared_axes is None else self.shared_axes, len(shape))
        if np.min(self.shared_axes or 1) < 1 or 0 in shared:  # Keras would miscount from the end
            raise SettingError(f"{self.label}'s shared_axes count from 1, and not from the end.")
        own = [axis for axis in range(1, len(shape)) if axis not in shared]
        lengths = dict(zip(own, self._require_lengths(shape, own), strict=True))
        return tuple(lengths.get(axis, 1) for axis in range(1, len(shape)))

    def build(self, input_shape: OpenShape) -> None:
        self.alpha = self._add_weight("alpha", self._alpha_shape(input_shape))

    def check_input(self, shape: OpenShape) -> None:
        self._alpha_shape(shape)

    def formula(self, inputs: Value, training: bool) -> Value:
        return ops.relu(inputs) - ops.multiply(self.alpha, ops.relu(ops.negative(inputs)))


class Softmax(_Fixed):
    """Turns values into probabilities that sum to 1 along an axis. Those that are masked get 0."""

    axis: Axes = -1

    @property
    def nonlinearity(self) -> Nonlinearity:
        return Nonlinearity("softmax")

    def call(self, inputs: Value, mask: Value = None) -> Value:
        if all(inputs.shape[axis] == 1 for axis in check_axes(self.axis, inputs.ndim)):
            raise SettingError(SOFTMAX_OF_ONE)
        if mask is None:
            return ops.softmax(inputs, self.axis)
        if mask is mask_of(inputs):
            if min(check_axes(self.axis, inputs.ndim)) >= mask.ndim:  # each step has its own
                return ops.softmax(inputs, self.axis)
            mask = masks.broadcastable(mask, inputs)
        return ops.where(mask, masks.softmax(inputs, mask, self.axis), 0.0)


def nonlinearity_of(layer: Layer) -> Nonlinearity | None:
    """Return the built-in activation that a layer ends with, if any."""
    if isinstance(layer, _Fixed):
        return layer.nonlinearity
    name = None if getattr(layer, "is_recurrent", False) else layer.settings.get("activation")
    return Nonlinearity.named(name) if isinstance(name, str) and name != "linear" else None
