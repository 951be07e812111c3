"""Penalties on weights, which are added to the loss, as in `keras.regularizers`."""

from typing import Annotated, Any

from dualfit import ops
from dualfit.graph import unsupported
from dualfit.graph.checks import NonNegative
from dualfit.graph.description import Description, resolve
from dualfit.graph.tensors import Value
from dualfit.graph.tracing import is_own_function

__all__ = ["L1", "L1L2", "L2", "Regularizer", "get"]
__getattr__ = unsupported.explain(__name__)


class Regularizer(Description, abstract=True):
    """A penalty on a weight.

    For your own, extend this and write `__call__(self, x)` with `dualfit.ops`; or give a layer a
    plain function of the weight.
    """

    _extensible = True

    def __call__(self, x: Value) -> Value:
        """Return the penalty for a weight."""
        l1, l2 = getattr(self, "l1", 0.0), getattr(self, "l2", 0.0)
        if l1 and l2:
            return l1 * ops.sum(ops.abs(x)) + l2 * ops.sum(ops.square(x))
        return l1 * ops.sum(ops.abs(x)) if l1 else l2 * ops.sum(ops.square(x))


class L1(Regularizer):
    """Adds `l1 * sum(abs(w))` to the loss."""

    l1: NonNegative = 0.01


class L2(Regularizer):
    """Adds `l2 * sum(w ** 2)` to the loss."""

    l2: NonNegative = 0.01


class L1L2(Regularizer):
    """Adds both penalties to the loss."""

    l1: NonNegative = 0.0
    l2: NonNegative = 0.0


l1, l2, l1_l2 = L1, L2, L1L2


def get(identifier: Any, label: str = "regularizer") -> Any:
    """Return the regularizer that an object, a name, a config or a function stands for."""
    if identifier is None or is_own_function(identifier):
        return identifier
    return resolve(Regularizer, label, identifier, {"l1_l2": "L1L2"})


def factors(regularizer: object) -> tuple[float, float] | None:
    """Return the L1 and the L2 factor; or None for a penalty of the user's own."""
    if regularizer is not None and type(regularizer) not in (L1, L2, L1L2):
        return None
    return getattr(regularizer, "l1", 0.0), getattr(regularizer, "l2", 0.0)


AnyRegularizer = Annotated[Any, lambda label, value: get(value, label)]
