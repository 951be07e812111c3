"""Differences between the weights of two layers that stand for each other."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from dualfit import regularizers
from dualfit.graph.checks import Array
from dualfit.porting.code import inline
from dualfit.porting.findings import (
    COPY_WEIGHTS,
    KERAS_LOSS,
    KERAS_OPTIMIZER,
    Finding,
    differ,
    submodule,
)
from dualfit.porting.pairing import Pair
from dualfit.porting.readings import Reading

_GATES = {
    "LSTM": "Both have them as input, forget, candidate, output.",
    "GRU": "Keras has them as update, reset, candidate; torch as reset, update, candidate.",
}


def compare_weights(pair: Pair, reading: Reading, untrained: bool) -> Iterator[Finding]:
    """Find where a group of Keras's weights, the source, differs from torch's."""
    name = str(pair.source.layer.name)
    yield from _compare_training(pair, reading, name)
    wanted = dict(pair.values(lambda weight: weight.array))
    # Torch's two biases are compared by their sum.
    found = dict(Pair(pair.target, pair.source).values(lambda weight: weight.array))
    values = {role: (own.array, found[own]) for role, own in pair.source.weights.items()}
    extra = [own for role, own in pair.target.weights.items() if role not in pair.source.weights]
    values |= {own.name: (wanted[own], own.array) for own in extra}
    values = {role: both for role, both in values.items() if role in pair.target.weights}
    if not all(_close(*both) for both in values.values()):
        kind, what = _cause(pair, values, untrained)
        yield Finding(kind, f"Layer {name!r}{what}", COPY_WEIGHTS, name)


def _cause(pair: Pair, values: dict[str, tuple[Array, Array]], untrained: bool) -> tuple[str, str]:
    role, (ours, theirs) = next(item for item in values.items() if not _close(*item[1]))
    kind, as_held = pair.source.kind, pair.target.weights[role].array
    if as_held.shape == ours.shape and _close(ours, as_held):
        return "flatten_order", (
            ": torch's weights are in Keras's order, but torch flattens an image with its channels "
            "first and Keras with them last."
        )
    if kind in _GATES and _has_gates_moved(ours, theirs, 4 if kind == "LSTM" else 3):
        return "gate_order", f": torch's {role} has its gates in the wrong order. {_GATES[kind]}"
    if kind in ("LSTM", "SimpleRNN") and role == "bias" and _close(2 * ours, theirs):
        return "lstm_biases", ": torch adds its two biases, and each holds all of Keras's one."
    if ours.ndim > 1 and _close(np.sort(ours, axis=None), np.sort(theirs, axis=None)):
        layouts = "(inputs, units) kernel without transposing it"
        if ours.ndim > 2:
            layouts = (
                "kernel with its axes in the wrong order; torch's is (outputs, inputs, *cells)"
            )
        return "transposed_weights", f": torch's weight holds Keras's {layouts}."
    if untrained and role == "kernel" and _drawn_differently(values):
        spreads = [_spread({own: both[side] for own, both in values.items()}) for side in (0, 1)]
        return (
            "start_distribution",
            f" starts with {spreads[0]} in Keras, but {spreads[1]} in torch.",
        )
    role = max(values, key=lambda own: np.abs(np.subtract(*values[own])).max())
    a, b = (own.flat[np.abs(np.subtract(*values[role])).argmax()] for own in values[role])
    what = f" has other weights: its {role} holds {a:.4g} in Keras where torch has {b:.4g}."
    return "different_weights", what


def _compare_training(pair: Pair, reading: Reading, name: str) -> Iterator[Finding]:
    where, fixes, frozen = f"Layer {name!r}", [], []
    for role, theirs in pair.target.weights.items():
        ours, paths = pair.source.weights.get(role), reading.sources[theirs].paths
        trains = ours is not None and ours.trainable
        if trains != theirs.trainable and (ours is not None or role != "bias"):
            frozen.append(role)
            fixes += [f"{_parameter(path)}.requires_grad_({trains})" for path in paths]
        if ours is None or not trains:
            continue
        if theirs.trainable and theirs.size == 2 * ours.size:
            what = (
                f"{where} has one bias in Keras. torch has two that both learn, so twice as fast."
            )
            fix = f"{COPY_WEIGHTS}; {_parameter(paths[1])}.requires_grad_(False)"
            yield Finding("lstm_biases", what, fix, name, 1, 2)
        a, b = (regularizers.factors(weight.regularizer) or (0, 0) for weight in (ours, theirs))
        if any(map(differ, a, b)):
            what = (
                f"{where} has {role} penalties L1 {a[0]:g} and L2 {a[1]:g} in Keras; torch's loss "
                f"has {b[0]:g} and {b[1]:g}."
            )
            yield Finding("regularizer", what, KERAS_LOSS, name, a, b)
    if frozen:
        trains = not pair.target.weights[frozen[0]].trainable
        sides = ("torch", "Keras") if trains else ("Keras", "torch")
        what = (
            f"{where} has its {' and '.join(frozen)} frozen in {sides[0]}, but not in {sides[1]}."
        )
        fix = "; ".join([*dict.fromkeys(fixes), KERAS_OPTIMIZER])
        yield Finding("frozen_layer", what, fix, name, not trains, trains)


def _parameter(path: str) -> str:
    owner, _, name = path.rpartition(".")
    return f"{submodule(owner)}.get_parameter({inline(name)})"


def _has_gates_moved(ours: Array, theirs: Array, gates: int) -> bool:
    parts = np.split(theirs, gates, -1)
    return any(_close(ours, np.concatenate(order, -1)) for order in itertools.permutations(parts))


def _drawn_differently(values: dict[str, tuple[Array, Array]]) -> bool:
    if "bias" in values and len({bool(own.any()) for own in values["bias"]}) > 1:
        return True
    # The log of a ratio of deviations has a standard error of about 1 / sqrt(n).
    sizes = [math.log(np.sqrt(np.mean(np.square(own))) + 1e-30) for own in values["kernel"]]
    count = values["kernel"][0].size
    return count >= 16 and abs(sizes[0] - sizes[1]) > 4 / math.sqrt(count)


def _spread(values: dict[str, Array]) -> str:
    kernel = f"a kernel of deviation {np.sqrt(np.mean(np.square(values['kernel']))):.3g}"
    return (
        f"{kernel} and biases up to {np.abs(values['bias']).max():.3g}"
        if "bias" in values
        else kernel
    )


def _close(a: Array, b: Array) -> bool:
    return bool(np.allclose(a, b, rtol=1e-6, atol=1e-9))
