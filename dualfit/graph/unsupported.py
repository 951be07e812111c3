"""Errors for the parts of Keras that dualfit leaves out, which say what to do instead."""

import re
from collections.abc import Callable
from typing import Any, NoReturn

from dualfit.errors import LEFT_OUT, SettingError

OWN_STEP = (
    "dualfit takes the training steps itself. Put an extra term in the loss with add_loss in call; "
    "for a loop of your own, carry on from model.to_keras() or model.to_torch()."
)
_DOWNLOADS = (
    "dualfit downloads nothing. Fetch the data with Keras or scikit-learn (sklearn.datasets "
    "ships load_digits and others) and pass the arrays."
)
_DATASETS = "mnist|fashion_mnist|cifar10+|imdb|reuters|boston_housing|california_housing"
_OTHER_LAYERS = (
    r".*(RNN|LSTM|GRU|Attention|[123]D).*|Bidirectional|TimeDistributed"
    "|AlphaDropout|TextVectorization|.*Lookup"
)
_OTHER_OPTIMIZERS = "Ada(grad|delta|max|factor)|Nadam|Ftrl|Lion|Lamb|Muon"

_ADVICE = {
    rf"datasets\.({_DATASETS})|utils\.(get_file|.*_from_directory)": _DOWNLOADS,
    r"data\.Dataset": "dualfit takes arrays, not tf.data. Pass them to fit, with a batch_size.",
    rf"layers\.({_OTHER_LAYERS})|mixed_precision|applications": LEFT_OUT,
    r"ops\.(while_loop|fori_loop|scan)": "Write a Python loop of a fixed length; it is unrolled.",
    r"ops\.(grad|custom_gradient)|GradientTape": f"Gradients are automatic. {OWN_STEP}",
    "backend": "Leave out clear_session and the like; choose a backend with set_backend.",
    r"models\.clone_model": "Use Model.from_config(model.get_config()).",
    r"metrics\.(True|False)(Posi|Nega)tives": "Use Precision and Recall, or count from predict.",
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
