"""Checks that targets suit the model and the loss, and the weights of rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dualfit import losses
from dualfit.data.arrays import Source
from dualfit.errors import DataError, SettingError, warn
from dualfit.graph import checks
from dualfit.graph.checks import Array, Shape
from dualfit.graph.lowering import op_name
from dualfit.graph.tensors import Tensor
from dualfit.losses import Loss
from dualfit.losses.probabilistic import Categorical, Crossentropy
from dualfit.ops.nn import SELU_ALPHA, SELU_SCALE

# The least and the most that each activation can give.
_RANGES = {
    "relu": (0, math.inf),
    "softplus": (0, math.inf),
    "tanh": (-1, 1),
    "sigmoid": (0, 1),
    "softmax": (0, 1),
    "gelu": (-0.17, math.inf),
    "silu": (-0.28, math.inf),
    "selu": (-SELU_ALPHA * SELU_SCALE, math.inf),
}


def usual_shape[L: int | None](loss: Loss | None, output: tuple[L, ...]) -> tuple[L, ...]:
    """Return the shape of a row of targets that dualfit's own losses take for an output."""
    return output[:-1] if isinstance(loss, losses.SparseCategoricalCrossentropy) else output


def target_shape(y: Source, loss: Loss | None, output: Shape, as_given: bool = False) -> Shape:
    """Return the shape in which a loss gets a row of y, refusing targets that cannot suit it.

    For users' code, that is `as_given`: it may well count on a last axis of 1, or on none.
    """
    if isinstance(loss, Categorical) and loss.built_in and output[-1:] in ((), (1,)):
        raise SettingError(
            f"{type(loss).__name__} needs a unit for each class, but the model has one output. "
            "For two classes use Dense(1, 'sigmoid') with 'binary_crossentropy'."
        )
    wanted, given = usual_shape(loss, output), () if y.flat else y.shape
    if as_given and (wanted == (*given, 1) or given == (*wanted, 1)):
        return given
    longer = [[size for size in shape if size > 1] for shape in (y.shape, wanted)]
    if y.width == math.prod(wanted) and (
        longer[0] == longer[1] or len(longer[1]) < 2 or y.shape == (y.width,)
    ):
        return wanted
    if loss is None or not loss.built_in:
        return given
    if isinstance(loss, losses.SparseCategoricalCrossentropy):
        each = "a row" if len(output) < 2 else f"for each place in shape {wanted}"
        raise DataError(
            f"A sparse loss takes one label {each}, but {y.label} has {y.width} columns. For "
            "one-hot targets use 'categorical_crossentropy'."
        )
    if len(output) > 1:
        raise DataError(
            f"The model gives rows of shape {output}, but {y.label} has rows of shape {y.shape}. "
            "Dense acts on the last axis alone; for one result a row, put Flatten() before it."
        )
    cure = f"End the model with Dense({y.width})"
    if isinstance(loss, Crossentropy) and y.width == 1:
        cure = "For labels use 'sparse_categorical_crossentropy', or utils.to_categorical(y)"
    raise DataError(
        f"The model has {math.prod(output)} outputs, but {y.label} has {y.width} a row. {cure}."
    )


def check_values(
    y: Source, start: int, loss: Loss | None, classes: int, values: Array
) -> str | None:
    """Refuse a window of targets, (rows, width), that a cross-entropy cannot take.

    Return what is probably a mistake in those that it can.
    """
    if not isinstance(loss, Crossentropy):
        return None

    def first(wrong: Array, rule: str) -> str:
        row, column = np.argwhere(wrong)[0]
        where = y.where(start + row, column)
        return f"{y.label} holds the label {values[row, column]:g} at {where}, but {rule}."

    if isinstance(loss, losses.SparseCategoricalCrossentropy):
        wrong = (values < 0) | (values >= classes) | (values != np.floor(values))
        if loss.ignore_class is not None:
            wrong &= values != loss.ignore_class
        if wrong.any():
            rule = (
                f"with {classes} outputs, labels must be whole numbers from 0 to {classes - 1}. "
                "Number the classes from 0, and give the last layer a unit for each"
            )
            raise DataError(first(wrong, rule))
        return None
    if (wrong := (values < 0) | (values > 1)).any():
        rule = f"{type(loss).__name__} takes targets from 0 to 1"
        if (far := (values <= -1) | (values >= 2)).any():  # such as other classes, or raw pixels
            raise DataError(first(far, f"{rule}. Encode the classes as 0 and 1, or rescale"))
        return first(wrong, f"{rule}, so the loss has no floor. Clip or rescale them")
    if isinstance(loss, losses.CategoricalCrossentropy):
        sums = values.reshape(len(values), -1, classes).sum(2)
        # 0.33 three times passes, and so does a step of a sequence that is all padding.
        odd = (np.abs(sums - 1) > 0.011) & ((sums != 0) | (sums.shape[1] == 1))
        if odd.any():
            row, place = np.argwhere(odd)[0]
            return (
                f"Row {start + row} of {y.label} sums to {sums[row, place]:g}, but one-hot "
                "targets sum to 1. For several labels a row, use sigmoid outputs and "
                "'binary_crossentropy'."
            )
    return None


def warn_if_unreachable(low: float, high: float, loss: Loss | None, output: Tensor) -> None:
    """Warn if an output's last activation cannot give targets from `low` to `high`."""
    if loss is None or not loss.built_in or isinstance(loss, Crossentropy) or not output.node:
        return
    name, settings = op_name(output.node), output.node.kwargs
    floor, top = _RANGES.get(name or "", (-math.inf, math.inf))
    if name == "elu":
        floor = -settings["alpha"]
    if name == "bounded_relu":
        floor, top = -math.inf if settings["slope"] else 0, settings["ceiling"] or math.inf
    if low < floor or high > top:
        warn(
            f"The model ends in {name}, which gives values from {floor:.3g} to {top:.3g}, but "
            f"the targets run from {low:g} to {high:g}. Remove the last activation."
        )


def labels(y: Array) -> Array:
    """Return each row's class, from labels or one-hot targets."""
    found: Array = y.argmax(1) if y.shape[1] > 1 else np.rint(y[:, 0]).astype(np.intp)
    return found


def row_weights(
    y: Source, sample_weight: Any, class_weight: Any = None, classes: int = 0
) -> Array | None:
    """Return each row's weight, or None if all are 1. Both kinds of weight multiply.

    `classes` is how many there are, if the loss says.
    """
    weights = None
    if sample_weight is not None:
        source = Source("sample_weight", sample_weight)
        if (source.rows, source.width) != (y.rows, 1):
            raise DataError(f"sample_weight needs one number for each of the {y.rows} rows.")
        column = source.read(slice(None))
        source.check_finite(0, column)
        weights = column[:, 0].astype(np.float64)
        if weights.min() < 0:
            raise DataError(f"sample_weight is below 0 at row {weights.argmin()}; use 0 or more.")
    if class_weight is None:
        return weights
    if not isinstance(class_weight, Mapping):
        raise checks.refuse("class_weight", "a dict such as {0: 1.0, 1: 5.0}", class_weight)
    weights = np.ones(y.rows) if weights is None else weights
    pairs = [
        (checks.real("A key of class_weight", key), checks.non_negative("A class's weight", value))
        for key, value in class_weight.items()
    ]
    for label, _ in pairs:
        if label % 1 or (classes and not 0 <= label < classes):
            raise SettingError(
                f"class_weight has the key {label:g}, which is no class; they count from 0."
            )
    for start, window in y.windows():
        found = labels(window)
        if y.width == 1 and (found != window[:, 0]).any():
            raise DataError("class_weight needs class labels in y; use sample_weight instead.")
        for label, weight in pairs:
            weights[start : start + len(window)][found == label] *= weight
    return weights
