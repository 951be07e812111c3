"""Models and their files, as in `keras.models`."""

from dualfit.graph import unsupported
from dualfit.models.model import Model
from dualfit.models.sequential import Sequential
from dualfit.saving import load_model, save_model

__all__ = ["Model", "Sequential", "load_model", "save_model"]
__getattr__ = unsupported.explain(__name__)
