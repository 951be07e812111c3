"""Choosing the picture that `Model.plot` draws."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dualfit import losses
from dualfit.data import inputs, targets
from dualfit.data.arrays import Source
from dualfit.display import plots
from dualfit.errors import DataError, SettingError
from dualfit.graph.checks import Array
from dualfit.graph.lowering import op_name
from dualfit.graph.trees import leaves
from dualfit.losses.probabilistic import Crossentropy

if TYPE_CHECKING:
    from dualfit.models.model import Model

_HINGES = (losses.Hinge, losses.SquaredHinge, losses.CategoricalHinge)
MAX_CLASSES = 1024  # a confusion matrix has a cell for each pair


def plot_fit(model: "Model", x: Any, y: Any, ax: Any) -> Any:
    """Draw a model beside some data, and return the axes."""
    outputs = leaves(model.predict(x, verbose=0))
    if len(outputs) > 1:
        raise SettingError(
            "plot draws one output, but the model has several; plot those of predict."
        )
    learner, predicted = model.learner, outputs[0].reshape(len(outputs[0]), -1)
    wanted = Source("y", learner.outputs.arrange("y", y)[0], learner.columns.targets.get(0))
    first, *others = learner.inputs.arrange("x", x)
    features = Source("x", first, learner.input_columns(0))
    inputs.check_rows([features, wanted])
    actual = wanted.read(slice(None))
    wanted.check_finite(0, actual)
    # How many numbers go in, if the model can be asked about those in between.
    width = None if others or "float" not in model.inputs[0].dtype else features.width

    def predict(grid: Array) -> Any:
        found = leaves(model.predict(grid.reshape(-1, *features.shape), verbose=0))[0]
        return found.reshape(len(grid), -1)

    threshold = _threshold(model, actual) if outputs[0].ndim <= 2 else None
    # With one feature and two classes, the curve of the probability says the most.
    if threshold is not None and not (width == 1 == predicted.shape[1]):
        labels = _labels(wanted, actual, max(2, predicted.shape[1]))
        names = [str(n) for n in range(max(2, predicted.shape[1]))]
        names = list(wanted.columns) if wanted.columns and wanted.width > 1 else names
        if width != 2:
            return plots.plot_confusion(labels, _classes(predicted, threshold), names, ax)
        axis_names = features.columns or ("x[:, 0]", "x[:, 1]")
        points = features.read(slice(None)).astype(float)
        return plots.plot_boundary(
            points, labels, lambda grid: _classes(predict(grid), threshold), axis_names, names, ax
        )
    if actual.shape != predicted.shape:
        raise DataError(
            f"To plot a fit, y needs a target for each output: shape {predicted.shape}, not "
            f"{actual.shape}. For a classifier, compile the model with its cross-entropy."
        )
    names = list(wanted.columns or [getattr(y, "name", None) or "y"] * wanted.width)
    if width != 1:
        return plots.plot_predictions(actual, predicted, names, ax)
    feature = features.columns[0] if features.columns else getattr(first, "name", None) or "x"
    return plots.plot_curve(features.read(slice(None))[:, 0], actual, predict, feature, names, ax)


def _threshold(model: "Model", actual: Array) -> float | None:
    """If the model chooses one class for each row, return where a lone output turns to yes."""
    learner = model.learner
    loss = learner.heads[0].loss if learner.objective and learner.heads else None
    if actual.shape[1] > 1:
        is_classes = np.isin(actual, (0, 1)).all() and (actual.sum(1) == 1).all()
    else:
        is_classes = (actual % 1 == 0).all()
    if not is_classes:
        return None
    if _ends_squashed(model):
        return 0.5
    if isinstance(loss, Crossentropy):
        return 0.0 if loss.from_logits else 0.5
    return 0.0 if isinstance(loss, _HINGES) else None


def _ends_squashed(model: "Model") -> bool:
    node = model.learner.prediction().recipe.outputs[0].node
    return node is not None and op_name(node) in ("sigmoid", "softmax")


def _labels(y: Source, actual: Array, classes: int) -> Array:
    if classes > MAX_CLASSES:
        raise SettingError(f"plot can draw {MAX_CLASSES:,} classes, but the model has {classes:,}.")
    labels = targets.labels(actual)
    labels = np.maximum(labels, 0) if classes == 2 and set(labels.tolist()) <= {-1, 1} else labels
    targets.check_values(y, 0, losses.SparseCategoricalCrossentropy(), classes, labels[:, None])
    return labels


def _classes(outputs: Array, threshold: float) -> Array:
    found: Array = outputs.argmax(1) if outputs.shape[1] > 1 else outputs[:, 0] > threshold
    return found.astype(np.intp)
