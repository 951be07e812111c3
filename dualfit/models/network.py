"""The structure of a model: its layers, its inputs and outputs, and how it comes to be built."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from dualfit import ops
from dualfit.data.arrays import Source
from dualfit.data.structure import Ends
from dualfit.errors import DataError, SettingError, nearest
from dualfit.graph import checks, clock
from dualfit.graph.analysis import used_as_integers
from dualfit.graph.checks import Shape
from dualfit.graph.context import Trace, activated, active_trace
from dualfit.graph.graphs import Graph
from dualfit.graph.operations import kind_of
from dualfit.graph.shapes import ROWS, OpenShape, fitted_shape, has_rows, row_shape
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.tracing import is_tensor, is_users, trace_graph
from dualfit.graph.trees import Tree, leaves, map_leaves, refill
from dualfit.graph.variables import Variable
from dualfit.layers import Layer, masks
from dualfit.layers.base import float_dtype_of
from dualfit.models.naming import name_all
from dualfit.models.ordering import in_keras_order
from dualfit.models.ownership import Ownership

NOT_BUILT = (
    "The model has no weights yet, as it does not know its input width. Start it with "
    "Input((features,)), or fit it first."
)


class Network(Layer, ordinary=True):
    """A layer of layers that knows its inputs: from a graph, or from its first call."""

    _unwatched = Layer._unwatched | {"_graph", "_ends", "_layers", "_names", "ownership", "learner"}
    _unwatched |= {"history", "stop_training", "optimizer", "loss", "metrics", "seed"}
    _unwatched |= {"shapes_are_inferred", "stop_evaluating", "stop_predicting"}

    def __init__(self, name: str | None, trainable: bool, seed: int | None, dtype: Any) -> None:
        super().__init__(name=name, trainable=trainable)
        self.ownership = Ownership(seed, dtype)
        self._graph: Graph | None = None
        self._layers: list[Layer] = []  # those of its graph
        self._ends: tuple[Ends, Ends] | None = None  # if it has no graph
        self.shapes_are_inferred = False  # from data, so that other lengths may do as well

    def _connect_graph(self, inputs: Tree, outputs: Tree) -> None:
        """Make it a functional model."""
        for label, tree in (("inputs", inputs), ("outputs", outputs)):
            if not leaves(tree) or not all(map(is_tensor, leaves(tree))):
                wanted = "a symbolic tensor, or a list or a dict of them, that comes from Input"
                raise checks.refuse(label, wanted, tree)
            _check_by_row(label, tree)
        if len(set(leaves(inputs))) < len(leaves(inputs)):
            raise SettingError("inputs holds one tensor twice; list each Input once.")
        graph = Graph(inputs, outputs)
        graph.nodes, layers = in_keras_order(graph)
        name_all(layers, strict=True)
        self.take_graph(graph, layers)

    def take_graph(self, graph: Graph, layers: list[Layer]) -> None:
        """Make it the functional model of a graph, whose layers are in order already."""
        self._graph, self._layers, self.built = graph, layers, True
        if not is_users(self):
            self.name_in_model("functional", placed=False)
        if not self.settings["trainable"]:
            self.trainable = False
        self._build_for_training()

    def _build_for_training(self) -> None:
        """Trace users' code in training too, which may build layers that predicting does not."""
        if any(map(is_users, self.all_layers())):
            trace_graph(
                lambda x: self.run_call((x,), {"training": True}), self.input, Trace("float32")
            )
        self.take_ownership()

    def refresh(self) -> None:
        """Take in whatever has been added to it, building that if need be."""
        self.ensure_inputs()
        if all(layer.built for layer in self.all_layers()):
            self.take_ownership()
        else:
            self._build_for_training()

    def take_ownership(self) -> None:
        """Name any new layers, and settle the seed and the dtype of their weights."""
        layers = self.all_layers()
        self.ownership.adopt(layers, float_dtype_of(self.input if self.has_inputs else ()))
        for layer in layers:
            if not all(inner.is_placed for inner in layer.sublayers):
                name_all(layer.sublayers)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # Its seed must hold even for weights that are read before it is built.
        if isinstance(value, (Layer, Variable)) and is_users(self) and "_ends" in vars(self):
            self.take_ownership()

    # Layers.

    @property
    def graph(self) -> Graph | None:
        """How its layers are connected; None if its own `call` does that."""
        return self._graph

    @property
    def sublayers(self) -> list[Layer]:
        return list(dict.fromkeys([*self._layers, *(super().sublayers if is_users(self) else ())]))

    @property
    def own_weights(self) -> list[Variable]:
        return super().own_weights if is_users(self) else list(self._added_weights)

    @property
    def layers(self) -> list[Layer]:
        """The layers and nested models, in Keras's order."""
        return self.sublayers

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """Return a layer by its name or by its place."""
        layers = self.layers
        if name is None and isinstance(index, int) and -len(layers) <= index < len(layers):
            return layers[index]
        if name is None or index is not None:
            raise SettingError(f"get_layer takes a name, or an index below {len(layers)}.")
        named = {own: layer for layer, own in name_all(self.sublayers).items()}
        if not isinstance(name, str) or name not in named:
            raise SettingError(f"The model has no layer named {name!r}. {nearest(name, named)}")
        return named[name]

    @property
    def dtype(self) -> str:
        """The precision of weights and arithmetic: "float32" or "float64"."""
        if trace := active_trace():
            return trace.dtype
        if self.ownership.dtype:
            return self.ownership.dtype
        given = float_dtype_of(self.input if self.has_inputs else ())
        return self.ownership.dtype_among(self.all_layers()) or given

    compute_dtype = variable_dtype = dtype

    # Inputs and outputs.

    @property
    def has_inputs(self) -> bool:
        """Whether it knows the shapes of its inputs, and so has all its weights."""
        return self._graph is not None or self._ends is not None

    @property
    def input(self) -> Tree:
        """Its symbolic input, or its inputs grouped as they were given."""
        return self._graph.inputs if self._graph else self.ends()[0].tree

    @property
    def output(self) -> Tree:
        """Its symbolic output, or its outputs grouped as they were given."""
        return self._graph.outputs if self._graph else self.ends()[1].tree

    @property
    def inputs(self) -> list[Tensor]:
        """Its symbolic inputs, as a list."""
        return leaves(self.input)

    @property
    def outputs(self) -> list[Tensor]:
        """Its symbolic outputs, as a list."""
        return leaves(self.output)

    @property  # type: ignore[misc]
    def input_shape(self) -> Tree:  # type: ignore[override]
        """The shape of the input, or of each, with None for the number of rows."""
        return _shapes(self.input)

    @property
    def output_shape(self) -> Tree:
        """The shape of the output, or of each, with None for the number of rows."""
        return _shapes(self.output)

    @property
    def output_names(self) -> list[str]:
        """The names by which a dict can give each output's loss or targets."""
        return list(self.ends()[1].names)

    def ends(self) -> tuple[Ends, Ends]:
        """Return its inputs and its outputs, with their names."""
        if self._ends:
            return self._ends
        if self._graph is None:
            raise SettingError(NOT_BUILT)
        names = name_all(self._layers)
        return _ends(self.input, "input", names), _ends(self.output, "output", names)

    def take_ends(self, inputs: Tree, outputs: Tree) -> None:
        """Note what the call of a model without a graph takes and gives."""
        inputs, outputs = map_leaves(lambda x: Tensor(x.dims, x.dtype, x.name), (inputs, outputs))
        self.take_named_ends(_ends(inputs, "input", None), _ends(outputs, "output", None))

    def take_named_ends(self, inputs: Ends, outputs: Ends) -> None:
        """Note the same, where their names are known."""
        self._ends = inputs, outputs

    # Building and calling.

    def call(self, inputs: Tree) -> Tree:
        if self._graph is None:
            raise SettingError(
                f"{type(self).__name__} needs a method call(self, inputs); or make a model of "
                "symbolic tensors, with Model(inputs, outputs)."
            )
        ends = self.ends()[0]
        given = ends.arrange("inputs", inputs, error=SettingError)
        return self._graph(refill(ends.tree, map(self._fitted, self.inputs, given)))

    def _fitted(self, wanted: Tensor, x: Value) -> Value:
        """Return a tensor in the shape and the kind of one of the graph's inputs."""
        given, x = x, ops.convert_to_tensor(x)
        shape, row = tuple(x.shape[1:]), row_shape(wanted.dims)
        if (fitted := fitted_shape(shape, row)) is None:
            raise SettingError(f"{self.label} takes shape {wanted.shape}, not {tuple(x.shape)}.")
        if len(fitted) != len(shape):
            x = ops.expand_dims(x, -1) if len(fitted) > len(shape) else ops.squeeze(x, -1)
        return masks.kept(x if kind_of(x) == kind_of(wanted) else ops.cast(x, wanted.dtype), given)

    def __call__(self, *args: Any, **kwargs: Any) -> Tree:
        outputs = super().__call__(*args, **kwargs)
        is_first = not self.has_inputs and len(args) == 1 and kwargs.keys() <= {"training"}
        if is_first and all(is_tensor(x) and has_rows(x.dims) for x in leaves([args, outputs])):
            self.take_ends(args[0], outputs)
            self.take_ownership()
        return outputs

    def _build_for(self, args: tuple[Tree, ...], kwargs: dict[str, Tree]) -> None:
        if type(self).build is Network.build:
            self.built = True  # its layers build themselves as they are called
        else:
            super()._build_for(args, kwargs)

    def build(self, input_shape: Tree) -> None:
        """Give the model its weights, for input of a shape such as `(None, 4)`."""
        if type(self).build is Network.build:  # and not the user's own, calling this one
            with self.unbuilt_on_error():
                self.build_for(symbolic_inputs(input_shape))

    def check_build_shape(self, *shapes: Tree, **named: Tree) -> None:
        (shape,) = (*shapes, *named.values())
        wanted = symbolic_inputs(shape)
        if not self.has_inputs:
            self.build_for(wanted)
        elif [x.dims for x in leaves(wanted)] != [x.dims for x in self.inputs]:
            raise SettingError(f"The model is built for {self.input_shape}, not {shape}.")

    def ensure_inputs(self) -> None:
        """Finish building a model whose own `build` has been called; or else refuse."""
        if not self.has_inputs and self.build_shape is not None:
            self.build_for(symbolic_inputs(self.build_shape))
        if not self.has_inputs:
            raise SettingError(NOT_BUILT)

    def build_for(self, inputs: Tree) -> None:
        """Build the model for inputs like some symbolic tensors."""
        with activated(None):
            outputs = Layer.__call__(self, inputs)
            if not self.has_inputs:
                if not leaves(outputs) or not all(map(is_tensor, leaves(outputs))):
                    wanted = "a tensor, or a list or a dict of them"
                    raise checks.refuse(f"What {type(self).__name__}.call returns", wanted, outputs)
                _check_by_row("outputs", outputs)
                self.take_ends(inputs, outputs)
            self._build_for_training()

    def unbuilt_on_error(self) -> contextlib.AbstractContextManager[None]:
        """Keep data that turns out to be bad from settling the shapes of the model's weights."""
        return contextlib.nullcontext() if self.has_inputs else self.unchanged_on_error()

    def build_from_data(self, label: str, value: Any) -> None:
        """Build the model for the first data that it is given."""
        listed = isinstance(value, list | tuple) and self._takes_lists()
        several = isinstance(value, Mapping) or (
            listed and all(getattr(v, "shape", ()) for v in value)
        )
        if several and value:
            parts = dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
            read = {key: Source(f"{label}[{key!r}]", own) for key, own in parts.items()}
            sources = read if isinstance(value, Mapping) else type(value)(read.values())
        else:
            learned = (layer.input_columns for layer in self.all_layers() if layer.input_columns)
            sources = Source(label, value, next(learned, None))
        # A flat array is first tried as it is, as Keras would take it; and then as one feature.
        if self._takes_anything() and any(source.flat for source in leaves(sources)):
            with (
                contextlib.suppress(SettingError, IndexError, TypeError),
                self.unchanged_on_error(),
            ):
                self._build_for_sources(sources, keep_flat=True)
                return
        self._build_for_sources(sources, keep_flat=False)

    def _takes_lists(self) -> bool:
        """Whether a list of arrays is one for each input, and not a list of rows."""
        return True

    def _takes_anything(self) -> bool:
        """Whether it might want integers or flat rows, and not only features."""
        return True

    def _build_for_sources(self, sources: Tree, keep_flat: bool) -> None:
        def symbolic(source: Source, integers: bool) -> Tensor:
            shape = () if keep_flat and source.flat else source.shape
            return Tensor((ROWS, *shape), "int64" if integers else "float32")

        # Whole numbers stay integers where that matters. Elsewhere, floats may follow them.
        each = leaves(sources)
        integers = [source.holds_integers and self._takes_anything() for source in each]
        if any(integers):
            trial = refill(sources, map(symbolic, each, integers))
            with self.unchanged_on_error(always=True):
                graph = trace_graph(lambda x: Layer.__call__(self, x), trial, Trace("float32"))
            integers = used_as_integers(graph)
        self.build_for(refill(sources, map(symbolic, each, integers)))
        self.shapes_are_inferred = True

    def open_lengths(self, shapes: Sequence[Shape]) -> None:
        """Let inputs have any length where some shapes differ from theirs, if its layers can."""
        opened = []
        for x, shape in zip(self.inputs, shapes, strict=True):
            pairs = zip(
                x.dims[1:], fitted_shape(shape, (None,) * (x.ndim - 1)) or x.dims[1:], strict=True
            )
            opened.append(Tensor((ROWS, *(a if a == b else None for a, b in pairs)), x.dtype))
        inputs = refill(self.input, opened)
        # Users' code meets a length of None with a TypeError. The caller then names both shapes.
        with contextlib.suppress(SettingError, DataError, TypeError), self.unchanged_on_error():
            self._graph = self._ends = None
            # A Sequential connects its layers anew; a subclass must not make its weights again.
            self.built, self.revised = not self.is_sequential, clock.tick()
            self.build_for(inputs)


def symbolic_inputs(input_shape: Any) -> Tree:
    """Return float tensors for a shape such as `(None, 4)`, or for a list or a dict of shapes."""
    if isinstance(input_shape, dict):
        return {key: symbolic_inputs(shape) for key, shape in input_shape.items()}
    listed = isinstance(input_shape, list | tuple)
    if listed and input_shape and all(isinstance(shape, tuple) for shape in input_shape):
        return [symbolic_inputs(shape) for shape in input_shape]
    if not listed or len(input_shape) < 2:
        raise checks.refuse("input_shape", "a shape with rows first: (None, 4)", input_shape)
    return Tensor((ROWS, *checks.open_shape("input_shape", input_shape[1:])), "float32")


def _check_by_row(label: str, tree: Tree) -> None:
    for tensor in leaves(tree):
        if not has_rows(tensor.dims):
            raise SettingError(
                f"Each of a model's {label} needs an entry for each row, but one has shape "
                f"{tensor.shape}. Reduce along axis=-1, not over the rows; and for a term of the "
                "loss, use add_loss in a layer."
            )


def _shapes(tree: Tree) -> Tree:
    shapes: list[OpenShape] = [tensor.shape for tensor in leaves(tree)]
    return shapes[0] if len(shapes) == 1 and not isinstance(tree, dict) else refill(tree, shapes)


def _ends(tree: Tree, noun: str, layer_names: dict[Layer, str] | None) -> Ends:
    """Name each of a model's inputs or outputs: by its key, by its layer, or by its number."""
    tensors = leaves(tree)
    if isinstance(tree, dict) and all(map(is_tensor, tree.values())):
        return Ends(tree, sorted(tree), noun)
    if layer_names is None:
        return Ends(tree, [f"{noun}_{n + 1}" for n in range(len(tensors))], noun, are_named=False)
    names: list[str] = []
    for tensor in tensors:
        source = tensor.node and tensor.node.operation
        stem = layer_names.get(source) or getattr(source, "name", None) or noun
        numbered = (f"{stem}_{n}" if n else stem for n in range(len(tensors)))
        names.append(next(name for name in numbered if name not in names))
    return Ends(tree, names, noun)
