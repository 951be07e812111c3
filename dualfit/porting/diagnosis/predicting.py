"""Finding the first layer whose output differs, when both sides have the same weights.

Each layer's output is looked for among all the tensors that the module makes, with their values
sorted. So it does not matter how the port is laid out, or whether dualfit can convert it.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualfit import ops
from dualfit.graph.checks import Array
from dualfit.porting.blueprint import LayerCall

_NO_OUTPUT_OF_THEIR_OWN = ("ZeroPadding", "InputLayer")  # torch pads within the next layer


class Difference(NamedTuple):
    """Where two predictions part."""

    layer: str
    gap: float | None  # None if torch makes no tensor of that size

    def __str__(self) -> str:
        if self.gap is None:
            return f"in the shape of the output of layer {self.layer!r}"
        return f"by {self.gap:.1e} in the output of layer {self.layer!r}"


def first_difference(
    keras: tuple[Sequence[Array], Sequence[LayerCall]],
    torch: tuple[Sequence[Array], Sequence[Array]],
    classified: set[int],
    tolerance: float,
) -> Difference | None:
    """Compare each side's outputs, and what it made on the way.

    The outputs whose places are `classified` may be logits on one side, and not on the other.
    """
    (ours, calls), (theirs, made) = keras, torch
    gaps, made = [], list(made)
    for place, (own, other) in enumerate(zip(ours, theirs, strict=False)):
        own_forms, other_forms = [own], _layouts(other)
        if place in classified:
            own_forms, other_forms = _squashed(own_forms), _squashed(other_forms)
        made += other_forms
        gaps.append(min(_gap(a.ravel(), b.ravel()) for a in own_forms for b in other_forms))
    if len(ours) == len(theirs) and max(gaps) <= tolerance:
        return None

    by_size = collections.defaultdict(list)
    for values in made:
        by_size[values.size].append(np.sort(values.astype(float), axis=None))

    def nearest(output: Array) -> float:
        values = np.sort(np.asarray(output, float), axis=None)
        return min((_gap(values, other) for other in by_size[values.size]), default=np.inf)

    # A layer is cleared if one that it feeds agrees: a relu and a pooling may have changed places.
    cleared: set[int] = set()
    found = Difference(calls[-1].name, max(gaps) if np.isfinite(max(gaps)) else None)
    for call in reversed(calls):
        gap = nearest(call.outputs[0])
        says_little = np.ptp(np.asarray(call.outputs[0], float)) == 0
        if (gap <= tolerance and not says_little) or any(id(y) in cleared for y in call.outputs):
            cleared.update(map(id, call.inputs))
        elif gap > tolerance and not call.kind.startswith(_NO_OUTPUT_OF_THEIR_OWN):
            found = Difference(call.name, gap if np.isfinite(gap) else None)
    return found


def _layouts(output: Array) -> list[Array]:
    return [output, np.moveaxis(output, 1, -1)] if output.ndim > 2 else [output]


def _squashed(forms: list[Array]) -> list[Array]:
    """Add what a cross-entropy would make of logits. The softmax of one value tells nothing."""
    wide = [ops.softmax(own) for own in forms if own.ndim > 1 and own.shape[-1] > 1]
    return [*forms, *map(np.asarray, [*wide, *map(ops.sigmoid, forms)])]


def _gap(a: Array, b: Array) -> float:
    if a.shape != b.shape:
        return np.inf
    with np.errstate(all="ignore"):
        apart = np.abs(a.astype(float) - b).max()
        return float(np.nan_to_num(apart and apart / np.abs(a).max(), nan=1.0, posinf=1.0))
