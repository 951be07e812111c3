"""Optimizers, as in `keras.optimizers`."""

from dualfit.graph import unsupported
from dualfit.optimizers import schedules
from dualfit.optimizers.base import SGD, Adam, AdamW, Optimizer, RMSprop, get

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "get", "schedules"]
__getattr__ = unsupported.explain(__name__)
