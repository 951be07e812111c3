"""Callbacks, as in `keras.callbacks`."""

from dualfit.callbacks.base import Callback
from dualfit.callbacks.csv_logger import CSVLogger
from dualfit.callbacks.functions import LambdaCallback, LearningRateScheduler
from dualfit.callbacks.history import History
from dualfit.callbacks.monitors import EarlyStopping, ModelCheckpoint, ReduceLROnPlateau
from dualfit.callbacks.tensorboard import TensorBoard
from dualfit.callbacks.terminate import TerminateOnNaN
from dualfit.graph import unsupported

__all__ = [
    "CSVLogger",
    "Callback",
    "EarlyStopping",
    "History",
    "LambdaCallback",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
    "TensorBoard",
    "TerminateOnNaN",
]
__getattr__ = unsupported.explain(__name__)
