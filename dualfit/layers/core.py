"""Dense, Embedding and Lambda."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from dualfit import activations, ops
from dualfit.activations import SOFTMAX_OF_ONE, AnyActivation
from dualfit.data.indices import check_indices
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Flag, RowShape, Width
from dualfit.graph.description import state
from dualfit.graph.shapes import Dims, OpenShape
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.tracing import call_users
from dualfit.graph.trees import Tree
from dualfit.graph.variables import Variable
from dualfit.initializers import AnyInitializer
from dualfit.layers.base import Layer, in_training, parameter_names
from dualfit.layers.builtin import BuiltIn
from dualfit.regularizers import AnyRegularizer


class Dense(BuiltIn):
    """`activation(x @ kernel + bias)` along the last axis, with a kernel of (inputs, units)."""

    units: Width
    activation: AnyActivation | None = None
    use_bias: Flag = True
    kernel_initializer: AnyInitializer = "glorot_uniform"
    bias_initializer: AnyInitializer = "zeros"
    kernel_regularizer: AnyRegularizer | None = None
    bias_regularizer: AnyRegularizer | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.activation == "softmax" and self.units == 1:
            raise SettingError(SOFTMAX_OF_ONE)

    def build(self, input_shape: OpenShape) -> None:
        shape = (*self._require_lengths(input_shape, -1), self.units)
        self.add_weight(
            shape, self.kernel_initializer, regularizer=self.kernel_regularizer, name="kernel"
        )
        if self.use_bias:
            self.add_weight(
                self.units, self.bias_initializer, regularizer=self.bias_regularizer, name="bias"
            )

    @property
    def kernel(self) -> Variable:
        """The kernel."""
        if not self._added_weights:
            raise SettingError("This Dense has no weights yet: give its model an Input, or data.")
        return self._added_weights[0]

    @property
    def bias(self) -> Variable | None:
        """The bias; None if the layer has none."""
        return self._added_weights[1] if self.kernel is not None and self.use_bias else None

    def check_input(self, shape: OpenShape) -> None:
        self._require_lengths(shape, -1)

    def formula(self, inputs: Value, training: bool) -> Value:
        product = ops.matmul(inputs, self.kernel)
        return ops.add(product, self.bias) if self.use_bias else product

    def output_dims(self, inputs: Tensor) -> Dims:
        return (*inputs.dims[:-1], self.units)

    def call(self, inputs: Value, training: bool | None = None) -> Value:
        return activations.apply(self.activation, super().call(inputs))

    def shift(self) -> Variable | None:
        return self.bias

    def effect_on_shift(self, rank: int, training: bool) -> str:
        return "stays"


class Embedding(BuiltIn):
    """Turns each index from 0 to `input_dim - 1` into a learned vector of `output_dim` numbers.

    An index outside that range is refused, with its row. To start from known vectors, pass
    `embeddings_initializer=Constant(matrix)`, or call `set_weights`.
    """

    # Indices that arrive as float32 are exact up to here.
    input_dim: Annotated[int, checks.whole(1, 2**24)] = dataclasses.field()
    output_dim: Width
    embeddings_initializer: AnyInitializer = "uniform"
    embeddings_regularizer: AnyRegularizer | None = None

    embeddings: Variable = state()

    input_kind = "int64"

    def build(self, input_shape: OpenShape | None = None) -> None:
        self.embeddings = self.add_weight(
            (self.input_dim, self.output_dim),
            self.embeddings_initializer,
            regularizer=self.embeddings_regularizer,
            name="embeddings",
        )
        self.embeddings.is_embedding = True

    def call(self, inputs: Value, training: bool | None = None) -> Value:
        if isinstance(inputs, np.ndarray):
            check_indices(np.atleast_1d(inputs), range(self.input_dim), self.label, "its input", 0)
        return super().call(inputs)

    def formula(self, inputs: Value, training: bool) -> Value:
        return ops.take(self.embeddings, inputs, 0)

    def index_limit(self) -> int:
        return self.input_dim


def _function(label: str, value: Any) -> Callable[..., Any]:
    if not callable(value) or isinstance(value, type):
        raise checks.refuse(label, "a function", value)
    function: Callable[..., Any] = value
    return function


def _keywords(label: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        raise checks.refuse(label, "a dict of keywords", value)
    return dict(value)


def _output_shape(label: str, value: Any) -> Any:
    return value if callable(value) else checks.shape(label, value)


class Lambda(Layer):
    """A function of tensors as a layer: `Lambda(lambda x: ops.square(x))`.

    It is traced, so it needs no `output_shape`, and a saved model opens without it. `arguments`
    are keywords for the function.
    """

    function: Annotated[Any, _function]
    output_shape: Annotated[RowShape | Any, _output_shape] | None = None
    arguments: Annotated[Any, _keywords] | None = dataclasses.field(default=None, kw_only=True)

    def call(self, inputs: Tree) -> Tree:
        return call_users(self, self._call_function, inputs)

    def _call_function(self, inputs: Tree) -> Tree:
        keywords = dict(self.arguments or {})
        if "training" in parameter_names(self.function):
            keywords["training"] = in_training()
        return self.function(inputs, **keywords)
