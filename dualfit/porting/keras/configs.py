"""Building a model from Keras's config of it, which may be damaged in any way."""

import collections
import dataclasses
import graphlib
from collections.abc import Callable, Iterator
from typing import Any

from dualfit import layers
from dualfit.errors import SettingError
from dualfit.graph.context import MAX_NODES
from dualfit.graph.trees import Tree, leaves, map_leaves
from dualfit.layers import Input, Layer
from dualfit.layers.base import MAX_LAYERS
from dualfit.models import Model, Sequential
from dualfit.porting.keras import connecting, operations
from dualfit.porting.keras.layers import dtype_of, model_dtype, own_layer, stock_layer
from dualfit.porting.keras.older_masks import refuse_older_rules
from dualfit.porting.keras.settings import Origin, needs_code, plain
from dualfit.porting.obstacles import Obstacles, unconvertible
from dualfit.saving.checkpoint import MAX_NESTING

_MODELS = ("Sequential", "Functional", "Model")
_TENSORFLOW_OPS = ("TFOpLambda", "SlicingOpLambda")


@dataclasses.dataclass
class _Reference:
    """An output of one of a layer's calls."""

    layer: str
    call: int
    output: int


def model_of(entry: Any, origin: Origin, **settings: Any) -> Model:
    """Return the model of a config, with its weights not yet drawn."""
    if origin.version.major < 2:
        raise unconvertible(
            "the model", "Keras 1 wrote it; open it with Keras 2.2, and save it again"
        )
    entries = list(_all_entries(entry, 0))
    if origin.version.major >= 3:
        for own in entries:
            _mark_op(own, origin)
    if len(entries) > MAX_NODES or sum(not _is_op(own) for own in entries) > MAX_LAYERS:
        raise unconvertible("the model", f"it has more than the limit of {MAX_LAYERS:,} layers")
    if entry["class_name"] not in _MODELS and not _has_graph(entry):
        raise unconvertible(
            f"the model {entry['class_name']}",
            "it is a subclass, of which a file has only the weights. Make the model from its "
            "code, and call its load_weights",
        )
    inner = (own for own in entries if own["class_name"] not in (*_MODELS, "InputLayer"))
    dtype = model_dtype({dtype_of(own["config"]) for own in inner if not _is_op(own)}, origin)
    builder = _Builder(origin, settings | {"dtype": dtype})
    model = builder.model(entry, is_outermost=True)
    builder.obstacles.refuse()
    assert model
    if origin.version.major < 3 and model.has_inputs:
        identities = {own["config"]["name"] for own in entries if own["class_name"] == "Identity"}
        refuse_older_rules(model, identities)
    return model


def _listed(entry: dict[str, Any]) -> list[dict[str, Any]]:
    config = entry["config"]
    found: list[dict[str, Any]] = config if isinstance(config, list) else config["layers"]
    return found


def _has_graph(entry: dict[str, Any]) -> bool:
    return "input_layers" in entry["config"]  # as even a subclass has, that was given its ends


def _all_entries(entry: dict[str, Any], depth: int) -> Iterator[dict[str, Any]]:
    if depth > MAX_NESTING:
        raise unconvertible("the model", f"its layers are nested more than {MAX_NESTING} deep")
    yield entry
    if entry["class_name"] in _MODELS or _has_graph(entry):
        inner = _listed(entry)
    else:
        inner = [own for key, own in entry["config"].items() if key.endswith("layer") and own]
    for own in inner:
        yield from _all_entries(own, depth + 1)


def _mark_op(entry: dict[str, Any], origin: Origin) -> None:
    """Give an op its module, which an .h5 file leaves out. Unlike a layer, it has no trainable."""
    name = entry["class_name"]
    is_op = operations.is_known(name) and "trainable" not in entry["config"]
    if is_op and "module" not in entry and not origin.supplied(name):
        entry["module"] = "keras.activations" if name == "ReLU" else "keras.ops"


def _is_op(entry: dict[str, Any]) -> bool:
    module = str(entry.get("module"))
    is_keras_3 = module.startswith("keras.") and (".ops" in module or ".activations" in module)
    return is_keras_3 or entry["class_name"] in _TENSORFLOW_OPS


class _Builder:
    def __init__(self, origin: Origin, settings: dict[str, Any]) -> None:
        self.origin, self.settings = origin, settings
        self.obstacles = Obstacles()
        self._shared: dict[int, Layer] = {}  # layers that several nested models have

    def model(self, entry: dict[str, Any], is_outermost: bool = False) -> Model | None:
        """Return a model; or None, once there is an obstacle anywhere."""
        made = [self._operation(own) for own in _listed(entry)]
        if self.obstacles.found:
            return None
        config = entry["config"] if isinstance(entry["config"], dict) else {}
        settings = self.settings if is_outermost else {"dtype": self.settings["dtype"]}
        settings = settings | {"name": config.get("name")}
        if entry["class_name"] == "Sequential":
            return self._sequential(entry, made, settings)
        return self._functional(config, made, is_outermost, settings)

    def _operation(self, entry: dict[str, Any]) -> Any:
        config = entry["config"]
        name = config.get("name") if isinstance(config, dict) else None
        with self.obstacles.at(f"{'the op' if _is_op(entry) else 'layer'} {name!r}"):
            if entry["class_name"] in _TENSORFLOW_OPS:
                return operations.tensorflow_operation(config["function"])
            if _is_op(entry):
                return operations.keras_operation(
                    entry["class_name"], entry["module"], plain(config)
                )
            return _input(config) if entry["class_name"] == "InputLayer" else self._layer(entry)
        return None

    def _layer(self, entry: dict[str, Any]) -> Layer:
        key = entry.get("shared_object_id")
        if key is None:
            return self._new_layer(entry)
        if key not in self._shared:
            self._shared[key] = self._new_layer(entry)
        return self._shared[key]

    def _new_layer(self, entry: dict[str, Any]) -> Layer:
        name, config = entry["class_name"], entry["config"]
        if name in _MODELS or _has_graph(entry):
            model = self.model(entry)
            self.obstacles.refuse()
            assert model
            return model
        if name == "Lambda":
            return self._lambda(config)
        if own := self.origin.supplied(entry.get("registered_name"), name):
            return own_layer(own, config)
        if not str(entry.get("module") or "keras").startswith("keras") or entry.get(
            "registered_name"
        ):
            raise needs_code(name, "class")
        return stock_layer(name, config, self.origin, self._layer)

    def _lambda(self, config: dict[str, Any]) -> Layer:
        named = config["function"]
        named = named["config"] if isinstance(named, dict) else named
        function = self.origin.supplied(config["name"], None if named == "<lambda>" else named)
        if function is None:
            raise SettingError(
                "it is a Lambda, and a file's code is never run. Pass its function as "
                f"custom_objects={{{config['name']!r}: ...}}, written with keras.ops or dualfit.ops"
            )
        arguments = plain(config.get("arguments")) or None
        return layers.Lambda(function, arguments=arguments, name=config["name"])

    def _sequential(
        self, entry: dict[str, Any], made: list[Any], settings: dict[str, Any]
    ) -> Model:
        first, config = _listed(entry)[0], entry["config"]
        shape = config.get("build_input_shape") if isinstance(config, dict) else None
        if first["class_name"] != "InputLayer" and isinstance(first["config"], dict):
            shape = plain(first["config"].get("batch_input_shape") or shape)
            shape = shape["items"] if isinstance(shape, dict) else shape
            if shape:
                is_looked_up = isinstance(made[0], layers.Embedding)
                made = [Input(shape[1:], dtype="int32" if is_looked_up else None), *made]
        model = Sequential(**settings)
        for own in made:
            with self.obstacles.at(f"layer {own.name!r}"):
                model.add(own)
            self.obstacles.refuse()
        return model

    def _functional(
        self, config: dict[str, Any], made: list[Any], is_outermost: bool, settings: dict[str, Any]
    ) -> Model:
        entries = {str(own.get("name") or own["config"]["name"]): own for own in config["layers"]}
        by_name = dict(zip(entries, made, strict=True))
        calls = {
            name: [self._arguments(node, by_name[name]) for node in own["inbound_nodes"]]
            for name, own in entries.items()
        }
        if sum(map(len, calls.values())) > MAX_NODES:
            raise SettingError(f"A model can make {MAX_NODES:,} calls of layers and ops at most.")
        inputs, outputs = (_ends(config[key]) for key in ("input_layers", "output_layers"))
        for leaf in leaves(outputs):  # only here does Keras 3 count a model's calls from 1
            is_model = entries[leaf.layer]["class_name"] == "Functional"
            if is_model and leaf.call and self.origin.version.major >= 3:
                leaf.call -= 1
        _renumber(leaves([list(calls.values()), outputs]), calls)
        results = {(name, 0): [own] for name, own in by_name.items() if not callable(own)}

        def value(leaf: Any) -> Any:
            if not isinstance(leaf, _Reference):
                return leaf
            return results[leaf.layer, leaf.call][leaf.output]

        for name, number in _in_order(calls, set(results)):
            args, kwargs = map_leaves(value, calls[name][number])
            with self.obstacles.at(f"layer {name!r}"):
                results[name, number] = leaves(connecting.call(by_name[name], args, kwargs))
            self.obstacles.refuse()
        inputs, outputs = map_leaves(value, (inputs, outputs))
        if self.origin.version.major < 3 and isinstance(outputs, list) and len(outputs) == 1:
            outputs = outputs[0]  # it wrote a lone output as a list
        return connecting.functional(inputs, outputs, is_outermost, **settings)

    def _arguments(self, node: Any, operation: Callable[..., Tree]) -> tuple[Tree, dict[str, Tree]]:
        """Return the arguments of one call, with references in place of tensors."""
        if not isinstance(node, dict):
            return _keras_2_arguments(node)
        args, kwargs = (plain(_with_references(node[key])) for key in ("args", "kwargs"))
        # Earlier versions noted the default of training as if it were given.
        defaults_to_false = not isinstance(operation, Model | layers.BatchNormalization)
        if self.origin.version < (3, 16) and defaults_to_false and kwargs.get("training") is False:
            del kwargs["training"]
        return args, kwargs


def _input(config: dict[str, Any]) -> Any:
    if config.get("ragged") or config.get("sparse"):
        raise SettingError("it is ragged or sparse; rebuild the model on padded, dense arrays")
    shape = plain(config.get("batch_shape") or config["batch_input_shape"])
    dtype = config.get("dtype") or "float32"
    return Input(shape[1:], dtype=None if "float" in dtype else dtype, name=config.get("name"))


def _with_references(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_references, value))
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == "__keras_tensor__":
        return _Reference(*value["config"]["keras_history"])
    return {key: _with_references(own) for key, own in value.items()}


def _is_reference(value: Any) -> bool:
    return (
        isinstance(value, list)
        and len(value) in (3, 4)
        and isinstance(value[0], str)
        and type(value[1]) is int
    )


def _ends(value: Any) -> Tree:
    """Return a tree of references. Keras 2 keeps a call's keywords, if any, after each."""
    if _is_reference(value):
        return plain(value[2]) if value[0] == "_CONSTANT_VALUE" else _Reference(*value[:3])
    if isinstance(value, dict):
        return plain({key: _ends(own) for key, own in value.items()})
    return list(map(_ends, value)) if isinstance(value, list) else value


def _keras_2_arguments(node: Any) -> tuple[Tree, dict[str, Tree]]:
    first = node
    while isinstance(first, list | dict) and not _is_reference(first):
        first = next(iter(first.values())) if isinstance(first, dict) else first[0]
    if not _is_reference(first):
        raise ValueError("a layer is called on no tensor")
    inputs = _ends(node)
    is_lone = isinstance(inputs, list) and len(inputs) == 1
    return [inputs[0] if is_lone else inputs], _ends(first[3]) if first[3:] else {}


def _renumber(found: list[Any], calls: dict[str, list[Any]]) -> None:
    """Count each layer's calls from 0. Keras may also have counted some outside the model."""
    references = [leaf for leaf in found if isinstance(leaf, _Reference)]
    used = collections.defaultdict(set)
    for leaf in references:
        used[leaf.layer].add(leaf.call)
    ranks = {name: {call: n for n, call in enumerate(sorted(own))} for name, own in used.items()}
    for leaf in references:
        if len(ranks[leaf.layer]) == max(1, len(calls[leaf.layer])):
            leaf.call = ranks[leaf.layer][leaf.call]


def _in_order(calls: dict[str, list[Any]], known: set[tuple[str, int]]) -> list[tuple[str, int]]:
    """Order calls so that each follows those that it needs."""
    needs = {
        (name, number): [(x.layer, x.call) for x in leaves(arguments) if isinstance(x, _Reference)]
        for name, own in calls.items()
        for number, arguments in enumerate(own)
    }
    return [call for call in graphlib.TopologicalSorter(needs).static_order() if call not in known]
