"""The losses. Each gives a row the mean over its outputs, except where it says otherwise."""

import dataclasses
from typing import Annotated, Any

from dualfit.errors import SettingError
from dualfit.graph import unsupported
from dualfit.graph.checks import Flag, Positive, Proportion, Text, one_of
from dualfit.graph.description import Description, resolve

Reduction = Annotated[
    str,
    one_of("sum_over_batch_size", "mean", "sum", "mean_with_sample_weight", "sum_over_outputs"),
]


class Loss(Description):
    """What training makes small.

    `reduction` says how weighted row losses make a batch's loss: divided by the number of rows
    (the default, also `"mean"`), divided by the sum of the weights (`"mean_with_sample_weight"`),
    added up (`"sum"`), or added up over the outputs too (`"sum_over_outputs"`, torch's `"sum"`).
    """

    _: dataclasses.KW_ONLY
    reduction: Reduction = "sum_over_batch_size"
    name: Text | None = None

    def __call__(self, *_: Any, **__: Any) -> float:
        raise SettingError("A loss is only a description here; get its value with model.evaluate.")


class MeanSquaredError(Loss):
    """`(output - target) ** 2`. Also `"mse"`."""


class MeanAbsoluteError(Loss):
    """`abs(output - target)`. Also `"mae"`."""


class Huber(Loss):
    """Half the squared error up to `delta`, and a straight line beyond."""

    delta: Positive = 1.0


class _Crossentropy(Loss):
    # Backends always get logits: the core takes a final sigmoid or softmax off the network.
    from_logits: Flag = False
    label_smoothing: Proportion = 0.0


class BinaryCrossentropy(_Crossentropy):
    """For yes-or-no outputs, with targets from 0 to 1."""


class CategoricalCrossentropy(_Crossentropy):
    """For one class a row, with one-hot targets: `-sum(target * log(probability))`."""


class SparseCategoricalCrossentropy(_Crossentropy):
    """For one class a row, with labels 0, 1, 2 and so on: `-log(probability[label])`."""

    label_smoothing: Proportion = dataclasses.field(default=0.0, kw_only=True)


Crossentropy = _Crossentropy
Categorical = CategoricalCrossentropy | SparseCategoricalCrossentropy

_ALIASES = {"mse": "mean_squared_error", "mae": "mean_absolute_error", "bce": "binary_crossentropy"}


def get(value: Any) -> Loss:
    """Return the loss that an object, a name or a config stands for."""
    if isinstance(value, list | tuple) and len(value) == 1:  # Keras's form for several outputs
        (value,) = value
    return resolve(Loss, "loss", value, _ALIASES)


__all__ = [
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "Huber",
    "Loss",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "SparseCategoricalCrossentropy",
]
__getattr__ = unsupported.explain(__name__)

# Keras scripts also pass its loss functions.
mean_squared_error = MeanSquaredError()
mean_absolute_error = MeanAbsoluteError()
binary_crossentropy = BinaryCrossentropy()
categorical_crossentropy = CategoricalCrossentropy()
sparse_categorical_crossentropy = SparseCategoricalCrossentropy()
