"""Optimizers, as in `keras.optimizers`."""

from dualfit.graph import unsupported
from dualfit.optimizers import schedules
from dualfit.optimizers.adagrad import Adadelta, Adagrad
from dualfit.optimizers.adam import Adam, Adamax, AdamW, Nadam
from dualfit.optimizers.base import Optimizer, get
from dualfit.optimizers.rmsprop import RMSprop
from dualfit.optimizers.sgd import SGD

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Nadam",
    "Optimizer",
    "RMSprop",
    "get",
    "schedules",
]
__getattr__ = unsupported.explain(__name__)
