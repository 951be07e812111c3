"""Activations, as in `keras.activations`. A layer takes one by name, or any function."""

from typing import Annotated, Any, NamedTuple

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph import checks, unsupported
from dualfit.graph.description import Description
from dualfit.graph.tensors import Value
from dualfit.graph.tracing import call_users, is_users
from dualfit.ops.nn import bounded_relu

__all__ = [
    "celu",
    "elu",
    "exponential",
    "gelu",
    "get",
    "glu",
    "hard_shrink",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "leaky_relu",
    "legacy_hard_sigmoid",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "mish",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "soft_shrink",
    "softmax",
    "softplus",
    "softsign",
    "sparse_plus",
    "sparse_sigmoid",
    "sparsemax",
    "squareplus",
    "swish",
    "tanh",
    "tanh_shrink",
    "threshold",
]
__getattr__ = unsupported.explain(__name__)

SOFTMAX_OF_ONE = "Softmax over one unit always gives 1. Use 'sigmoid' for a yes-or-no output."


def linear(x: Value) -> Value:
    """`x` itself."""
    return ops.convert_to_tensor(x)


def relu(
    x: Value, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Value:
    """`x` above `threshold`, capped at `max_value`; `negative_slope * (x - threshold)` below."""
    return Nonlinearity.rectifier(negative_slope, max_value, threshold)(x)


def leaky_relu(x: Value, negative_slope: float = 0.2) -> Value:
    """`x` above 0, and `negative_slope * x` below."""
    return ops.leaky_relu(x, negative_slope)


def elu(x: Value, alpha: float = 1.0) -> Value:
    """`x` above 0, and `alpha * (exp(x) - 1)` below."""
    return ops.elu(x, alpha)


def selu(x: Value) -> Value:
    """elu, scaled so that activations keep a mean of 0 and a variance of 1."""
    return ops.selu(x)


def gelu(x: Value, approximate: bool = False) -> Value:
    """`x` times the normal distribution function; or if `approximate`, its form in tanh."""
    return ops.gelu(x, approximate)


def silu(x: Value) -> Value:
    """`x * sigmoid(x)`. Also `swish`."""
    return ops.silu(x)


def tanh(x: Value) -> Value:
    """From -1 to 1."""
    return ops.tanh(x)


def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`, from 0 to 1."""
    return ops.sigmoid(x)


def softplus(x: Value) -> Value:
    """`log(1 + exp(x))`."""
    return ops.softplus(x)


def softmax(x: Value, axis: Any = -1) -> Value:
    """Probabilities that sum to 1 along an axis."""
    return ops.softmax(x, axis)


def log_softmax(x: Value, axis: Any = -1) -> Value:
    """`log(softmax(x))`, without underflow."""
    return ops.log_softmax(x, axis)


def celu(x: Value, alpha: float = 1.0) -> Value:
    """`x` above 0, and `alpha * (exp(x / alpha) - 1)` below."""
    return ops.elu(ops.divide(x, alpha)) * alpha


def exponential(x: Value) -> Value:
    """`exp(x)`, which is always positive."""
    return ops.exp(x)


def glu(x: Value, axis: int = -1) -> Value:
    """The first half of an axis, times the sigmoid of the second."""
    values, gates = ops.split(x, 2, axis)
    return values * ops.sigmoid(gates)


def hard_shrink(x: Value, threshold: float = 0.5) -> Value:
    """`x`, or 0 within `threshold` of 0."""
    return ops.where(ops.abs(x) > threshold, x, 0.0)


def hard_sigmoid(x: Value) -> Value:
    """A straight line from 0 at -3 to 1 at 3."""
    return ops.hard_sigmoid(x)


def legacy_hard_sigmoid(x: Value) -> Value:
    """Keras 2's `hard_sigmoid`, the gate of its older LSTMs: from 0 at -2.5 to 1 at 2.5."""
    return ops.clip(ops.multiply(x, 0.2) + 0.5, 0.0, 1.0)


def hard_silu(x: Value) -> Value:
    """`x * hard_sigmoid(x)`. Also `hard_swish`."""
    return ops.hard_silu(x)


def hard_tanh(x: Value) -> Value:
    """`x`, kept from -1 to 1."""
    return ops.clip(x, -1.0, 1.0)


def log_sigmoid(x: Value) -> Value:
    """`log(sigmoid(x))`, without underflow."""
    return ops.log_sigmoid(x)


def mish(x: Value) -> Value:
    """`x * tanh(softplus(x))`."""
    return ops.multiply(x, ops.tanh(ops.softplus(x)))


def relu6(x: Value) -> Value:
    """`x`, kept from 0 to 6."""
    return ops.relu6(x)


def soft_shrink(x: Value, threshold: float = 0.5) -> Value:
    """`x`, moved towards 0 by up to `threshold`."""
    return ops.subtract(x, ops.clip(x, -threshold, threshold))


def softsign(x: Value) -> Value:
    """`x / (1 + abs(x))`, from -1 to 1."""
    return ops.softsign(x)


def sparse_plus(x: Value) -> Value:
    """0 below -1, `x` above 1, and a parabola between."""
    return ops.where(ops.less(x, 1.0), ops.square(ops.relu(ops.add(x, 1.0))) / 4, x)


def sparse_sigmoid(x: Value) -> Value:
    """A straight line from 0 at -1 to 1 at 1."""
    return ops.where(ops.less(x, 1.0), ops.relu(ops.add(x, 1.0)) / 2, 1.0)


def sparsemax(x: Value, axis: int = -1) -> Value:
    """The nearest probabilities along an axis. Unlike softmax's, many are exactly 0."""
    last = ops.moveaxis(x, axis, -1)
    # The level to cut at is the highest of those that keeping the k largest would give.
    counts = ops.arange(1, last.shape[-1] + 1)
    levels = (ops.cumsum(-ops.sort(-last), -1) - 1) / counts
    return ops.moveaxis(ops.relu(last - ops.max(levels, -1, keepdims=True)), -1, axis)


def squareplus(x: Value, b: float = 4) -> Value:
    """`(x + sqrt(x ** 2 + b)) / 2`, a smooth relu."""
    return ops.add(x, ops.sqrt(ops.square(x) + b)) / 2


def tanh_shrink(x: Value) -> Value:
    """`x - tanh(x)`."""
    return ops.subtract(x, ops.tanh(x))


def threshold(x: Value, threshold: float, default_value: float) -> Value:
    """`x` above `threshold`, and `default_value` elsewhere."""
    return ops.where(ops.greater(x, threshold), x, default_value)


swish, hard_swish = silu, hard_silu
BY_NAME = {name: globals()[name] for name in __all__ if name not in ("get", "threshold")}


class Nonlinearity(NamedTuple):
    """A built-in activation with its numbers, which only the rectifiers and elu have."""

    name: str
    slope: float = 0.0  # below the threshold; for elu, its alpha
    ceiling: float | None = None
    threshold: float = 0.0

    @classmethod
    def named(cls, name: str) -> "Nonlinearity":
        """Return an activation with its default numbers."""
        return cls(name, {"leaky_relu": 0.2, "elu": 1.0}.get(name, 0.0))

    @classmethod
    def rectifier(cls, slope: float, ceiling: float | None, threshold: float) -> "Nonlinearity":
        """Return the simplest rectifier that has some numbers."""
        slope, threshold = checks.real("negative_slope", slope), checks.real("threshold", threshold)
        ceiling = None if ceiling is None else checks.real("max_value", ceiling)
        if ceiling is not None or threshold:
            return cls("bounded_relu", slope, ceiling, threshold)
        return cls("leaky_relu" if slope else "relu", slope)

    def __call__(self, x: Value) -> Value:
        if self.name == "bounded_relu":
            return bounded_relu(x, ceiling=self.ceiling, slope=self.slope, threshold=self.threshold)
        if self.name in ("leaky_relu", "elu"):
            return BY_NAME[self.name](x, self.slope)
        if self.name.endswith("softmax") and tuple(x.shape[-1:]) == (1,):
            raise SettingError(SOFTMAX_OF_ONE)
        return ops.relu(x) if self.name == "relu" else BY_NAME[self.name](x)


def get(identifier: Any) -> Any:
    """Return the function that a name stands for. None is `linear`, and a function is itself."""
    found = check("activation", "linear" if identifier is None else identifier)
    return BY_NAME[found] if isinstance(found, str) else found


def apply(activation: Any, x: Value) -> Value:
    """Apply a layer's activation, as `check` left it."""
    if isinstance(activation, str):
        return Nonlinearity.named(activation)(x)
    return x if activation is None else call_users(activation, activation, x)


def check(label: str, value: Any) -> Any:
    """Return the name of a built-in activation, or else the function or the layer itself."""
    if isinstance(value, type) or (isinstance(value, Description) and not hasattr(value, "build")):
        raise checks.refuse(label, "a name such as 'relu', a function, or a layer", value)
    if callable(value):
        home = str(getattr(value, "__module__", "")).partition(".")[0]
        name = str(getattr(value, "__name__", "")).removesuffix("_v2")
        # Keras scripts often pass the framework's function, such as tf.nn.relu.
        if home not in ("keras", "tensorflow") and (
            is_users(value) or value not in BY_NAME.values()
        ):
            return value
        if name == "gelu" and ".ops." in value.__module__ and home == "keras":
            return ops.gelu  # keras.ops has the form in tanh under this name
        value = name
    name = checks.one_of(*BY_NAME)(label, value)
    return name.replace("swish", "silu")


AnyActivation = Annotated[Any, check]
