"""Building a compiled keras.Sequential from a blueprint."""

import contextlib
import math
import random
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from dualfit import losses
from dualfit.errors import warn
from dualfit.graph.blueprint import Blueprint
from dualfit.graph.checks import Array
from dualfit.graph.code import Call
from dualfit.layers.base import Layer
from dualfit.layers.normalization import Normalization
from dualfit.optimizers.base import SGD, Adam, RMSprop
from dualfit.regularizers import L1L2
from dualfit_tensorflow.calls import NAMES, layer_call, optimizer_call


def build(blueprint: Blueprint) -> keras.Sequential:
    """Return the model, with its weights and its optimizer's state. Warn of what is inexact."""
    for note in differences(blueprint):
        warn(note)
    model = with_weights(blueprint)
    if call := compile_call(blueprint):
        call.make({**NAMES, "model": model})
        load_slots(model, model.optimizer, blueprint)
    return model


def with_weights(blueprint: Blueprint) -> keras.Sequential:
    """Return the model with its weights, not compiled."""
    with leaving_random_alone():
        model = model_call(blueprint).make(NAMES)
    for theirs, ours in zip(model.layers, blueprint.layers, strict=True):
        weights = ours.get_weights()
        if isinstance(ours, Normalization) and weights:
            theirs.set_weights([weights[0], _scaling_variance(weights[1]), weights[2]])
            theirs.finalize_state()
        else:
            theirs.set_weights(weights)
    return model


@contextlib.contextmanager
def leaving_random_alone() -> Iterator[None]:
    """Put back what Keras's layers draw from Python's generator for their seeds."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


def model_call(blueprint: Blueprint) -> Call:
    """Return the call that makes the model, without its weights."""
    dtype = {"dtype": blueprint.dtype} if blueprint.dtype != "float32" or _wide_default() else {}
    taken: set[str] = set()
    start = Call("keras.Input", blueprint.input_shape, **dtype, name=_unique("input", taken))
    calls = [
        layer_call(layer, **_changes(layer, blueprint), **dtype, name=_unique(layer.name, taken))
        for layer in blueprint.layers
    ]
    return Call("keras.Sequential", [start, *calls], name=_unique(blueprint.name, set()))


def _wide_default() -> bool:
    return bool(keras.config.dtype_policy().name != "float32")


def _unique(name: str | None, taken: set[str]) -> str:
    """Return a name that Keras and its files accept: without a slash or a NUL, and new."""
    stem = (name or "layer").replace("/", "_").replace("\0", "_")
    found = next(
        n for n in (stem, *(f"{stem}_{k}" for k in range(1, len(taken) + 2))) if n not in taken
    )
    taken.add(found)
    return found


def _changes(layer: Layer, blueprint: Blueprint) -> dict[str, Any]:
    if isinstance(layer, Normalization) and layer.variance is not None:
        given = {
            "mean": np.array(layer.mean),
            "variance": _scaling_variance(np.array(layer.variance)),
        }
        # As lists, Keras would round them to float32.
        wrap = (lambda v: Call("np.array", v)) if blueprint.dtype == "float64" else (lambda v: v)
        return {name: wrap(values.tolist()) for name, values in given.items()}
    optimizer = blueprint.optimizer
    if not (optimizer and optimizer.coupled and optimizer.weight_decay):
        return {}
    # Decay that torch adds to the gradient is the gradient of this penalty.
    changes = {}
    for spec in layer.weight_specs(1):
        l1, l2 = spec.regularizer.factors if spec.regularizer else (0.0, 0.0)
        if spec.learned:
            changes[f"{spec.name}_regularizer"] = L1L2(l1, l2 + optimizer.weight_decay / 2)
    return changes


def _scaling_variance(variance: Array) -> Array:
    """Leave a constant column unscaled, as dualfit does; Keras would magnify it 1e7 times."""
    return np.where(variance > 0, variance, 1.0)


def compile_call(blueprint: Blueprint) -> Call | None:
    """Return the call that compiles `model`, if the blueprint says how."""
    loss, optimizer = blueprint.loss, blueprint.optimizer
    if loss is None or optimizer is None:
        return None
    settings = loss.given()
    extra: dict[str, Any] = {}
    if blueprint.dtype == "float64":
        settings["dtype"] = "float64"
    if isinstance(loss, losses.SparseCategoricalCrossentropy):
        settings.pop("label_smoothing", None)
    if loss.reduction == "sum_over_outputs":
        settings["reduction"] = "sum"
        if not isinstance(loss, losses.Categorical):
            extra["loss_weights"] = float(blueprint.network.outputs)
    if blueprint.metrics:
        extra["metrics"] = [_metric_call(metric, blueprint) for metric in blueprint.metrics]
    plain = optimizer.replace(weight_decay=None) if optimizer.coupled else optimizer
    return Call(
        "model.compile",
        optimizer=optimizer_call(plain, blueprint.dtype),
        loss=Call(f"keras.losses.{type(loss).__name__}", **settings),
        **extra,
    )


def _metric_call(metric: dict[str, Any], blueprint: Blueprint) -> Call:
    kind, loss = metric["class_name"], blueprint.loss
    settings = {name: value for name, value in metric["config"].items() if value is not None}
    if kind.endswith("Accuracy"):
        softmax = getattr(blueprint.layers[-1].function, "name", None) == "softmax"
        each_alone = isinstance(loss, losses.BinaryCrossentropy) and not softmax
        sparse = isinstance(loss, losses.SparseCategoricalCrossentropy)
        if kind == "Accuracy" and (each_alone or blueprint.network.outputs == 1):
            kind = "BinaryAccuracy"
        elif kind != "BinaryAccuracy":
            kind = "SparseCategoricalAccuracy" if sparse else "CategoricalAccuracy"
    if getattr(loss, "from_logits", False):  # Keras's metrics do not learn this from the loss
        on_logits = {
            "BinaryAccuracy": "threshold",
            "Precision": "thresholds",
            "Recall": "thresholds",
        }
        settings = {on_logits[kind]: 0.0, **settings} if kind in on_logits else settings
        settings |= {"from_logits": True} if kind == "AUC" else {}
    return Call(f"keras.metrics.{kind}", **settings)


def slot_variables(model: Any, optimizer: Any, slots: tuple[str, ...]) -> dict[str, list[Any]]:
    """Return a built optimizer's variables by slot, in the order of the model's trainable ones."""
    lists = {
        "momentum": "momentums" if type(optimizer).__name__ == "SGD" else "_momentums",
        "velocity": "_velocities",
        "velocity_hat": "_velocity_hats",
        "average_gradient": "_average_gradients",
    }
    places = [optimizer._get_variable_index(variable) for variable in model.trainable_variables]
    return {slot: [getattr(optimizer, lists[slot])[place] for place in places] for slot in slots}


def load_slots(model: Any, optimizer: Any, blueprint: Blueprint) -> None:
    """Build a Keras optimizer and give it the blueprint's state."""
    described = blueprint.optimizer
    trained = [parameter for parameter in blueprint.network.parameters if parameter.trainable]
    if described is None or not trained:
        return
    optimizer.build(model.trainable_variables)
    optimizer.iterations.assign(blueprint.step)
    if blueprint.slots is None:
        return
    variables = slot_variables(model, optimizer, described.slots)
    for slot, flat in zip(described.slots, blueprint.slots, strict=True):
        if (
            slot == "momentum"
            and described.convention == "torch"
            and not isinstance(described, Adam)
        ):
            rate = described.rates(np.array([blueprint.step]))[0, 0]  # torch's slot leaves it out
            flat = flat * (-rate if isinstance(described, SGD) else rate)
        for variable, parameter in zip(variables[slot], trained, strict=True):
            variable.assign(flat[parameter.span].reshape(parameter.shape))


def differences(blueprint: Blueprint) -> list[str]:
    """Say what Keras cannot do as the blueprint does, and by how much it will differ."""
    notes, optimizer = blueprint.lost_digits(), blueprint.optimizer
    for layer in blueprint.layers:
        f = layer.function
        inexact = f and f.name == "leaky_relu" and float(np.float32(f.slope)) != f.slope
        if f and blueprint.dtype == "float64" and (inexact or f.name == "gelu"):
            notes.append(
                f"Keras rounds the constant in {f.name} (layer {layer.name!r}) to float32, so its "
                "outputs differ by up to 6e-8 of their size."
            )
        if getattr(layer, "convention", "keras") == "torch":
            notes.append(
                f"In Keras, layer {layer.name!r} will track the biased variance: (n - 1) / n of "
                "torch's for batches of n. Training is the same; later predictions differ a little."
            )
    loss = blueprint.loss
    if isinstance(loss, losses.SparseCategoricalCrossentropy) and (
        smoothing := loss.label_smoothing
    ):
        notes.append(
            f"Keras's sparse loss has no label_smoothing, so {smoothing:g} becomes 0. To keep "
            "it, compile with CategoricalCrossentropy and use one-hot targets."
        )
    if optimizer is None or optimizer.convention == "keras":
        return notes
    if isinstance(optimizer, Adam):
        ratio = 1 / math.sqrt(1 - optimizer.beta_2 ** (blueprint.step + 1))
        if ratio > 1 + 1e-12:
            notes.append(
                f"Keras adds Adam's epsilon ({optimizer.epsilon:g}) before the bias correction and "
                f"torch after, so it will act {ratio:.3g} times larger now, and later alike."
            )
    elif isinstance(optimizer, RMSprop) and optimizer.epsilon:
        notes.append(
            f"Keras adds RMSprop's epsilon ({optimizer.epsilon:g}) under the root and torch "
            f"outside it, so gradients below {math.sqrt(optimizer.epsilon):.1g} take smaller steps."
        )
    if getattr(optimizer, "momentum", 0) and callable(optimizer.learning_rate):
        notes.append(
            "Keras's momentum keeps past learning rates and torch's takes the present one."
        )
    if optimizer.coupled and optimizer.weight_decay:
        notes.append(
            f"Keras has no coupled weight decay, so it became an L2 penalty of "
            f"{optimizer.weight_decay / 2:g}: the same gradient, but counted in the reported loss "
            "and in any clipping."
        )
    return notes
