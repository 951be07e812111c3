"""Finding out what input a module takes: from an example, from its layers, or from a model."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array, Shape
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import op_name
from dualfit.graph.trees import Tree, leaves, map_leaves, refill
from dualfit.porting.obstacles import RunError
from dualfit.porting.readings import Reading
from dualfit_torch import standalone
from dualfit_torch.reading.module import check_module, read
from dualfit_torch.reading.steps import as_array

MAX_LAYOUTS = 16  # to try, for a module with many images or signals among its inputs


def read_module(module: Any, optimizer: Any, example: Any, input_shape: Any) -> Reading:
    """Read a module: on an example, on rows of a shape, or else on rows that its layers suit."""
    check_module(module)
    if example is not None:
        if input_shape is not None:
            raise SettingError("Give example or input_shape, not both.")
        return read(module, optimizer, _checked_example(example))
    given = input_shape is not None
    shapes = [checks.shape("input_shape", input_shape)] if given else _row_shapes(module)
    failures = []
    for shape in shapes:
        try:
            return read(module, optimizer, [np.random.default_rng(0).normal(size=(8, *shape))])
        except RunError as error:
            failures.append(error)
    if given:
        raise failures[0]
    raise SettingError(
        "The module's layers do not tell what input it takes. Pass a few rows of it: example=x, or "
        "for several inputs example=(a, b)."
    ) from next(iter(failures), None)


def _checked_example(example: Any) -> Tree:
    """Return arrays for a list of a forward's arguments, or a dict of them by name."""

    def array(value: Any) -> Array:
        found = as_array(value) if isinstance(value, Tensor) else np.asarray(value)
        if found.dtype.kind not in "biuf" or not found.ndim or not found.size:
            wanted = "an array or a tensor with the rows first, or a tuple or a dict of such"
            raise checks.refuse("example", wanted, value)
        return found

    is_grouped = isinstance(example, dict | tuple | list) and len(example)
    arrays = map_leaves(array, example if is_grouped else [example])
    if len({len(x) for x in leaves(arrays)}) > 1:
        raise SettingError("Each of the example's arrays must have as many rows, along axis 0.")
    return arrays


def _row_shapes(module: nn.Module) -> list[Shape]:
    """List the shapes that a row of a module's one input may have, going by its layers."""
    shapes = []
    for part in module.modules():
        if isinstance(part, standalone.Standardize):
            shapes.append(tuple(part.mean.shape))
        elif isinstance(part, nn.Linear | nn.BatchNorm1d | nn.LayerNorm):
            width = getattr(part, "in_features", getattr(part, "num_features", None))
            shapes.append((width,) if width else tuple(vars(part)["normalized_shape"]))
    sequences = nn.RNNBase | nn.MultiheadAttention | nn.Embedding | standalone.KerasRNN
    has_more_axes = any(
        isinstance(part, sequences) or hasattr(part, "kernel_size") for part in module.modules()
    )
    return [] if has_more_axes else list(dict.fromkeys(shapes))


def read_port(module: Any, optimizer: Any, examples: Iterable[Tree]) -> Reading:
    """Read a port of a model, on the first example that it takes in any layout.

    The examples have Keras's layout. If it takes both, the one that it transposes less is meant.
    """
    check_module(module)
    failures = []
    for example in examples:
        readings = []
        for moved in itertools.islice(_layouts(example), MAX_LAYOUTS):
            try:
                readings.append(read(module, optimizer, example, moved, keeps_modes=False))
            except RunError as error:
                failures.append(error)
        if readings:
            return min(readings, key=_awkwardness)
    tried = dict.fromkeys(map(str, failures[:2]))
    raise RunError(" With its channels first: ".join(tried)) from failures[0]


def read_given_port(module: Any, example: Any, model: Graph) -> Reading:
    """Read a port of a model on an example in its own layout, which the shapes may tell."""
    given = _checked_example(example)
    pairs = enumerate(zip(leaves(given), leaves(model.inputs), strict=False))
    moved = [
        n for n, (x, own) in pairs if x.ndim > 2 and x.shape[-1] != own.shape[-1] == x.shape[1]
    ]
    rows = [np.moveaxis(x, 1, -1) if n in moved else x for n, x in enumerate(leaves(given))]
    if all(x.shape[1] != x.shape[-1] for x in rows if x.ndim > 2):
        return read(module, None, refill(given, rows), moved, keeps_modes=False)
    return read_port(module, None, [refill(given, rows)])


def _layouts(example: Tree) -> Iterator[tuple[int, ...]]:
    """Yield each choice of the inputs that are to have their channels first."""
    places = [place for place, x in enumerate(leaves(example)) if x.ndim > 2]
    for count in dict.fromkeys([0, len(places), *range(len(places))]):  # none, all, then some
        yield from itertools.combinations(places, count)


def _awkwardness(reading: Reading) -> tuple[int, int]:
    return len(reading.obstacles), sum(op_name(node) == "transpose" for node in reading.graph.nodes)
