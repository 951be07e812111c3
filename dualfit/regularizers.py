"""Penalties on weights: `l1 * sum(abs(w)) + l2 * sum(w ** 2)` is added to the loss."""

from typing import Annotated, Any

from dualfit.graph import unsupported
from dualfit.graph.checks import NonNegative
from dualfit.graph.description import Description, resolve


class Regularizer(Description):
    """A penalty on a kernel or a bias."""

    @property
    def factors(self) -> tuple[float, float]:
        """The L1 and the L2 factor."""
        return getattr(self, "l1", 0.0), getattr(self, "l2", 0.0)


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


def _check(label: str, value: Any) -> Regularizer:
    return resolve(Regularizer, label, value)


AnyRegularizer = Annotated[Any, _check]


__all__ = ["L1", "L1L2", "L2", "Regularizer"]
__getattr__ = unsupported.explain(__name__)

l1, l2, l1_l2 = L1, L2, L1L2
