"""The Trainer for PyTorch."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.trainer import Block, Data, Result, Trainer, round_up
from dualfit_torch import losses
from dualfit_torch.devices import execute, torch_device
from dualfit_torch.layers import Pass
from dualfit_torch.loop import Loop
from dualfit_torch.tape import Call, Tape


class _Predictor(NamedTuple):
    x: Tensor
    outputs: Tensor
    play: Call


class TorchTrainer(Trainer):
    """Keeps a recorded tape for each shape of step or of prediction that it has met lately."""

    name = "torch"

    def __init__(self, recipe: Recipe, device: str) -> None:
        super().__init__(recipe, device)
        where, dtype = torch_device(device), getattr(torch, recipe.dtype)
        self._gpu = where.type == "cuda"
        self._weights = torch.empty(1, 1, recipe.network.size, dtype=dtype, device=where)
        self._held: Array | None = None  # the array that _weights is a copy of
        # Rows are predicted in pieces whose widest layer fits a CPU's cache, or fills a GPU.
        self._piece = max(64, (2**24 if self._gpu else 2**18) // recipe.network.widest)
        cached = functools.lru_cache
        self._loop = cached(4)(functools.partial(Loop, recipe, self._weights))
        self._predictor = cached(32)(functools.partial(_record, recipe, self._weights))

    @classmethod
    def devices(cls) -> list[str]:
        return ["cpu", *(f"gpu:{number}" for number in range(torch.cuda.device_count()))]

    def run(self, state: Array, data: Data, block: Block) -> Result:
        size = block.rows[0].size * self.recipe.network.size
        return execute(self._gpu, size, self._run, state, data, block)

    def forward(self, weights: Array, data: Data) -> tuple[Array, Array | None]:
        size = len(data.x) * self.recipe.network.size
        return execute(self._gpu, size, self._forward, weights, data)

    def _run(self, state: Array, data: Data, block: Block) -> Result:
        loop = self._loop(*block.rows.shape[1:])
        return loop.run(torch.from_numpy(state), *self._on_device(data), block)

    def _on_device(self, data: Data) -> tuple[Tensor, Tensor]:
        where = self._weights.device
        if where not in data.copies:
            data.copies[where] = tuple(torch.from_numpy(a).to(where) for a in (data.x, data.y))
        x, y = data.copies[where]
        return x, y

    def _forward(self, weights: Array, data: Data) -> tuple[Array, Array | None]:
        x, y = (torch.from_numpy(data.x), None) if data.y is None else self._on_device(data)
        rows, width = len(data.x), self.recipe.network.outputs
        outputs = self._weights.new_empty(len(weights), rows, width)
        members = None if weights is self._held else torch.from_numpy(weights).to(outputs.device)
        # Members go in turn, so that a member's bits do not depend on its company.
        for member in range(len(weights)):
            if members is not None:
                self._held = None
                self._weights.copy_(members[member])
                self._held = weights if len(weights) == 1 else None
            for start in range(0, rows, self._piece):
                count = min(self._piece, rows - start)
                predictor = self._predictor(min(self._piece, round_up(count)))
                predictor.x[:count] = x[start : start + count]
                predictor.play()
                outputs[member, start : start + count] = predictor.outputs[:count]
        if y is None or self.recipe.loss is None:
            return outputs.numpy(force=True), None
        targets = losses.dense_targets(self.recipe.loss, y, width)
        row_losses = losses.row_losses(self.recipe.loss, outputs, targets)
        return outputs.numpy(force=True), row_losses.numpy(force=True)


def _record(recipe: Recipe, weights: Tensor, rows: int) -> _Predictor:
    tape = Tape(weights, 1, rows)
    x, outputs, _ = Pass(tape, weights).record(recipe.stages, recipe.network.inputs)
    return _Predictor(x[0, 0], outputs[0, 0], tape.play)
