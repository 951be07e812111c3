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
from dualfit.trainer import Block, Result, is_same_memory
from dualfit_tensorflow.devices import Argument, graph_of, tensor_of
from dualfit_tensorflow.step import Batch, State, Step


class Loop:
    """A traced loop over one member's steps, for one batch size.

    XLA compiles again for every new shape. So a call has room for a fixed number of steps and of
    marks, and rows are gathered on the host, where the size of the data cannot reach XLA.
    A batch of `short` rows has a branch of its own, unless that is as many as `batch`.
    """

    def __init__(
        self, step: Step, batch: int, short: int, keep_outputs: bool, longest: int | None
    ) -> None:
        recipe, xla = step.recipe, step.xla
        self.recipe = recipe
        self.step, self.batch, self.short, self.xla = step, batch, short, xla
        self.outputs = recipe.outputs if keep_outputs else []
        self.pools = [
            tf.constant(noise_pool(noise.distribution, noise.rate, math.prod(shape), recipe.dtype))
            for noise, shape in zip(recipe.noises, self._noise_shapes(), strict=True)
        ]
        self.state_shape = (1 + len(recipe.slots), recipe.size)
        data = [*recipe.graph.inputs["x"], *recipe.targets]
        row_values = sum(math.prod(known(x.dims)) for x in (*data, *recipe.outputs))
        self.step_room = int(np.clip(2**21 // (batch * row_values), 1, min(longest or 1024, 1024)))
        self.mark_room = int(np.clip(2**18 // np.prod(self.state_shape), 1, self.step_room))

        def by_step(*shape: int, dtype: str = recipe.dtype) -> Argument:
            return Argument((self.step_room, *shape), dtype)

        self._marks = Argument((self.mark_room,), "int32")
        self._integers = by_step(1 + len(self.pools), dtype="int32")  # the size, and the offsets
        self._floats = by_step(recipe.rate_count + batch * len(recipe.loss_weights))
        self._batches = [by_step(batch, *known(x.dims), dtype=x.dtype) for x in data]
        self._arguments = [self._marks, self._integers, self._floats, *self._batches]
        loop = tf.function(self._loop, autograph=False, jit_compile=True) if xla else self._loop
        self._call = graph_of(
            lambda state, marks, integers, floats, *x: loop(
                state, marks, integers, floats, x, self.pools
            ),
            tf.TensorSpec(self.state_shape, recipe.dtype),
            *(argument.spec for argument in self._arguments),
        )
        self._held: tuple[Array, tf.Tensor] | None = None  # the last state, on the device too

    def _noise_shapes(self) -> list[tuple[int, ...]]:
        return [(self.batch, *n.shape) if n.by_row else n.shape for n in self.recipe.noises]

    def run(self, state: Array, tables: list[Array], block: Block) -> Result:
        """Take a block's steps, one member after another."""
        states = np.empty((len(block.marks), *state.shape), state.dtype)
        terms = np.empty((*block.sizes.shape, len(block.row_weights) + 1), state.dtype)
        outputs = [np.empty((*block.rows.shape, *known(x.dims)), x.dtype) for x in self.outputs]
        calls, held, self._held = list(self._cut(block.marks)), self._held, None
        for member in range(state.shape[1]):
            is_held = held and is_same_memory(state, held[0])
            current = held[1] if held and is_held else tensor_of(state[:, member])
            for steps, wanted, marks in calls:
                self._stage(tables, block, (steps, member), marks)
                arguments = (argument.tensor() for argument in self._arguments)
                current, marked, *made = self._call(current, *arguments)
                if count := wanted.stop - wanted.start:
                    states[wanted, :, member] = np.asarray(marked)[:count]
                for kept, values in zip([terms, *outputs], made, strict=True):
                    kept[steps, member] = np.asarray(values)[: marks[-1]]
        self._held = (states[-1], current) if state.shape[1] == 1 else None
        return Result(states, terms, outputs)

    def _stage(self, tables: list[Array], block: Block, part: Any, marks: Array) -> None:
        """Fill the arguments for some steps of one member."""
        count = marks[-1]
        self._marks.array[: len(marks)], self._marks.array[len(marks) :] = marks, count
        integers = [block.sizes[part][:, None], block.offsets[part]]
        np.concatenate(integers, 1, out=self._integers.array[:count])
        floats = [block.rates[part], *block.row_weights[:, *part]]
        np.concatenate(floats, 1, out=self._floats.array[:count])
        for table, batches in zip(tables, self._batches, strict=True):
            # In its default mode, it would gather into a copy first.
            table.take(block.rows[part], 0, batches.array[:count], "clip")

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

    def _loop(
        self, state: Any, marks: Any, integers: Any, floats: Any, data: Any, pools: Any
    ) -> Any:
        sizes, offsets = tf.split(integers, [1, len(self.pools)], 1)
        widths = [self.recipe.rate_count] + [self.batch] * len(self.recipe.loss_weights)
        rates, *row_weights = tf.split(floats, widths, 1)
        steps, feeds = marks[-1], len(self.recipe.feeds)
        batches = Batch(list(data[:feeds]), list(data[feeds:]), row_weights, sizes, rates, offsets)

        def take_step(step: Any, state: Any, kept: Any) -> Any:
            batch = tf.nest.map_structure(lambda values: tf.gather(values, step), batches)
            state, made = self._step(state, batch, pools)
            return step + 1, state, [own.write(step, v) for own, v in zip(kept, made, strict=True)]

        def reach_mark(mark: Any, states: Any, *carried: Any) -> Any:
            stop = tf.gather(marks, mark)
            step, state, kept = tf.while_loop(lambda step, *_: step < stop, take_step, carried)
            return mark + 1, states.write(mark, self.step.joined(state)), step, state, kept

        # Without XLA, each place of an array is made only as it is written, and must be.
        count, dtype = tf.argmax(marks, output_type="int32") + 1, self.recipe.dtype
        step_room, mark_room = (self.step_room, self.mark_room) if self.xla else (steps, count)
        states = tf.TensorArray(dtype, mark_room, element_shape=self.state_shape)
        made: list[tuple[str, Any]] = [(dtype, (len(self.recipe.loss_weights) + 1,))]
        made += [(x.dtype, (self.batch, *known(x.dims))) for x in self.outputs]
        kept = [tf.TensorArray(kind, step_room, element_shape=shape) for kind, shape in made]
        start = (0, states, 0, self.step.split(state), kept)
        _, states, _, last, kept = tf.while_loop(
            lambda _, __, step, *___: step < steps, reach_mark, start
        )
        return [self.step.joined(last), states.stack(), *(own.stack() for own in kept)]

    def _step(self, state: State, batch: Batch, pools: Any) -> tuple[Any, list[tf.Tensor]]:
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
            *results, outputs = self.step.differentiate(state, own, own_noise)
            return [*results, *(_pad(values, self.batch) for values in outputs if self.outputs)]

        if self.short == self.batch:
            weights, gradient, *made = differentiate(self.batch)
        else:
            branches = (lambda: differentiate(self.batch), lambda: differentiate(self.short))
            weights, gradient, *made = tf.cond(batch.size[0] == self.batch, *branches)
        return self.step.update(state, weights, gradient, batch.rates), made


def _pad(values: tf.Tensor, rows: int) -> tf.Tensor:
    missing = rows - values.shape[0]
    return (
        tf.pad(values, [[0, missing]] + [[0, 0]] * (values.shape.rank - 1)) if missing else values
    )
