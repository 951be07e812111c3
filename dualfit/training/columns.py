"""The names of the frame columns that a model was first fitted on, by which later frames match."""

import math
from collections.abc import Sequence

from dualfit.data.examples import Examples
from dualfit.graph.shapes import known
from dualfit.training.derived import Derived
from dualfit.training.objective import Head

Names = tuple[str, ...] | None


class Columns:
    """Names for each of a model's inputs and outputs, by its place."""

    def __init__(self) -> None:
        self.inputs: dict[int, tuple[str, ...]] = {}
        self.targets: dict[int, tuple[str, ...]] = {}

    def of_input(self, derived: Derived, place: int) -> Names:
        """Return an input's names: its own, or those that a layer which reads it has learned."""
        if place in self.inputs or not any(x.input_columns for x in derived.structure.layers):
            return self.inputs.get(place)
        learned = (x.input_columns for x in derived.entry.readers[place] if x.input_columns)
        names = next(learned, None)
        return (
            names if names and len(names) == math.prod(known(derived.entry.shapes[place])) else None
        )

    def note(self, derived: Derived, heads: Sequence[Head], examples: Examples) -> None:
        """Remember the names in the frames that a fit was given, unless there are some already."""
        for place, source in enumerate(examples.x):
            if source.columns and None not in derived.entry.shapes[place]:
                self.inputs.setdefault(place, source.columns)
                # Other models may share the layers that read them.
                for layer in (x for x in derived.entry.readers[place] if x.own_weights):
                    layer.input_columns = layer.input_columns or source.columns
        for head, target in zip(heads, examples.y, strict=True):
            if target.source.columns and not derived.entry.is_open:
                self.targets.setdefault(head.output, target.source.columns)
