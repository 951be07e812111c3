"""A model's layers laid out for a backend: a chain of stages over one flat array of weights."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dualfit import initializers
from dualfit.errors import SettingError
from dualfit.graph.checks import Array, Shape
from dualfit.graph.randomness import generator
from dualfit.layers.base import (
    SOFTMAX_OF_ONE,
    Activation,
    BatchNormalization,
    Dense,
    Dropout,
    Flatten,
    Function,
    Layer,
    Weight,
)
from dualfit.layers.normalization import Normalization

MAX_LAYERS = 1000
MAX_PARAMETERS = 2**28
MAX_NORMALIZED = 2**22  # values of a row, over all Normalization layers


@dataclass(frozen=True)
class Parameter:
    """One weight's place in the flat array, and how training treats it."""

    name: str
    shape: Shape
    span: slice
    trainable: bool
    l1: float
    l2: float
    # A bias that feeds batch normalisation has no true gradient. It gets exactly none, or Adam
    # would blow the rounding noise up into steps.
    inert: bool


class Stage(NamedTuple):
    """One piece of arithmetic on flat rows. A Dense's activation is a stage of its own."""

    layer: Layer
    inputs: int
    outputs: int
    parameters: dict[str, Parameter]
    trainable: bool = False
    function: Function | None = None  # set for activations only
    moments: tuple[Array, Array] | None = None  # a Normalization's mean and divisor

    @property
    def key(self) -> str:
        """Everything about the stage that compiled code depends on."""
        settings = [
            getattr(self.layer, name, None)
            for name in ("rate", "momentum", "epsilon", "convention")
        ]
        moments = [values.tobytes() for values in self.moments or ()]
        return repr((type(self.layer), *self[1:6], settings, moments))


class Network:
    """A snapshot of how some layers fit together. It allocates no weights.

    Normalization at the front is no stage: it is `scaling`, which the core applies in float64.
    """

    def __init__(self, layers: Sequence[Layer], input_shape: Shape, dtype: str) -> None:
        self.layers, self.input_shape, self.dtype = tuple(layers), input_shape, dtype
        self.inputs = math.prod(input_shape)
        self.shapes = [input_shape]  # of each layer's input, and last of the output
        self.specs: list[list[Weight]] = []
        self.owned: list[list[Parameter]] = []
        self.stages: list[Stage] = []
        self.scaling: list[tuple[Array, Array]] = []
        self.size = self._normalized = 0
        for position, layer in enumerate(layers):
            self._lay_out(layer, layers[position + 1 :])
        self.outputs = math.prod(self.shapes[-1])
        self.parameters = [parameter for owned in self.owned for parameter in owned]
        self.widest = max([self.inputs, *(stage.outputs for stage in self.stages)])

    def _lay_out(self, layer: Layer, later: Sequence[Layer]) -> None:
        shape, function = self.shapes[-1], layer.function
        self.shapes.append(layer.output_shape(shape))
        inputs, outputs = math.prod(shape), math.prod(self.shapes[-1])
        specs = layer.weight_specs(inputs)
        softmax = function is not None and function.name.endswith("softmax")
        if len(shape) > 1 and (specs or softmax):
            raise SettingError(
                f"Layer {layer.name!r} takes flat rows, but gets rows of shape {shape}. "
                "Put Flatten() before it."
            )
        if softmax and outputs == 1:
            raise SettingError(SOFTMAX_OF_ONE)
        self.specs.append(specs)
        self.owned.append([self._place(layer, spec, later) for spec in specs])
        parameters = {parameter.name: parameter for parameter in self.owned[-1]}

        if isinstance(layer, Normalization):
            self._normalized += inputs
            if self._normalized > MAX_NORMALIZED:
                raise SettingError(f"Normalization can cover {MAX_NORMALIZED:,} values; use fewer.")
            moments = layer.moments(shape)
            if self.stages:
                self.stages.append(Stage(layer, inputs, outputs, {}, moments=moments))
            else:
                self.scaling.append(moments)
        elif isinstance(layer, Dense) or not (function or _does_nothing(layer)):
            self.stages.append(Stage(layer, inputs, outputs, parameters, layer.trainable))
        if function:
            source = Activation(function.name) if isinstance(layer, Dense) else layer
            self.stages.append(Stage(source, outputs, outputs, {}, function=function))

    def _place(self, layer: Layer, spec: Weight, later: Sequence[Layer]) -> Parameter:
        span = slice(self.size, self.size + math.prod(spec.shape))
        self.size = span.stop
        if self.size > MAX_PARAMETERS:
            raise SettingError(
                f"With layer {layer.name!r} the model has {self.size:,} parameters, past the "
                f"limit of {MAX_PARAMETERS:,}. Use fewer units."
            )
        trainable = layer.trainable and spec.learned
        l1, l2 = spec.regularizer.factors if spec.regularizer and trainable else (0.0, 0.0)
        following = next((other for other in later if not _does_nothing(other)), None)
        centred = isinstance(following, BatchNormalization) and following.trainable
        inert = centred and spec.name in ("bias", "beta") and layer.function is None
        return Parameter(spec.name, spec.shape, span, trainable, l1, l2, inert)

    def draw(self, position: int, seed: int) -> tuple[Array, ...]:
        """Return the start weights of the layer at a position."""
        # Counting only layers with weights lets a model keep its start when dropout is added.
        place = sum(1 for specs in self.specs[:position] if specs)
        values = []
        for number, spec in enumerate(self.specs[position]):
            initializer = initializers.get(spec.initializer)
            own = getattr(initializer, "seed", None)
            key = (seed, "weights", place, number) if own is None else (own, "initializer")
            values.append(initializer.draw(spec.shape, generator(*key)).astype(self.dtype))
        return tuple(values)

    def flatten(self, weights: Sequence[Array]) -> Array:
        """Join one array for each parameter into a flat one."""
        return np.concatenate([np.empty(0), *weights], axis=None, dtype=self.dtype)

    def split(self, flat: Array) -> list[tuple[Array, ...]]:
        """Return views of a flat array, a tuple for each layer."""
        return [tuple([flat[p.span].reshape(p.shape) for p in owned]) for owned in self.owned]

    def spread(self, attribute: str) -> Array:
        """Return `trainable`, `l1` or `l2` for each number in the flat weights."""
        values = np.array([getattr(p, attribute) for p in self.parameters], self.dtype)
        return np.repeat(values, [math.prod(p.shape) for p in self.parameters])

    @functools.cached_property
    def scaling_key(self) -> bytes:
        """Equal for networks that scale their inputs alike."""
        return b"".join(values.tobytes() for moments in self.scaling for values in moments)


def _does_nothing(layer: Layer) -> bool:
    if isinstance(layer, Dropout):
        return layer.rate == 0
    return isinstance(layer, Flatten) or (isinstance(layer, Activation) and not layer.function)
