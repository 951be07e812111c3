"""Describe a network once; train it on PyTorch or TensorFlow, fast, to the same numbers."""

import importlib
from typing import TYPE_CHECKING, Any

from dualfit import (
    activations,
    backend,
    callbacks,
    constraints,
    datasets,
    initializers,
    layers,
    losses,
    metrics,
    models,
    ops,
    optimizers,
    preprocessing,
    random,
    regularizers,
    saving,
    utils,
)
from dualfit.callbacks import (
    Callback,
    CSVLogger,
    EarlyStopping,
    History,
    LambdaCallback,
    ModelCheckpoint,
    ReduceLROnPlateau,
)
from dualfit.errors import (
    BackendError,
    DataError,
    DivergenceError,
    DualfitError,
    DualfitWarning,
    FileError,
    SettingError,
    require,
)
from dualfit.graph import unsupported
from dualfit.graph.variables import Variable
from dualfit.layers import (
    Activation,
    BatchNormalization,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    Input,
    Layer,
    LayerNormalization,
    LeakyReLU,
    Normalization,
    ReLU,
    Softmax,
)
from dualfit.losses import Loss
from dualfit.metrics import Metric
from dualfit.models import Model, Sequential
from dualfit.models.line import Line
from dualfit.optimizers import SGD, Adam, AdamW, RMSprop
from dualfit.trainer import Trainer, set_backend
from dualfit.training.many import fit_many

if TYPE_CHECKING:
    from dualfit.models.loading import load
    from dualfit.parity.comparison import Comparison, compare
    from dualfit.porting.copying import copy_weights
    from dualfit.porting.diagnosis import Diagnosis, diagnose
    from dualfit.porting.from_keras import from_keras
    from dualfit.porting.from_torch import from_torch
    from dualfit.tables.estimators import DenseClassifier as DenseClassifier
    from dualfit.tables.estimators import DenseRegressor as DenseRegressor

__version__ = "0.1.0"

__all__ = [
    "SGD",
    "Activation",
    "Adam",
    "AdamW",
    "BackendError",
    "BatchNormalization",
    "CSVLogger",
    "Callback",
    "Comparison",
    "DataError",
    "Dense",
    "Diagnosis",
    "DivergenceError",
    "Dropout",
    "DualfitError",
    "DualfitWarning",
    "EarlyStopping",
    "Embedding",
    "FileError",
    "Flatten",
    "History",
    "Input",
    "LambdaCallback",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "Line",
    "Loss",
    "Metric",
    "Model",
    "ModelCheckpoint",
    "Normalization",
    "RMSprop",
    "ReLU",
    "ReduceLROnPlateau",
    "Sequential",
    "SettingError",
    "Softmax",
    "Trainer",
    "Variable",
    "activations",
    "backend",
    "callbacks",
    "compare",
    "constraints",
    "copy_weights",
    "datasets",
    "diagnose",
    "fit_many",
    "from_keras",
    "from_torch",
    "initializers",
    "layers",
    "load",
    "losses",
    "metrics",
    "models",
    "ops",
    "optimizers",
    "preprocessing",
    "random",
    "regularizers",
    "saving",
    "set_backend",
    "utils",
]

# A fit needs none of these, so they are imported when first used.
_HOMES = {
    "load": "models.loading",
    "compare": "parity.comparison",
    "Comparison": "parity.comparison",
}
_HOMES |= {name: f"porting.{name}" for name in ("from_keras", "from_torch")}
_HOMES |= {"copy_weights": "porting.copying"}
_HOMES |= dict.fromkeys(["diagnose", "Diagnosis"], "porting.diagnosis")


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"dualfit.{_HOMES[name]}"), name)
    # The estimators load scikit-learn, which is slow and optional.
    if name in ("DenseClassifier", "DenseRegressor"):
        return getattr(require("dualfit.tables.estimators", "tables"), name)
    return unsupported.explain(__name__)(name)
