"""Layers that add noise in training."""

import dataclasses

from dualfit import random
from dualfit.graph.checks import Fraction, Index
from dualfit.graph.shapes import Dims
from dualfit.graph.tensors import Tensor, Value
from dualfit.layers.builtin import BuiltIn


class Dropout(BuiltIn):
    """In training, zeroes a share `rate` of its inputs and scales the rest by 1 / (1 - rate)."""

    rate: Fraction
    seed: Index | None = dataclasses.field(default=None, kw_only=True)

    is_random = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._seeds = random.SeedGenerator(self.seed)

    def acts_in_training(self) -> bool:
        return self.rate > 0

    def formula(self, inputs: Value, training: bool) -> Value:
        return random.dropout(inputs, self.rate, seed=self._seeds) if training else inputs

    def output_dims(self, inputs: Tensor) -> Dims:
        return inputs.dims
