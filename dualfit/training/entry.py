"""What a model asks of the rows that come in."""

import collections
import functools
from collections.abc import Sequence

from dualfit.data.arrays import Source
from dualfit.data.structure import Ends
from dualfit.errors import SettingError
from dualfit.graph.checks import Shape
from dualfit.graph.context import Trace
from dualfit.graph.lowering import layer_of
from dualfit.graph.shapes import fitted_shape, known, row_shape
from dualfit.graph.tensors import Tensor
from dualfit.graph.tracing import trace_graph
from dualfit.graph.trees import leaves
from dualfit.layers import Flatten, Layer, Normalization


class Entry:
    """A model's inputs, with what follows from the layers that read them."""

    def __init__(self, model: Layer, ends: Ends, layers: Sequence[Layer]) -> None:
        self._model, self.ends = model, ends
        self.shapes = [row_shape(tensor.dims) for tensor in leaves(ends.tree)]  # of a row of each
        self.is_open = any(None in shape for shape in self.shapes)
        self._unadapted = [
            layer
            for layer in layers
            if isinstance(layer, Normalization) and not layer.has_statistics
        ]
        self._is_empty = len(layers) == 1 and model.is_sequential

    def check_ready(self) -> None:
        """Refuse a model that cannot compute yet."""
        if self._is_empty:
            raise SettingError("The model has no layers; add one, such as Dense(1).")
        for layer in self._unadapted:
            if layer.built:
                raise SettingError(
                    f"Normalization {layer.name!r} has no statistics, so it would do nothing. Call "
                    "its adapt(x) first."
                )

    def settled_shapes(self, sources: Sequence[Source]) -> list[Shape]:
        """Return the shape of a row of each input, for some data; or none, if all are fixed."""
        if not self.is_open:
            return []
        pairs = zip(sources, self.shapes, strict=True)
        return [known(fitted_shape(source.shape, shape) or shape) for source, shape in pairs]

    @functools.cached_property
    def readers(self) -> list[list[Layer]]:
        """For each input, the layers that get its columns in their order, and no other input's."""
        trace = Trace(self._model.dtype)
        graph = trace_graph(lambda x: self._model(x, training=False), self.ends.tree, trace)
        origin = {tensor: place for place, tensor in enumerate(leaves(graph.inputs))}
        places: dict[Layer, set[int]] = collections.defaultdict(set)
        for node in graph.nodes:
            if len(node.inputs) == 1 and (place := origin.get(node.inputs[0])) is not None:
                layer = layer_of(node)
                if layer:
                    places[layer].add(place)
                mixes = layer and any(weight.ndim > 1 for weight in layer.own_weights)
                if (
                    not mixes
                    and node.outputs.dims == node.inputs[0].dims
                    and _by_column(node.operation)
                ):
                    origin[node.outputs] = place
        for owner, args, _ in trace.user_calls:
            if isinstance(owner, Layer) and isinstance(args[0], Tensor) and args[0] in origin:
                places[owner].add(origin[args[0]])
        return [[x for x in places if places[x] == {place}] for place in range(len(self.shapes))]

    def flattens(self, place: int) -> bool:
        """Whether an input is flattened at once, so that rows of any shape will do."""
        return [type(layer) for layer in self.readers[place][:1]] == [Flatten]


def _by_column(operation: object) -> bool:
    """Whether a node that keeps the shape also keeps each column in its place."""
    return hasattr(operation, "layer") or getattr(operation, "name", "") in (
        "cast",
        "multiply",
        "divide",
    )
