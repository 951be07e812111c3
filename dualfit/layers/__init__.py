"""Layers, as in `keras.layers`."""

from dualfit.graph import unsupported
from dualfit.layers.base import (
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
from dualfit.layers.normalization import Normalization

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
