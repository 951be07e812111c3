"""Keras's own `keras.preprocessing`, with `image`, `sequence` and `text`."""

from dualfit.data import keras_helpers

__getattr__ = keras_helpers.module_getattr(__name__)
keras_helpers.allow_imports_from(__name__, ["image", "sequence", "text"])
