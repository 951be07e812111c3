"""The training loop for one shape of step, as one TensorFlow function."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from dualfit.graph.checks import Array
from dualfit.trainer import Block, Result
from dualfit_tensorflow import losses
from dualfit_tensorflow.devices import graph_of
from dualfit_tensorflow.layers import Chain, Step
from dualfit_tensorflow.optimizers import Update, flatten


class Loop:
    """A traced loop over one member's steps, for one batch size.

    XLA compiles again for every new shape. So a call has room for a fixed number of steps and of
    marks, and rows are gathered before XLA starts, where the size of the data cannot reach it.
    """

    def __init__(self, chain: Chain, update: Update, batch: int, xla: bool, outputs: bool) -> None:
        recipe, network = chain.recipe, chain.recipe.network
        self.chain, self.update, self.xla, self.keep_outputs = chain, update, xla, outputs
        self.pools = chain.pools(batch)
        self.state_shape = (1 + len(recipe.slots), network.size)
        self.output_shape = (batch, network.outputs)
        row_values = network.inputs + 2 * network.outputs
        self.step_room = int(np.clip(2**21 // (batch * row_values), 1, 1024))
        self.mark_room = int(np.clip(2**18 // np.prod(self.state_shape), 1, self.step_room))

        spec, dtype = tf.TensorSpec, recipe.dtype
        self._call = graph_of(
            self._gather_and_loop,
            spec(self.state_shape, dtype),
            spec((None, network.inputs), dtype),
            spec((None, recipe.targets), dtype),
            spec((None,), "int32"),  # marks
            spec((None, batch), "int32"),  # rows
            spec((None, batch), dtype),  # shares
            spec((None,), dtype),  # sizes
            spec((None, 3), dtype),  # rates
            spec((None, len(self.pools)), "int32"),  # offsets
        )

    def run(self, state: Array, x: tf.Tensor, y: tf.Tensor, block: Block) -> Result:
        """Take a block's steps, one member after another."""
        states = np.empty((len(block.marks), *state.shape), state.dtype)
        step_losses = np.empty_like(block.sizes)
        shape = (*block.sizes.shape, *self.output_shape)
        outputs = np.empty(shape, state.dtype) if self.keep_outputs else None
        inputs = (block.rows, block.shares, block.sizes, block.rates, block.offsets)
        calls = list(self._cut(block.marks))
        for member in range(state.shape[1]):
            current = state[:, member]
            for steps, wanted, marks in calls:
                arguments = (current, x, y, marks, *(values[steps, member] for values in inputs))
                marked, taken, made = self._call(*map(tf.convert_to_tensor, arguments))
                marked = marked.numpy()
                current = marked[-1]
                states[wanted, :, member] = marked[: wanted.stop - wanted.start]
                step_losses[steps, member] = taken.numpy()
                if outputs is not None:
                    outputs[steps, member] = made.numpy()
        return Result(states, step_losses, outputs)

    def _cut(self, marks: Array) -> Iterator[tuple[slice, slice, Array]]:
        """Cut a block into calls: the steps of each, its share of the marks, and its own marks."""
        start = first = 0
        while first < len(marks):
            furthest = marks[min(first + self.mark_room, len(marks)) - 1]
            stop = int(min(start + self.step_room, furthest))
            last = int(np.searchsorted(marks, stop, "right"))
            own = np.append(marks[first : np.searchsorted(marks, stop)], stop) - start
            yield slice(start, stop), slice(first, last), own.astype(np.int32)
            start, first = stop, last

    def _gather_and_loop(self, state: Any, x: Any, y: Any, marks: Any, *by_step: Any) -> Any:
        steps, count = marks[-1], tf.size(marks)
        loop = self._loop
        if self.xla:
            loop = tf.function(loop, autograph=False, jit_compile=True)
            marks = _pad(marks, self.mark_room)
            by_step = tuple(_pad(values, self.step_room) for values in by_step)
        rows, *rest = by_step
        batches = [tf.gather(x, rows), tf.gather(y, rows), *rest]
        states, step_losses, outputs = loop(state, steps, marks, batches, self.pools)
        return states[:count], step_losses[:steps], outputs[:steps]

    def _loop(self, state: Any, steps: Any, marks: Any, batches: list[Any], pools: Any) -> Any:
        variables, dtype = self.update.variables, state.dtype
        for variable, value in zip(variables, tf.unstack(state), strict=True):
            variable.assign(value)

        def take_step(step: Any, taken: Any, made: Any) -> Any:
            loss, outputs = self._step(pools, *(tf.gather(values, step) for values in batches))
            made = made.write(step, outputs) if self.keep_outputs else made
            return step + 1, taken.write(step, loss), made

        def reach_mark(mark: Any, states: Any, *carried: Any) -> Any:
            stop = tf.gather(marks, mark)
            carried = tf.while_loop(lambda step, *_: step < stop, take_step, carried)
            return mark + 1, states.write(mark, tf.stack(variables)), *carried

        count = tf.size(marks)
        step_room, mark_room = (self.step_room, self.mark_room) if self.xla else (steps, count)
        states = tf.TensorArray(dtype, mark_room, element_shape=self.state_shape)
        taken = tf.TensorArray(dtype, step_room, element_shape=())
        made = tf.zeros(0)
        if self.keep_outputs:
            made = tf.TensorArray(dtype, step_room, element_shape=self.output_shape)
        _, states, _, taken, made = tf.while_loop(
            lambda mark, states, step, *_: step < steps, reach_mark, (0, states, 0, taken, made)
        )
        return states.stack(), taken.stack(), made.stack() if self.keep_outputs else made

    def _step(
        self, pools: Any, x: Any, y: Any, shares: Any, size: Any, rates: Any, offsets: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        chain, loss = self.chain, self.chain.recipe.loss
        assert loss
        step = Step(size, tf.unstack(offsets, len(pools)) if pools else [], list(pools))
        parts = chain.split(self.update.weights)
        pairs = list(zip(chain.parameters, parts, strict=True))
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([part for p, part in pairs if p.trainable])
            outputs = chain([tf.stop_gradient(w) if p.inert else w for p, w in pairs], x, step)
            targets = losses.dense_targets(loss, y, outputs.shape[-1])
            value = tf.reduce_sum(losses.row_losses(loss, outputs, targets) * shares)
            value += self.update.penalty(parts)
        gradients = tape.gradient(value, parts, unconnected_gradients="zero")
        if step.moved:
            moved = [step.moved.get(p.span.start, w) for p, w in pairs]
            self.update.weights.assign(flatten(moved, self.xla))
        self.update.apply(gradients, rates, self.xla)
        return value, outputs


def _pad(values: tf.Tensor, room: int) -> tf.Tensor:
    padded = tf.pad(values, [[0, room - tf.shape(values)[0]]] + [[0, 0]] * (values.shape.rank - 1))
    return tf.ensure_shape(padded, (room, *values.shape[1:]))
