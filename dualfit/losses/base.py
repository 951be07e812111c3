"""What all losses share, and what users extend to write their own."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Text
from dualfit.graph.description import Description, snake_case
from dualfit.graph.operations import kind_of
from dualfit.graph.tensors import Value, mask_of
from dualfit.graph.tracing import call_users

MEANS = ("sum_over_batch_size", "mean")
SUMS = ("sum", "sum_over_outputs")


def _reduction(label: str, value: Any) -> str:
    names = (*MEANS, *SUMS, "mean_with_sample_weight", "none")
    return checks.one_of(*names)(label, "none" if value is None else value)


def _as_floats(values: Value) -> Value:
    values = ops.convert_to_tensor(values)
    return values if kind_of(values) == "float" else ops.cast(values, "float32")


def match_ranks(y_true: Value, y_pred: Value) -> tuple[Value, Value]:
    """Return both as floats. If one only lacks a last axis of length 1, give it that axis."""
    y_pred = _as_floats(y_pred)
    y_true = ops.convert_to_tensor(y_true, y_pred.dtype)
    if y_true.ndim == y_pred.ndim - 1 and y_pred.shape[-1] == 1:
        return ops.expand_dims(y_true, -1), y_pred
    if y_pred.ndim == y_true.ndim - 1 and y_true.shape[-1] == 1:
        return y_true, ops.expand_dims(y_pred, -1)
    return y_true, y_pred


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
    built_in: ClassVar[bool] = False  # if so it takes a target for each output, or a label
    is_zero_at_best: ClassVar[bool] = True  # known only of those that are built in
    sums_outputs: ClassVar[bool] = False  # whether a row's is a sum over its outputs, not a mean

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
        return _as_floats(found)

    def counted(self, y_true: Value, y_pred: Value, mask: Value) -> Value:
        """Return which values count, given the outputs' mask; or None if all do."""
        return mask

    def masked(self, values: Value, mask: Value) -> Value:
        """Zero the values of masked steps. For a mean, the rest are scaled up to make up for it."""
        if mask is None or values.ndim < mask.ndim:
            return values
        kept = ops.where(ops.expand_dims(mask, list(range(mask.ndim, values.ndim))), values, 0.0)
        if self.reduction in (*SUMS, "none"):
            return kept
        return ops.divide_no_nan(kept, ops.mean(ops.cast(mask, values.dtype)))

    def __call__(self, y_true: Value, y_pred: Value, sample_weight: Value = None) -> Value:
        """Return the loss of a batch. Steps that the outputs' mask leaves out do not count."""
        mask, y_pred = mask_of(y_pred), _as_floats(y_pred)
        y_true = ops.convert_to_tensor(y_true, y_pred.dtype)
        values = self.values(y_true, y_pred)
        if self.reduction == "sum_over_outputs" and not self.sums_outputs:
            values = values * y_pred.shape[-1]
        values = self.masked(values, self.counted(y_true, y_pred, mask))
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
        return self.fn(*match_ranks(y_true, y_pred))


def function_name(function: object) -> str:
    """Return the name under which Keras reports a function."""
    name = getattr(function, "__name__", None) or snake_case(type(function).__name__)
    return name.strip("<>")
