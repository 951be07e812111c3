"""Taking a model apart into JSON and arrays. docs/checkpoints.md describes the result."""

from typing import Any

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph.checks import Array
from dualfit.graph.description import is_built_in, serialize
from dualfit.graph.graphs import Graph
from dualfit.graph.tracing import key_of
from dualfit.graph.trees import Tree, leaves, map_leaves
from dualfit.graph.variables import Variable
from dualfit.layers import Layer
from dualfit.losses import Loss
from dualfit.metrics import Metric
from dualfit.metrics.custom import MeanMetricWrapper, StatefulMetric
from dualfit.models.definitions import Definitions, definitions_of, is_code, scoring_task
from dualfit.models.network import Network
from dualfit.optimizers import Optimizer
from dualfit.saving.checkpoint import MAX_NESTING, Checkpoint, weight_names
from dualfit.saving.encoding import Encoder
from dualfit.training.learner import Learner
from dualfit.training.tasks import Task


def describe(learner: Learner) -> dict[str, Any]:
    """Return a model's layers and settings, without its weights or what compile gave it."""
    return _Describer(learner, definitions_of(learner), None).config()


def record(learner: Learner) -> Checkpoint:
    """Return everything that a model needs to carry on as if it had never been saved."""
    objective, optimizer, model = learner.objective, learner.optimizer, learner.model
    parts = leaves([objective.loss, objective.metrics]) if objective else []
    task = None
    if not all(part is None or is_built_in(part) for part in parts):
        model.ensure_inputs()
        task = scoring_task(learner)
    tensors: dict[str, Array] = {}
    describer = _Describer(learner, definitions_of(learner, [task] if task else []), tensors)
    compiled = objective and {
        "loss": describer.tree(objective.loss, describer.loss),
        "loss_weights": describer.encoder.value(objective.loss_weights),
        "metrics": describer.tree(objective.metrics, lambda m: describer.metric(m, task)),
    }
    inputs = range(len(model.inputs) if model.has_inputs else 0)
    metadata = {
        "model": describer.config(),
        "optimizer": optimizer and describer.optimizer(optimizer.portable()),
        "objective": compiled,
        "step": optimizer.step_count if optimizer else 0,
        "epoch": learner.epoch,
        "columns": {str(n): list(names) for n in inputs if (names := learner.input_columns(n))},
        "target_columns": {str(n): list(names) for n, names in learner.columns.targets.items()},
        "target_shapes": task and [list(scored.target_shape) for scored in task.scored],
    }
    for number, layer in enumerate(describer.layers):
        weights = describer.weights_of(layer)
        for name, weight in zip(weight_names(w.name for w in weights), weights, strict=True):
            if not weight.is_statistic or any(w.changed for w in weights):  # or it is unadapted
                tensors[f"layers.{number}.{name}"] = weight.array
            if optimizer and optimizer.slots and (slots := optimizer.slots_of(weight)) is not None:
                tensors[f"optimizer.{number}.{name}"] = slots.astype(weight.dtype, copy=False)
    return Checkpoint(metadata, tensors)


class _Describer:
    """Numbers a model's layers, and describes each by those numbers."""

    def __init__(
        self, learner: Learner, definitions: Definitions, tensors: dict[str, Array] | None
    ) -> None:
        self.model, self.definitions = learner.model, definitions
        self.layers: list[Layer] = []
        self._numbers: dict[Layer, int] = {}
        self._places: dict[Variable, tuple[int, int]] = {}
        self._weights: dict[Layer, list[Variable]] = {}
        self.encoder = Encoder(self._number, self._place, tensors)
        if _depth(self.model, {}) > MAX_NESTING:
            raise SettingError(f"A saved model can have layers nested {MAX_NESTING} deep at most.")
        self.model.take_ownership()
        for layer in self.model.all_layers():
            self._number(layer)

    def _number(self, layer: Any) -> int:
        if layer not in self._numbers:
            number = self._numbers[layer] = len(self.layers)
            self.layers.append(layer)
            own = self._weights[layer] = [w for w in layer.own_weights if w not in self._places]
            self._places |= {weight: (number, place) for place, weight in enumerate(own)}
        return self._numbers[layer]

    def _place(self, weight: Variable) -> tuple[int, int]:
        if weight not in self._places:
            raise SettingError(f"No layer of the model holds the weight {weight.name!r}.")
        return self._places[weight]

    def weights_of(self, layer: Layer) -> list[Variable]:
        """Return the weights that are saved under a layer."""
        return self._weights[layer]

    def config(self) -> dict[str, Any]:
        """Return the model's settings, and an entry for each layer. The first is the model."""
        entries: list[dict[str, Any]] = []
        while len(entries) < len(self.layers):  # code may bring further layers, without weights
            entries.append(self._entry(self.layers[len(entries)]))
        model = self.model
        return {"name": model.name, "seed": model.seed, "dtype": model.dtype, "layers": entries}

    def _entry(self, layer: Layer) -> dict[str, Any]:
        weights = self.weights_of(layer)
        if is_code(layer):
            entry = self._code(layer)
        elif isinstance(layer, Network):
            entry = self._network(layer)
        else:
            config = {name: self._setting(value) for name, value in layer.settings.items()}
            entry = {"class_name": type(layer).__name__, "config": config}
            if weights:
                entry["build_shape"] = self.encoder.value(layer.build_shape)
        if isinstance(layer, Network) and layer is not self.model:
            entry["seed"] = layer.ownership.seed
        if origin := next((weight.origin for weight in weights if weight.origin), None):
            entry["origin"] = [
                None if origin.seed == self.model.seed else origin.seed,
                origin.layer,
            ]
        if weights:
            entry["trains"] = [weight.trainable for weight in weights]
        if layer.input_columns:
            entry["columns"] = list(layer.input_columns)
        return entry

    def _network(self, layer: Network) -> dict[str, Any]:
        config = {"name": layer.name, "trainable": layer.settings["trainable"]}
        listed = [self._number(inner) for inner in layer.layers]
        if layer.is_sequential:
            start = self.encoder.spec(layer.input) if layer.graph else None
            entry = {"class_name": "Sequential", "config": config, "input": start, "layers": listed}
            return entry | ({"inferred": True} if layer.shapes_are_inferred else {})
        if layer.graph is None:
            raise SettingError(f"{layer.label} has neither a graph nor a call, so nothing to save.")
        starts = [x.node and x.node.operation for x in layer.inputs]
        return {
            "class_name": "Functional",
            "config": config,
            "layers": listed,
            "input_layers": [self._number(s) if s in layer.layers else None for s in starts],
            "graph": self.encoder.graph(layer.graph),
        }

    def _code(self, layer: Layer) -> dict[str, Any]:
        if not self.model.has_inputs:
            raise SettingError(
                f"{layer.label} is your own code, which is saved as it was traced; but the model "
                "is not built. Give it an Input, or some data, first."
            )
        held = {*layer.sublayers, *self.weights_of(layer)}
        attributes = {
            name: self.encoder.value(value)
            for name, value in vars(layer).items()
            if name[0] != "_"
            and leaves(value)
            and all(isinstance(x, Layer | Variable) and x in held for x in leaves(value))
        }
        entry = {
            "class_name": "TracedModel" if isinstance(layer, Network) else "TracedLayer",
            "config": {"name": layer.name, "trainable": layer.settings["trainable"]},
            "type": layer.type_name,
            "weights": [self._weight(weight) for weight in self.weights_of(layer)],
            "layers": [self._number(inner) for inner in layer.sublayers],
            "attributes": attributes,
            "graphs": self._graphs(layer),
            "mask": self._graphs(layer.compute_mask)
            if layer.has_own_mask_rule
            else bool(layer.supports_masking),
        }
        if isinstance(layer, Network) and layer.has_inputs:
            entry["ends"] = [
                [self.encoder.spec(e.tree), list(e.names), e.are_named] for e in layer.ends()
            ]
        return entry

    def _weight(self, weight: Variable) -> dict[str, Any]:
        if weight.is_statistic:
            raise SettingError(
                "A subclass of Normalization cannot be saved; hold one as an attribute."
            )
        start = weight.initializer
        return {
            "name": weight.name,
            "shape": list(weight.shape),
            "learned": weight.learned,
            "initializer": self.encoder.value(start)
            if isinstance(start, np.ndarray)
            else serialize(start),
            "regularizer": self._setting(weight.regularizer),
            "constraint": self._setting(weight.constraint),
        }

    def _graphs(self, code: object) -> list[Any]:
        return [self.encoder.graph(graph) for graph in self.definitions.get(key_of(code), ())]

    def _setting(self, value: Any) -> Any:
        if isinstance(value, Layer):
            return {"layer": self._number(value)}
        if is_built_in(value) or not callable(value):
            return serialize(value)
        if key_of(value) not in self.definitions and not self.model.has_inputs:
            raise SettingError("A function is saved as it was traced, so build the model first.")
        name = getattr(value, "__name__", type(value).__name__)
        return {"function": name, "graphs": self._graphs(value)}

    def tree(self, tree: Tree, describe_one: Any) -> Any:
        """Describe a loss or a metric for each output, grouped as `compile` was given them."""
        described = map_leaves(lambda part: part and _Described(describe_one(part)), tree)
        return self.encoder.value(described, lambda leaf: leaf and {"part": leaf.entry})

    def optimizer(self, optimizer: Optimizer) -> Any:
        """Describe an optimizer, without its state."""
        entry, rate = serialize(optimizer), optimizer.learning_rate
        if callable(rate) and not is_built_in(rate):
            entry["config"]["learning_rate"] = {"graph": self.encoder.graph(rate.graph())}
        return entry

    def loss(self, loss: Loss) -> Any:
        """Describe one loss."""
        if is_built_in(loss):
            return serialize(loss)
        config = {"name": loss.label, "reduction": loss.settings["reduction"]}
        return {"class_name": "TracedLoss", "config": config, "graphs": self._graphs(loss)}

    def metric(self, metric: Metric, task: Task | None) -> Any:
        """Describe one metric."""
        if not isinstance(metric, MeanMetricWrapper | StatefulMetric):
            return serialize(metric)
        assert task
        each = zip(task.heads, task.scored, strict=True)
        graphs: list[Graph] = [
            metric.graph(s) for head, s in each if metric in head.metrics.values()
        ]
        entry = {
            "class_name": type(metric).__name__,
            "config": {"name": metric.label, "better": metric.better},
            "graphs": list(map(self.encoder.graph, graphs)),
        }
        if isinstance(metric, StatefulMetric):
            entry["start"] = self.encoder.value(metric.start)
            entry["result"] = self.encoder.graph(metric.final_graph)
        return entry


class _Described:
    """Keeps a description whole while the tree around it is encoded."""

    def __init__(self, entry: Any) -> None:
        self.entry = entry


def _depth(layer: Layer, known: dict[Layer, int]) -> int:
    if layer not in known:
        known[layer] = 0  # in case it holds itself
        known[layer] = max((1 + _depth(inner, known) for inner in layer.sublayers), default=0)
    return known[layer]
