"""A model as the converters take it, and what each backend's converter does."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from dualfit.data.structure import Ends
from dualfit.graph import lowering
from dualfit.graph.checks import Array
from dualfit.graph.context import Trace
from dualfit.graph.graphs import Graph
from dualfit.graph.recipe import Parameter
from dualfit.graph.shapes import OpenShape
from dualfit.graph.tracing import trace_graph
from dualfit.graph.trees import Tree, leaves
from dualfit.graph.variables import Variable
from dualfit.layers import Layer, Normalization
from dualfit.losses import Loss
from dualfit.metrics import Metric
from dualfit.metrics.base import Scored
from dualfit.optimizers import Optimizer
from dualfit.porting.readings import Reading, Training
from dualfit.porting.scripts import Options
from dualfit.trainer import backend_module


class Output(NamedTuple):
    """How one of a model's outputs is trained and scored."""

    place: int
    loss: Loss | None
    loss_weight: float
    metrics: Sequence[Metric]
    scored: Scored


@dataclass
class Blueprint:
    """A built model with what trains it. Converters only read it."""

    model: Layer
    dtype: str
    inputs: Ends
    outputs: Ends
    # The graph of each functional or Sequential model in it, and the layers of each Sequential.
    graphs: dict[Layer, Graph]
    sequences: dict[Layer, list[Layer]]
    # For the rest of the layers that are not built in, and for functions: see `definitions_of`.
    definitions: dict[Hashable, list[Graph]]
    is_compiled: bool = False
    heads: list[Output] = field(default_factory=list)
    optimizer: Optimizer | None = None
    parameters: Sequence[Parameter] = ()  # as training treats them

    @property
    def trained(self) -> list[Parameter]:
        """The parameters that the optimizer moves."""
        return [parameter for parameter in self.parameters if parameter.trainable]

    @property
    def step(self) -> int:
        """How many steps the optimizer has taken."""
        return self.optimizer.step_count if self.optimizer else 0

    def slots(self, parameter: Parameter) -> dict[str, Array]:
        """Return the optimizer's state for a parameter, by Keras's names."""
        assert self.optimizer
        names, found = self.optimizer.slots, self.optimizer.slots_of(parameter.variable)
        values = np.zeros((len(names), *parameter.shape)) if found is None else found
        return dict(zip(names, values.astype(np.float64), strict=True))

    @functools.cached_property
    def chain(self) -> list[Layer] | None:
        """Its layers, if it is a Sequential of built-in ones, each used once, however nested."""

        def opened(layer: Layer) -> list[Layer]:
            inner = self.sequences.get(layer)
            return [layer] if inner is None else [x for each in inner for x in opened(each)]

        layers = opened(self.model)
        plain = not self.definitions and not any(x in self.graphs or x.sublayers for x in layers)
        return layers if plain and len(set(layers)) == len(layers) else None

    def trace(self, training: bool, keeps: Callable[[Any, bool], bool]) -> Graph:
        """Trace the model down to ops and the built-in layers that are to be kept."""
        trace = Trace(self.dtype, keeps, is_exported=True)
        return trace_graph(lambda x: self.model(x, training=training), self.inputs.tree, trace)

    def lost_digits(self) -> list[str]:
        """Warn of what it costs to hand raw inputs to a Normalization that works in float32."""
        if not any(isinstance(layer, Normalization) for layer in self.model.all_layers()):
            return []
        graph = self.trace(False, lambda layer, training: not layer.only_reshapes)
        feeds = lowering.find_feeds(graph, leaves(graph.inputs)).values()
        offsets = [np.abs(mean / divisor).max() for feed in feeds for mean, divisor in feed.scaling]
        worst = max(offsets, default=0)
        if self.dtype == "float64" or worst < 1e4:
            return []
        return [
            "dualfit centres inputs in float64, but the converted model takes float32, so its "
            f"scaled inputs can be off by {worst * 2.0**-24:.1g} deviations. Centre the data "
            "yourself, or use dtype='float64'."
        ]


class LayerCall(NamedTuple):
    """One call of a layer in a run of Keras's, with Keras's own tensors."""

    name: str
    kind: str
    inputs: list[Any]
    outputs: list[Any]


Batches = Iterable[tuple[list[Array], Tree]]


class Converter(Protocol):
    """The package `convert` of a backend. `Any` stands for its framework's own objects."""

    def write_script(self, blueprint: Blueprint, path: Path, options: Options) -> None:
        """Write a script that defines the model, and beside it the files that it loads."""

    def run_script(
        self, blueprint: Blueprint, path: Path, options: Options, inputs: list[Array]
    ) -> list[Array]:
        """Return what such a script's model predicts."""


class KerasConverter(Converter, Protocol):
    """TensorFlow's."""

    def build(self, blueprint: Blueprint) -> Any: ...
    def write_weights(self, blueprint: Blueprint, path: Path) -> None: ...
    def to_hdf5(self, blueprint: Blueprint, extras: Mapping[str, bytes]) -> bytes: ...
    def results(self, model: Any, inputs: Tree) -> tuple[list[Array], list[LayerCall]]: ...
    def trace(
        self, blueprint: Blueprint, batches: Batches
    ) -> Iterator[tuple[float, dict[Variable, Array]]]: ...


class TorchConverter(Converter, Protocol):
    """PyTorch's."""

    def build(self, blueprint: Blueprint, channels_first: bool) -> Any: ...
    def build_loss(self, blueprint: Blueprint, module: Any) -> Any: ...
    def build_optimizer(self, blueprint: Blueprint, module: Any) -> Any: ...
    def module_code(self, layer: Layer, shape: OpenShape) -> str | None: ...

    def read_module(
        self, module: Any, optimizer: Any, example: Any, input_shape: Any
    ) -> Reading: ...
    def read_given_port(self, module: Any, example: Any, model: Graph) -> Reading: ...
    def read_port(
        self, module: Any, optimizer: Any, examples: Iterable[list[Array]]
    ) -> Reading: ...
    def read_training(
        self, module: Any, optimizer: Any, loss: Any, reading: Reading
    ) -> Training: ...
    def arrays_of(self, module: Any) -> dict[str, Array]: ...
    def write_arrays(self, module: Any, arrays: Mapping[str, Array]) -> None: ...

    def results(
        self, module: Any, weights: Mapping[str, Array], inputs: list[Array]
    ) -> tuple[list[Array], list[Array]]: ...
    def trace(
        self, parts: tuple[Any, Any, Any], weights: Mapping[str, Array], batches: Batches
    ) -> Iterator[tuple[float, dict[str, Array]]]: ...


def keras_converter() -> KerasConverter:
    """Load TensorFlow, and return its converter."""
    return cast(KerasConverter, backend_module("tensorflow", "convert"))


def torch_converter() -> TorchConverter:
    """Load PyTorch, and return its converter."""
    return cast(TorchConverter, backend_module("torch", "convert"))
