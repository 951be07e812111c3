"""Trying whether a port, given some weights, predicts as its model does."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dualfit import ops
from dualfit.errors import DataError, SettingError
from dualfit.graph import clock
from dualfit.graph.checks import Array
from dualfit.graph.graphs import Graph, call_again
from dualfit.graph.lowering import op_name
from dualfit.graph.tensors import Node
from dualfit.graph.trees import Tree, leaves, refill
from dualfit.graph.variables import Variable
from dualfit.porting.checking import made_up_rows

ALIKE = 5e-3  # above what another epsilon does, and below what weights in the wrong place do


def predict_alike(model: Graph, port: Graph, values: Mapping[Variable, Array]) -> bool:
    """Compare two traced graphs in NumPy, on made-up rows."""
    for rows in made_up_rows(model, "float64"):
        with contextlib.suppress(SettingError, DataError, IndexError, ValueError):
            wanted = _outputs(model, rows)
            with _holding(values):
                pairs = zip(wanted, _outputs(port, rows), strict=True)
            return all(output_gap(*pair, is_classified=True) < ALIKE for pair in pairs)
    return False


def _outputs(graph: Graph, rows: list[Array]) -> list[Array]:
    def apply(node: Node, args: tuple[Tree, ...], kwargs: dict[str, Any]) -> Tree:
        return call_again(node, args, kwargs | {"seed": 0} if op_name(node) == "noise" else kwargs)

    with np.errstate(all="ignore"):
        return list(map(np.asarray, leaves(graph(refill(graph.inputs, rows), apply))))


@contextlib.contextmanager
def _holding(values: Mapping[Variable, Array]) -> Iterator[None]:
    before = {weight: weight.array for weight in values}
    try:
        for weight, own in values.items():
            weight.hold(own.astype(before[weight].dtype), clock.tick())
        yield
    finally:
        for weight, own in before.items():
            weight.hold(own, clock.tick())


def output_gap(ours: Array, theirs: Array, is_classified: bool) -> float:
    """Return the gap between a model's output and a port's, which may have its channels first.

    One that `is_classified` may be logits on one side, and not on the other.
    """
    pairs = [(ours, other) for other in forms_of(theirs, is_classified)]
    if is_classified:
        layouts = forms_of(theirs, False)
        pairs += [(own, other) for own in _squashed([ours]) for other in layouts]
        if ours.ndim > 1 and ours.shape[-1] > 1:  # logits, against a log_softmax
            pairs += [(np.asarray(ops.log_softmax(ours)), other) for other in layouts]
    return min(relative_gap(a.ravel(), b.ravel()) for a, b in pairs)


def forms_of(output: Array, is_classified: bool) -> list[Array]:
    """List what a port's output may stand for."""
    layouts = [output, np.moveaxis(output, 1, -1)] if output.ndim > 2 else [output]
    return _squashed(layouts) if is_classified else layouts


def _squashed(forms: list[Array]) -> list[Array]:
    """Add what a cross-entropy would make of logits. The softmax of one value tells nothing."""
    wide = [ops.softmax(own) for own in forms if own.ndim > 1 and own.shape[-1] > 1]
    return [*forms, *map(np.asarray, [*wide, *map(ops.sigmoid, forms)])]


def relative_gap(a: Array, b: Array) -> float:
    """Return the largest difference, over the largest of the first's values."""
    if a.shape != b.shape:
        return np.inf
    with np.errstate(all="ignore"):
        apart = np.abs(a.astype(float) - b).max()
        return float(np.nan_to_num(apart and apart / np.abs(a).max(), nan=1.0, posinf=1.0))
