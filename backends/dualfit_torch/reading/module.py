"""Reading a whole module, in training and in inference."""

import copy
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dualfit import layers
from dualfit.graph import clock
from dualfit.graph.checks import Array, refuse
from dualfit.graph.graphs import Graph
from dualfit.graph.tensors import Value
from dualfit.graph.trees import Tree, leaves, map_leaves, refill
from dualfit.porting.obstacles import RunError, unconvertible
from dualfit.porting.readings import Reading
from dualfit_torch.reading.context import Context
from dualfit_torch.reading.optimizers import trained_parameters
from dualfit_torch.reading.reader import ROW_COUNTS, Reader, Runs, parameter_uses
from dualfit_torch.reading.steps import Recorder, as_array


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


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Return a module's parameters and buffers, by path."""
    return dict([*module.named_parameters(), *module.named_buffers()])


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
    training, inference, changed = _record(module, example, dtype, moved, keeps_modes)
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
    for path in () if reader.obstacles.found else changed:
        if path not in statistics and not path.endswith("num_batches_tracked"):
            reader.obstacles.add(repr(path), "the forward changes it, which dualfit cannot follow")
    return Reading(
        graph,
        dtype,
        [layer for layer in context.layers if layer in used],
        sources,
        reader.links,
        reader.obstacles.found,
        context.slips,
        reader.unread,
        list(dict.fromkeys(context.notes)),
        set(moved),
        (_rows_of(example, 0), inference[0].results),
    )


def _layers_of(operation: Any) -> list[layers.Layer]:
    return operation.all_layers() if isinstance(operation, layers.Layer) else []


def _rows_of(example: Tree, run: int) -> Tree:
    """Return the rows of an example for one of the two runs: other ones, as far as it has them."""
    start = sum(ROW_COUNTS[:run])
    return map_leaves(lambda x: x[np.arange(start, start + ROW_COUNTS[run]) % len(x)], example)


def _copy_of(module: nn.Module) -> tuple[nn.Module, dict[int, str]]:
    """Return a copy to run, and the path of each tensor by its id: the copy's and the module's."""
    try:
        with torch.inference_mode(False):
            twin = copy.deepcopy(module)
    except Exception as error:
        why = (
            f"it cannot be copied ({first_line(error)}); drop any tensor that it keeps from a call"
        )
        raise unconvertible("the module", why) from error
    # A function that it holds still refers to the original's.
    return twin, {id(x): path for own in (module, twin) for path, x in tensors_of(own).items()}


def _arguments(example: Tree, like: nn.Module, dtype: str, moved: Collection[int]) -> Tree:
    """Return `(args, kwargs)` of tensors for a module, from arrays."""
    device = next((x.device for x in tensors_of(like).values()), "cpu")
    tensors = [
        torch.tensor(x.astype(dtype) if x.dtype.kind == "f" else x, device=device)
        for x in leaves(example)
    ]
    tensors = [x.movedim(-1, 1).contiguous() if n in moved else x for n, x in enumerate(tensors)]
    given = refill(example, tensors)
    return ((), given) if isinstance(given, dict) else (tuple(given), {})


def _record(
    module: nn.Module, example: Tree, dtype: str, moved: Collection[int], keeps_modes: bool
) -> tuple[Runs, Runs, list[str]]:
    """Return the runs for training and for inference, and the tensors that they changed."""
    twin, paths = _copy_of(module)
    recorder = Recorder(paths)
    recorder.follow(twin)
    if not (keeps_modes and twin.training):
        twin.train()
    modes = {part: part.training for part in twin.modules()}

    def runs() -> Runs:
        batches = (_rows_of(example, run) for run in (0, 1))
        first, second = (recorder.run(twin, *_arguments(x, twin, dtype, moved)) for x in batches)
        return first, second

    try:
        with (
            torch.random.fork_rng([]),
            torch.inference_mode(False),
            warnings.catch_warnings(action="ignore"),
        ):
            twin.eval()
            inference = runs()
            for part, mode in modes.items():
                part.training = mode
            training = runs()
    except Exception as error:
        given = _arguments(_rows_of(example, 0), twin, dtype, moved)
        shapes = [tuple(x.shape) for x in leaves(given)]
        raise RunError(
            f"The module fails on input of shape {', '.join(map(str, shapes))}: "
            f"{first_line(error)}. Its forward must take any number of rows, along axis 0."
        ) from error
    before, after = tensors_of(module), tensors_of(twin)
    changed = [path for path in before if not _is_same(before[path], after.get(path))]
    return training, inference, changed


def _is_same(first: Tensor, second: Tensor | None) -> bool:
    return second is not None and np.array_equal(as_array(first), as_array(second), True)


def first_line(error: Exception) -> str:
    """Return the start of what one of torch's errors says."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")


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
