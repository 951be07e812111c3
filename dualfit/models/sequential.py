"""Sequential: a model whose layers each take the one before."""

import re
from collections.abc import Iterable
from typing import Any

from dualfit.data import keras_helpers
from dualfit.errors import SettingError
from dualfit.graph import checks, clock
from dualfit.graph.context import activated
from dualfit.graph.description import is_built_in
from dualfit.graph.graphs import Graph
from dualfit.graph.keras_objects import is_keras
from dualfit.graph.shapes import has_rows, row_shape
from dualfit.graph.tensors import Tensor
from dualfit.graph.tracing import is_tensor, is_users
from dualfit.graph.trees import Tree
from dualfit.layers import Bidirectional, Embedding, Input, InputLayer, Lambda, Layer
from dualfit.layers.base import float_dtype_of
from dualfit.models.model import Model
from dualfit.models.naming import Names
from dualfit.models.network import symbolic_inputs
from dualfit.trainer import Backend, backend_name


class Sequential(Model):
    """A model whose layers each take the one before. Its other arguments are `Model`'s.

    The shape of its input comes from `Input`, from the first layer's `input_shape` or `input_dim`,
    or from the first data.
    """

    is_sequential = True

    @checks.strict
    def __init__(
        self,
        layers: "Iterable[Layer | Tensor] | None" = (),
        trainable: bool = True,
        name: str | None = None,
        *,
        backend: Backend | None = None,
        seed: int | None = None,
        dtype: Any = None,
        device: str = "auto",
    ) -> None:
        super().__init__(
            name=name, trainable=trainable, backend=backend, seed=seed, dtype=dtype, device=device
        )
        self._names = Names()
        self.ownership.count(self)
        if not is_users(self):
            self.name_in_model("sequential", placed=False)
        if not isinstance(layers, Iterable | None) or isinstance(layers, str | Tensor):
            raise checks.refuse("layers", "a list of layers, such as [Dense(1)]", layers)
        additions = [_checked(item) for item in (() if layers is None else layers)]
        within = [
            inner for item in additions if isinstance(item, Layer) for inner in item.all_layers()
        ]
        self.ownership.dtype = self.ownership.dtype_among(within)
        for item in additions:
            self._add(item)
        if not trainable:
            self.trainable = False  # type: ignore[misc]

    def __repr__(self) -> str:
        backend = backend_name(self.backend)
        return f"Sequential({self.layers!r}, backend={backend!r}, seed={self.seed})"

    @property
    def layers(self) -> list[Layer]:
        """The layers and nested models, in order."""
        return list(self._layers)

    @property  # type: ignore[misc]
    def trainable(self) -> bool:  # type: ignore[override]
        """Whether any layer trains. Assigning sets every layer."""
        return any(layer.trainable for layer in self._layers)

    def add(self, layer: "Layer | Tensor") -> None:
        """Append a layer or a model. One that is in another model too is shared with it."""
        item = _checked(layer)
        self._add(item)
        if self.optimizer and isinstance(item, Layer) and item.weights:
            self.optimizer.restart()

    def pop(self, rebuild: bool = True) -> Layer:
        """Remove the last layer, and return it. The others keep their weights."""
        if not self._layers:
            raise SettingError("The model has no layers to pop.")
        layer = self._layers.pop()
        if self._graph:
            self._graph.outputs = self._graph.nodes.pop().inputs[0]
        if layer not in self._layers:
            self._names.forget(layer)
        self.ownership.release(set(layer.all_layers()) - set(self.all_layers()))
        self.learner.forget_targets()
        self.revised = clock.tick()
        return layer

    def _add(self, item: "Layer | Tensor") -> None:
        if isinstance(item, Tensor):
            if self._layers or self._graph:
                raise SettingError("Input can come only once, and first; remove this one.")
            self._graph, self.built = Graph(item, item), True
            return
        within = item.all_layers()
        if self in within:
            raise SettingError("A model cannot hold itself; nest it in a new one.")
        self._names.check(item)
        graph = self._graph
        if not self._layers and (declared := _declared_input(item)) is not None:
            if graph and graph.inputs.dims != declared.dims:
                shapes = (row_shape(graph.inputs.dims), row_shape(declared.dims))
                raise SettingError(
                    f"Input says {shapes[0]} but the next layer {shapes[1]}; drop one."
                )
            graph = graph or Graph(declared, declared)
        was_unnamed = item.name is None
        self._names.give(item)
        try:
            output = _next_output(item, graph.outputs) if graph else None
            self.ownership.adopt(item.all_layers(), float_dtype_of(graph and graph.inputs))
        except BaseException:
            self._names.release(item, was_unnamed)
            raise
        if graph and output is not None and output.node:
            graph.nodes.append(output.node)
            graph.outputs = output
        self._layers.append(item)
        self._graph, self.built, self.revised = graph, graph is not None, clock.tick()

    def refresh(self) -> None:
        # Built-in layers gain nothing once they are added.
        if is_users(self) or not self.has_inputs or not all(map(is_built_in, self._layers)):
            super().refresh()

    def call(self, inputs: Tree) -> Tree:
        for layer in self._layers:
            inputs = layer(inputs)
        return inputs

    def _build_for(self, args: tuple[Tree, ...], kwargs: dict[str, Tree]) -> None:
        # On anything but one tensor of rows, it is just its layers in turn.
        if is_tensor(args[0]) and has_rows(args[0].dims):
            with activated(None):
                self._connect_layers(args[0])

    def build(self, input_shape: Tree) -> None:
        """Give the model its weights, for input of a shape such as `(None, 4)`."""
        with self.unbuilt_on_error():
            self.build_for(symbolic_inputs(input_shape))

    def _connect_layers(self, like: Tensor) -> None:
        if not self._layers:
            raise SettingError("The model has no layers; add one, such as Dense(1).")
        start = x = Input(
            row_shape(like.dims), dtype=like.dtype if "float" not in like.dtype else None
        )
        for layer in self._layers:
            x = _next_output(layer, x)
        self._graph, self.built, self.revised = Graph(start, x), True, clock.tick()
        self.take_ownership()

    def _leaves(self) -> list[Layer]:
        return [layer for layer in self.all_layers() if not isinstance(layer, Sequential)]

    def _takes_lists(self) -> bool:
        return any(isinstance(layer, Model) or is_users(layer) for layer in self._leaves()[:1])

    def _takes_anything(self) -> bool:
        special = (Embedding, Lambda, Model)
        return any(isinstance(layer, special) or is_users(layer) for layer in self._leaves()[:1])


def _checked(item: object) -> "Layer | Tensor":
    if isinstance(item, InputLayer):
        item = item.output
    if isinstance(item, Tensor) and item.node and isinstance(item.node.operation, InputLayer):
        return item
    if isinstance(item, Layer) and type(item) is not Layer:
        return item
    error = checks.refuse("A layer", "one from dualfit.layers, such as Dense(1)", item)
    if is_keras(item) and re.fullmatch(keras_helpers.LAYERS, type(item).__name__):
        raise SettingError(
            f"{type(item).__name__} is Keras's own, and works on the data before the model: "
            "fit(layer(x), y), or dataset.map(lambda x, y: (layer(x), y))."
        )
    if type(item).__module__.partition(".")[0] in ("keras", "torch"):
        raise SettingError(f"{error} To convert a whole model, use from_keras or from_torch.")
    raise SettingError(f"{error} For a function, use Lambda.") if callable(item) else error


def _declared_input(layer: Layer) -> Tensor | None:
    """Return an input of the shape that a first layer says it takes."""
    if isinstance(layer, Model):
        if not layer.has_inputs or len(layer.inputs) > 1:
            return None
        (own,) = layer.inputs
        return Input(row_shape(own.dims), dtype=own.dtype)
    shape, width = layer.settings["input_shape"], layer.settings["input_dim"]
    if shape is None and isinstance(layer, Bidirectional):
        shape = layer.layer.settings["input_shape"]
    if shape is None and width and not isinstance(layer, Embedding):
        shape = (width,)
    return (
        None
        if shape is None
        else Input(shape, dtype="int32" if isinstance(layer, Embedding) else None)
    )


def _next_output(layer: Layer, x: Tensor) -> Tensor:
    output = layer(x)
    if isinstance(output, list | tuple) and len(output) == 1:
        (output,) = output
    if not isinstance(output, Tensor) or not has_rows(output.dims):
        raise SettingError(
            f"In a Sequential, each layer must give one tensor with an entry for each row, but "
            f"{layer.label.lower()} gives {output!r}. Use Model(inputs, outputs)."
        )
    return output
