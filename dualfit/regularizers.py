"""Regularizers, as in `keras.regularizers`."""

from dualfit import unsupported
from dualfit.spec.regularizers import L1, L1L2, L2, Regularizer

__all__ = ["L1", "L1L2", "L2", "Regularizer"]
__getattr__ = unsupported.explain(__name__)

l1, l2, l1_l2 = L1, L2, L1L2
