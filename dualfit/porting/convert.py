"""Turning the frameworks' own models into dualfit's."""

import os
from collections.abc import Mapping
from typing import Any

from dualfit.errors import SettingError, warn
from dualfit.graph import checks
from dualfit.graph.checks import strict
from dualfit.graph.shapes import known
from dualfit.layers import Activation, Dense, Input, Reshape
from dualfit.layers.activations import nonlinearity_of
from dualfit.models import Model, Sequential
from dualfit.models.blueprint import blueprint_of
from dualfit.porting.blueprint import torch_converter
from dualfit.porting.chain import Chain, changed, parameters_of
from dualfit.porting.keras import files
from dualfit.porting.keras.objects import Conversion, is_a
from dualfit.porting.keras.older_masks import makes_mask
from dualfit.porting.masks import lost_masks
from dualfit.porting.obstacles import unconvertible
from dualfit.saving.files import PathLike, check_path
from dualfit.trainer import Backend
from dualfit.training.objective import Objective


@strict
def from_keras(
    model: Any,
    *,
    weights: PathLike | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    backend: Backend | None = None,
    seed: int | None = None,
) -> Model:
    """Convert a Keras model; or its .keras, .h5 or JSON file, for which Keras is not needed.

    Weights, the loss, metrics, and the optimizer with its state all come across. Layers of your own
    come if they are written in `keras.ops`; for a file, give their classes in `custom_objects`.
    `weights` is the file that goes with a JSON one. Whatever cannot convert is refused by name, all
    at once. The Keras model is not changed.
    """
    supplied, settings = checks.custom_objects(custom_objects), {"backend": backend, "seed": seed}
    if isinstance(model, str | os.PathLike):
        beside = None if weights is None else check_path("weights", weights)
        return files.read(check_path("model", model), beside, supplied, True, **settings)
    if weights is not None:
        raise SettingError("weights= goes with a file; for a model, call its load_weights first.")
    conversion = _conversion(model, supplied, exact=True)
    converted = conversion.model(**settings)
    notes = conversion.origin.notes
    if any(map(makes_mask, converted.all_layers())):
        notes += lost_masks(blueprint_of(converted.learner, compiled=False))
    for note in dict.fromkeys(notes):
        warn(note)
    return converted


def _conversion(model: Any, custom_objects: dict[str, Any], exact: bool) -> Conversion:
    if not is_a(model, "Model"):
        raise checks.refuse("model", "a Keras 3 model, or the path of a model's file", model)
    return Conversion(model, custom_objects, exact)


def keras_chain(keras_model: Any) -> Chain:
    """Describe a Keras model that is one layer after another, with its numbers as written."""
    conversion = _conversion(keras_model, {}, exact=False)
    model = conversion.model()
    layers = blueprint_of(model.learner, compiled=False).chain
    if layers is None:
        raise unconvertible(
            f"the model {model.name!r}", "here it must be a plain chain of built-in layers"
        )
    (x,), head = model.inputs, model.learner.heads[0] if model.loss else None
    # Copies, which no model owns, so that they can be run in another dtype.
    chain = Chain(
        [changed(layer, None) for layer in layers], known(x.dims), model.dtype, str(model.name)
    )
    if model.optimizer:
        chain.optimizer = model.optimizer.replace()
        chain.optimizer.step_count = model.optimizer.step_count
        originals = [weight for layer in layers for weight in parameters_of(layer)]
        for old, new in zip(originals, chain.parameters, strict=True):
            if (slots := model.optimizer.slots_of(old)) is not None:
                chain.optimizer.set_slots(new, slots)
    chain.notes = conversion.origin.notes
    chain.input_dtype = None if "float" in x.dtype else x.dtype
    if head:
        chain.loss = head.loss
        chain.loss_weight = None if head.loss_weight == 1 else head.loss_weight
    return chain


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
    if chain.flat_output:
        chain.layers.append(Reshape(()))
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
    objective = Objective.of(chain.loss, chain.loss_weight, None) if chain.loss else None
    model.learner.compile(chain.optimizer, objective)
    for note in chain.notes:
        warn(note)
    return model


@strict
def copy_weights(keras_model: Any, module: Any) -> None:
    """Copy a Keras model's weights into a torch port of it, in place, transposing the kernels."""
    torch_converter().copy_weights(keras_chain(keras_model).layers, module)
