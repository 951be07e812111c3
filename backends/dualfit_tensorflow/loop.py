"""The training loop for one shape of step, as one TensorFlow function."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_slice

from dualfit.graph.checks import Array
from dualfit.graph.randomness import noise_pool
from dualfit.graph.shapes import known
from dualfit.trainer import Block, Result
from dualfit_tensorflow.devices import graph_of, spec_of, tensor_of
from dualfit_tensorflow.step import Batch, Step


class Loop:
    """A traced loop over one member's steps, for one batch size.

    XLA compiles again for every new shape. So a call has room for a fixed number of steps and of
    marks, and rows are gathered before XLA starts, where the size of the data cannot reach it.
    A batch of `short` rows has a branch of its own, unless that is as many as `batch`.
    """

    def __init__(self, step: Step, batch: int, short: int, xla: bool, keep_outputs: bool) -> None:
        recipe = self.recipe = step.recipe
        self.step, self.batch, self.short, self.xla = step, batch, short, xla
        self.outputs = recipe.outputs if keep_outputs else []
        self.pools = [
            tf.constant(noise_pool(noise.distribution, noise.rate, math.prod(shape), recipe.dtype))
            for noise, shape in zip(recipe.noises, self._noise_shapes(), strict=True)
        ]
        self.state_shape = (1 + len(recipe.slots), recipe.size)
        data = [*recipe.graph.inputs["x"], *recipe.targets]
        row_values = sum(math.prod(known(x.dims)) for x in (*data, *recipe.outputs))
        self.step_room = int(np.clip(2**21 // (batch * row_values), 1, 1024))
        self.mark_room = int(np.clip(2**18 // np.prod(self.state_shape), 1, self.step_room))

        spec, dtype = tf.TensorSpec, recipe.dtype
        steps, marks = (self.step_room, self.mark_room) if xla else (None, None)
        self._call = graph_of(
            self._gather_and_loop,
            spec(self.state_shape, dtype),
            spec((marks,), "int32"),
            # By step, in two tensors, as each costs as much to pass as a few steps do to take:
            spec((steps, batch + 1 + len(self.pools)), "int32"),  # rows, size and offsets
            spec(
                (steps, recipe.rate_count + batch * len(recipe.loss_weights)), dtype
            ),  # rates and row weights
            *map(spec_of, data),
        )

    def _noise_shapes(self) -> list[tuple[int, ...]]:
        return [(self.batch, *n.shape) if n.by_row else n.shape for n in self.recipe.noises]

    def run(self, state: Array, data: list[tf.Tensor], block: Block) -> Result:
        """Take a block's steps, one member after another."""
        states = np.empty((len(block.marks), *state.shape), state.dtype)
        terms = np.empty((*block.sizes.shape, len(block.row_weights) + 1), state.dtype)
        outputs = [np.empty((*block.rows.shape, *known(x.dims)), x.dtype) for x in self.outputs]
        inputs = (
            np.concatenate([block.rows, block.sizes[..., None], block.offsets], -1),
            np.concatenate([block.rates, *block.row_weights], -1),
        )
        calls = list(self._cut(block.marks))
        for member in range(state.shape[1]):
            current = state[:, member]
            for steps, wanted, marks in calls:
                by_step = (self._padded(values[steps, member], self.step_room) for values in inputs)
                arguments = (current, self._padded(marks, self.mark_room), *by_step)
                marked, *made = self._call(*map(tensor_of, arguments), *data)
                marked = marked.numpy()[: len(marks)]
                current = marked[-1]
                states[wanted, :, member] = marked[: wanted.stop - wanted.start]
                for kept, values in zip([terms, *outputs], made, strict=True):
                    kept[steps, member] = values.numpy()[: marks[-1]]
        return Result(states, terms, outputs)

    def _padded(self, values: Array, room: int) -> Array:
        """Fill the room that XLA has, with the last of some values."""
        if not self.xla:
            return values
        padded = np.empty((room, *values.shape[1:]), values.dtype)
        padded[: len(values)], padded[len(values) :] = values, values[-1]
        return padded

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

    def _gather_and_loop(self, state: Any, marks: Any, whole: Any, real: Any, *data: Any) -> Any:
        loop = (
            tf.function(self._loop, autograph=False, jit_compile=True) if self.xla else self._loop
        )
        gathered = [tf.gather(table, whole[:, : self.batch]) for table in data]
        return loop(state, marks, whole, real, gathered, self.pools)

    def _loop(self, state: Any, marks: Any, whole: Any, real: Any, data: Any, pools: Any) -> Any:
        _, sizes, offsets = tf.split(whole, [self.batch, 1, len(self.pools)], 1)
        widths = [self.recipe.rate_count] + [self.batch] * len(self.recipe.loss_weights)
        rates, *row_weights = tf.split(real, widths, 1)
        steps, feeds = marks[-1], len(self.recipe.feeds)
        batches = Batch(data[:feeds], data[feeds:], row_weights, sizes, rates, offsets)

        def take_step(step: Any, state: Any, kept: Any) -> Any:
            batch = tf.nest.map_structure(lambda values: tf.gather(values, step), batches)
            state, made = self._step(state, batch, pools)
            return step + 1, state, [own.write(step, v) for own, v in zip(kept, made, strict=True)]

        def reach_mark(mark: Any, states: Any, *carried: Any) -> Any:
            stop = tf.gather(marks, mark)
            step, state, kept = tf.while_loop(lambda step, *_: step < stop, take_step, carried)
            return mark + 1, states.write(mark, tf.concat(state, 0)), step, state, kept

        count, dtype = tf.size(marks), self.recipe.dtype
        step_room, mark_room = (self.step_room, self.mark_room) if self.xla else (steps, count)
        states = tf.TensorArray(dtype, mark_room, element_shape=self.state_shape)
        made: list[tuple[str, Any]] = [(dtype, (len(self.recipe.loss_weights) + 1,))]
        made += [(x.dtype, (self.batch, *known(x.dims))) for x in self.outputs]
        kept = [tf.TensorArray(kind, step_room, element_shape=shape) for kind, shape in made]
        start = (0, states, 0, tf.split(state, self.state_shape[0]), kept)
        _, states, _, _, kept = tf.while_loop(
            lambda _, __, step, *___: step < steps, reach_mark, start
        )
        return [states.stack(), *(own.stack() for own in kept)]

    def _step(
        self, state: list[tf.Tensor], batch: Batch, pools: Any
    ) -> tuple[Any, list[tf.Tensor]]:
        # XLA can hang or crash on tf.slice from a start that changes, and a gather is slow.
        take = dynamic_slice if self.xla else tf.slice
        noise = [
            tf.reshape(take(pool, batch.offsets[n : n + 1], [math.prod(shape)]), shape)
            for n, (pool, shape) in enumerate(zip(pools, self._noise_shapes(), strict=True))
        ]

        def differentiate(rows: int) -> Any:
            own, own_noise = batch, noise
            if rows < self.batch:
                x, y, row_weights = ([values[:rows] for values in part] for part in batch[:3])
                own = batch._replace(x=x, y=y, row_weights=row_weights)
                pairs = zip(noise, self.recipe.noises, strict=True)
                own_noise = [values[:rows] if kind.by_row else values for values, kind in pairs]
            *results, outputs = self.step.differentiate(state[0], own, own_noise, self.xla)
            return [*results, *(_pad(values, self.batch) for values in outputs if self.outputs)]

        if self.short == self.batch:
            weights, gradient, *made = differentiate(self.batch)
        else:
            branches = (lambda: differentiate(self.batch), lambda: differentiate(self.short))
            weights, gradient, *made = tf.cond(batch.size[0] == self.batch, *branches)
        return self.step.update([weights, *state[1:]], gradient, batch.rates, self.xla), made


def _pad(values: tf.Tensor, rows: int) -> tf.Tensor:
    missing = rows - values.shape[0]
    return (
        tf.pad(values, [[0, missing]] + [[0, 0]] * (values.shape.rank - 1)) if missing else values
    )
