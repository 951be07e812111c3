"""Turning the frameworks' own models into dualfit's."""

import os
from typing import Any

import numpy as np

from dualfit.errors import warn
from dualfit.files import check_path
from dualfit.model import Sequential
from dualfit.spec.blueprint import Blueprint
from dualfit.spec.checks import strict
from dualfit.spec.layers import Input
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
    return _assemble(blueprint, backend, seed)


def _assemble(blueprint: Blueprint, backend: Backend | None, seed: int | None) -> Sequential:
    layers = [Input(blueprint.input_shape), *blueprint.layers]
    model = Sequential(
        layers, name=blueprint.name, backend=backend, seed=seed, dtype=blueprint.dtype
    )
    if blueprint.loss and blueprint.optimizer:
        model.compile(blueprint.optimizer, blueprint.loss, metrics=blueprint.metrics)
        values = model.state.values
        if blueprint.slots is not None:
            slots = blueprint.slots * model.network.spread("trainable")
            values = np.concatenate([values[:1], slots], dtype=model.dtype)
        model.state = State(values, blueprint.step, 0)
    for note in blueprint.notes:
        warn(note)
    return model
