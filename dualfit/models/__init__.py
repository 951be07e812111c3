"""Models and their files, as in `keras.models`."""

from dualfit.graph import unsupported
from dualfit.models.cloning import clone_model, model_from_json
from dualfit.models.model import Model
from dualfit.models.sequential import Sequential
from dualfit.saving import load_model, save_model

__all__ = ["Model", "Sequential", "clone_model", "load_model", "model_from_json", "save_model"]
__getattr__ = unsupported.explain(__name__)
