"""Finding the first layer whose output differs, when both sides have the same weights.

Each layer's output is looked for among all the tensors that the module makes, with their values
sorted. So it does not matter how the port is laid out, or whether dualfit can convert it.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualfit.graph.checks import Array
from dualfit.porting.blueprint import LayerCall
from dualfit.porting.trials import forms_of, output_gap, relative_gap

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
        made += forms_of(other, place in classified)
        gaps.append(output_gap(own, other, place in classified))
    if len(ours) == len(theirs) and max(gaps) <= tolerance:
        return None

    by_size = collections.defaultdict(list)
    for values in made:
        by_size[values.size].append(np.sort(values.astype(float), axis=None))

    def nearest(output: Array) -> float:
        values = np.sort(np.asarray(output, float), axis=None)
        return min((relative_gap(values, other) for other in by_size[values.size]), default=np.inf)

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
