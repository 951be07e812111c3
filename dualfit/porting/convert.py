"""Turning the frameworks' own models into dualfit's."""

import os
from typing import Any

from dualfit import metrics
from dualfit.errors import SettingError, warn
from dualfit.graph.checks import strict
from dualfit.layers import Activation, Dense, Input
from dualfit.layers.activations import nonlinearity_of
from dualfit.models import Sequential
from dualfit.porting.blueprint import keras_converter, torch_converter
from dualfit.porting.chain import Chain, changed, unconvertible
from dualfit.saving.files import check_path
from dualfit.trainer import Backend
from dualfit.training.objective import Objective


@strict
def from_keras(
    model: Any, *, backend: Backend | None = None, seed: int | None = None
) -> Sequential:
    """Convert a Keras Sequential, a functional model that is a plain chain, or a .keras file.

    Weights, statistics, the loss, metrics, and the optimizer with its state all come across. What
    cannot is refused by name. The Keras model is not changed.
    """
    converter = keras_converter()
    if isinstance(model, str | os.PathLike):
        model = converter.read(check_path("model", model))
    return assemble(converter.describe(model), backend, seed)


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
    chain = torch_converter().describe(module, optimizer, loss, input_shape)
    last = getattr(nonlinearity_of(chain.layers[-1]), "name", None)
    if getattr(chain.loss, "from_logits", False) and last in ("sigmoid", "softmax"):
        raise unconvertible(
            "the loss",
            f"it takes logits, but the module ends in {last}, so torch squashes the outputs twice "
            f"and dualfit would not; remove the {last}",
        )
    _fuse_activations(chain)
    return assemble(chain, backend, seed)


def _fuse_activations(chain: Chain) -> None:
    """Fold each activation into the Dense before it, as Keras users would write it."""
    layers, chain.layers = chain.layers, []
    for layer in layers:
        last = chain.layers[-1] if chain.layers else None
        if isinstance(layer, Activation) and isinstance(last, Dense) and not last.activation:
            chain.layers[-1] = changed(last, chain.optimizer, activation=layer.activation)
        else:
            chain.layers.append(layer)


def assemble(chain: Chain, backend: Backend | None, seed: int | None) -> Sequential:
    """Return the model of a described chain, and warn of what did not come across exactly."""
    layers: list[Any] = [Input(chain.input_shape, dtype=chain.input_dtype), *chain.layers]
    model = Sequential(layers, name=chain.name, backend=backend, seed=seed, dtype=chain.dtype)
    found = []
    for metric in chain.metrics:
        try:
            found.append(metrics.get(metric))
        except SettingError as error:  # it has no part in training, so the rest is still of use
            warn(f"A metric is left behind. {error}")
    objective = Objective.of(chain.loss, chain.loss_weight, found) if chain.loss else None
    model.learner.compile(chain.optimizer, objective)
    for note in chain.notes:
        warn(note)
    return model


@strict
def copy_weights(keras_model: Any, module: Any) -> None:
    """Copy a Keras model's weights into a torch port of it, in place, transposing the kernels."""
    torch_converter().copy_weights(keras_converter().describe(keras_model).layers, module)
