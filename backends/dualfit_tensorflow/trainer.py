"""The Trainer for TensorFlow."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.trainer import Block, Data, Result, Trainer, round_up
from dualfit_tensorflow import losses
from dualfit_tensorflow.devices import find_devices, graph_of, placed_on
from dualfit_tensorflow.layers import Chain
from dualfit_tensorflow.loop import Loop
from dualfit_tensorflow.optimizers import Update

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
            self._chain = Chain(recipe)
            if recipe.optimizer:
                update = Update(recipe.network, recipe.optimizer)
                self._loop = functools.lru_cache(4)(functools.partial(Loop, self._chain, update))
        self._held: tuple[Array | None, Any] = (None, None)  # the last weights, and their tensor
        self._predictor = functools.cache(functools.partial(_trace, self._chain))

    @classmethod
    def devices(cls) -> list[str]:
        return find_devices()

    def run(self, state: Array, data: Data, block: Block) -> Result:
        with placed_on(self.device):
            xla = block.planned >= XLA_FROM_STEPS
            loop: Loop = self._loop(block.rows.shape[2], xla, block.keep_outputs)
            x, y = self._on_device(data)
            return loop.run(state, x, y, block)

    def forward(self, weights: Array, data: Data) -> tuple[Array, Array | None]:
        with placed_on(self.device):
            if weights is not self._held[0]:
                self._held = (weights, tf.constant(weights))
            predictor = self._predictor(len(weights) > 1, data.y is not None)
            # TensorFlow's CPU kernels keep about a megabyte for each number of rows they meet.
            rows = len(data.x)
            results = predictor(self._held[1], *self._on_device(data, round_up(rows) - rows))
            outputs, *rest = (values.numpy()[:, :rows] for values in results)
            return outputs, rest[0] if rest else None

    def _on_device(self, data: Data, padding: int = 0) -> Any:
        key = (self.name, self.device, padding)
        if key not in data.copies:
            arrays = [a for a in (data.x, data.y) if a is not None]
            padded = (np.concatenate([a, a[:padding]]) if padding else a for a in arrays)
            data.copies[key] = [tf.constant(a) for a in padded]
        return data.copies[key]


def _trace(chain: Chain, several: bool, targets: bool) -> Any:
    """Trace the forward pass, as a plain graph that takes any number of rows."""
    recipe, network = chain.recipe, chain.recipe.network

    def forward(weights: Any, x: Any, y: Any = None) -> Any:
        def member(flat: Any) -> list[Any]:
            outputs = chain(chain.split(flat), x)
            if y is None or recipe.loss is None:
                return [outputs]
            wanted = losses.dense_targets(recipe.loss, y, network.outputs)
            return [outputs, losses.row_losses(recipe.loss, outputs, wanted)]

        if several:
            return tf.map_fn(member, weights, fn_output_signature=[x.dtype] * (1 + targets))
        return [values[None] for values in member(weights[0])]

    widths = (network.size, network.inputs, recipe.targets)[: 2 + targets]
    signature = [tf.TensorSpec((None, width), recipe.dtype) for width in widths]
    return graph_of(forward, *signature)
