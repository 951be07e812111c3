"""Turning the frameworks' own models into dualfit's."""

import os
from typing import Any

import numpy as np

from dualfit.errors import SettingError, warn
from dualfit.graph.blueprint import Blueprint, holding
from dualfit.graph.checks import strict
from dualfit.layers.base import Activation, Dense, Input, Layer
from dualfit.metrics.base import get_all
from dualfit.models.model import Sequential
from dualfit.saving.files import check_path
from dualfit.trainer import Backend, backend_module
from dualfit.training.learner import State


@strict
def from_keras(
    model: Any, *, backend: Backend | None = None, seed: int | None = None
) -> Sequential:
    """Convert a Keras Sequential, a functional model that is a plain chain, or a .keras file.

    Weights, statistics, the loss, metrics, and the optimizer with its state all come across. What
    cannot is refused by name. The Keras model is not changed.
    """
    converter = backend_module("tensorflow", "convert")
    if isinstance(model, str | os.PathLike):
        model = converter.read(check_path("model", model))
    return _assemble(converter.describe(model), backend, seed)


@strict
def from_torch(
    module: Any,
    optimizer: Any = None,
    loss: Any = None,
    *,
    input_shape: Any = None,
    backend: Backend | None = None,
    seed: int | None = None,
) -> Sequential:
    """Convert an `nn.Sequential`, or an `nn.Module` whose `forward` is a plain chain.

    With its optimizer and its loss, the result is compiled and goes on training as it would have
    in torch. `input_shape` is that of one row, for a module that flattens its input. The torch
    objects are not changed.
    """
    blueprint = backend_module("torch", "convert").describe(module, optimizer, loss, input_shape)
    blueprint.layers = _fused(blueprint.layers)
    return _assemble(blueprint, backend, seed)


def _fused(layers: list[Layer]) -> list[Layer]:
    """Fold each activation into the Dense before it, as Keras users would write it."""
    fused: list[Layer] = []
    for layer in layers:
        last = fused[-1] if fused else None
        if isinstance(layer, Activation) and isinstance(last, Dense) and not last.activation:
            fused[-1] = holding(last.replace(activation=layer.activation), last._values)
        else:
            fused.append(layer)
    return fused


def _assemble(blueprint: Blueprint, backend: Backend | None, seed: int | None) -> Sequential:
    layers: list[Input | Layer] = [Input(blueprint.input_shape), *blueprint.layers]
    model = Sequential(
        layers, name=blueprint.name, backend=backend, seed=seed, dtype=blueprint.dtype
    )
    metrics = []
    for metric in blueprint.metrics:
        try:
            metrics += get_all([metric])
        except SettingError as error:  # it has no part in training, so the rest is still of use
            warn(f"A metric is left behind. {error}")
    model._set_training(blueprint.optimizer, blueprint.loss, metrics)
    if blueprint.slots is not None:
        slots = blueprint.slots * model.network.spread("trainable")
        values = np.concatenate([model.state.values[:1], slots], dtype=model.dtype)
        model.state = State(values, blueprint.step, 0)
    for note in blueprint.notes:
        warn(note)
    return model


@strict
def copy_weights(keras_model: Any, module: Any) -> None:
    """Copy a Keras model's weights into a torch port of it, in place, transposing the kernels."""
    blueprint = backend_module("tensorflow", "convert").describe(keras_model)
    backend_module("torch", "convert").copy_weights(blueprint, module)
