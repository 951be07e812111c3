"""Everything that a backend's compiled code depends on: a traced graph, and what trains it."""

import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import analysis, lookups, lowering
from dualfit.graph.checks import Array, Shape
from dualfit.graph.context import Trace
from dualfit.graph.graphs import Graph, nodes_behind
from dualfit.graph.lowering import layer_of
from dualfit.graph.operations import as_symbolic
from dualfit.graph.shapes import known
from dualfit.graph.tensors import Node, Tensor, Value
from dualfit.graph.tracing import call_users, trace_graph
from dualfit.graph.trees import Tree, leaves
from dualfit.graph.variables import Variable


class Parameter(NamedTuple):
    """One variable's place in the flat weights, and how training treats it."""

    variable: Variable
    span: slice
    trainable: bool  # whether it is unfrozen, and the loss is connected to it
    inert: bool  # whether its layer must give it no gradient: see `inert_weights`
    changes: bool  # whether a step can change it: by its gradient, or as a running statistic

    @property
    def shape(self) -> Shape:
        """The variable's."""
        return self.variable.shape


class Rule(Protocol):
    """An optimizer, as far as compiled code depends on it."""

    @property
    def slots(self) -> tuple[str, ...]: ...
    @property
    def rate_count(self) -> int: ...

    @property
    def compiled_settings(self) -> object: ...
    def clip_norms(self, gradients: list[Value]) -> list[Value]: ...
    def step(self, state: list[Value], gradient: Value, rates: list[Value], mask: Any) -> Tree: ...


class Recipe:
    """What a Trainer computes. Recipes that need the same code are equal.

    `graph` has inputs `{"x", "y", "noise"}` and outputs `{"outputs", "row_losses", "penalties"}`,
    each a list. Its nodes are ops, and built-in layers without their activations. The loss of a
    step is its penalties, plus each row loss times its row's weight and its `loss_weight`.
    """

    def __init__(
        self,
        traced: Graph,
        variables: Sequence[Variable],
        dtype: str,
        loss_weights: Sequence[float] = (),
        optimizer: Rule | None = None,
    ) -> None:
        self.dtype, self.loss_weights, self.optimizer = dtype, tuple(loss_weights), optimizer
        self._trace: Callable[[], Recipe] | None = None
        self.slots = optimizer.slots if optimizer else ()
        self.rate_count = optimizer.rate_count if optimizer else 0
        traced = lookups.guarded(traced, dtype)
        feeds = lowering.find_feeds(traced, traced.inputs["x"])
        noise = lowering.find_noise(traced)
        self.feeds, self.noises = list(feeds.values()), list(noise.values())
        graph = lowering.cut(
            traced, {"x": list(feeds), "y": traced.inputs["y"], "noise": list(noise)}
        )
        if any(_standardizes(layer_of(node)) for node in graph.nodes):  # now, not at its next adapt
            graph = lowering.rewritten(graph, dtype, lambda layer, _: not _standardizes(layer))
        self.graph = graph
        self.parameters = _lay_out(graph, variables, optimizer is not None)
        self.size = self.parameters[-1].span.stop if self.parameters else 0
        self.constraints = constraints_of([p.variable for p in self.constrained], dtype)
        # If so, each batch must be computed in its exact shape, and not padded or cut up.
        self.mixes_rows = analysis.mixes_rows(graph.nodes)
        self.widths = [width for node in graph.nodes for width in _widths(node)]
        self.is_recurrent = any(map(_is_recurrent, graph.nodes))
        self.widest = max([1, *self.widths, *map(_row_size, leaves(graph.inputs))])

        places = {p.variable: (p.span.start, p.shape, *p[2:]) for p in self.parameters}
        rule = optimizer and optimizer.compiled_settings
        pools = [noise._replace(seed=None) for noise in self.noises]  # a seed only picks offsets
        parts = (
            dtype,
            self.size,
            self.loss_weights,
            rule,
            pools,
            analysis.fingerprint(graph, places),
            [parameter.span.start for parameter in self.constrained],
            self.constraints and analysis.fingerprint(self.constraints, places),
        )
        # The same in every process, so a backend may keep compiled code under it.
        self.key = hashlib.blake2b(repr(parts).encode()).digest()

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self.key == other.key

    def borrowed(self, variables: Sequence[Variable], trace: "Callable[[], Recipe]") -> "Recipe":
        """Return an equal recipe for the variables of a model that is put together alike.

        Its graph is still the first model's, so a new trainer gets the result of `trace` instead.
        """
        twin = object.__new__(Recipe)
        vars(twin).update(vars(self), _trace=trace)
        pairs = zip(variables, self.parameters, strict=True)
        twin.parameters = [Parameter(variable, *own[1:]) for variable, own in pairs]
        return twin

    def own(self) -> "Recipe":
        """Return it with a graph of its own variables."""
        return self._trace() if self._trace else self

    def reads_as(self, other: "Recipe") -> bool:
        """Whether it takes the same data and the same weights as another."""
        these, those = ([id(p.variable) for p in each.parameters] for each in (self, other))
        return these == those and self.scaling_key == other.scaling_key

    @property
    def constrained(self) -> list[Parameter]:
        """The parameters that go through the graph `constraints` after each update."""
        return [p for p in self.parameters if p.trainable and p.variable.constraint]

    @property
    def targets(self) -> list[Tensor]:
        """What a backend is given as `y`."""
        targets: list[Tensor] = self.graph.inputs["y"]
        return targets

    @property
    def outputs(self) -> list[Tensor]:
        """What a backend returns as outputs."""
        outputs: list[Tensor] = self.graph.outputs["outputs"]
        return outputs

    @functools.cached_property
    def lookups(self) -> list[lookups.Lookup]:
        """The indices that data must be checked for, as graphs from `[x, y]`."""
        inputs = self.graph.inputs
        return lookups.find_lookups(self.graph, [inputs["x"], inputs["y"]], inputs["noise"])

    @functools.cached_property
    def scaling_key(self) -> bytes:
        """Equal for recipes whose data is prepared alike."""
        shapes = repr([feed[:3] for feed in self.feeds]).encode()
        arrays = (values for feed in self.feeds for moments in feed.scaling for values in moments)
        return shapes + b"".join(values.tobytes() for values in arrays)

    @functools.cached_property
    def products(self) -> int:
        """Roughly how many multiplications by a weight one row takes."""
        total = 0
        for node in self.graph.nodes:
            layer = layer_of(node)
            weights = layer.own_weights if layer and not layer.index_limit() else node.operands
            along = node.inputs[0] if _is_recurrent(node) else node.outputs
            if known(along.dims) == along.dims:  # such as a penalty, which no row takes part in
                continue
            places = math.prod(known(along.dims)[:-1])  # at each of which a weight is used
            total += places * sum(each.size for each in weights if isinstance(each, Variable))
        return total

    @functools.cached_property
    def trainable_mask(self) -> Array | None:
        """1 for each number of the flat weights that trains, and 0 for the rest; None if all do."""
        if all(parameter.trainable for parameter in self.parameters):
            return None
        sizes = [parameter.variable.size for parameter in self.parameters]
        return np.repeat([float(parameter.trainable) for parameter in self.parameters], sizes)

    @functools.cached_property
    def loss_alone(self) -> Graph | None:
        """The graph from `[outputs, y]` to the row losses, if those are all that they depend on."""
        given = [self.outputs, self.targets]
        nodes = nodes_behind(self.graph.outputs["row_losses"], leaves([given, self.graph.inputs]))
        operands = [operand for node in nodes for operand in node.operands]
        others = {*self.graph.inputs["x"], *self.graph.inputs["noise"]} - set(self.outputs)
        if self.mixes_rows or any(map(layer_of, nodes)):
            return None
        if any(
            isinstance(x, Variable) or (isinstance(x, Tensor) and x in others) for x in operands
        ):
            return None
        return Graph(given, self.graph.outputs["row_losses"])

    @functools.cached_property
    def clipping(self) -> Graph:
        """The graph that takes the gradient of each trainable parameter, as a row, and clips it."""
        assert self.optimizer
        rows = [self._row(p.variable.size) for p in self.parameters if p.trainable]
        return trace_graph(self.optimizer.clip_norms, rows, Trace(self.dtype))

    def update(self, span: slice = slice(None)) -> Graph:
        """Return the graph from `[state, gradient, rates]` to the next state, for some of it.

        The state is the flat weights and then each slot, with a row for each member. For the rates,
        see `Optimizer.rates`.
        """
        assert self.optimizer
        step: Callable[..., Tree] = self.optimizer.step
        flat = self._row(len(range(self.size)[span]))
        mask = None if self.trainable_mask is None else self.trainable_mask[span]
        mask = None if mask is None or mask.all() else mask
        inputs = [[flat] * (1 + len(self.slots)), flat, [self._row(1)] * self.rate_count]
        return trace_graph(lambda given: step(*given, mask=mask), inputs, Trace(self.dtype))

    def _row(self, size: int) -> Tensor:
        return Tensor((1, size), self.dtype)


def constraints_of(weights: Sequence[Variable], dtype: str) -> Graph | None:
    """Return the graph from some weights' values to those that their constraints allow."""

    def allowed(weight: Variable, values: Tensor) -> Value:
        found = call_users(weight.constraint, weight.constraint, values)
        if getattr(found, "shape", None) != weight.shape:
            raise SettingError(
                f"The constraint of {weight.name!r} must return its shape, {weight.shape}."
            )
        return as_symbolic(found)

    if not weights:
        return None
    inputs = [Tensor(weight.shape, dtype) for weight in weights]
    graph = trace_graph(lambda given: list(map(allowed, weights, given)), inputs, Trace(dtype))
    if graph.variables or lowering.find_noise(graph):
        raise SettingError("A constraint can use only the values it is given: no weight or noise.")
    return graph


def _standardizes(layer: Any) -> bool:
    return hasattr(layer, "has_statistics")


def _is_recurrent(node: Node) -> bool:
    return bool((layer := layer_of(node)) and layer.is_recurrent)


def _widths(node: Node) -> list[int]:
    """Return how many values a row has in each tensor that a node makes, even within itself."""
    if not _is_recurrent(node):
        return [_row_size(node.outputs)]
    layer, steps = layer_of(node), node.inputs[0].shape[1] or 1
    return [steps * layer.gates * layer.units * 2, *[layer.units] * (steps * layer.gates)]


def _row_size(tensor: Tensor) -> int:
    lengths = known(tensor.dims)
    return 1 if lengths == tensor.dims else math.prod(lengths)


def _lay_out(graph: Graph, variables: Sequence[Variable], trains: bool) -> list[Parameter]:
    connected: set[Variable] = set()
    inert: set[Variable] = set()
    updated = set(graph.updates) if trains else set()
    if trains:
        terms = [*graph.outputs["row_losses"], *graph.outputs["penalties"]]
        connected = analysis.weights_with_gradient(graph, terms)
        for node in graph.nodes:
            if layer_of(node) and node.kwargs["training"]:
                updated.update(
                    weight for weight in node.operation.own_weights if not weight.learned
                )
        inert = analysis.inert_weights(graph) if updated else inert
    ends = itertools.accumulate(variable.size for variable in variables)
    parameters = []
    for variable, end in zip(variables, ends, strict=True):
        trainable = variable.trainable and variable in connected
        span, changes = slice(end - variable.size, end), trainable or variable in updated
        parameters.append(Parameter(variable, span, trainable, variable in inert, changes))
    return parameters
