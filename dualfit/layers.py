"""Layers, as in `keras.layers`."""

from dualfit import unsupported
from dualfit.spec.layers import (
    ELU,
    Activation,
    BatchNormalization,
    Dense,
    Dropout,
    Flatten,
    Input,
    Layer,
    LayerNormalization,
    LeakyReLU,
    ReLU,
    Softmax,
)
from dualfit.spec.normalization import Normalization

__all__ = [
    "ELU",
    "Activation",
    "BatchNormalization",
    "Dense",
    "Dropout",
    "Flatten",
    "Input",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "Normalization",
    "ReLU",
    "Softmax",
]
__getattr__ = unsupported.explain(__name__)
