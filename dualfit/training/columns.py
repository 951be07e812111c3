"""The names of the frame columns that a model was first fitted on, by which later frames match."""

from collections.abc import Sequence

from dualfit.layers import Layer

Names = tuple[str, ...] | None


class Columns:
    """Names for each of a model's inputs and outputs, by its place."""

    def __init__(self) -> None:
        self.inputs: dict[int, tuple[str, ...]] = {}
        self.targets: dict[int, tuple[str, ...]] = {}

    def of_input(self, place: int, readers: Sequence[Layer]) -> Names:
        """Return an input's names: its own, or those that a layer which reads it has learned."""
        learned = (layer.input_columns for layer in readers if layer.input_columns)
        return self.inputs.get(place) or next(learned, None)

    def note_input(self, place: int, readers: Sequence[Layer], names: Names) -> None:
        """Remember an input's names, and tell the layers that read it: others may share them."""
        if names:
            self.inputs.setdefault(place, names)
            for layer in (layer for layer in readers if layer.own_weights):
                layer.input_columns = layer.input_columns or names
