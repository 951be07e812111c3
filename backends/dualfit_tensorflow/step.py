"""One training step, as ordinary TensorFlow code: a gradient tape, and the optimizer's formula."""

from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

from dualfit.graph.recipe import Recipe
from dualfit_tensorflow.program import Program, Weights


class Batch(NamedTuple):
    """One step's tensors; or those of several, along a leading axis."""

    x: list[tf.Tensor]
    y: list[tf.Tensor]
    row_weights: list[tf.Tensor]
    size: tf.Tensor  # how many rows are real
    rates: tf.Tensor
    offsets: tf.Tensor


def weights_of(recipe: Recipe, flat: tf.Tensor) -> Weights:
    """Cut flat weights into a tensor for each variable."""
    sizes = [parameter.variable.size for parameter in recipe.parameters]
    parts = tf.split(flat, sizes, -1) if sizes else []
    pairs = zip(recipe.parameters, parts, strict=True)
    return {parameter.variable: tf.reshape(part, parameter.shape) for parameter, part in pairs}


class Step:
    """A state here is a list of (1, size) tensors: the flat weights, then each slot."""

    def __init__(self, recipe: Recipe, program: Program) -> None:
        self.recipe, self.program = recipe, program
        self.clipping = Program(recipe.clipping, recipe.dtype)
        self.rule = Program(recipe.update, recipe.dtype)
        self.constraints = recipe.constraints and Program(recipe.constraints, recipe.dtype)

    def differentiate(
        self, flat: tf.Tensor, batch: Batch, noise: list[tf.Tensor], xla: bool
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        """Return the weights with new statistics, the gradient, the terms and the outputs."""
        recipe = self.recipe
        before = weights_of(recipe, flat)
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
        rows = self.clipping({}, [tf.reshape(gradient, (1, -1)) for gradient in found])
        gradients = dict(zip(trained, rows, strict=True))
        pieces = [gradients[w] if w in gradients else tf.zeros_like(before[w]) for w in before]
        if any(p.changes and not p.trainable for p in recipe.parameters):
            flat = _flatten(list(weights.values()), xla)
        return flat, _flatten(pieces, xla), tf.stack(terms), results["outputs"]

    def update(
        self, state: list[tf.Tensor], gradient: tf.Tensor, rates: tf.Tensor, xla: bool
    ) -> Any:
        """Return the next state."""
        flat, *slots = self.rule({}, [*state, gradient, *tf.unstack(rates)])
        if self.constraints:
            weights = weights_of(self.recipe, flat)
            limited = [parameter.variable for parameter in self.recipe.constrained]
            allowed = self.constraints({}, [weights[variable] for variable in limited])
            weights.update(zip(limited, allowed, strict=True))
            flat = _flatten(list(weights.values()), xla)
        return [flat, *slots]


def _flatten(parts: list[tf.Tensor], xla: bool) -> tf.Tensor:
    """Join one tensor for each parameter into a row."""
    pieces = [tf.reshape(part, [-1]) for part in parts]
    if not xla:
        return tf.concat(pieces, 0)[None]
    # XLA compiles a concatenation to masked loads of every piece at every place. Where those fall
    # on unmapped memory, which is a matter of luck, a step takes a hundred times longer.
    flat, start = tf.zeros(sum(piece.shape[0] for piece in pieces), pieces[0].dtype), 0
    for piece in pieces:
        flat, start = dynamic_update_slice(flat, piece, [start]), start + piece.shape[0]
    return flat[None]
