"""Finding, in what a call was given, the rows for each of a model's inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from dualfit.data import inputs
from dualfit.data.arrays import Source
from dualfit.data.frames import is_frame
from dualfit.errors import DataError
from dualfit.graph.shapes import fitted_shape
from dualfit.training.columns import Names
from dualfit.training.learner import Learner


class Sources:
    """Reads each array once, however many models take it."""

    def __init__(self) -> None:
        self._read: dict[tuple[str, Names], Source] = {}

    def _source(self, label: str, value: Any, names: Names) -> Source:
        if (label, names) not in self._read:
            self._read[label, names] = Source(label, value, names)
        return self._read[label, names]

    def inputs(
        self, learner: Learner, label: str, value: Any, like: Sequence[Source] = ()
    ) -> list[Source]:
        """Return a source for each input: with the columns of those it is `like`, if any."""
        model = learner.model
        if not model.has_inputs:
            model.build_from_data(label, value)
        entry = learner.derived.entry
        entry.check_ready()
        found = []
        for place, (own_label, own) in enumerate(entry.ends.labelled(label, value)):
            names = like[place].columns if like else None
            if names is None and is_frame(own):
                names = learner.input_columns(place)
            found.append(self._source(own_label, own, names))
        if [source.shape for source in found] != entry.shapes:
            self._check_shapes(learner, found)
        return found

    def _check_shapes(self, learner: Learner, sources: list[Source]) -> None:
        given, entry = [source.shape for source in sources], learner.derived.entry
        if learner.model.shapes_are_inferred and None in map(fitted_shape, given, entry.shapes):
            learner.model.open_lengths(given)
            entry = learner.derived.entry
        for place, (source, shape) in enumerate(zip(sources, entry.shapes, strict=True)):
            if fitted_shape(source.shape, shape) is None:
                inputs.check_shape(source, shape, None not in shape and entry.flattens(place))

    def targets(
        self, learner: Learner, label: str, value: Any, like: Sequence[Source] = ()
    ) -> list[Source]:
        """Return a source for each output that has a loss or a metric."""
        outputs, heads = learner.outputs, learner.heads
        if not heads:
            return []
        if value is None:
            raise DataError(f"{label} is missing; pass a list, an array or a DataFrame.")
        if len(heads) == 1 < len(outputs.names) and not isinstance(value, Mapping | list | tuple):
            value = {outputs.names[heads[0].output]: value}  # there is only one that it can be for
        some = isinstance(value, Mapping) and len(heads) < len(outputs.names)
        each = outputs.labelled(label, value, optional=some)
        return [
            self._source(
                *each[head.output],
                like[place].columns if like else learner.columns.targets.get(head.output),
            )
            for place, head in enumerate(heads)
        ]
