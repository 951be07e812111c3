"""Optimizers, as in `keras.optimizers`."""

from dualfit import unsupported
from dualfit.optimizers import schedules
from dualfit.spec.optimizers import SGD, Adam, AdamW, Optimizer, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "schedules"]
__getattr__ = unsupported.explain(__name__)
