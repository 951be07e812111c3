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
    "elu",
    "gelu",
    "get",
    "leaky_relu",
    "linear",
    "log_softmax",
    "relu",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "swish",
    "tanh",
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


swish = silu
BY_NAME = {name: globals()[name] for name in __all__ if name != "get"}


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
    return "silu" if name == "swish" else name


AnyActivation = Annotated[Any, check]
