"""Layers that apply another to a sequence: in both directions, or to each step."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Self

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.context import active_trace
from dualfit.graph.description import is_built_in, resolve
from dualfit.graph.shapes import OpenShape
from dualfit.graph.tensors import Value
from dualfit.graph.trees import Tree, leaves
from dualfit.layers import masks
from dualfit.layers.activations import Activation
from dualfit.layers.base import Layer
from dualfit.layers.core import Dense
from dualfit.layers.recurrent import Recurrent

_MERGES: dict[str, Callable[[Value, Value], Value]] = {
    "concat": lambda a, b: ops.concatenate([a, b], -1),
    "sum": ops.add,
    "mul": ops.multiply,
    "ave": lambda a, b: (a + b) / 2,
}


def _layer(label: str, value: Any) -> Layer:
    if not isinstance(value, Layer | dict):
        raise checks.refuse(label, "a layer", value)
    return resolve(Layer, label, value)


def _recurrent(label: str, value: Any) -> Recurrent:
    layer = _layer(label, value)
    if not isinstance(layer, Recurrent) or not is_built_in(layer):
        raise checks.refuse(label, "a SimpleRNN, an LSTM or a GRU", value)
    return layer


def _merge_mode(label: str, value: Any) -> str | None:
    return None if value is None else checks.one_of(*_MERGES)(label, value)


class Bidirectional(Layer):
    """Runs a copy of a recurrent layer each way along a sequence, and merges the two outputs.

    `merge_mode` is `"concat"`, `"sum"`, `"mul"`, `"ave"`, or None for a pair. The copies are
    `forward_layer` and `backward_layer`; either may be given. States are the forward layer's and
    then the backward one's, both in `initial_state` and in the result.
    """

    layer: Annotated[Recurrent, _recurrent]
    merge_mode: Annotated[str | None, _merge_mode] = "concat"
    _: dataclasses.KW_ONLY
    forward_layer: Annotated[Any, _recurrent] = None
    backward_layer: Annotated[Any, _recurrent] = None

    def __post_init__(self) -> None:
        layer, name = self.layer, self.layer.name or type(self.layer).__name__.lower()
        forward = self.forward_layer or layer.replace(name=f"forward_{name}")
        backward = self.backward_layer or layer.replace(
            name=f"backward_{name}", go_backwards=not layer.go_backwards
        )
        alike = all(
            getattr(forward, key) == getattr(backward, key)
            for key in ("return_sequences", "return_state")
        )
        if forward.go_backwards == backward.go_backwards or not alike:
            raise SettingError(
                "backward_layer must have the other go_backwards than layer, and the same "
                "return_sequences and return_state."
            )
        for each in (forward, backward):
            each.settle_settings(zero_output_for_mask=each.return_sequences)
        self.settle_settings(layer=forward, forward_layer=forward, backward_layer=backward)
        super().__post_init__()

    def replace(self, **changes: Any) -> Self:
        copies = {"forward_layer": None, "backward_layer": None} if "layer" in changes else {}
        return super().replace(**copies | changes)

    def build(self, input_shape: OpenShape) -> None:
        for layer in self.sublayers:
            layer.build(input_shape)
        if not self.trainable:
            self._pass_on_trainable()

    def call(self, sequences: Value, initial_state: Tree = None, mask: Value = None) -> Tree:
        given, count = leaves(initial_state), self.layer.state_count
        if initial_state is not None and len(given) != 2 * count:
            raise SettingError(
                f"{self.label} takes an initial_state of {2 * count} tensors, not {len(given)}: "
                "the forward layer's, and then the backward one's."
            )
        starts = (None, None) if initial_state is None else (given[:count], given[count:])
        (ahead, *states), (behind, *later_states) = (
            leaves(layer(sequences, initial_state=start, mask=mask))
            for layer, start in zip(self.sublayers, starts, strict=True)
        )
        behind = ops.flip(behind, 1) if self.layer.return_sequences else behind
        if self.merge_mode is None:
            return (ahead, behind, *states, *later_states)
        if self.merge_mode != "concat" and ahead.shape != behind.shape:
            raise SettingError(
                f"{self.label} cannot {self.merge_mode} shapes {ahead.shape} and {behind.shape}; "
                "give both layers as many units."
            )
        merged = _MERGES[self.merge_mode](ahead, behind)
        return (merged, *states, *later_states) if states else merged

    def compute_mask(self, inputs: Value, previous_mask: Value = None) -> Tree:
        mask = self.layer.compute_mask(inputs, previous_mask)
        return mask if self.merge_mode else [mask, mask]


class TimeDistributed(Layer):
    """Applies one layer, or a whole model, to each step of a sequence."""

    layer: Annotated[Layer, _layer]

    supports_masking = True

    def build(self, input_shape: OpenShape) -> None:
        if not self.trainable:
            self._pass_on_trainable()

    def call(self, inputs: Value, mask: Value = None) -> Value:
        if ops.ndim(inputs) < 3:
            raise SettingError(
                f"{self.label} takes shape (rows, steps, ...), but gets {tuple(inputs.shape)}. "
                "After a recurrent layer, give that one return_sequences=True."
            )
        if self._takes_all_steps():
            return self.layer(inputs)
        rows, steps, *_ = ops.shape(inputs)
        if not isinstance(steps, int):
            trace = active_trace()
            if trace and trace.is_exported:
                raise SettingError(
                    f"{self.label} is written out step by step, so it needs their number. Make a "
                    "model with a fixed Input, and give it these weights."
                )
            first = self._one(inputs[:, 0], _at(mask, 0))  # which shows the shape
            return ops.broadcast_to(first[:, None], (rows, steps, *ops.shape(first)[1:]))
        return ops.stack([self._one(inputs[:, n], _at(mask, n)) for n in range(steps)], 1)

    def _takes_all_steps(self) -> bool:
        layer = self.layer
        by_step = type(layer) in (Dense, Activation) and not layer.own_functions
        return by_step and not layer.sublayers and not layer.activity_regularizer

    def _one(self, x: Value, mask: Value) -> Value:
        output = self.layer(masks.attached(x, mask, ()))
        if not hasattr(output, "shape"):
            raise SettingError(f"{self.label} needs a layer that gives one tensor.")
        return output


def _at(mask: Value, step: int) -> Value:
    """Return the mask within one step, if the steps are sequences themselves."""
    return None if mask is None or mask.ndim < 3 else mask[:, step]
