"""One training step, as ordinary TensorFlow code: a gradient tape, and the optimizer's formula."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

from dualfit.graph.recipe import Parameter, Recipe
from dualfit_tensorflow.program import Program, Weights

type State = list[list[tf.Tensor]]


class Batch(NamedTuple):
    """One step's tensors; or those of several, along a leading axis."""

    x: list[tf.Tensor]
    y: list[tf.Tensor]
    row_weights: list[tf.Tensor]
    size: tf.Tensor  # how many rows are real
    rates: tf.Tensor
    offsets: tf.Tensor


def weights_of(parameters: Sequence[Parameter], flat: tf.Tensor) -> Weights:
    """Cut the flat weights of some parameters into a tensor for each."""
    sizes = [parameter.variable.size for parameter in parameters]
    parts = tf.split(flat, sizes, -1) if len(sizes) > 1 else [flat] * len(sizes)
    pairs = zip(parameters, parts, strict=True)
    return {parameter.variable: tf.reshape(part, parameter.shape) for parameter, part in pairs}


class Step:
    """A state here has, for each group of parameters, a row of weights and one for each slot.

    Under XLA each parameter is a group, so that its update joins the work on its gradient and
    happens in place. A plain graph pays for each op instead, so there all are one group.
    """

    def __init__(self, recipe: Recipe, program: Program, xla: bool) -> None:
        self.recipe, self.program, self.xla = recipe, program, xla
        self.groups = [[own] for own in recipe.parameters] if xla else [recipe.parameters]
        self.spans = [slice(group[0].span.start, group[-1].span.stop) for group in self.groups]
        self.clipping = Program(recipe.clipping, recipe.dtype)
        self.rules = [Program(recipe.update(span), recipe.dtype) for span in self.spans]
        self.constraints = recipe.constraints and Program(recipe.constraints, recipe.dtype)

    def split(self, whole: tf.Tensor) -> State:
        """Cut a state of (1 + slots, size) into its groups."""
        rows = range(whole.shape[0])
        return [[whole[row : row + 1, span] for row in rows] for span in self.spans]

    def joined(self, state: State) -> tf.Tensor:
        """Undo `split`."""
        if len(state) == 1:
            return tf.concat(state[0], 0)
        # XLA compiles a concatenation to masked loads of every piece at every place. Where those
        # fall on unmapped memory, which is a matter of luck, it takes a hundred times longer.
        whole = tf.zeros((len(state[0]), self.recipe.size), self.recipe.dtype)
        for rows, span in zip(state, self.spans, strict=True):
            for number, row in enumerate(rows):
                whole = dynamic_update_slice(whole, row, [number, span.start])
        return whole

    def _weights(self, state: State) -> Weights:
        pairs = zip(self.groups, state, strict=True)
        return {w: v for group, rows in pairs for w, v in weights_of(group, rows[0]).items()}

    def _rows(self, values: Weights) -> list[tf.Tensor]:
        """Return a row for each group, from a tensor for each parameter."""
        flat = {variable: tf.reshape(tensor, (1, -1)) for variable, tensor in values.items()}
        return [tf.concat([flat[p.variable] for p in group], 1) for group in self.groups]

    def differentiate(
        self, state: State, batch: Batch, noise: list[tf.Tensor]
    ) -> tuple[list[tf.Tensor], list[tf.Tensor], tf.Tensor, list[tf.Tensor]]:
        """Return the weights with new statistics, the gradients, the terms and the outputs."""
        recipe = self.recipe
        before = self._weights(state)
        weights, inert = dict(before), {p.variable for p in recipe.parameters if p.inert}
        trained = [parameter.variable for parameter in recipe.parameters if parameter.trainable]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(wanted := [before[variable] for variable in trained])
            results = self.program(weights, [*noise, *batch.x, *batch.y], inert)
            pairs = zip(results["row_losses"], batch.row_weights, strict=True)
            terms = [tf.reduce_sum(values * own) for values, own in pairs]
            terms += results["penalties"] or [tf.zeros((), recipe.dtype)]
            factors = (*recipe.loss_weights, 1)
            total = tf.add_n([t if f == 1 else t * f for t, f in zip(terms, factors, strict=True)])
        found = tape.gradient(total, wanted, unconnected_gradients="zero")
        clipped = self.clipping({}, [tf.reshape(gradient, (1, -1)) for gradient in found])
        gradients = dict(zip(trained, clipped, strict=True))
        gradients |= {
            w: tf.zeros_like(values) for w, values in before.items() if w not in gradients
        }
        has_statistics = any(p.changes and not p.trainable for p in recipe.parameters)
        rows = self._rows(weights) if has_statistics else [rows[0] for rows in state]
        return rows, self._rows(gradients), tf.stack(terms), results["outputs"]

    def update(
        self, state: State, weights: list[tf.Tensor], gradients: list[tf.Tensor], rates: tf.Tensor
    ) -> State:
        """Return the next state, from the slots of one and what `differentiate` gave."""
        numbers, following = tf.unstack(rates), []
        for group, rule, (_, *slots), row, gradient in zip(
            self.groups, self.rules, state, weights, gradients, strict=True
        ):
            trains = any(parameter.trainable for parameter in group)
            following.append(
                rule({}, [row, *slots, gradient, *numbers]) if trains else [row, *slots]
            )
        if not self.constraints:
            return following
        values = self._weights(following)
        limited = [parameter.variable for parameter in self.recipe.constrained]
        allowed = self.constraints({}, [values[variable] for variable in limited])
        values.update(zip(limited, allowed, strict=True))
        pairs = zip(self._rows(values), following, strict=True)
        return [[row, *slots] for row, (_, *slots) in pairs]
