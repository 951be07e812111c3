"""Turning torch's modules into dualfit's models."""

from typing import Any

import numpy as np

from dualfit.errors import warn
from dualfit.graph.checks import strict
from dualfit.graph.context import Trace
from dualfit.graph.lowering import find_noise, op_name
from dualfit.graph.shapes import is_by_row
from dualfit.graph.tensors import Tensor
from dualfit.graph.tracing import trace_graph
from dualfit.graph.trees import Tree, leaves, refill
from dualfit.layers import Activation, Layer, Permute
from dualfit.models import Model, Sequential
from dualfit.porting.blueprint import torch_converter
from dualfit.porting.checking import LARGEST_GAP, largest_gap
from dualfit.porting.obstacles import Obstacles, unconvertible
from dualfit.porting.readings import Reading, Training, last_activation
from dualfit.trainer import Backend
from dualfit.training.objective import Objective


@strict
def from_torch(
    module: Any,
    optimizer: Any = None,
    loss: Any = None,
    *,
    example: Any = None,
    input_shape: Any = None,
    backend: Backend | None = None,
    seed: int | None = None,
) -> Model:
    """Convert an `nn.Module`, by following its `forward` on an example of its input.

    `example` has a few rows: an array or a tensor, or for several arguments a tuple or a dict of
    them. A module of `Linear` layers needs none; or give `input_shape`, that of one row. The model
    takes the same arrays as the module, and a plain chain becomes a `Sequential`.

    With its optimizer and its loss, the result is compiled and goes on training as it would have
    in torch. `loss` is one of torch's, or your own function of `(outputs, targets)`, or a list
    with one for each output. Whatever cannot convert is refused by name, all at once. The torch
    objects are not changed.
    """
    converter = torch_converter()
    reading = converter.read_module(module, optimizer, example, input_shape)
    training = converter.read_training(module, optimizer, loss, reading)
    _refuse_obstacles(reading, training)
    _check_predictions(reading)
    settings = {"name": type(module).__name__.lower(), "dtype": reading.dtype}
    model = _model(reading, training, backend=backend, seed=seed, **settings)
    losses = refill(reading.graph.outputs, training.losses) if training.losses else None
    model.learner.compile(training.optimizer, losses and Objective.of(losses, None, None))
    for note in reading.notes:
        warn(note)
    return model


def _refuse_obstacles(reading: Reading, training: Training) -> None:
    obstacles = Obstacles()
    for obstacle in (*reading.obstacles, *training.obstacles):
        obstacles.add(*obstacle)
    odd = [output for output in leaves(reading.graph.outputs) if not is_by_row(output.dims)]
    if odd and not reading.obstacles:
        link = reading.links.get(odd[0].node)
        why = "it gives an output without one entry for each row along axis 0; reshape that"
        obstacles.add(repr(link.name) if link else "the forward", why)
    if training.has_hooks:
        obstacles.add("the optimizer", "it has step hooks; remove them")
    for output, loss in zip(leaves(reading.graph.outputs), training.losses, strict=False):
        last = last_activation(output)
        if getattr(loss, "from_logits", False) and last in ("sigmoid", "softmax"):
            obstacles.add(
                "the loss",
                f"it takes logits, but the module ends in {last}, so torch squashes the outputs "
                f"twice and dualfit would not; remove the {last}",
            )
    obstacles.refuse()


def _check_predictions(reading: Reading) -> None:
    """Refuse a reading that predicts otherwise than the module did, for whatever cause."""
    graph, (x, wanted) = reading.graph, reading.sample
    traced = trace_graph(graph, graph.inputs, Trace(reading.dtype))
    with np.errstate(all="ignore"):
        rows = [own.astype(np.float64) if own.dtype.kind == "f" else own for own in leaves(x)]
        found = None if find_noise(traced) else leaves(traced(refill(graph.inputs, rows)))
    if found and (gap := largest_gap(found, leaves(wanted))) > LARGEST_GAP[reading.dtype]:
        raise unconvertible(
            "the forward",
            f"its steps, made again, give results that are {gap:.1e} away. It must compute from "
            "its inputs with torch's functions alone, treat any number of rows alike, and act in "
            "eval as torch's layers do",
        )


def _model(reading: Reading, training: Training, **settings: Any) -> Model:
    inputs, outputs = reading.graph.inputs, reading.graph.outputs
    if isinstance(inputs, list | tuple):
        inputs = inputs[0] if len(inputs) == 1 else list(inputs)
    if training.added:
        outputs = refill(outputs, training.added(leaves(outputs)))
    chain = _chain(inputs, outputs)
    return Sequential([inputs, *chain], **settings) if chain else Model(inputs, outputs, **settings)


def _chain(start: Tree, tensor: Tree) -> list[Layer] | None:
    """Return the layers between two tensors, if there is just one after another."""
    found: list[Layer] = []
    while tensor is not start:
        node = tensor.node if isinstance(tensor, Tensor) and isinstance(start, Tensor) else None
        if (
            node is None
            or node.outputs is not tensor
            or len(node.args) != 1
            or len(node.inputs) != 1
        ):
            return None
        if op_name(node) == "transpose" and node.kwargs["axes"][0] == 0:
            found.append(Permute(node.kwargs["axes"][1:]))
        elif isinstance(node.operation, Layer) and not node.kwargs:
            found.append(node.operation)
        else:
            return None
        tensor = node.args[0]
    return _with_activations_folded(found[::-1]) if len(set(found)) == len(found) else None


def _with_activations_folded(layers: list[Layer]) -> list[Layer]:
    """Give each activation to the layer before it, where Keras users would write it there."""
    kept: list[Layer] = []
    for layer in layers:
        takes_one = (
            kept and kept[-1].own_weights and kept[-1].settings.get("activation", "") is None
        )
        if isinstance(layer, Activation) and takes_one:
            kept[-1].settle_settings(activation=layer.activation)
        else:
            kept.append(layer)
    return kept
