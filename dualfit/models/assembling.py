"""Putting a model together again from JSON and arrays, which may be damaged in any way.

It runs nothing but dualfit's own layers and ops, each of which checks its arguments.
"""

from collections.abc import Callable
from typing import Any

from dualfit import constraints, initializers, losses, metrics, optimizers, regularizers
from dualfit.data.structure import Ends
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.context import MAX_NODES, Trace
from dualfit.graph.description import resolve
from dualfit.graph.graphs import Graph
from dualfit.graph.shapes import ROWS, OpenShape, has_rows, row_shape
from dualfit.graph.tensors import Tensor
from dualfit.graph.tracing import Traced, TracedScore
from dualfit.graph.trees import Tree, leaves, refill
from dualfit.graph.variables import Origin, Variable
from dualfit.layers import Input, InputLayer, Lambda, Layer
from dualfit.layers.base import MAX_LAYERS
from dualfit.metrics.custom import MeanMetricWrapper, StatefulMetric
from dualfit.models.model import Model
from dualfit.models.sequential import Sequential
from dualfit.models.stand_ins import TracedLayer, TracedLoss, TracedModel
from dualfit.optimizers.schedules import TracedSchedule
from dualfit.saving.checkpoint import MAX_NESTING
from dualfit.saving.encoding import Decoder
from dualfit.trainer import Backend

# Traced code may make layers without weights as it goes, once for each mode.
MAX_ENTRIES = 4 * MAX_LAYERS
MAX_WORK = 5 * MAX_NODES  # calls of layers and ops to check a whole file


class Assembler:
    """Makes each layer of a config when it is first needed."""

    def __init__(
        self, config: Any, backend: Backend | None, take: Callable[[str], Array] | None = None
    ) -> None:
        keys = {"name", "seed", "dtype", "layers"}
        if (
            not isinstance(config, dict)
            or config.keys() != keys
            or type(config["layers"]) is not list
        ):
            raise checks.refuse("config", "a result of a dualfit model's get_config()", config)
        if not 0 < len(config["layers"]) <= MAX_ENTRIES:
            raise SettingError(f"A config can list from 1 to {MAX_ENTRIES:,} layers.")
        self.config, self.entries, self.backend = config, config["layers"], backend
        self.seed = checks.index("seed", config["seed"])
        self.dtype = checks.float_dtype("dtype", config["dtype"])
        self.decoder = Decoder(self._called, self._weight, take)
        self.layers: dict[int, Layer] = {}
        self._unfinished: list[int] = []
        self._costs: dict[int, int] = {}  # the calls that one call of each layer comes to
        self._work = 0

    def model(self) -> Model:
        """Return the model, whose weights are not drawn yet."""
        model = self.layer(0)
        if not isinstance(model, Model):
            raise ValueError("its first layer is not a model")
        model.name = self.config["name"]
        for number in range(len(self.entries)):
            self._finish(self.layer(number), self.entries[number])
        model.take_ownership()
        return model

    def layer(self, number: Any) -> Layer:
        """Return the layer of a number."""
        number = checks.whole(0, len(self.entries) - 1)("A layer's number", number)
        if number in self._unfinished or len(self._unfinished) > MAX_NESTING + 1:
            raise SettingError(f"Layers can be nested {MAX_NESTING} deep, and none within itself.")
        if number not in self._costs:
            self._unfinished.append(number)
            entry, before = self.entries[number], self._work
            make = {"Sequential": self._sequential, "Functional": self._functional}
            make |= {"TracedLayer": self._code, "TracedModel": self._code}
            layer = self.layers[number] = make.get(entry["class_name"], self._built_in)(
                number, entry
            )
            layer.has_own_name, layer.is_placed = False, number > 0  # so a repeat is no error
            self._costs[number] = 1 + self._work - before
            self._unfinished.pop()
        return self.layers[number]

    def _called(self, number: Any) -> Layer:
        """Return a layer that is about to be called, having counted what that will cost."""
        layer = self.layer(number)
        self._spend(self._costs[number])
        return layer

    def _spend(self, calls: int) -> None:
        self._work += calls
        if self._work > MAX_WORK:
            raise SettingError(f"A model can make {MAX_NODES:,} calls of layers and ops at most.")

    def _weight(self, number: Any, place: Any) -> Variable:
        owner = self.layers.get(number) or self.layer(number)  # it may be the one being made
        return owner.own_weights[checks.index("A weight's place", place)]

    def _built_in(self, number: int, entry: dict[str, Any]) -> Layer:
        config = {name: self._setting(value) for name, value in entry["config"].items()}
        layer = resolve(Layer, "A layer", {"class_name": entry["class_name"], "config": config})
        if isinstance(layer, Lambda):
            raise ValueError("a Lambda is saved only as it was traced")
        shape = self.decoder.value(entry.get("build_shape"))
        if isinstance(shape, dict):
            layer.build(**{name: _build_shape(own) for name, own in shape.items()})
        elif shape is not None:
            layer.build(_build_shape(shape))
        return layer

    def _setting(self, value: Any) -> Any:
        if isinstance(value, dict) and value.keys() == {"layer"}:
            return self._called(value["layer"])
        if isinstance(value, dict) and value.keys() == {"function", "graphs"}:
            return self._traced(value["function"], value["graphs"])
        return value

    def _traced(self, name: Any, graphs: list[Any], kind: type[Traced] = Traced) -> Traced:
        return kind(checks.text("A name", name), [self._graph(graph) for graph in graphs])

    def _graph(self, entry: dict[str, Any]) -> Graph:
        self._spend(1 + len(entry["nodes"]))
        trace = Trace(self.dtype, lambda layer, training: False, layer_nodes=[])
        return self.decoder.graph(entry, self.decoder.spec(entry["inputs"], self.dtype), trace)

    def _model_settings(self, number: int, entry: dict[str, Any]) -> dict[str, Any]:
        seed = checks.index("seed", entry["seed"]) if number else self.seed
        settings = {"backend": self.backend, "seed": seed, "dtype": self.dtype}
        return settings | {"name": entry["config"]["name"]}

    def _sequential(self, number: int, entry: dict[str, Any]) -> Layer:
        model = Sequential(**self._model_settings(number, entry))
        if entry["input"] is not None:
            start = self.decoder.spec(entry["input"], "float32")
            model.add(Input(row_shape(start.dims), dtype=start.dtype, name=start.name))
        for inner in entry["layers"]:
            model.add(self._called(inner))
        model.shapes_are_inferred = checks.flag("inferred", entry.get("inferred", False))
        return model

    def _functional(self, number: int, entry: dict[str, Any]) -> Layer:
        inputs = self.decoder.spec(entry["graph"]["inputs"], "float32")
        starts = [
            x if source is None else self._input(source, x)
            for x, source in zip(leaves(inputs), entry["input_layers"], strict=True)
        ]
        self._spend(len(entry["graph"]["nodes"]))
        graph = self.decoder.graph(entry["graph"], refill(inputs, starts), None)
        layers = [self.layer(inner) for inner in entry["layers"]]
        used = {node.operation for node in graph.nodes if isinstance(node.operation, Layer)}
        ends = leaves([graph.inputs, graph.outputs])
        if not used <= set(layers) or not all(
            isinstance(x, Tensor) and has_rows(x.dims) for x in ends
        ):
            raise ValueError("a model's graph does not match its layers")
        model = Model(**self._model_settings(number, entry))
        model.take_graph(graph, layers)
        return model

    def _input(self, number: int, like: Tensor) -> Tensor:
        layer = self.layer(number)
        if not isinstance(layer, InputLayer) or layer.output.dims != like.dims:
            raise ValueError("a model's input does not match its InputLayer")
        tensor: Tensor = layer.output
        return tensor

    def _code(self, number: int, entry: dict[str, Any]) -> Layer:
        layer: TracedLayer | TracedModel = TracedLayer(name=entry["config"]["name"])
        if entry["class_name"] == "TracedModel":
            layer = TracedModel(**self._model_settings(number, entry))
        layer.take_parts([], {})
        self.layers[number] = layer
        for weight in entry["weights"]:
            layer.take_weight(self._variable(weight))
        sublayers = [self.layer(inner) for inner in entry["layers"]]
        attributes = {
            k: self.decoder.value(v) for k, v in entry["attributes"].items() if k[0] != "_"
        }
        layer.code = self._traced(entry["type"], entry["graphs"])
        layer.take_parts(sublayers, attributes)
        if isinstance(rule := entry.get("mask", False), list):
            layer.mask_code = self._traced(f"{entry['type']}.compute_mask", rule)
        else:
            vars(layer)["supports_masking"] = checks.flag("mask", rule)
        if isinstance(layer, TracedModel) and "ends" in entry:
            inputs, outputs = map(self._ends, entry["ends"], ("input", "output"))
            layer.take_named_ends(inputs, outputs)
        return layer

    def _ends(self, entry: list[Any], noun: str) -> Ends:
        spec, names, are_named = entry
        tree = self.decoder.spec(spec, "float32")
        if len(names) != len(leaves(tree)) or not all(has_rows(x.dims) for x in leaves(tree)):
            raise ValueError(f"a model's {noun}s do not match their names")
        names = [checks.text("A name", name) for name in names]
        return Ends(tree, names, noun, checks.flag("are_named", are_named))

    def _variable(self, entry: dict[str, Any]) -> Variable:
        start = entry["initializer"]
        start = initializers.get(start) if "class_name" in start else self.decoder.value(start)
        weight = Variable(start, entry["shape"], None, entry["learned"], name=entry["name"])
        weight.regularizer = regularizers.get(self._setting(entry["regularizer"]))
        weight.constraint = constraints.get(self._setting(entry.get("constraint")))
        return weight

    def _finish(self, layer: Layer, entry: dict[str, Any]) -> None:
        """Set what must wait until every layer is built and has its model."""
        layer.settings["trainable"] = vars(layer)["trainable"] = checks.flag(
            "trainable", entry["config"].get("trainable", True)
        )
        weights = layer.own_weights
        for weight, trains in zip(weights, entry.get("trains", ()), strict="trains" in entry):
            weight.trainable = trains and weight.learned
        if "origin" in entry:
            seed, place = entry["origin"]
            seed = self.seed if seed is None else checks.index("seed", seed)
            for number, weight in enumerate(weights):
                weight.origin = Origin(seed, checks.index("A layer's place", place), number)
        if "columns" in entry:
            layer.input_columns = column_names(entry["columns"])

    def tree(self, entry: Any, make: Callable[[Any], Any]) -> Tree:
        """Return a loss or a metric for each output, grouped as `compile` was given them."""
        return self.decoder.value(entry, {"part": make})

    def optimizer(self, entry: dict[str, Any]) -> optimizers.Optimizer:
        """Return an optimizer, without its state."""
        rate = entry["config"].get("learning_rate")
        if isinstance(rate, dict) and rate.keys() == {"graph"}:
            graph = self._graph(rate["graph"])
            if graph.variables or (graph.inputs.dims, graph.outputs.dims) != ((ROWS,), (ROWS,)):
                raise ValueError("its schedule does not give a rate for each step")
            entry = entry | {"config": entry["config"] | {"learning_rate": TracedSchedule(graph)}}
        return optimizers.get(entry)

    def loss(self, entry: dict[str, Any]) -> losses.Loss:
        """Return one loss."""
        if entry["class_name"] != "TracedLoss":
            return losses.get(entry)
        return TracedLoss(
            self._traced(entry["config"]["name"], entry["graphs"], TracedScore), **entry["config"]
        )

    def metric(self, entry: dict[str, Any]) -> metrics.Metric:
        """Return one metric."""
        if entry["class_name"] not in ("MeanMetricWrapper", "StatefulMetric"):
            return metrics.get(entry)
        name, better = entry["config"]["name"], entry["config"]["better"]
        code = self._traced(name, entry["graphs"], TracedScore)
        metric: metrics.Metric = MeanMetricWrapper(code, name)
        if entry["class_name"] == "StatefulMetric":
            start = [checks.finite_array("start", v) for v in self.decoder.value(entry["start"])]
            metric = StatefulMetric(name, start, code, self._traced(name, [entry["result"]]))
        vars(metric)["better"] = better and checks.one_of("min", "max")("better", better)
        return metric


def _build_shape(shape: Any) -> OpenShape:
    return (None, *[length and checks.width("A length", length) for length in shape[1:]])


def column_names(names: Any) -> tuple[str, ...]:
    """Check a list of the names of columns."""
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("its column names are not a list of text")
    return tuple(names)
