"""torch's recurrent modules and cells: a layer for each level of a stack."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualfit import layers, ops
from dualfit.errors import SettingError
from dualfit.graph.checks import Array
from dualfit.graph.operations import dims_of
from dualfit.graph.shapes import ROWS
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.trees import Tree, leaves
from dualfit.porting.readings import Source
from dualfit_torch.layouts import GRU_GATES, with_gates
from dualfit_torch.reading.context import Context
from dualfit_torch.reading.steps import Held

_KINDS: dict[str, Callable[..., Any]] = {
    "lstm": layers.LSTM,
    "gru": layers.GRU,
    "rnn_tanh": layers.SimpleRNN,
    "rnn_relu": functools.partial(layers.SimpleRNN, activation="relu"),
}


def _stack(
    c: Context,
    x: Any,
    hx: Tree,
    params: Sequence[Held],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Tree:
    if not isinstance(has_biases, bool):
        raise SettingError("dualfit has no packed sequences; pass the padded tensor")
    c.require_own(*params)
    x, ways = c.tensor(x), 1 + bidirectional
    rows_first = x if batch_first else c.views.transposed(x, (1, 0, 2))
    runs_along_rows = dims_of(rows_first)[1] == ROWS
    x = c.views.transposed(rows_first, (1, 0, 2)) if runs_along_rows else rows_first
    starts = [None] if runs_along_rows else [_unstacked(c, own) for own in leaves(hx)]
    weights = [_parts(own, ways) for own in _parts(params, num_layers)]
    states: list[list[Value]] = []
    for level in range(num_layers):
        if level and dropout and train:
            x = c.layer(layers.Dropout(dropout), suffix="_dropout")(x)
        layer = _level(c, c.step.name, weights[level], f"_{level}" if level else "")
        start = None
        if any(starts):
            parts = [own or [None] * num_layers * ways for own in starts]
            given = [own[level * ways + way] for way in range(ways) for own in parts]
            like = next(own for own in given if own is not None)
            start = [ops.zeros_like(like) if own is None else own for own in given]
        x, *last = layer(x) if start is None else layer(x, initial_state=start)
        states += _parts(last, ways)
    if runs_along_rows:
        c.partial.append(x)
        cause = "the sequence that it follows is the rows of a batch"
        raise c.slip("batch_first", cause, "batch_first", not batch_first)
    stacked = []
    for own in zip(*states, strict=True):
        stacked.append(ops.stack(own, 0))
        c.stacked[stacked[-1]] = list(own)
    return x if batch_first else c.views.transposed(x, (1, 0, 2)), *stacked


def _parts(items: Sequence[Any], count: int) -> list[list[Any]]:
    """Cut a list into equal parts."""
    size = len(items) // count
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def _unstacked(c: Context, state: Any) -> list[Value] | None:
    """Return a start for each level and direction; or None, if all are zeros."""
    state = c.tensor(state)
    if not isinstance(state, Tensor):
        raise SettingError("its first state must have a part for each row")
    if state in c.zeros:
        return None
    return c.stacked.get(state) or ops.unstack(state)


def _level(c: Context, kind: str, weights: list[list[Held]], suffix: str) -> Any:
    """Return the layer for one level of a stack, given the parameters of each direction."""

    def arrange(*arrays: Array) -> Array:
        joined = arrays[0].T if len(arrays) == 1 else np.stack(arrays)
        return with_gates(joined, GRU_GATES) if kind == "gru" else joined

    made, sources = [], {}
    for way, (to_input, to_state, *biases) in enumerate(weights):
        if len(biases) not in (0, 2):
            raise SettingError("dualfit's LSTM has no proj_size")
        paths = tuple(bias.path for bias in biases)
        is_idle = paths and paths[1] not in c.trained and not c.arrays[paths[1]].any()
        paths = paths[:1] if is_idle and kind != "gru" else paths
        sources[f"{way}.kernel"] = Source((to_input.path,), arrange)
        sources[f"{way}.recurrent_kernel"] = Source((to_state.path,), arrange)
        sources |= {f"{way}.bias": Source(paths, arrange)} if paths else {}
        settings = {"convention": "torch"} if len(paths) == 2 and kind != "gru" else {}
        layer = _KINDS[kind](c.arrays[to_state.path].shape[1], use_bias=bool(paths), **settings)
        made.append(layer.replace(return_sequences=True, return_state=True, go_backwards=bool(way)))
    if len(made) == 1:
        return c.layer(made[0], sources, suffix)
    both = c.layer(layers.Bidirectional(made[0], backward_layer=made[1]), sources, suffix)
    for direction, part in zip(("forward", "backward"), both.sublayers, strict=True):
        part.name = f"{direction}_{both.name}"
    return both


def _cell(c: Context, x: Any, hx: Tree, *params: Held | None) -> Tree:
    """One step, as a sequence of one."""
    c.require_own(*params)
    layer = _level(c, c.step.name.removesuffix("_cell"), [[p for p in params if p]], "")
    start = [c.tensor(own) for own in leaves(hx)]
    return layer(ops.expand_dims(c.tensor(x), 1), initial_state=start)[1:]


STEPS: dict[str, Callable[..., Tree]] = {
    **dict.fromkeys(_KINDS, _stack),
    **{f"{kind}_cell": _cell for kind in _KINDS},
}
