"""Checks that targets suit the model and the loss, and the weights of rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dualfit import losses
from dualfit.data.arrays import Source
from dualfit.errors import DataError, SettingError, warn
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.layers.base import SELU_ALPHA, SELU_SCALE


def check_width(y: Source, recipe: Recipe) -> None:
    """Refuse targets that are not one for each output, or one label a row."""
    outputs = recipe.network.outputs
    if y.width == recipe.targets:
        return
    if isinstance(recipe.loss, losses.SparseCategoricalCrossentropy):
        raise DataError(
            f"A sparse loss takes one label a row, but {y.label} has {y.width} columns. For "
            "one-hot targets use 'categorical_crossentropy'."
        )
    cure = f"End the model with Dense({y.width})"
    if isinstance(recipe.loss, losses.Crossentropy) and y.width == 1:
        cure = "For labels use 'sparse_categorical_crossentropy', or utils.to_categorical(y)"
    raise DataError(f"The model has {outputs} outputs, but {y.label} has {y.width} a row. {cure}.")


def check_values(y: Source, start: int, values: Array, recipe: Recipe) -> None:
    """Refuse a window of targets that a cross-entropy cannot take."""
    loss, classes = recipe.loss, recipe.network.outputs
    if not isinstance(loss, losses.Crossentropy):
        return
    if isinstance(loss, losses.SparseCategoricalCrossentropy):
        wrong = (values < 0) | (values >= classes) | (values != np.floor(values))
        rule = (
            f"with {classes} outputs, labels must be whole numbers from 0 to {classes - 1}. "
            "Number the classes from 0, and give the last layer a unit for each"
        )
    else:
        wrong = (values < 0) | (values > 1)
        rule = f"{type(loss).__name__} takes targets from 0 to 1. Encode the classes as 0 and 1"
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        place = y.where(start + row, column)
        raise DataError(
            f"{y.label} holds the label {values[row, column]:g} at {place}, but {rule}."
        )
    if isinstance(loss, losses.CategoricalCrossentropy):
        sums = values.sum(1)
        for row in np.flatnonzero(np.abs(sums - 1) > 0.011)[:1]:  # 0.33 three times passes
            raise DataError(
                f"Row {start + row} of {y.label} sums to {sums[row]:g}, but one-hot targets sum to "
                "1. For several labels a row, use sigmoid outputs and 'binary_crossentropy'."
            )


def warn_if_unreachable(low: float, high: float, recipe: Recipe) -> None:
    """Warn if the last activation cannot give targets from `low` to `high`."""
    f = recipe.stages[-1].function if recipe.stages else None
    if f is None or f.name == "log_softmax" or isinstance(recipe.loss, losses.Crossentropy):
        return
    floor = {"tanh": -1, "elu": -f.slope, "selu": -SELU_ALPHA * SELU_SCALE}.get(f.name)
    if floor is None:
        floor = {"gelu": -0.17, "silu": -0.28}.get(f.name, -np.inf if f.slope else 0)
    top = 1 if f.name in ("tanh", "sigmoid", "softmax") else f.ceiling or np.inf
    if low < floor or high > top:
        warn(
            f"The model ends in {f.name}, which gives values from {floor:.3g} to {top:.3g}, but "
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
