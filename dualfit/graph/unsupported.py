"""Errors for the parts of Keras that dualfit leaves out, which say what to do instead."""

import re
from collections.abc import Callable
from typing import Any, NoReturn

from dualfit.errors import LEFT_OUT, SettingError

_DOWNLOADS = (
    "dualfit downloads nothing. Fetch the data with Keras or scikit-learn (sklearn.datasets "
    "ships load_digits and others) and pass the arrays."
)
_DATASETS = "mnist|fashion_mnist|cifar10+|imdb|reuters|boston_housing|california_housing"
_OTHER_LAYERS = (
    r".*(Conv|Pool|RNN|LSTM|GRU|Attention|[123]D).*|Bidirectional|TimeDistributed|Embedding|Lambda"
    "|Reshape|Concatenate|Add|PReLU|Gaussian.*|AlphaDropout|TextVectorization|.*Lookup"
)
_OTHER_OPTIMIZERS = "Ada(grad|delta|max|factor)|Nadam|Ftrl|Lion|Lamb|Muon"

_ADVICE = {
    rf"datasets\.({_DATASETS})|utils\.(get_file|.*_from_directory)": _DOWNLOADS,
    r"data\.Dataset": "dualfit takes arrays, not tf.data. Pass them to fit with batch_size= and shuffle=.",
    rf"layers\.({_OTHER_LAYERS})|mixed_precision|applications": LEFT_OUT,
    r"(models\.)?Model": f"Use Sequential; from_keras converts a functional chain. {LEFT_OUT}",
    r"layers\.Rescaling": "Use Normalization(axis=None, mean=0, variance=255**2), or divide x.",
    "backend": "Leave out clear_session and the like; choose a backend with set_backend.",
    r"models\.clone_model": "Use Sequential.from_config(model.get_config()).",
    r"metrics\.(True|False)(Posi|Nega)tives": "Use Precision and Recall, or count from predict.",
    r"layers\.InputLayer": "Use Input(shape).",
    rf"optimizers\.({_OTHER_OPTIMIZERS})": "Use SGD, Adam, AdamW or RMSprop.",
    r"callbacks\.TerminateOnNaN": "Leave it out: a run that blows up raises DivergenceError.",
    r"callbacks\.TensorBoard": "Use CSVLogger, or history.plot().",
}


def explain(module: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for one of the public modules."""

    def missing(name: str) -> NoReturn:
        path = f"{module}.{name}"
        for pattern, advice in _ADVICE.items():
            # Not an AttributeError, whose message `from ... import` would throw away.
            if re.fullmatch(rf"dualfit\.({pattern})", path):
                raise SettingError(f"There is no {path}. {advice}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return missing
