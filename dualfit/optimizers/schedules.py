"""Learning rate schedules, as in `keras.optimizers.schedules`."""

from dualfit import unsupported
from dualfit.spec.schedules import CosineDecay, ExponentialDecay, LearningRateSchedule

__all__ = ["CosineDecay", "ExponentialDecay", "LearningRateSchedule"]
__getattr__ = unsupported.explain(__name__)
