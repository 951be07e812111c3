"""Building a compiled Keras model from a blueprint."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dualfit.errors import warn
from dualfit.graph.variables import Variable
from dualfit.layers import Layer, Normalization
from dualfit.optimizers import SGD, Nadam, RMSprop
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.code import evaluate, run
from dualfit_tensorflow.calls import NAMES
from dualfit_tensorflow.convert.differences import differences
from dualfit_tensorflow.convert.model import ModelWriter, scaling_variance
from dualfit_tensorflow.convert.objective import compile_call


class Twin(NamedTuple):
    """A Keras model, and what in it stands for each of dualfit's layers and weights."""

    model: Any
    layers: dict[Layer, Any]
    weights: dict[Variable, Any]


def build(blueprint: Blueprint) -> Any:
    """Return the model, with its weights and its optimizer's state. Warn of what is inexact."""
    for note in differences(blueprint):
        warn(note)
    twin = make_twin(blueprint)
    if twin.model.compiled:
        load_slots(twin, twin.model.optimizer, blueprint)
    return twin.model


def make_twin(blueprint: Blueprint) -> Twin:
    """Make the model with its weights, and compile it if the blueprint says how."""
    writer, names = ModelWriter(blueprint), dict(NAMES)
    building, compiling = writer.build_calls(), compile_call(writer)
    with leaving_random_alone():
        run([*writer.body, *building], names)
        evaluate(compiling, names)
    model, scope = names["model"], writer.scope
    for ours, theirs in zip(writer.inline, model.layers, strict=False):
        names[scope.layers[ours]] = theirs
    twin = Twin(
        model, {ours: names[name] for ours, name in scope.layers.items() if name in names}, {}
    )
    for ours, theirs in twin.layers.items():
        weights = ours.own_weights
        if isinstance(ours, Normalization) and weights:
            theirs.set_weights([weights[0].array, scaling_variance(weights[1]), weights[2].array])
            theirs.finalize_state()
            twin.weights.update(zip(weights, theirs.weights, strict=True))
            continue
        for weight in weights:
            twin.weights[weight] = evaluate(scope.weights[weight], names)
            has_two_rows = weight.ndim > len(twin.weights[weight].shape)  # torch's two biases
            twin.weights[weight].assign(weight.array.sum(0) if has_two_rows else weight.array)
    return twin


@contextlib.contextmanager
def leaving_random_alone() -> Iterator[None]:
    """Put back what Keras's layers draw from Python's generator for their seeds."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


def slot_variables(
    variables: list[Any], optimizer: Any, slots: tuple[str, ...]
) -> dict[str, list[Any]]:
    """Return a built optimizer's variables by slot, for some of those that it trains."""
    name = type(optimizer).__name__
    lists = {
        "momentum": {"SGD": "momentums", "Adamax": "_m"}.get(name, "_momentums"),
        "velocity": "_velocities",
        "velocity_hat": "_velocity_hats",
        "average_gradient": "_average_gradients",
        "norm": "_u",
        "accumulator": "_accumulators",
        "accumulated_grad": "_accumulated_grads",
        "accumulated_delta_var": "_accumulated_delta_vars",
    }
    places = [optimizer._get_variable_index(variable) for variable in variables]
    return {slot: [getattr(optimizer, lists[slot])[place] for place in places] for slot in slots}


def load_slots(twin: Twin, optimizer: Any, blueprint: Blueprint) -> None:
    """Build a Keras optimizer and give it the blueprint's state."""
    described, trained = blueprint.optimizer, blueprint.trained
    if described is None or not trained:
        return
    optimizer.build(twin.model.trainable_variables)
    optimizer.iterations.assign(blueprint.step)
    variables = [twin.weights[parameter.variable] for parameter in trained]
    if isinstance(described, Nadam):
        optimizer._u_product.assign(described.momentum_product(np.array(blueprint.step)))
    scale, start = 1.0, described.slot_start
    if described.convention == "torch" and isinstance(described, SGD | RMSprop):
        rate = described.rates(np.array([blueprint.step]))[0, 0]  # torch's momentum leaves it out
        scale = -rate if isinstance(described, SGD) else rate
    for slot, own in slot_variables(variables, optimizer, described.slots).items():
        for variable, parameter in zip(own, trained, strict=True):
            values = blueprint.slots(parameter)[slot]
            values = values[0] if values.ndim > len(variable.shape) else values
            variable.assign(values * scale if slot == "momentum" else values + start)
