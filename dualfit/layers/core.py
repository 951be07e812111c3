"""Dense, Embedding, Masking and Lambda."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np

from dualfit import activations, ops
from dualfit.activations import SOFTMAX_OF_ONE, AnyActivation
from dualfit.constraints import AnyConstraint
from dualfit.data.indices import check_indices
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Flag, Real, RowShape, Width
from dualfit.graph.description import state
from dualfit.graph.shapes import Dims, OpenShape
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.tracing import call_users
from dualfit.graph.trees import Tree
from dualfit.graph.variables import Variable
from dualfit.initializers import AnyInitializer
from dualfit.layers import masks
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
    _: dataclasses.KW_ONLY
    kernel_constraint: AnyConstraint | None = None
    bias_constraint: AnyConstraint | None = None

    supports_masking = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.activation == "softmax" and self.units == 1:
            raise SettingError(SOFTMAX_OF_ONE)

    def build(self, input_shape: OpenShape) -> None:
        self._add_weight("kernel", (*self._require_lengths(input_shape, -1), self.units))
        if self.use_bias:
            self._add_weight("bias", (self.units,))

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

    An index outside that range is refused, with its row. With `mask_zero`, the index 0 is padding,
    which later layers skip. To start from known vectors, pass `weights=[matrix]`. As in Keras,
    `input_length` has no effect.
    """

    # Indices that arrive as float32 are exact up to here.
    input_dim: Annotated[int, checks.whole(1, 2**24)] = dataclasses.field()
    output_dim: Width
    embeddings_initializer: AnyInitializer = "uniform"
    embeddings_regularizer: AnyRegularizer | None = None
    embeddings_constraint: AnyConstraint | None = None
    mask_zero: Flag = False
    _: dataclasses.KW_ONLY
    input_length: Width | None = None
    initial_weights: Annotated[Any, checks.finite_array] | None = None

    embeddings: Variable = state()

    input_kind = "int64"
    _other_names: ClassVar = {"weights": "initial_weights"}

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.settings["initial_weights"]
        self.settle_settings(initial_weights=None)  # a file holds them as weights
        if given is not None:
            self.build((None,))
            self.set_weights(list(given) if given.ndim == 3 else [given])

    def compute_mask(self, inputs: Value, mask: Value = None) -> Value:
        return ops.not_equal(inputs, 0) if self.mask_zero else None

    def build(self, input_shape: OpenShape | None = None) -> None:
        self.embeddings = self._add_weight("embeddings", (self.input_dim, self.output_dim))
        self.embeddings.is_embedding = True

    def call(self, inputs: Value, training: bool | None = None) -> Value:
        if isinstance(inputs, np.ndarray):
            check_indices(np.atleast_1d(inputs), range(self.input_dim), self.label, "its input", 0)
        return super().call(inputs)

    def formula(self, inputs: Value, training: bool) -> Value:
        return ops.take(self.embeddings, inputs, 0)

    def index_limit(self) -> int:
        return self.input_dim


class Masking(BuiltIn):
    """Marks as padding each step whose features all equal `mask_value`, and sets them to 0."""

    mask_value: Real = 0.0

    def compute_mask(self, inputs: Value, mask: Value = None) -> Value:
        return ops.any(ops.not_equal(inputs, self.mask_value), -1)

    def formula(self, inputs: Value, training: bool) -> Value:
        return masks.filled(inputs, self.compute_mask(inputs), 0.0)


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
    return value if callable(value) else checks.open_shape(label, value)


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
