"""Running a converted model beside its source, on made-up rows."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dualfit.errors import DataError, SettingError
from dualfit.graph.checks import Array
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import find_noise, layer_of, op_name
from dualfit.graph.operations import kind_of
from dualfit.graph.tensors import Tensor
from dualfit.graph.trees import leaves, refill
from dualfit.porting.blueprint import Blueprint

ROWS = 2
OPEN_LENGTHS = (8, 64, 256)  # for an axis of any length: the first that the model can take
# Far above rounding, even as a deep network magnifies it, and far below any real difference.
LARGEST_GAP = {"float32": 1e-3, "float64": 1e-5}


def checked_gap(
    blueprint: Blueprint, run: Callable[[list[Array]], list[Array]], with_padding: bool = True
) -> float | None:
    """Return the gap between an export's predictions and NumPy's, and refuse a large one.

    It is None if the model predicts at random. Unless `with_padding`, no index is 0.
    """
    graph = blueprint.trace(False, lambda *_: True)
    for inputs in made_up_rows(graph, blueprint.dtype, with_padding):
        try:
            with np.errstate(all="ignore"):
                wanted = leaves(graph(refill(graph.inputs, inputs)))
        except (SettingError, DataError, IndexError, ValueError):
            continue  # such as an image that is too small, or an index past the end
        found = run(inputs)
        if find_noise(graph):
            return None
        gap = largest_gap(found, wanted)
        if gap > LARGEST_GAP[blueprint.dtype]:
            raise SettingError(
                f"The export's predictions differ from the model's by {gap:.1e} of their size, so "
                "nothing was written. Either the model magnifies rounding, which dtype='float64' "
                "cures, or this is a fault in dualfit: please report it."
            )
        return gap
    raise SettingError(
        "The export cannot be checked, as the model takes none of the made-up rows. Make a model "
        "with a fixed Input, and give it these weights."
    )


def largest_gap(found: Sequence[Array], wanted: Sequence[Array]) -> float:
    """Return the largest difference in any output, over that output's largest value or 1."""
    gaps = []
    for own, right in zip(found, wanted, strict=True):
        own, right = np.asarray(own, float), np.asarray(right, float)
        finite = np.isfinite(right)
        if own.shape != right.shape or not np.isfinite(own[finite]).all():
            return np.inf
        scale = np.abs(right[finite]).max(initial=1)
        gaps.append(np.abs(own[finite] - right[finite]).max(initial=0) / scale)
    return float(max(gaps))


def made_up_rows(graph: Graph, dtype: str, with_padding: bool = True) -> Iterator[list[Array]]:
    """Yield inputs to try in turn: varied ones first, and then those that any model may take."""
    random, limits = np.random.default_rng(0), _index_limits(graph)

    def rows(x: Tensor, length: int, is_varied: bool) -> Array:
        shape = (ROWS, *(own or length for own in x.shape[1:]))
        values: Array = random.normal(size=shape)
        if x in limits or kind_of(x) != "float":
            limit = limits.get(x, 2)
            values = random.integers(min(int(not with_padding), limit - 1), limit, shape)
        return (values if is_varied else np.ones(shape)).astype(x.like(dtype).dtype)

    for is_varied in (True, False):
        for length in OPEN_LENGTHS:
            yield [rows(x, length, is_varied) for x in leaves(graph.inputs)]


def for_torch(graph: Graph, inputs: list[Array]) -> list[Array]:
    """Return a graph's inputs with any indices as int64, which is how torch wants them."""
    limits = _index_limits(graph)
    is_whole = (x in limits or "int" in x.dtype for x in leaves(graph.inputs))
    return [x.astype(np.int64) if whole else x for x, whole in zip(inputs, is_whole, strict=True)]


def port_examples(graph: Graph) -> Iterator[list[Array]]:
    """Yield made-up inputs for a torch port of a traced graph: one for each length to try."""
    is_open = any(None in x.shape[1:] for x in leaves(graph.inputs))
    examples = itertools.islice(made_up_rows(graph, "float64"), len(OPEN_LENGTHS) if is_open else 1)
    return (for_torch(graph, inputs) for inputs in examples)


def _index_limits(graph: Graph) -> dict[Tensor, int]:
    """Return, for each tensor that is looked up in the end, how many indices there are."""
    limits: dict[Tensor, int] = {}
    for node in reversed(graph.nodes):
        layer, sources = layer_of(node), node.inputs
        found = [limits[x] for x in leaves(node.outputs) if x in limits]
        if layer and layer.index_limit():
            found = [layer.index_limit()]
        elif op_name(node) == "take" and isinstance(node.args[1], Tensor):
            found, sources = [node.args[0].shape[node.kwargs["axis"]] or 1], [node.args[1]]
        elif layer and layer.own_weights:
            continue
        if found:
            limits |= {x: min(*found, limits.get(x, found[0])) for x in sources}
    return limits
