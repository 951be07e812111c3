"""Layers that carry a state along a sequence, whose input is (rows, steps, features)."""

import dataclasses
from typing import Annotated, Any, ClassVar

import numpy as np

from dualfit import activations, initializers, ops, random
from dualfit.activations import AnyActivation
from dualfit.constraints import AnyConstraint
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array, Convention, Flag, Fraction, Index, Shape, Width
from dualfit.graph.description import state
from dualfit.graph.shapes import OpenShape
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.trees import Tree
from dualfit.graph.variables import Variable
from dualfit.initializers import AnyInitializer
from dualfit.layers import masks
from dualfit.layers.builtin import BuiltIn, Native
from dualfit.regularizers import AnyRegularizer


def _not_stateful(label: str, value: Any) -> bool:
    if checks.flag(label, value):
        raise SettingError(
            "dualfit keeps no state between batches. Train on longer windows; or give the layer "
            "return_state=True, and pass each result back as its initial_state."
        )
    return False


class Recurrent(BuiltIn, abstract=True):
    """What the three kinds share. Each has its `gates`, and one `_step`."""

    units: Width
    activation: AnyActivation | None = "tanh"
    _: dataclasses.KW_ONLY
    use_bias: Flag = True
    kernel_initializer: AnyInitializer = "glorot_uniform"
    recurrent_initializer: AnyInitializer = "orthogonal"
    bias_initializer: AnyInitializer = "zeros"
    kernel_regularizer: AnyRegularizer | None = None
    recurrent_regularizer: AnyRegularizer | None = None
    bias_regularizer: AnyRegularizer | None = None
    kernel_constraint: AnyConstraint | None = None
    recurrent_constraint: AnyConstraint | None = None
    bias_constraint: AnyConstraint | None = None
    dropout: Fraction = 0.0
    recurrent_dropout: Fraction = 0.0
    seed: Index | None = None
    return_sequences: Flag = False
    return_state: Flag = False
    go_backwards: Flag = False
    stateful: Annotated[bool, _not_stateful] = False
    unroll: Flag = False
    zero_output_for_mask: Flag = False
    convention: Convention = "keras"

    kernel: Variable = state()
    recurrent_kernel: Variable = state()
    bias: Variable | None = state()

    gates: ClassVar[int]
    state_count: ClassVar[int] = 1
    is_recurrent = needs_lengths = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._seeds = random.SeedGenerator(self.seed)

    @property
    def activations(self) -> list[Any]:
        """Its activation, and then any that its gates have."""
        names = ("activation", "recurrent_activation")
        return [self.settings[name] or "linear" for name in names if name in self.settings]

    def check_input(self, shape: OpenShape) -> None:
        if len(shape) != 3 or isinstance(shape, list):
            cure = "After another recurrent layer, give that one return_sequences=True; for one "
            cure += "feature, add an axis with x[..., None]."
            raise SettingError(
                f"{self.label} takes shape (rows, steps, features), but gets {shape}. "
                + (cure if not isinstance(shape, list) else "Pass states as initial_state=.")
            )
        self._require_lengths(shape, -1)

    def build(self, input_shape: OpenShape) -> None:
        self.check_input(input_shape)
        width = self.gates * self.units
        self.kernel = self._add_weight("kernel", (*self._require_lengths(input_shape, -1), width))
        self.recurrent_kernel = self._add_weight(
            "recurrent_kernel", (self.units, width), "recurrent"
        )
        if self.use_bias:
            shape = (2, width) if self.has_two_biases else (width,)
            self.bias = self._add_weight("bias", shape)

    @property
    def has_two_biases(self) -> bool:
        """Whether its bias has a row for the input's product, and one for the state's."""
        return self.convention == "torch"

    def call(  # type: ignore[override]
        self,
        sequences: Value,
        initial_state: Tree = None,
        mask: Value = None,
        training: bool | None = None,
    ) -> Tree:
        x, extras = self._checked_inputs(sequences), dict[str, Tree]()
        if initial_state is not None:
            extras["initial_state"] = self._checked_state(initial_state, x)
        if mask is not None:
            extras["mask"] = self._checked_mask(mask, x)
        # As in Keras, each gate has masks of its own only if the state has dropout.
        by_gate = self.recurrent_dropout and self.gates > 1
        if training and self.dropout and by_gate:
            extras["input_dropout"] = self._dropout_factors(
                x, self.gates, x.shape[-1], self.dropout
            )
        elif training and self.dropout:
            x = x * self._dropout_factors(x, 1, x.shape[-1], self.dropout)
        if training and self.recurrent_dropout:
            rate = self.recurrent_dropout
            extras["state_dropout"] = self._dropout_factors(x, self.gates, self.units, rate)
        if x.shape[1] is None:  # no step is taken, but a file must hold the user's functions
            for activation in self.activations:
                activations.apply(activation, self._zero_state(x))
        return Native(self)(x, training=False, **extras)

    def _checked_state(self, given: Tree, x: Value) -> list[Value]:
        states = [given] if hasattr(given, "shape") else list(given)
        states = [ops.cast(own, x.dtype) for own in states]
        shapes, wanted = [tuple(own.shape) for own in states], (x.shape[0], self.units)
        if shapes != [wanted] * self.state_count:
            raise SettingError(
                f"{self.label} takes an initial_state of shapes {[wanted] * self.state_count}, "
                f"not {shapes}."
            )
        return states

    def _checked_mask(self, mask: Value, x: Value) -> Value:
        mask = ops.cast(mask, "bool")
        if tuple(mask.shape) != tuple(x.shape[:2]):
            raise SettingError(
                f"{self.label} takes a mask of shape {tuple(x.shape[:2])}, not {tuple(mask.shape)}."
            )
        return mask

    def _dropout_factors(self, x: Value, count: int, width: int, rate: float) -> Value:
        """Return (rows, count, width) factors. They are the same at every step."""
        return random.dropout_factors((ops.shape(x)[0], count, width), rate, x.dtype, self._seeds)

    def _zero_state(self, x: Value) -> Value:
        return ops.zeros((ops.shape(x)[0], self.units), x.dtype)

    def compute_mask(self, inputs: Value, previous_mask: Value = None) -> Value:
        if previous_mask is None or not self.return_sequences:
            return None
        return ops.flip(previous_mask, 1) if self.go_backwards else previous_mask

    def has_native_form(self, inputs: Value) -> bool:
        named = all(isinstance(activation, str) for activation in self.activations)
        return super().has_native_form(inputs) and (named or inputs.shape[1] is None)

    def outputs_like(self, inputs: Tensor, dtype: str) -> Tree:
        rows, steps, _ = inputs.dims
        output = Tensor(
            (rows, steps, self.units) if self.return_sequences else (rows, self.units), dtype
        )
        states = [Tensor((rows, self.units), dtype) for _ in range(self.state_count)]
        return (output, *states) if self.return_state else output

    def formula(
        self,
        inputs: Value,
        training: bool,
        initial_state: list[Value] | None = None,
        mask: Value = None,
        input_dropout: Value = None,
        state_dropout: Value = None,
    ) -> Tree:
        output = zeros = self._zero_state(inputs)
        states, outputs = initial_state or [zeros] * self.state_count, []
        driven = self._product(inputs, self.kernel, input_dropout)
        if self.bias is not None:
            driven = driven + (self.bias[0] if self.bias.ndim == 2 else self.bias)
        for step in range(inputs.shape[1])[:: -1 if self.go_backwards else 1]:
            new, real = self._step(driven[:, step], states, state_dropout), _at(mask, step)
            output = masks.filled(new[0], real, zeros if self.zero_output_for_mask else output)
            states = [masks.filled(own, real, old) for own, old in zip(new, states, strict=True)]
            outputs.append(output)
        output = ops.stack(outputs, 1) if self.return_sequences else output
        return (output, *states) if self.return_state else output

    def _product(self, x: Value, kernel: Value, dropout: Value) -> Value:
        """Multiply by a kernel. Under dropout, each of its gates sees x through its own mask."""
        if dropout is None:
            return ops.matmul(x, kernel)
        by_gate = ops.reshape(kernel, (x.shape[-1], -1, self.units))
        steps = "s" * (x.ndim - 2)
        seen = ops.expand_dims(x, -2) * (dropout[:, None] if steps else dropout)
        found = ops.einsum(f"r{steps}gf,fgu->r{steps}gu", seen, by_gate)
        return ops.reshape(found, (-1, *x.shape[1:-1], kernel.shape[-1]))

    def _fed_back(self, h: Value, dropout: Value) -> Value:
        """Return the state's part of a step."""
        product = self._product(h, self.recurrent_kernel, dropout)
        return product + self.bias[1] if self.bias is not None and self.has_two_biases else product

    def _step(self, driven: Value, states: list[Value], state_dropout: Value) -> list[Value]:
        """Return the next states, the first being the output. `driven` is the input's part."""
        raise NotImplementedError


def _at(mask: Value, step: int) -> Value:
    return None if mask is None else mask[:, step]


class SimpleRNN(Recurrent):
    """At each step, `h = activation(x @ kernel + h @ recurrent_kernel + bias)`.

    It gives the last h, or with `return_sequences` every one. With `return_state`, the last state
    follows that. Call it with `initial_state=` to start from other than zeros. Masked steps leave
    the state as it was. `dropout` acts on x and `recurrent_dropout` on h, alike at every step.
    With `convention="torch"` the bias has two rows, which are added, and each of which learns.
    """

    gates = 1

    def _step(self, driven: Value, states: list[Value], state_dropout: Value) -> list[Value]:
        fed_back = self._fed_back(states[0], state_dropout)
        return [activations.apply(self.activation, driven + fed_back)]


class _Gated(Recurrent, abstract=True):
    recurrent_activation: AnyActivation | None = "sigmoid"
    use_cudnn: Annotated[Any, checks.flag_or_auto] = dataclasses.field(default="auto", kw_only=True)

    def _gate(self, x: Value) -> Value:
        return activations.apply(self.recurrent_activation, x)


class LSTM(_Gated):
    """Long short-term memory. It takes `SimpleRNN`'s arguments, and its states are h and c.

    The gates lie side by side in the weights: input, forget, candidate, output. With
    `unit_forget_bias`, the forget gate's bias starts at 1.
    """

    unit_forget_bias: Flag = dataclasses.field(default=True, kw_only=True)

    gates, state_count = 4, 2

    def build(self, input_shape: OpenShape) -> None:
        super().build(input_shape)
        if self.bias is not None and self.unit_forget_bias:
            self.bias.initializer = _ForgetOnes(initializers.get(self.bias_initializer))

    def _step(self, driven: Value, states: list[Value], state_dropout: Value) -> list[Value]:
        fed_back = self._fed_back(states[0], state_dropout)
        input_gate, forget_gate, candidate, output_gate = ops.split(driven + fed_back, 4, -1)
        new = self._gate(input_gate) * activations.apply(self.activation, candidate)
        cell = self._gate(forget_gate) * states[1] + new
        return [self._gate(output_gate) * activations.apply(self.activation, cell), cell]


class _ForgetOnes(initializers.Adjusted):
    def draw(self, shape: Shape, random: "np.random.Generator") -> Array:
        by_gate = self.rule.draw(shape, random).reshape(-1, shape[-1] // 4)
        by_gate[1] = 1
        return by_gate.reshape(shape)


class GRU(_Gated):
    """A gated recurrent unit. It takes `SimpleRNN`'s arguments.

    The gates lie side by side in the weights: update, reset, candidate. With `reset_after`, the
    reset gate acts after the state's product, which has a bias of its own; or else before.
    """

    reset_after: Flag = dataclasses.field(default=True, kw_only=True)

    gates = 3

    @property
    def has_two_biases(self) -> bool:
        return self.reset_after

    def _step(self, driven: Value, states: list[Value], state_dropout: Value) -> list[Value]:
        (h,), (to_update, to_reset, to_candidate) = states, ops.split(driven, 3, -1)
        h_update, h_reset, h_candidate = ops.split(self._fed_back(h, state_dropout), 3, -1)
        update, reset = self._gate(to_update + h_update), self._gate(to_reset + h_reset)
        if self.reset_after:
            h_candidate = reset * h_candidate
        else:
            seen = reset * h if state_dropout is None else reset * h * state_dropout[:, 2]
            h_candidate = ops.matmul(seen, self.recurrent_kernel[:, 2 * self.units :])
        candidate = activations.apply(self.activation, to_candidate + h_candidate)
        return [candidate + update * (h - candidate)]
