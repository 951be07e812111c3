"""Losses, as in `keras.losses`. Each gives a row the mean over its outputs, unless it says not."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph import checks, unsupported
from dualfit.graph.checks import Flag, Positive, Proportion, Text
from dualfit.graph.description import Description, resolve, snake_case
from dualfit.graph.operations import kind_of
from dualfit.graph.tensors import Value
from dualfit.graph.tracing import call_users
from dualfit.ops.elementwise import squared_difference

__all__ = [
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "Huber",
    "Loss",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "SparseCategoricalCrossentropy",
    "binary_crossentropy",
    "categorical_crossentropy",
    "get",
    "huber",
    "mean_absolute_error",
    "mean_squared_error",
    "sparse_categorical_crossentropy",
]
__getattr__ = unsupported.explain(__name__)

MEANS = ("sum_over_batch_size", "mean")
SUMS = ("sum", "sum_over_outputs")


def _reduction(label: str, value: Any) -> str:
    names = (*MEANS, *SUMS, "mean_with_sample_weight", "none")
    return checks.one_of(*names)(label, "none" if value is None else value)


def _lined_up(y_true: Value, y_pred: Value) -> tuple[Value, Value]:
    """Return both as floats. If one only lacks a last axis of length 1, give it that axis."""
    y_pred = ops.convert_to_tensor(y_pred)
    y_pred = y_pred if kind_of(y_pred) == "float" else ops.cast(y_pred, "float32")
    y_true = ops.convert_to_tensor(y_true, y_pred.dtype)
    if y_true.ndim == y_pred.ndim - 1 and y_pred.shape[-1] == 1:
        return ops.expand_dims(y_true, -1), y_pred
    if y_pred.ndim == y_true.ndim - 1 and y_true.shape[-1] == 1:
        return y_true, ops.expand_dims(y_pred, -1)
    return y_true, y_pred


def mean_squared_error(y_true: Value, y_pred: Value) -> Value:
    """Each row's mean of `(output - target) ** 2`."""
    y_true, y_pred = _lined_up(y_true, y_pred)
    return ops.mean(squared_difference(y_pred, y_true), -1)


def mean_absolute_error(y_true: Value, y_pred: Value) -> Value:
    """Each row's mean of `abs(output - target)`."""
    y_true, y_pred = _lined_up(y_true, y_pred)
    return ops.mean(ops.abs(y_pred - y_true), -1)


def huber(y_true: Value, y_pred: Value, delta: float = 1.0) -> Value:
    """Each row's mean of half the squared error up to `delta`, and a straight line beyond."""
    y_true, y_pred = _lined_up(y_true, y_pred)
    error = ops.abs(y_pred - y_true)
    near = ops.minimum(error, delta)
    return ops.mean(near * (error - near * 0.5), -1)


def binary_crossentropy(
    y_true: Value,
    y_pred: Value,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Value:
    """Each row's mean of `-log` of the probability given to its yes-or-no targets."""
    y_true, y_pred = _lined_up(y_true, y_pred)
    if label_smoothing:
        y_true = y_true * (1 - label_smoothing) + label_smoothing / 2
    return ops.mean(ops.binary_crossentropy(y_true, y_pred, from_logits), axis)


def categorical_crossentropy(
    y_true: Value,
    y_pred: Value,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Value:
    """Each row's `-sum(target * log(probability))`, for one-hot targets."""
    y_true, y_pred = _lined_up(y_true, y_pred)
    if label_smoothing:
        y_true = y_true * (1 - label_smoothing) + label_smoothing / y_pred.shape[axis]
    return ops.categorical_crossentropy(y_true, y_pred, from_logits, axis)


def sparse_categorical_crossentropy(
    y_true: Value, y_pred: Value, from_logits: bool = False, *, axis: int = -1
) -> Value:
    """Each row's `-log(probability[label])`, for labels 0, 1, 2 and so on."""
    return ops.sparse_categorical_crossentropy(y_true, y_pred, from_logits, axis)


class Loss(Description, abstract=True):
    """What training makes small. Call one on targets and outputs to get its value.

    `reduction` says how weighted row losses make a batch's loss: divided by the number of rows
    (the default, also `"mean"`), divided by the sum of the weights (`"mean_with_sample_weight"`),
    added up (`"sum"`), or added up over the outputs too (`"sum_over_outputs"`, torch's `"sum"`).
    With `"none"`, a call returns the rows' own.

    For your own, extend this and write `call(self, y_true, y_pred)` with `dualfit.ops`; or give
    `compile` a plain function of the two.
    """

    _: dataclasses.KW_ONLY
    reduction: Annotated[str, _reduction] = "sum_over_batch_size"
    name: Text | None = None

    _extensible = True
    built_in: ClassVar[bool] = False  # if so it is 0 at best, and takes a target for each output

    def __init_subclass__(cls, **options: bool) -> None:
        super().__init_subclass__(**options)
        cls.built_in = not cls._ordinary

    @property
    def label(self) -> str:
        """What to call it."""
        return self.name or snake_case(type(self).__name__)

    def call(self, y_true: Value, y_pred: Value) -> Value:
        """Return a loss for each row."""
        raise SettingError(f"{type(self).__name__} needs a method call(self, y_true, y_pred).")

    def values(self, y_true: Value, y_pred: Value) -> Value:
        """Return what `call` gives, as floats and before any weighing."""
        if "reduction" not in self.settings:
            raise SettingError(f"{type(self).__name__}'s __init__ must call super().__init__().")
        if type(self).__call__ is not Loss.__call__:
            raise SettingError(f"{type(self).__name__} overrides __call__; name that method call.")
        if self.built_in:
            found = self.call(y_true, y_pred)
        else:
            found = call_users(self, self.call, y_true, y_pred)
        if found is None or isinstance(found, list | tuple | dict):
            raise checks.refuse(f"The result of the loss {self.label}", "one tensor", found)
        found = ops.convert_to_tensor(found)
        return found if kind_of(found) == "float" else ops.cast(found, "float32")

    def __call__(self, y_true: Value, y_pred: Value, sample_weight: Value = None) -> Value:
        """Return the loss of a batch."""
        y_pred = ops.convert_to_tensor(y_pred)
        y_pred = y_pred if kind_of(y_pred) == "float" else ops.cast(y_pred, "float32")
        values = self.values(ops.convert_to_tensor(y_true, y_pred.dtype), y_pred)
        if self.reduction == "sum_over_outputs" and not isinstance(self, Categorical):
            values = values * y_pred.shape[-1]
        if sample_weight is not None:
            weights = ops.convert_to_tensor(sample_weight, values.dtype)
            if weights.ndim == values.ndim + 1 > 1:
                weights = ops.squeeze(weights, -1)
            values = values * ops.expand_dims(weights, list(range(weights.ndim, values.ndim)))
            if self.reduction == "mean_with_sample_weight":
                return ops.divide_no_nan(ops.sum(values), ops.sum(weights))
        if self.reduction == "none":
            return values
        return ops.sum(values) if self.reduction in SUMS else ops.mean(values)


class MeanSquaredError(Loss):
    """`(output - target) ** 2`. Also `"mse"`."""

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return mean_squared_error(y_true, y_pred)


class MeanAbsoluteError(Loss):
    """`abs(output - target)`. Also `"mae"`."""

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return mean_absolute_error(y_true, y_pred)


class Huber(Loss):
    """Half the squared error up to `delta`, and a straight line beyond."""

    delta: Positive = 1.0

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return huber(y_true, y_pred, self.delta)


class Crossentropy(Loss, abstract=True):
    """Behind a sigmoid or a softmax these work on its logits, so they are exact at any size."""

    from_logits: Flag = False
    label_smoothing: Proportion = 0.0


class BinaryCrossentropy(Crossentropy):
    """For yes-or-no outputs, with targets from 0 to 1."""

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return binary_crossentropy(y_true, y_pred, self.from_logits, self.label_smoothing)


class CategoricalCrossentropy(Crossentropy):
    """For one class a row, with one-hot targets: `-sum(target * log(probability))`."""

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return categorical_crossentropy(y_true, y_pred, self.from_logits, self.label_smoothing)


class SparseCategoricalCrossentropy(Crossentropy):
    """For one class a row, with labels 0, 1, 2 and so on: `-log(probability[label])`."""

    label_smoothing: Proportion = dataclasses.field(default=0.0, kw_only=True)

    def call(self, y_true: Value, y_pred: Value) -> Value:
        if not self.label_smoothing:
            return sparse_categorical_crossentropy(y_true, y_pred, self.from_logits)
        labels = ops.squeeze(y_true, -1) if y_true.ndim == y_pred.ndim else y_true
        one_hot = ops.one_hot(labels, y_pred.shape[-1])
        return categorical_crossentropy(one_hot, y_pred, self.from_logits, self.label_smoothing)


Categorical = CategoricalCrossentropy | SparseCategoricalCrossentropy


class LossFunctionWrapper(Loss, ordinary=True):
    """A function of targets and outputs, as a loss."""

    def __init__(self, fn: Callable[[Value, Value], Value], **settings: Any) -> None:
        super().__init__(**settings)
        self.fn = fn

    def __repr__(self) -> str:
        return self.label

    @property
    def label(self) -> str:
        return self.name or function_name(self.fn)

    def call(self, y_true: Value, y_pred: Value) -> Value:
        return self.fn(*_lined_up(y_true, y_pred))


def function_name(function: object) -> str:
    """Return the name under which Keras reports a function."""
    name = getattr(function, "__name__", None) or snake_case(type(function).__name__)
    return name.strip("<>")


_ALIASES = {"mse": "mean_squared_error", "mae": "mean_absolute_error", "bce": "binary_crossentropy"}


def get(identifier: Any) -> Loss:
    """Return the loss that an object, a function, a name or a config stands for."""
    if callable(identifier) and not isinstance(identifier, type | Loss):
        if getattr(identifier, "__module__", None) != __name__:
            return LossFunctionWrapper(check_function("loss", identifier))
        identifier = identifier.__name__
    return resolve(Loss, "loss", identifier, _ALIASES)


def check_function(label: str, function: Any) -> Any:
    """Refuse what is callable, but is no function of tensors that dualfit could trace."""
    home = str(getattr(function, "__module__", "")).partition(".")[0]
    if home in ("keras", "tensorflow", "torch", "sklearn"):
        raise SettingError(
            f"The {label} {function_name(function)} is {home}'s. Use dualfit's of that name, or "
            "write it with dualfit.ops."
        )
    return function
