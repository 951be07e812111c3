"""Layers, as in `keras.layers`."""

from dualfit.graph import unsupported
from dualfit.layers.activations import ELU, Activation, LeakyReLU, ReLU, Softmax
from dualfit.layers.base import Layer
from dualfit.layers.core import Dense, Embedding, Lambda
from dualfit.layers.input import Input, InputLayer
from dualfit.layers.merging import (
    Add,
    Average,
    Concatenate,
    Dot,
    Maximum,
    Minimum,
    Multiply,
    Subtract,
    add,
    average,
    concatenate,
    dot,
    maximum,
    minimum,
    multiply,
    subtract,
)
from dualfit.layers.normalization import BatchNormalization, LayerNormalization
from dualfit.layers.preprocessing import Normalization, Rescaling
from dualfit.layers.regularization import Dropout
from dualfit.layers.reshaping import Flatten, Permute, Reshape

__all__ = [
    "ELU",
    "Activation",
    "Add",
    "Average",
    "BatchNormalization",
    "Concatenate",
    "Dense",
    "Dot",
    "Dropout",
    "Embedding",
    "Flatten",
    "Input",
    "InputLayer",
    "Lambda",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "Maximum",
    "Minimum",
    "Multiply",
    "Normalization",
    "Permute",
    "ReLU",
    "Rescaling",
    "Reshape",
    "Softmax",
    "Subtract",
    "add",
    "average",
    "concatenate",
    "dot",
    "maximum",
    "minimum",
    "multiply",
    "subtract",
]
__getattr__ = unsupported.explain(__name__)
