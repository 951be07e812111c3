"""Reading a whole module, in training and in inference."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from dualfit import layers
from dualfit.graph import clock
from dualfit.graph.checks import Array, refuse
from dualfit.graph.graphs import Graph
from dualfit.graph.tensors import Value
from dualfit.graph.trees import Tree, leaves, map_leaves, refill
from dualfit.porting.obstacles import unconvertible
from dualfit.porting.readings import Reading
from dualfit_torch.reading import noise
from dualfit_torch.reading.context import Context
from dualfit_torch.reading.optimizers import trained_parameters
from dualfit_torch.reading.reader import Reader, parameter_uses
from dualfit_torch.reading.runs import observe, tensors_of
from dualfit_torch.reading.steps import as_array


def check_module(module: Any) -> str:
    """Refuse what is no plain module with weights of one float dtype, and return that dtype."""
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise refuse("module", "a torch.nn.Module that is not scripted", module)
    for name, part in module.named_modules():
        if any(map(nn.parameter.is_lazy, part.parameters(recurse=False))):
            why = "it is lazy and has no weights yet; call the module on a batch first"
            raise unconvertible(f"layer {name!r}", why)
    dtypes = {str(weight.dtype).removeprefix("torch.") for weight in module.parameters()}
    if len(dtypes) > 1 or not dtypes <= {"float32", "float64"}:
        raise unconvertible("the module", "its weights must be all float32 or all float64")
    return dtypes.pop() if dtypes else "float32"


def arrays_of(module: nn.Module) -> dict[str, Array]:
    """Return the values of a module's parameters and buffers, by path."""
    return {path: as_array(tensor) for path, tensor in tensors_of(module).items()}


def read(
    module: nn.Module,
    optimizer: Any,
    example: Tree,
    moved: Collection[int] = (),
    keeps_modes: bool = True,
) -> Reading:
    """Read a module, given arrays for a list of its arguments or a dict of them by name.

    The inputs whose places are in `moved` reach it with their last axis put on axis 1. With
    `keeps_modes`, a part that was put in eval mode while the whole trains stays so.
    """
    dtype, arrays = check_module(module), arrays_of(module)
    trained = trained_parameters(module, optimizer)
    training, inference, changed, left, unseen, sample = observe(
        module, example, dtype, moved, keeps_modes
    )
    names = dict(enumerate(sorted(example))) if isinstance(example, dict) else {}
    inputs = [
        layers.Input(
            x.shape[1:], dtype=dtype if x.dtype.kind == "f" else x.dtype, name=names.get(n)
        )
        for n, x in enumerate(leaves(example))
    ]
    context = Context(inputs[0], arrays, trained, parameter_uses([training[0], inference[0]]))
    given = [context.views.moved(x, -1, 1) if n in moved else x for n, x in enumerate(inputs)]
    reader = Reader(context)
    for obstacle in unseen:
        reader.obstacles.add(*obstacle)
    outputs = _by_mode(context, reader.read(training, given), reader.read(inference, given, False))
    graph = Graph(refill(example, inputs), outputs)

    used = {layer for node in graph.nodes for layer in _layers_of(node.operation)}
    weights = {weight for layer in used for weight in layer.own_weights}
    sources = {weight: own for weight, own in context.weights().items() if weight in weights}
    for weight, source in sources.items():
        with reader.obstacles.at(f"weight {source.paths[0]!r}"):
            weight.hold(weight.checked(source.take(arrays), "it"), clock.tick())
        weight.trainable = source.paths[0] in trained
    statistics = {own.paths[0] for weight, own in context.weights().items() if not weight.learned}
    state = [own for own in changed if own not in statistics and "num_batches_tracked" not in own]
    if not reader.obstacles.found:  # or a batch norm's statistics may be among them
        for path in state:
            reader.obstacles.add(repr(path), "the forward changes it, which dualfit cannot follow")
    return Reading(
        graph=graph,
        dtype=dtype,
        layers=[layer for layer in context.layers if layer in used],
        sources=sources,
        links=reader.links,
        obstacles=reader.obstacles.found,
        slips=context.slips,
        has_unread_weights=reader.has_unread_weights,
        draws_noise=any(step.name in noise.STEPS for step in training[0].steps),
        notes=list(dict.fromkeys(context.notes)),
        moved=set(moved),
        sample=sample,
        left=left,
    )


def _layers_of(operation: Any) -> list[layers.Layer]:
    return operation.all_layers() if isinstance(operation, layers.Layer) else []


def _by_mode(context: Context, training: Tree, inference: Tree) -> Tree:
    """Return outputs that are one or the other, by the mode that the model is called in."""
    forms = [
        repr(map_leaves(lambda x: getattr(x, "dims", None), own)) for own in (training, inference)
    ]
    if forms[0] != forms[1]:
        why = f"it returns {forms[0]} in training but {forms[1]} in eval; return the same in both"
        raise unconvertible("the forward", why)
    if not all(hasattr(x, "dims") for x in leaves(training)) or not leaves(training):
        raise unconvertible("the forward", "it must return tensors that come from its inputs")
    outputs = [
        a
        if context.without_dropout(a) is context.without_dropout(b)
        else layers.Lambda(by_mode)([a, b])
        for a, b in zip(leaves(training), leaves(inference), strict=True)
    ]
    return refill(training, outputs)


def by_mode(inputs: Sequence[Value], training: bool = False) -> Value:
    """Return the first of two tensors in training, and otherwise the second."""
    return inputs[0] if training else inputs[1]


def write_arrays(module: nn.Module, arrays: Mapping[str, Array]) -> None:
    """Give some of a module's parameters and buffers other values, by path."""
    tensors = tensors_of(module)
    for path, values in arrays.items():
        tensors[path].detach().copy_(torch.tensor(values))
