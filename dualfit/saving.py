"""Saving and loading, as in `keras.saving`."""

from dualfit.models import load_model, save_model

__all__ = ["load_model", "save_model"]
