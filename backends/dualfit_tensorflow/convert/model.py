"""The code that makes a Keras model of a blueprint's structure, but not yet with its weights."""

from typing import Any

import keras
import numpy as np

from dualfit import regularizers
from dualfit.errors import SettingError
from dualfit.graph.checks import Array
from dualfit.graph.description import is_built_in
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import op_name
from dualfit.graph.tensors import Tensor
from dualfit.graph.tracing import key_of
from dualfit.graph.trees import Tree, leaves, map_leaves, refill
from dualfit.graph.variables import Variable
from dualfit.layers import Bidirectional, Layer, MultiHeadAttention, Normalization
from dualfit.layers.recurrent import Recurrent
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.code import Assign, Call, Class, Function, Name, Namer, Statement
from dualfit.regularizers import L1L2
from dualfit_tensorflow.calls import NAMES, keras_arguments, layer_call
from dualfit_tensorflow.convert.functions import Scope

LEAST_DIVISOR = 1e-7  # of Keras's Normalization


class ModelWriter:
    """Its `body` defines `model`, and a name for each layer: see `scope`."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.body = blueprint, list[Statement]()
        self.scope = scope = Scope(blueprint.dtype, [*NAMES, "model", "inputs", "y_true", "y_pred"])
        usual = blueprint.dtype == keras.config.dtype_policy().name == "float32"
        self._dtype = {} if usual else {"dtype": blueprint.dtype}
        self.inline: list[Layer] = []  # the layers of a plain chain, which get no names
        self._titles: set[str] = set()
        self._written: set[Layer] = set()
        self._functions: dict[int, Name] = {}
        self._attributes = {layer: _attribute_names(layer) for layer in self._all_layers()}
        for layer, attributes in self._attributes.items():
            own = Name("model") if layer is blueprint.model else scope.name(layer.name or "layer")
            scope.layers[layer] = own
            for weight in layer.own_weights:
                attribute = _keras_path(layer, weight) if is_built_in(layer) else attributes[weight]
                scope.weights.setdefault(weight, Name(f"{own}.{attribute}"))
        self._write(blueprint.model, True)

    def _all_layers(self) -> list[Layer]:
        """List the model's layers, and those without weights that its code makes as it goes."""
        graphs = [graph for own in self.blueprint.definitions.values() for graph in own]
        made = [layer for graph in graphs for layer in _called(graph)]
        roots = [self.blueprint.model, *made]
        return list(dict.fromkeys(layer for root in roots for layer in root.all_layers()))

    def _title(self, name: str | None) -> str:
        """Return a name that Keras and its files accept: without a slash or a NUL, and new."""
        stem = (name or "layer").replace("/", "_").replace("\0", "_")
        numbered = (f"{stem}_{n}" if n else stem for n in range(len(self._titles) + 1))
        title = next(each for each in numbered if each not in self._titles)
        self._titles.add(title)
        return title

    def _write(self, layer: Layer, is_connected: bool) -> Name:
        """Define a layer, if that is not done. One that `is_connected` is built by its model."""
        name, blueprint = self.scope.layers[layer], self.blueprint
        if layer in self._written:
            return name
        self._written.add(layer)
        graph = blueprint.graphs.get(layer)
        if layer in blueprint.sequences:
            self._sequential(layer, graph)
        elif graph and _keras_can_connect(graph) and not layer.own_weights:
            self._functional(layer, graph)
        elif graph:
            self._class(layer, [Graph(((graph.inputs,), {}), graph.outputs)])
        elif not is_built_in(layer) or id(layer) in blueprint.definitions:
            self._class(layer, blueprint.definitions.get(id(layer), []))
        else:
            self.body.append(Assign(name, self._built_in(layer)))
            if isinstance(layer, Bidirectional):  # Keras's holds a copy of the one it is given
                forward = self.scope.layers[layer.forward_layer]
                self.body.append(Assign(forward, Name(f"{name}.forward_layer")))
            shape, is_wrapper = layer.build_shape, "layer" in layer.settings
            if (layer.own_weights or is_wrapper) and shape is not None and not is_connected:
                args, kwargs = ([], shape) if isinstance(shape, dict) else ([shape], {})
                self.body.append(Assign(None, Call(f"{name}.build", *args, **kwargs)))
        for weight in layer.own_weights:
            if weight.learned and weight.trainable != layer.settings["trainable"]:
                self.body.append(
                    Assign(f"{self.scope.weights[weight]}.trainable", weight.trainable)
                )
        return name

    def _input(self, tensor: Tensor, name: str | None) -> Call:
        dtype = self._dtype if "float" in tensor.dtype else {"dtype": tensor.dtype}
        return Call("keras.Input", tensor.shape[1:], **dtype, name=self._title(name or "input"))

    def _sequential(self, model: Layer, graph: Graph | None) -> None:
        items: list[Any] = [self._input(graph.inputs, graph.inputs.name)] if graph else []
        chain = self.blueprint.chain if model is self.blueprint.model else None
        if chain is not None and all(_is_frozen_whole(layer) for layer in chain):
            items += map(self._built_in, chain)
            self.inline = chain
        else:
            items += [
                self._write(layer, bool(graph) and _is_frozen_whole(layer))
                for layer in self.blueprint.sequences[model]
            ]
        call = Call("keras.Sequential", items, name=self._title(model.name))
        self.body.append(Assign(self.scope.layers[model], call))

    def _functional(self, model: Layer, graph: Graph) -> None:
        starts = []
        for tensor in leaves(graph.inputs):
            title = getattr(tensor.node and tensor.node.operation, "name", None) or tensor.name
            starts.append(self.scope.name(title or "x"))
            self.body.append(Assign(starts[-1], self._input(tensor, title)))
        for layer in _called(graph):
            self._write(layer, _is_frozen_whole(layer))
        inputs = refill(graph.inputs, starts)
        body, outputs = self.scope.statements(graph, inputs, self.scope.name)
        call = Call("keras.Model", inputs, outputs, name=self._title(model.name))
        self.body += [*body, Assign(self.scope.layers[model], call)]

    def _class(self, layer: Layer, graphs: list[Graph]) -> None:
        """Define a layer of the user's own as a class, from the graphs that it was traced to."""
        scope, attributes, is_model = self.scope, self._attributes[layer], hasattr(layer, "learner")
        base = "keras.Model" if is_model else "keras.Layer"
        settings = self._dtype | {"name": self._title(layer.name)}
        start: list[Statement] = [Assign(None, Call(f"{base}.__init__", Name("self"), **settings))]
        for weight in layer.own_weights:
            if scope.weights[weight].startswith(f"{scope.layers[layer]}."):
                start.append(Assign(f"self.{attributes[weight]}", self._add_weight(weight)))
        held = _grouped_as_attributes(layer)
        for key, tree in held.items():
            written = map_leaves(lambda inner: self._write(inner, False), tree)
            start.append(Assign(f"self.{attributes[key]}", written))
        others = [x for graph in graphs for x in _called(graph) if x not in self._written]
        if names := [self._write(inner, False) for inner in dict.fromkeys(others)]:
            start.append(Assign("self.other_layers", names))
        start += [Assign("self.supports_masking", True)] if layer.supports_masking else []
        start.append(Assign("self.built", True))
        methods = [
            Function("__init__", ["self"], start),
            scope.function("call", ["inputs"], graphs, True),
        ]
        if layer.has_own_mask_rule:
            rules = self.blueprint.definitions.get(key_of(layer.compute_mask), [])
            methods.append(scope.function("compute_mask", ["inputs", "mask"], rules, True))
        kind = scope.name(layer.type_name)
        self.body += [Class(kind, Name(base), methods), Assign(scope.layers[layer], Call(kind))]

    def _add_weight(self, weight: Variable) -> Call:
        start = weight.initializer if is_built_in(weight.initializer) else "zeros"
        settings: dict[str, Any] = {
            "name": weight.name.replace("/", "_"),
            "shape": weight.shape,
            "initializer": start,
        }
        settings |= {} if weight.learned else {"trainable": False}
        if regularizer := self._regularizer(weight):
            settings["regularizer"] = regularizer
        if weight.constraint:
            settings["constraint"] = self._rule(weight.constraint)
        return Call("self.add_weight", **keras_arguments(settings))

    def _built_in(self, layer: Layer) -> Call:
        own = layer.own_functions
        changes: dict[str, Any] = {
            k: self._function(v) for k, v in layer.settings.items() if callable(v) and v in own
        }
        changes |= {
            _regularizer_setting(layer, weight): regularizer
            for weight in layer.own_weights
            if (regularizer := self._regularizer(weight))
        }
        if layer.settings.get("activation") == "glu":
            raise SettingError(
                f"Keras cannot tell that glu halves {layer.label}'s output; use "
                "Lambda(activations.glu) after the layer."
            )
        for setting, inner in layer.settings.items():
            if isinstance(inner, Layer):  # a wrapper builds its layer, but nothing an activation
                changes[setting] = self._write(inner, not setting.endswith("activation"))
        if isinstance(layer, Normalization) and layer.settings["variance"] is not None:
            given = {"mean": np.array(layer.mean), "variance": scaling_variance(layer.variance)}
            # As lists, Keras would round them to float32.
            wide = self.blueprint.dtype == "float64"
            changes |= {
                k: Call("np.array", v.tolist()) if wide else v.tolist() for k, v in given.items()
            }
        call = layer_call(layer, **changes, **self._dtype, name=self._title(layer.name))
        variance = layer.variance if isinstance(layer, Normalization) else None
        if variance is not None and scaling_variance(variance).min() < LEAST_DIVISOR**2:
            return Call("FineNormalization", **call.kwargs)
        return call

    def _regularizer(self, weight: Variable) -> Any:
        optimizer, factors = self.blueprint.optimizer, regularizers.factors(weight.regularizer)
        decay = optimizer.weight_decay if optimizer and optimizer.coupled and weight.learned else 0
        if factors is None and decay:
            raise SettingError(
                "Keras has no weight decay like torch's to go with a regularizer of your own. Add "
                "the decay to the regularizer, or use AdamW."
            )
        if factors is None:
            return self._function(weight.regularizer)
        # Decay that torch adds to the gradient is the gradient of this penalty.
        return L1L2(factors[0], factors[1] + decay / 2) if decay else weight.regularizer

    def _rule(self, rule: Any) -> Any:
        return rule if is_built_in(rule) else self._function(rule)

    def _function(self, function: Any) -> Name:
        """Define an activation, a regularizer or a constraint of the user's own."""
        if id(function) not in self._functions:
            name = self.scope.name(getattr(function, "__name__", type(function).__name__))
            graphs = self.blueprint.definitions.get(key_of(function), [])
            self.define_called(graphs)
            self.body.append(self.scope.function(name, ["x"], graphs))
            self._functions[id(function)] = name
        return self._functions[id(function)]

    def define_called(self, graphs: list[Graph]) -> None:
        """Define the layers that some code calls."""
        for layer in (layer for graph in graphs for layer in _called(graph)):
            self._write(layer, False)

    def build_calls(self) -> list[Statement]:
        """Return the code that makes a subclassed model know its inputs."""
        if not any(isinstance(each, Class) for each in self.body[-2:]):
            return []
        inputs: Tree = map_leaves(lambda x: self._input(x, x.name), self.blueprint.inputs.tree)
        return [Assign(None, Call("model", inputs))]


def scaling_variance(variance: Any) -> Array:
    """Leave a constant column unscaled, as dualfit does; Keras would magnify it 1e7 times."""
    values: Array = np.asarray(variance)
    return np.where(values > 0, values, 1.0)


def _keras_path(layer: Layer, weight: Variable) -> str:
    """Return the attributes that lead from one of Keras's layers to a weight."""
    if isinstance(layer, MultiHeadAttention):
        return weight.name.replace("_", "_dense.")
    return f"cell.{weight.name}" if isinstance(layer, Recurrent) else weight.name


def _regularizer_setting(layer: Layer, weight: Variable) -> str:
    """Return the name of the argument that gives a built-in layer's weight its regularizer."""
    if isinstance(layer, MultiHeadAttention):
        return f"{weight.name.partition('_')[2]}_regularizer"
    if weight.name == "kernel" and "depthwise_regularizer" in layer.settings:
        return "depthwise_regularizer"
    return f"{weight.name.removesuffix('_kernel')}_regularizer"


def _called(graph: Graph) -> list[Layer]:
    return [node.operation for node in graph.nodes if isinstance(node.operation, Layer)]


def _is_frozen_whole(layer: Layer) -> bool:
    """Whether its weights train or not just as the layer does."""
    return all(w.trainable == layer.settings["trainable"] for w in layer.own_weights if w.learned)


def _keras_can_connect(graph: Graph) -> bool:
    """Keras's symbolic tensors have no number of rows, and cannot be mixed with weights."""
    operands = (operand for node in graph.nodes for operand in node.operands)
    if any(isinstance(operand, Variable) for operand in operands):
        return False
    return not any(op_name(node) in ("size", "noise") for node in graph.nodes)


def _grouped_as_attributes(layer: Layer) -> dict[Any, Tree]:
    """Return a layer's sublayers in order: each list or dict of them by name, the rest alone."""
    groups = {
        name: tree
        for name, tree in vars(layer).items()
        if isinstance(tree, list | tuple | dict) and not name.startswith("_")
        if all(isinstance(leaf, Layer) for leaf in leaves(tree))
    }
    homes = {inner: name for name, tree in groups.items() for inner in leaves(tree)}
    keys = (homes.get(inner, inner) for inner in layer.sublayers if not inner.is_input)
    return {key: groups[key] if isinstance(key, str) else key for key in keys}


def _attribute_names(layer: Layer) -> dict[Any, str]:
    """Name what a class holds: as the user did, since Keras's weight files go by those names."""
    if is_built_in(layer):
        return {}
    own = {id(v): k for k, v in vars(layer).items() if isinstance(v, Layer | Variable)}
    parts: list[Any] = [*layer.own_weights, *_grouped_as_attributes(layer)]
    name = Namer([*dir(keras.Model), "built", "name", "other_layers", "optimizer", "loss"])
    return {part: name(own.get(id(part)) or getattr(part, "name", part)) for part in parts}
