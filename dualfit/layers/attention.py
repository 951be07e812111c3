"""Attention."""

import dataclasses
import functools
import math
import string
from typing import Annotated, Any

import numpy as np

from dualfit import initializers, ops, random
from dualfit.constraints import AnyConstraint
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array, Axes, Flag, Fraction, Index, Shape, Width
from dualfit.graph.shapes import OpenShape, check_axes
from dualfit.graph.tensors import Value, mask_of
from dualfit.graph.trees import Tree
from dualfit.initializers import AnyInitializer
from dualfit.layers import masks
from dualfit.layers.builtin import BuiltIn
from dualfit.regularizers import AnyRegularizer


def _lengths(label: str, value: Any) -> Shape:
    return checks.shape(label, value if isinstance(value, list | tuple) else [value])


class MultiHeadAttention(BuiltIn):
    """Each step of `query` takes a mix of the steps of `value`, by how well it matches their keys.

    Call it as `layer(query, value)`, where both are (rows, steps, features); `key` defaults to
    `value`. Masked steps of `value` get no attention, nor do those where an `attention_mask` of
    (rows, query steps, value steps) is 0, nor with `use_causal_mask=True` any later than the
    query's. With `return_attention_scores=True`, those weights follow the output.
    """

    num_heads: Width
    key_dim: Width
    value_dim: Width | None = None
    dropout: Fraction = 0.0
    use_bias: Flag = True
    output_shape: Annotated[Shape, _lengths] | None = None
    attention_axes: Axes | None = None
    _: dataclasses.KW_ONLY
    kernel_initializer: AnyInitializer = "glorot_uniform"
    bias_initializer: AnyInitializer = "zeros"
    kernel_regularizer: AnyRegularizer | None = None
    bias_regularizer: AnyRegularizer | None = None
    kernel_constraint: AnyConstraint | None = None
    bias_constraint: AnyConstraint | None = None
    seed: Index | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._seeds = random.SeedGenerator(self.seed)

    def build(  # type: ignore[override]
        self, query_shape: OpenShape, value_shape: OpenShape, key_shape: OpenShape | None = None
    ) -> None:
        shapes = self._checked_shapes(query_shape, value_shape, key_shape or value_shape)
        query, key, value = (shapes[name][-1] for name in ("query", "key", "value"))
        keys, values = (
            (self.num_heads, self.key_dim),
            (self.num_heads, self.value_dim or self.key_dim),
        )
        projections = {
            "query": ((query,), keys),
            "key": ((key,), keys),
            "value": ((value,), values),
            "output": (values, self.output_shape or (query,)),
        }
        for name, (inputs, outputs) in projections.items():
            kernel = self._add_weight(f"{name}_kernel", (*inputs, *outputs), "kernel")
            kernel.initializer = _AsMatrix(initializers.get(self.kernel_initializer), len(inputs))
            if self.use_bias:
                self._add_weight(f"{name}_bias", outputs, "bias")
        self.build_shape = {f"{name}_shape": shape for name, shape in shapes.items()}

    def _checked_shapes(self, query: Any, value: Any, key: Any) -> dict[str, Any]:
        if value is None:
            raise SettingError(f"{self.label} needs a value too; for self-attention, layer(x, x).")
        shapes = {"query": tuple(query), "key": tuple(key), "value": tuple(value)}
        alike = len(query) == len(value) == len(key) >= 3 and all(
            None in pair or pair[0] == pair[1] for pair in zip(key[1:-1], value[1:-1], strict=False)
        )
        if not alike or None in (query[-1], key[-1], value[-1]):
            raise SettingError(
                f"{self.label} takes shapes of (rows, steps, features), with as many keys as "
                f"values, but gets {shapes}."
            )
        for name, shape in shapes.items():
            if self.built and shape[-1] != (before := self.build_shape[f"{name}_shape"])[-1]:
                raise SettingError(
                    f"{self.label} has weights for a {name} of shape {before}, but would get "
                    f"{shape} here. Use a new layer."
                )
        return shapes

    def call(  # type: ignore[override]
        self,
        query: Value,
        value: Value,
        key: Value = None,
        query_mask: Value = None,
        value_mask: Value = None,
        key_mask: Value = None,
        attention_mask: Value = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> Tree:
        key = value if key is None else key
        self._checked_shapes(query.shape, value.shape, key.shape)
        query_mask, value_mask, key_mask = (
            mask_of(x) if given is None else given
            for x, given in ((query, query_mask), (value, value_mask), (key, key_mask))
        )
        allowed = [ops.expand_dims(m, -2) for m in (value_mask, key_mask) if m is not None]
        allowed += [] if query_mask is None else [ops.expand_dims(query_mask, -1)]
        allowed += [] if attention_mask is None else [attention_mask]
        if use_causal_mask:
            asking, asked = (ops.arange(ops.shape(x)[1]) for x in (query, value))
            allowed.append((asking[:, None] >= asked)[None])

        queries, keys, pairs, axes = self._subscripts(query.ndim)
        # The keys' bias adds the same to all of a query's scores, so the softmax takes it away.
        # Leaving it out gives it a gradient of exactly zero, and not of rounding.
        projected = (
            self._project("query", query) * self.key_dim**-0.5,
            self._project("key", key, False),
        )
        scores = ops.einsum(f"{queries},{keys}->{pairs}", *projected)
        mask = self._joined(allowed, scores.shape, axes)
        weights = masks.softmax(scores, mask, -1 if axes == 1 else tuple(range(-axes, 0)))
        # A query that may attend to nothing gets the mean of all, but in Keras's other path, zeros.
        if mask is not None and (self.dropout or return_attention_scores or query.ndim > 3):
            weights = ops.where(mask, weights, 0.0)
        used = random.dropout(weights, self.dropout, seed=self._seeds) if training else weights
        mixed = ops.einsum(f"{pairs},{keys}->{queries}", used, self._project("value", value))
        output = masks.attached(self._project("output", mixed), query_mask, ())
        return (output, weights) if return_attention_scores else output

    def compute_mask(self, inputs: Value, previous_mask: Value = None) -> Value:
        return previous_mask

    def _project(self, name: str, x: Value, with_bias: bool = True) -> Value:
        weights = {weight.name: weight for weight in self._added_weights}
        found = ops.tensordot(x, weights[f"{name}_kernel"], 2 if name == "output" else 1)
        return found + weights[f"{name}_bias"] if self.use_bias and with_bias else found

    def _subscripts(self, rank: int) -> tuple[str, str, str, int]:
        """Return einsum's letters for queries, keys and their scores, and how many axes attend."""
        given = self.attention_axes
        axes = range(1, rank - 1) if given is None else check_axes(given, rank)
        if not set(axes) <= set(range(1, rank - 1)):
            raise checks.refuse("attention_axes", "between the rows and the features", given)
        queries = string.ascii_lowercase[: rank + 1]  # the last two: heads, and their features
        keys = "".join(c.upper() if axis in axes else c for axis, c in enumerate(queries))
        apart = "".join(c for axis, c in enumerate(queries[:-1]) if axis not in axes)
        attending = "".join(queries[axis] for axis in axes)
        return queries, keys, apart + attending + attending.upper(), len(axes)

    def _joined(self, allowed: list[Value], scores: OpenShape, axes: int) -> Value:
        """Return one mask that broadcasts against the scores, or None."""
        lined_up = []
        for mask in (ops.cast(each, "bool") for each in allowed):
            given = tuple(mask.shape)
            while mask.ndim < len(scores):
                mask = ops.expand_dims(mask, max(0, mask.ndim - 2 * axes))
            pairs = zip(mask.shape, scores, strict=False)
            if mask.ndim > len(scores) or any(a not in (b, 1, None) and b for a, b in pairs):
                raise SettingError(
                    f"{self.label} has scores of shape {tuple(scores)}, which a mask of shape "
                    f"{given} does not fit. An attention_mask is (rows, query steps, value steps)."
                )
            lined_up.append(mask)
        return functools.reduce(ops.logical_and, lined_up) if lined_up else None


class _AsMatrix(initializers.Adjusted):
    """Draws a kernel as a matrix from its first axes to the rest, so that its fans are right."""

    def __init__(self, rule: initializers.Initializer, input_axes: int) -> None:
        super().__init__(rule)
        self.input_axes = input_axes

    def draw(self, shape: Shape, random: "np.random.Generator") -> Array:
        if not hasattr(self, "seed"):  # a constant, which has the weight's own shape
            return self.rule.draw(shape, random)
        return self.rule.draw(self._matrix(shape), random).reshape(shape)

    def plain(self, shape: Shape) -> initializers.Initializer:
        return self.rule.plain(self._matrix(shape))

    def _matrix(self, shape: Shape) -> Shape:
        return math.prod(shape[: self.input_axes]), math.prod(shape[self.input_axes :])
