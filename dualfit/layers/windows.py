"""What layers for images and signals share: a window that slides along their spatial axes.

Their input is (rows, *spatial axes, channels). One class serves every rank.
"""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Shape
from dualfit.graph.shapes import OpenShape, known
from dualfit.graph.tensors import Value
from dualfit.layers.builtin import BuiltIn

Ends = tuple[tuple[int, int], ...]  # cells before and after, for each spatial axis

_AXES = {1: "steps", 2: "height, width", 3: "depth, height, width"}


def _sizes(label: str, value: Any) -> int | Shape:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return (
        checks.shape(label, value)
        if isinstance(value, list | tuple)
        else checks.width(label, value)
    )


def _padding(label: str, value: Any) -> str:
    lowered = value.lower() if isinstance(value, str) else value
    return checks.one_of("valid", "same", "causal")(label, lowered)


def _data_format(label: str, value: Any) -> str:
    if not isinstance(value, str) or value != "channels_last":
        wanted = "'channels_last' (move the channels there with a Permute layer)"
        raise checks.refuse(label, wanted, value)
    return "channels_last"


Sizes = Annotated[int | Shape, _sizes]  # one for every spatial axis, or one for each
Padding = Annotated[str, _padding]
DataFormat = Annotated[str, _data_format]


class Spatial(BuiltIn, abstract=True):
    """A layer for input with `rank` spatial axes."""

    rank: ClassVar[int]

    def each(self, setting: str) -> Shape:
        """Return a setting for each spatial axis."""
        value = self.settings[setting]
        sizes: Shape = value if isinstance(value, tuple) else (value,) * self.rank
        if len(sizes) != self.rank:
            wanted = f"a whole number, or {self.rank} of them"
            raise checks.refuse(f"{type(self).__name__}'s {setting}", wanted, value)
        return sizes

    def check_input(self, shape: OpenShape) -> None:
        if len(shape) != self.rank + 2:
            lacks_channels = len(shape) == self.rank + 1
            cure = " For one channel, add an axis: x[..., None]." if lacks_channels else ""
            raise SettingError(
                f"{self.label} takes shape (rows, {_AXES[self.rank]}, channels), but gets "
                f"{shape}.{cure}"
            )


class Window(NamedTuple):
    """A window's cells, its steps and the gaps between its cells, along each spatial axis."""

    size: Shape
    strides: Shape
    dilation: Shape
    padding: str

    @property
    def spans(self) -> Shape:
        """How far it reaches."""
        return tuple(
            (size - 1) * gap + 1 for size, gap in zip(self.size, self.dilation, strict=True)
        )

    def ends(self, lengths: OpenShape) -> Ends:
        """Return the padding for some input. With "same", an odd cell goes after.

        For an axis of any length, it is the most that can be needed.
        """
        found = []
        for length, span, stride in zip(lengths, self.spans, self.strides, strict=True):
            total = max(span - 1 - ((length or 1) - 1) % stride, 0)
            choices = {"valid": (0, 0), "same": (total // 2, total - total // 2)}
            found.append(choices.get(self.padding, (span - 1, 0)))
        return tuple(found)

    def places(self, lengths: OpenShape) -> OpenShape:
        """Return how many places it takes along each axis of some input."""
        axes = zip(lengths, self.ends(lengths), self.spans, self.strides, strict=True)
        return tuple(n and (n + sum(ends) - span) // stride + 1 for n, ends, span, stride in axes)

    def check_fits(self, label: str, shape: Any) -> None:
        """Refuse input that is smaller than the window."""
        if min(known(self.places(shape[1:-1])), default=1) < 1:
            raise SettingError(
                f"{label} has a window of {self.spans}, which does not fit in input of shape "
                f"{shape}. Use padding='same', a smaller window, or less pooling before it."
            )

    def cells(self, x: Value, fill: float = 0.0) -> Iterator[tuple[Shape, Value]]:
        """Yield each cell of the window, and what lies under it at every place."""
        lengths = tuple(x.shape[1:-1])
        padded, places = pad_ends(x, self.ends(lengths), fill), known(self.places(lengths))
        for cell in itertools.product(*map(range, self.size)):
            axes = zip(cell, self.dilation, self.strides, places, strict=True)
            spans = (
                slice(n * gap, n * gap + (count - 1) * step + 1, step)
                for n, gap, step, count in axes
            )
            yield cell, padded[(slice(None), *spans)]


def pad_ends(x: Value, ends: Ends, fill: float = 0.0) -> Value:
    """Lengthen the spatial axes at each end; or by a negative number of cells, shorten them."""
    if any(min(pair) < 0 for pair in ends):
        kept = (slice(max(-before, 0), min(after, 0) or None) for before, after in ends)
        x = x[(slice(None), *kept)]
    added = [(max(before, 0), max(after, 0)) for before, after in ends]
    return ops.pad(x, [(0, 0), *added, (0, 0)], constant_values=fill)
