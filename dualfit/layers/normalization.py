"""Layers that standardise activations as they go by."""

import dataclasses
import math
from typing import Annotated, Any

from dualfit import ops
from dualfit.constraints import AnyConstraint
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Axes, Axis, Convention, Flag, Positive, Proportion, Shape
from dualfit.graph.description import state
from dualfit.graph.shapes import Dims, OpenShape, check_axes
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.variables import Variable
from dualfit.initializers import AnyInitializer
from dualfit.layers import masks
from dualfit.layers.builtin import BuiltIn
from dualfit.ops.elementwise import lerp
from dualfit.ops.nn import EPSILON
from dualfit.regularizers import AnyRegularizer


class _Standardizing(BuiltIn, abstract=True):
    _: dataclasses.KW_ONLY
    beta_regularizer: AnyRegularizer | None = None
    gamma_regularizer: AnyRegularizer | None = None
    beta_constraint: AnyConstraint | None = None
    gamma_constraint: AnyConstraint | None = None

    gamma: Variable | None = state()
    beta: Variable | None = state()

    supports_masking = True

    def _add_gamma_and_beta(self, input_shape: OpenShape) -> Shape:
        settings = self.settings
        shape = self._require_lengths(input_shape, settings["axis"])
        if settings["scale"]:
            self.gamma = self._add_weight("gamma", shape)
        if settings["center"]:
            self.beta = self._add_weight("beta", shape)
        return shape

    def check_input(self, shape: OpenShape) -> None:
        self._require_lengths(shape, self.settings["axis"])

    def output_dims(self, inputs: Tensor) -> Dims:
        return inputs.dims

    def _lined_up(self, weight: Value, inputs: Value) -> Value:
        """Return a weight in a shape that broadcasts against the inputs."""
        axes = check_axes(self.settings["axis"], inputs.ndim)
        later = range(min(axes), inputs.ndim)
        return ops.expand_dims(weight, [axis - min(axes) for axis in later if axis not in axes])

    def _standardized(self, inputs: Value, mean: Value, variance: Value) -> Value:
        outputs = ops.subtract(inputs, mean) * ops.rsqrt(
            ops.add(variance, self.settings["epsilon"])
        )
        if self.gamma is not None:
            outputs = ops.multiply(outputs, self._lined_up(self.gamma, inputs))
        return outputs if self.beta is None else ops.add(outputs, self._lined_up(self.beta, inputs))

    def shift(self) -> Variable | None:
        return self.beta if self.settings["axis"] in (-1, len(self.build_shape) - 1) else None


class BatchNormalization(_Standardizing):
    """Standardises each feature over the batch in training, and by running statistics otherwise.

    The features lie along `axis`. `momentum` is the share of the running statistics that a step
    keeps. With `convention="torch"` the running variance tracks the unbiased estimate. A frozen
    layer always uses its running statistics. Masked steps do not count.
    """

    axis: Axis = -1
    momentum: Proportion = 0.99
    epsilon: Positive = 1e-3
    center: Flag = True
    scale: Flag = True
    beta_initializer: AnyInitializer = "zeros"
    gamma_initializer: AnyInitializer = "ones"
    convention: Convention = dataclasses.field(default="keras", kw_only=True)

    moving_mean: Variable = state()
    moving_variance: Variable = state()

    def build(self, input_shape: OpenShape) -> None:
        shape = self._add_gamma_and_beta(input_shape)
        self.moving_mean = self.add_weight(shape, "zeros", None, False, name="moving_mean")
        self.moving_variance = self.add_weight(shape, "ones", None, False, name="moving_variance")

    def acts_in_training(self) -> bool:
        return self.trainable

    def call(self, inputs: Value, training: bool | None = None, mask: Value = None) -> Value:
        if mask is None or not (training and self.trainable):
            return super().call(inputs, training)
        return self.formula(self._checked_inputs(inputs), True, mask)

    def formula(self, inputs: Value, training: bool, mask: Value = None) -> Value:
        mean, variance = self.moving_mean, self.moving_variance
        if training:
            others = [axis for axis in range(inputs.ndim) if axis != self.axis % inputs.ndim]
            if mask is None:
                mean, variance = ops.moments(inputs, others)
                count = ops.size(inputs) / self.moving_mean.size
            else:
                mean, variance, count = _masked_moments(inputs, mask, others)
            seen: Value = variance
            if self.convention == "torch":  # a lone row has no spread to scale
                seen = variance * count / ops.maximum(count - 1, 1)
            self.moving_mean.assign(lerp(self.moving_mean, mean, by=1 - self.momentum))
            self.moving_variance.assign(lerp(self.moving_variance, seen, by=1 - self.momentum))
        return self._standardized(
            inputs, self._lined_up(mean, inputs), self._lined_up(variance, inputs)
        )

    def mixes_rows(self, training: bool) -> bool:
        return training

    def effect_on_shift(self, rank: int, training: bool) -> str | None:
        if self.axis not in (-1, rank - 1):
            return None
        return "vanishes" if training else "stays"


def _masked_moments(x: Value, mask: Value, axes: list[int]) -> tuple[Value, Value, Value]:
    """Return the mean and the variance of the values that a mask keeps, and how many they are."""
    count = ops.sum(masks.filled(ops.ones_like(x), mask, 0.0), axes) + EPSILON
    mean = ops.sum(masks.filled(x, mask, 0.0), axes) / count
    squares = ops.square(x - ops.expand_dims(mean, axes))
    return mean, ops.sum(masks.filled(squares, mask, 0.0), axes) / count, count


class LayerNormalization(_Standardizing):
    """Standardises each row along `axis`, which may be a list."""

    axis: Axes = -1
    epsilon: Positive = 1e-3
    center: Flag = True
    scale: Flag = True
    beta_initializer: AnyInitializer = "zeros"
    gamma_initializer: AnyInitializer = "ones"

    def build(self, input_shape: OpenShape) -> None:
        self._add_gamma_and_beta(input_shape)

    def formula(self, inputs: Value, training: bool) -> Value:
        return self._standardized(inputs, *ops.moments(inputs, self.axis, keepdims=True))


def _groups(label: str, value: Any) -> int:
    return -1 if type(value) is int and value == -1 else checks.width(label, value)


class GroupNormalization(_Standardizing):
    """Standardises each row within `groups` of the channels on `axis`. With -1, each is a group."""

    groups: Annotated[int, _groups] = 32
    axis: Axis = -1
    epsilon: Positive = 1e-3
    center: Flag = True
    scale: Flag = True
    beta_initializer: AnyInitializer = "zeros"
    gamma_initializer: AnyInitializer = "ones"

    needs_lengths = True

    def build(self, input_shape: OpenShape) -> None:
        self._add_gamma_and_beta(input_shape)

    def check_input(self, shape: OpenShape) -> None:
        (channels,) = self._require_lengths(shape, self.axis)
        if channels % self.groups:
            raise SettingError(
                f"{self.label} cannot split the {channels} channels of shape {shape} into "
                f"{self.groups} groups; choose a number that divides them."
            )

    def formula(self, inputs: Value, training: bool) -> Value:
        last = ops.moveaxis(inputs, self.axis, -1)
        *lengths, channels = last.shape[1:]
        groups = channels if self.groups == -1 else self.groups
        grouped = ops.reshape(last, (-1, math.prod(lengths), groups, channels // groups))

        def by_channel(moment: Value) -> Value:
            repeated = ops.repeat(moment, channels // groups, -1)
            return ops.moveaxis(
                ops.reshape(repeated, (-1, *[1] * len(lengths), channels)), -1, self.axis
            )

        return self._standardized(inputs, *map(by_channel, ops.moments(grouped, (1, 3))))
