"""The Trainer for TensorFlow."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from dualfit.graph.checks import Array
from dualfit.graph.lowering import layer_of
from dualfit.graph.recipe import Recipe
from dualfit.graph.shapes import is_by_row
from dualfit.graph.tensors import Node
from dualfit.graph.trees import leaves
from dualfit.trainer import Block, Data, Forward, Result, Trainer, round_up
from dualfit_tensorflow.devices import find_devices, graph_of, placed_on, spec_of, tensor_of
from dualfit_tensorflow.loop import Loop
from dualfit_tensorflow.program import Program
from dualfit_tensorflow.step import Step, weights_of

# XLA makes a small step several times cheaper for a few tenths of a second of compiling, which is
# what stock Keras spends on about this many steps. The two modes round differently, so the choice
# rests on the plan alone: never on timing, or on what is already compiled.
XLA_FROM_STEPS = 300


class TensorFlowTrainer(Trainer):
    """Keeps a traced loop for each shape of step that it has met lately."""

    name = "tensorflow"

    def __init__(self, recipe: Recipe, device: str) -> None:
        super().__init__(recipe, device)
        with placed_on(device):
            program = Program(recipe.graph, recipe.dtype)
        self._step = functools.cache(functools.partial(Step, recipe, program))
        self._loop = functools.lru_cache(4)(Loop)
        # Within a loop on a CPU, XLA's convolutions are twenty times slower than TensorFlow's own.
        self._suits_xla = device != "cpu" or not any(map(_is_convolution, program.graph.nodes))
        self._held: tuple[Array | None, Any] = (None, None)  # the last weights, and their tensor
        self._predictor = functools.cache(functools.partial(_trace, recipe, program))
        self._noise_is_by_row = [is_by_row(noise.dims) for noise in recipe.graph.inputs["noise"]]

    @classmethod
    def devices(cls) -> list[str]:
        return find_devices()

    def run(self, state: Array, data: Data, block: Block) -> Result:
        with placed_on(self.device):
            batch, (steps, longest, _) = block.rows.shape[2], block.outlook
            xla = self._suits_xla and steps >= XLA_FROM_STEPS
            short = block.last_batch if self.recipe.mixes_rows else batch
            loop = self._loop(self._step(xla), batch, short, block.keep_outputs, longest)
            return loop.run(state, [*data.x, *data.y], block)

    def forward(self, weights: Array, data: Data) -> Forward:
        with placed_on(self.device):
            if weights is not self._held[0]:
                self._held = (weights, tensor_of(weights))
            # TensorFlow's CPU kernels keep about a megabyte for each number of rows they meet.
            rows = len(data)
            padding = 0 if self.recipe.mixes_rows else round_up(rows) - rows
            noise = map(_padded, data.noise, (padding * by_row for by_row in self._noise_is_by_row))
            predictor = self._predictor(len(weights) > 1)
            results = predictor(self._held[1], *noise, *self._on_device(data, padding))
            arrays = [values.numpy() for values in results]
        return Forward.of(self.recipe, [a[:, :rows] if a.ndim > 1 else a for a in arrays])

    def _on_device(self, data: Data, padding: int) -> Any:
        key = (self.name, self.device, padding)
        if key not in data.copies:
            data.copies[key] = [_padded(values, padding) for values in (*data.x, *data.y)]
        return data.copies[key]


def _is_convolution(node: Node) -> bool:
    return "kernel_size" in getattr(layer_of(node), "settings", ())


def _padded(values: Array, padding: int) -> tf.Tensor:
    return tensor_of(np.concatenate([values, values[:padding]]) if padding else values)


def _trace(recipe: Recipe, program: Program, several: bool) -> Any:
    """Trace the forward pass, as a plain graph that takes any number of rows."""

    def forward(weights: Any, *inputs: Any) -> Any:
        def member(flat: Any) -> list[Any]:
            return leaves(program(weights_of(recipe.parameters, flat), list(inputs)))

        if several:
            dtypes = [tensor.dtype for tensor in leaves(recipe.graph.outputs)]
            return tf.map_fn(member, weights, fn_output_signature=list(map(tf.as_dtype, dtypes)))
        return [values[None] for values in member(weights[0])]

    weights = tf.TensorSpec((None, recipe.size), recipe.dtype)
    return graph_of(forward, weights, *map(spec_of, leaves(recipe.graph.inputs)))
