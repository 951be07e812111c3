"""Running a stock Keras model: once, layer by layer; or step by step as it trains."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dualfit import regularizers
from dualfit.errors import BackendError
from dualfit.graph.checks import Array
from dualfit.graph.trees import Tree, leaves, refill
from dualfit.graph.variables import Variable
from dualfit.porting.blueprint import Batches, Blueprint, LayerCall
from dualfit_tensorflow.calls import NAMES, optimizer_call
from dualfit_tensorflow.convert.build import load_slots, make_twin
from dualfit_tensorflow.convert.objective import loss_weight

_AMOUNTS_OF_NOISE = ("rate", "stddev", "dropout", "recurrent_dropout", "_dropout")


def results(model: Any, inputs: Tree) -> tuple[list[Array], list[LayerCall]]:
    """Predict with a Keras model, or a blueprint's. Return the outputs, and each layer's."""
    model = make_twin(model).model if isinstance(model, Blueprint) else model
    calls: list[LayerCall] = []
    with contextlib.ExitStack() as stack, _supported():
        for layer in dict.fromkeys(_layers_within(model)):
            stack.enter_context(_watched(layer, calls))
        outputs = model(inputs, training=False)
    return [np.asarray(output) for output in leaves(outputs)], calls


def _layers_within(layer: Any) -> Iterator[Any]:
    """Yield the layers of a model, and of the user's own layers; but no parts of a stock one."""
    for part in layer._flatten_layers(include_self=False, recursive=False):
        is_model = isinstance(part, keras.Model)
        if is_model or not type(part).__module__.startswith("keras."):
            yield from _layers_within(part)
        if not is_model:
            yield part


@contextlib.contextmanager
def _watched(layer: Any, calls: list[LayerCall]) -> Iterator[None]:
    call, before = layer.call, dict(vars(layer))

    def watched(*args: Any, **kwargs: Any) -> Any:
        outputs = call(*args, **kwargs)
        calls.append(LayerCall(layer.name, type(layer).__name__, leaves(args), leaves(outputs)))
        return outputs

    vars(layer)["call"] = watched
    try:
        yield
    finally:
        del vars(layer)["call"]
        vars(layer).update({"call": call} if "call" in before else {})


@contextlib.contextmanager
def _supported() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise BackendError("TensorFlow lacks a float64 kernel for one of the layers.") from error


def trace(blueprint: Blueprint, batches: Batches) -> Iterator[tuple[float, dict[Variable, Array]]]:
    """Train a copy of a float64 model, without dropout. Yield each step's loss and weights.

    The step is Keras's own, but spelled out, as `fit` would round it through float32.
    """
    twin, described = make_twin(blueprint), blueprint.optimizer
    assert described
    model, rate = twin.model, tf.Variable(0, dtype="float64")
    optimizer = optimizer_call(described, "float64", learning_rate=lambda: rate).make(NAMES)
    load_slots(twin, optimizer, blueprint)
    for layer in model._flatten_layers():
        vars(layer).update({name: 0.0 for name in _AMOUNTS_OF_NOISE if name in vars(layer)})
    penalties = []  # Keras would round their factors
    for ours, theirs in twin.weights.items():
        if (
            ours.trainable
            and ours.regularizer
            and (found := regularizers.factors(ours.regularizer))
        ):
            theirs.regularizer = None
            penalties.append((theirs, *found))
    heads = [head for head in blueprint.heads if head.loss]
    losses = [loss for loss in leaves(model.loss) if loss is not None]

    for step, (x, y) in enumerate(batches, blueprint.step):
        schedule = described.learning_rate
        rate.assign(np.float64(schedule(step) if callable(schedule) else schedule))
        with _supported():
            with tf.GradientTape() as tape:
                outputs = leaves(model(refill(blueprint.inputs.tree, x), training=True))
                terms = [tf.cast(term, "float64") for term in model.losses]
                for head, loss, targets in zip(heads, losses, y, strict=True):
                    terms.append(
                        loss_weight(head) * loss(tf.constant(targets), outputs[head.place])
                    )
                for weight, l1, l2 in penalties:
                    terms.append(tf.reduce_sum(l1 * tf.abs(weight.value) + l2 * weight.value**2))
                value = tf.add_n(terms)
            gradients = tape.gradient(value, model.trainable_variables)
        dense = [own if own is None else tf.convert_to_tensor(own) for own in gradients]
        pairs = [
            pair
            for pair in zip(dense, model.trainable_variables, strict=True)
            if pair[0] is not None
        ]
        optimizer.apply_gradients(pairs)
        yield float(value), {ours: theirs.numpy() for ours, theirs in twin.weights.items()}
