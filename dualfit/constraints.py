"""Limits that a weight is put back within after each step, as in `keras.constraints`."""

from typing import Annotated, Any

from dualfit import ops
from dualfit.graph import checks, unsupported
from dualfit.graph.checks import NonNegative, Proportion
from dualfit.graph.description import Description, resolve
from dualfit.graph.tensors import Value
from dualfit.graph.tracing import is_own_function
from dualfit.ops.nn import EPSILON

__all__ = ["Constraint", "MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm", "get"]
__getattr__ = unsupported.explain(__name__)


def _axes(label: str, value: Any) -> int | tuple[int, ...]:
    axis = checks.whole(-8, 8)
    listed = isinstance(value, list | tuple)
    return tuple(axis(label, each) for each in value) if listed else axis(label, value)


WeightAxes = Annotated[int | tuple[int, ...], _axes]


class Constraint(Description, abstract=True):
    """A function that takes a weight's new values, and returns those that it is to have.

    For your own, extend this and write `__call__(self, w)` with `dualfit.ops`; or give a layer a
    plain function of the weight.
    """

    _extensible = True

    def __call__(self, w: Value) -> Value:
        """Return the values that a weight is to have."""
        return w


class NonNeg(Constraint):
    """No value below 0."""

    def __call__(self, w: Value) -> Value:
        return ops.maximum(w, 0.0)


class _OfNorms(Constraint, abstract=True):
    def __call__(self, w: Value) -> Value:
        norms = ops.sqrt(ops.sum(ops.square(w), self.settings["axis"], keepdims=True))
        return ops.multiply(w, self._wanted(norms) / (norms + EPSILON))

    def _wanted(self, norms: Value) -> Value:
        raise NotImplementedError


class MaxNorm(_OfNorms):
    """No norm along `axis` above `max_value`. For a Dense, axis 0 holds each unit's weights."""

    max_value: NonNegative = 2.0
    axis: WeightAxes = 0

    def _wanted(self, norms: Value) -> Value:
        return ops.minimum(norms, self.max_value)


class UnitNorm(_OfNorms):
    """A norm of 1 along `axis`."""

    axis: WeightAxes = 0

    def _wanted(self, norms: Value) -> Value:
        return 1.0


class MinMaxNorm(_OfNorms):
    """Each step takes a norm the share `rate` of the way into `min_value` to `max_value`."""

    min_value: NonNegative = 0.0
    max_value: NonNegative = 1.0
    rate: Proportion = 1.0
    axis: WeightAxes = 0

    def _wanted(self, norms: Value) -> Value:
        return self.rate * ops.clip(norms, self.min_value, self.max_value) + (1 - self.rate) * norms


max_norm, min_max_norm, non_neg, unit_norm = MaxNorm, MinMaxNorm, NonNeg, UnitNorm


def get(identifier: Any, label: str = "constraint") -> Any:
    """Return the constraint that an object, a name, a config or a function stands for."""
    if identifier is None or is_own_function(identifier):
        return identifier
    return resolve(Constraint, label, identifier)


AnyConstraint = Annotated[Any, lambda label, value: get(value, label)]
