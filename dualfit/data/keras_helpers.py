"""Keras's own helpers for data, reached under dualfit's names. Keras loads at their first use."""

import importlib
import operator
import re
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from dualfit.errors import BackendError, install_command
from dualfit.graph import unsupported
from dualfit.trainer import backend_module

DATASETS = [
    "boston_housing",
    "california_housing",
    "cifar10",
    "cifar100",
    "fashion_mnist",
    "imdb",
    "mnist",
    "reuters",
]
# These turn raw data into numbers, or vary it, before a model gets it.
LAYERS = (
    "TextVectorization|(String|Integer)Lookup|CategoryEncoding|Discretization|Hash(ing|edCrossing)"
    "|Resizing|CenterCrop|Random[A-Z].*|RandAugment|MixUp|CutMix|Pipeline"
)
_HELPERS = [
    rf"datasets\.({'|'.join(DATASETS)})(\.[a-z].*)?",
    rf"layers\.({LAYERS})",
    r"preprocessing\.[a-z][^.]*(\.[A-Za-z].*)?",
    r"utils\.(PyDataset|Sequence|FeatureSpace|Progbar|get_file|normalize|pad_sequences|split_dataset)",
    r"utils\.(\w+_dataset_from_\w+|(load|save|array_to)_img|img_to_array|\w+_x_y_sample_weight)",
]


def module_getattr(module: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for one of the public modules."""

    def find(name: str) -> Any:
        path = f"{module}.{name}".removeprefix("dualfit.")
        if any(re.fullmatch(pattern, path) for pattern in _HELPERS):
            try:
                return operator.attrgetter(path)(_keras(path))
            except BackendError as error:
                cure = install_command("tensorflow") if _lacks_package(error) else error
                raise unsupported.missing(name, f"dualfit.{path} is Keras's own: {cure}.") from None
            except AttributeError:
                pass
        return unsupported.explain(module)(name)

    return find


def _keras(path: str) -> Any:
    backend_module("tensorflow")  # which keeps TensorFlow from taking all of a GPU's memory
    # Only TensorFlow's name for Keras still has Tokenizer and ImageDataGenerator.
    is_old = path.startswith("preprocessing")
    return importlib.import_module("tensorflow.keras" if is_old else "keras")


def _lacks_package(error: BackendError) -> bool:
    return isinstance(error.__cause__, ModuleNotFoundError)


def allow_imports_from(parent: str, names: Iterable[str]) -> None:
    """Let `from dualfit.datasets.mnist import load_data` work, without a file for each name."""
    for name in names:
        module = sys.modules[f"{parent}.{name}"] = types.ModuleType(f"{parent}.{name}")
        vars(module)["__getattr__"] = module_getattr(module.__name__)
