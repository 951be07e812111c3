"""The layers. Each is its settings and, once a model has built it, its weights in NumPy."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from dualfit.errors import LEFT_OUT, SettingError
from dualfit.graph import checks
from dualfit.graph.checks import (
    Array,
    Convention,
    Flag,
    Fraction,
    Index,
    NonNegative,
    Positive,
    Proportion,
    RowShape,
    Shape,
    Text,
    Width,
)
from dualfit.graph.description import Description
from dualfit.initializers import AnyInitializer, Initializer
from dualfit.regularizers import AnyRegularizer, Regularizer

ACTIVATIONS = (
    *("linear", "relu", "tanh", "sigmoid", "softmax"),
    *("gelu", "silu", "elu", "selu", "leaky_relu", "softplus", "log_softmax"),
)
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
SOFTMAX_OF_ONE = "Softmax over one unit always gives 1. Use 'sigmoid' for a yes-or-no output."


def _activation(label: str, value: Any) -> str:
    if isinstance(value, Description):
        raise SettingError(f"{label} must be a name; add {value!r} as the next layer instead.")
    if callable(value):
        # Keras scripts often pass the framework's function, such as tf.nn.relu.
        home = str(getattr(value, "__module__", "")).partition(".")[0]
        if home not in ("keras", "tensorflow") or not hasattr(value, "__name__"):
            raise SettingError(f"{label} must be a name such as 'relu', not a function. {LEFT_OUT}")
        value = value.__name__.removesuffix("_v2")
    name = checks.one_of(*ACTIVATIONS, "swish")(label, value)
    return "silu" if name == "swish" else name


def _last_axis(label: str, value: Any) -> int:
    if not isinstance(value, int) or value not in (-1, 1):
        raise checks.refuse(label, "-1, the axis of the features", value)
    return -1


ActivationName = Annotated[str, _activation]
LastAxis = Annotated[int, _last_axis]


class Function(NamedTuple):
    """An activation function. Only the rectifiers and elu use the numbers."""

    name: str
    slope: float = 0.0  # below the threshold; for elu, its alpha
    ceiling: float | None = None
    threshold: float = 0.0


class Weight(NamedTuple):
    """One array that a layer owns."""

    name: str
    shape: Shape
    initializer: Initializer | str
    regularizer: Regularizer | None = None
    learned: bool = True  # false for a running statistic


class Input(Description):
    """The shape of one row of input: `Input((4,))`."""

    shape: RowShape
    name: Text | None = dataclasses.field(default=None, kw_only=True)


class Layer(Description):
    """What all layers share. Set `trainable = False` to freeze one."""

    _: dataclasses.KW_ONLY
    name: Text | None = None
    trainable: Flag = True
    input_shape: RowShape | None = None
    input_dim: Width | None = None

    _mutable = ("name", "trainable")

    def __post_init__(self) -> None:
        # Models read these. The arrays are replaced, never written to, so identity shows a change.
        self._values: tuple[Array, ...] = ()
        self._statistics: tuple[Array, ...] = ()  # a Normalization's, in float64
        self._named = self.name is not None
        self._taken = False

    @property
    def function(self) -> Function | None:
        """The nonlinearity that the layer ends with, if any."""
        name = getattr(self, "activation", None)
        if name in (None, "linear"):
            return None
        return Function(str(name), {"leaky_relu": 0.2, "elu": 1.0}.get(str(name), 0.0))

    def __call__(self, inputs: Any, *_: Any, **__: Any) -> Array:
        raise SettingError(
            f"A {type(self).__name__} cannot be called by itself: dualfit has no functional API. "
            "List the layers in Sequential([...]) and call that."
        )

    def output_shape(self, shape: Shape) -> Shape:
        """Return the shape of one row of output, given that of one row of input."""
        return shape

    def weight_specs(self, inputs: int) -> list[Weight]:
        """Describe the layer's weights, in Keras's order."""
        return []

    def get_weights(self) -> list[Array]:
        """Return copies of the layer's weights; none before its model knows its input width."""
        return [value.copy() for value in self._values + self._statistics]

    @property
    def weights(self) -> list[Array]:
        """Copies of the layer's weights."""
        return self.get_weights()

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Replace the layer's weights with arrays of the same shapes."""
        self._assign(checked_weights(f"Layer {self.name!r}", weights, self.get_weights()))

    def count_params(self) -> int:
        """Count the numbers in the layer's weights."""
        return sum(value.size for value in self._values + self._statistics)

    def _assign(self, weights: Sequence[Array]) -> None:
        self._values = tuple(weights)


def checked_weights(owner: str, given: Sequence[Any], current: Sequence[Array]) -> list[Array]:
    """Return copies of new weights in the old ones' dtypes, having checked every one."""
    shapes = [value.shape for value in current]
    if not isinstance(given, list | tuple) or len(given) != len(current):
        raise SettingError(
            f"{owner} takes weights as a list of {len(current)} arrays, of shapes {shapes}. "
            "(A model has none until it has an Input or has seen data.)"
        )
    result = []
    for position, (value, old) in enumerate(zip(given, current, strict=True)):
        array = checks.finite_array(f"weights[{position}]", value)
        if array.shape != old.shape:
            transposed = array.shape[::-1] == old.shape
            raise SettingError(
                f"{owner} needs shape {old.shape} for weights[{position}], not {array.shape}"
                + ("; kernels are (inputs, units), so transpose it." if transposed else ".")
            )
        if old.dtype.kind == "f" and np.abs(array).max() > np.finfo(old.dtype).max:
            raise SettingError(f"weights[{position}] overflows {old.dtype}; use dtype='float64'.")
        result.append(array.astype(old.dtype))
    return result


class Dense(Layer):
    """`activation(x @ kernel + bias)`, with a kernel of shape (inputs, units)."""

    units: Width
    activation: ActivationName | None = None
    use_bias: Flag = True
    kernel_initializer: AnyInitializer = "glorot_uniform"
    bias_initializer: AnyInitializer = "zeros"
    kernel_regularizer: AnyRegularizer | None = None
    bias_regularizer: AnyRegularizer | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.activation == "softmax" and self.units == 1:
            raise SettingError(SOFTMAX_OF_ONE)

    def output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def weight_specs(self, inputs: int) -> list[Weight]:
        shape = (inputs, self.units)
        kernel = Weight("kernel", shape, self.kernel_initializer, self.kernel_regularizer)
        bias = Weight("bias", (self.units,), self.bias_initializer, self.bias_regularizer)
        return [kernel, bias] if self.use_bias else [kernel]

    @property
    def kernel(self) -> Array:
        """The kernel, read-only: change it with `set_weights`."""
        return self._read(0)

    @property
    def bias(self) -> Array | None:
        """The bias, read-only; None if the layer has none."""
        return self._read(1) if self.use_bias else None

    def _read(self, position: int) -> Array:
        if not self._values:
            raise SettingError("This Dense has no weights yet: give its model an Input, or data.")
        view = self._values[position].view()
        view.flags.writeable = False
        return view


class Activation(Layer):
    """An activation function by name, as a layer of its own."""

    activation: ActivationName


class ReLU(Layer):
    """`x` above `threshold`, capped at `max_value`; `negative_slope * (x - threshold)` below."""

    max_value: NonNegative | None = None
    negative_slope: NonNegative = 0.0
    threshold: NonNegative = 0.0

    @property
    def function(self) -> Function:
        if self.max_value is not None or self.threshold:
            return Function("bounded_relu", self.negative_slope, self.max_value, self.threshold)
        return Function("leaky_relu" if self.negative_slope else "relu", self.negative_slope)


class LeakyReLU(Layer):
    """`x` above 0, and `negative_slope * x` below."""

    negative_slope: NonNegative = 0.3

    @property
    def function(self) -> Function:
        return Function("leaky_relu", self.negative_slope)


class ELU(Layer):
    """`x` above 0, and `alpha * (exp(x) - 1)` below."""

    alpha: Positive = 1.0

    @property
    def function(self) -> Function:
        return Function("elu", self.alpha)


class Softmax(Layer):
    """Turns each row into probabilities that sum to 1."""

    axis: LastAxis = -1

    @property
    def function(self) -> Function:
        return Function("softmax")


class Flatten(Layer):
    """Makes each row flat, such as a 28 by 28 image into 784 features."""

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


class Dropout(Layer):
    """In training, zeroes a share `rate` of its inputs and scales the rest by 1 / (1 - rate)."""

    rate: Fraction
    seed: Index | None = dataclasses.field(default=None, kw_only=True)


class BatchNormalization(Layer):
    """Standardises each feature over the batch in training, and by running statistics otherwise.

    `momentum` is the share of the running statistics that a step keeps. With
    `convention="torch"` the running variance tracks the unbiased estimate. A frozen layer always
    uses its running statistics.
    """

    axis: LastAxis = -1
    momentum: Proportion = 0.99
    epsilon: Positive = 1e-3
    center: Flag = True
    scale: Flag = True
    beta_initializer: AnyInitializer = "zeros"
    gamma_initializer: AnyInitializer = "ones"
    convention: Convention = dataclasses.field(default="keras", kw_only=True)

    def weight_specs(self, inputs: int) -> list[Weight]:
        return [
            *_gamma_and_beta(self, inputs),
            Weight("moving_mean", (inputs,), "zeros", learned=False),
            Weight("moving_variance", (inputs,), "ones", learned=False),
        ]


class LayerNormalization(Layer):
    """Standardises each row over its features."""

    axis: LastAxis = -1
    epsilon: Positive = 1e-3
    center: Flag = True
    scale: Flag = True
    beta_initializer: AnyInitializer = "zeros"
    gamma_initializer: AnyInitializer = "ones"

    def weight_specs(self, inputs: int) -> list[Weight]:
        return _gamma_and_beta(self, inputs)


def _gamma_and_beta(layer: BatchNormalization | LayerNormalization, inputs: int) -> list[Weight]:
    gamma = Weight("gamma", (inputs,), layer.gamma_initializer)
    beta = Weight("beta", (inputs,), layer.beta_initializer)
    return [gamma] * layer.scale + [beta] * layer.center
