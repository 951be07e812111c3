"""The Trainer for PyTorch."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.graph.shapes import is_by_row, known
from dualfit.graph.trees import leaves
from dualfit.trainer import Block, Data, Forward, Result, Trainer, round_up
from dualfit_torch.devices import execute, find_devices, torch_device
from dualfit_torch.loop import Loop
from dualfit_torch.program import Program
from dualfit_torch.step import Step, weights_of
from dualfit_torch.tape import Tape

MAX_PREDICTORS = 32


class TorchTrainer(Trainer):
    """Keeps recorded tapes for each shape of step or of prediction that it has met lately."""

    name = "torch"

    def __init__(self, recipe: Recipe, device: str) -> None:
        super().__init__(recipe, device)
        self._where = torch_device(device)
        self._gpu, self._cpu = self._where.type == "cuda", self._where.type == "cpu"
        with torch.inference_mode(False):
            self._program = Program(recipe.graph, recipe.dtype, self._where)
            if recipe.optimizer:
                step = Step(recipe, self._program, self._where)
                self._loop = functools.lru_cache(4)(functools.partial(Loop, step))
        self._weights = self._empty((recipe.size,), recipe.dtype)
        self._held: Array | None = None  # the array that _weights is a copy of
        # Called as in training, a layer such as batch normalisation writes to `_weights`.
        self._may_write_weights = bool(recipe.graph.updates) or recipe.mixes_rows
        self._by_row = [is_by_row(tensor.dims) for tensor in leaves(recipe.graph.inputs)]
        self._results = [(known(x.dims), x.dtype, x.ndim > 0) for x in leaves(recipe.graph.outputs)]
        # Rows are predicted in pieces whose widest layer fits a CPU's cache, or fills a GPU.
        self._piece = max(64, (2**24 if self._gpu else 2**18) // recipe.widest)
        self._predictors: dict[int, _Predictor] = {}

    @classmethod
    def devices(cls) -> list[str]:
        return find_devices()

    def run(self, state: Array, data: Data, block: Block) -> Result:
        size = block.rows[0].size * self.recipe.products
        return execute(self._gpu, size, self._run, state, data, block)

    def forward(self, weights: Array, data: Data) -> Forward:
        return execute(self._gpu, len(data) * self.recipe.products, self._forward, weights, data)

    def _run(self, state: Array, data: Data, block: Block) -> Result:
        loop = self._loop(*block.rows.shape[1:])
        return loop.run(torch.from_numpy(state), *self._on_device(data), block)

    def _on_device(self, data: Data) -> tuple[list[Tensor], list[Tensor]]:
        if self._where not in data.copies:
            sides = (data.x, data.y)
            data.copies[self._where] = [
                [torch.from_numpy(a).to(self._where) for a in s] for s in sides
            ]
        x, y = data.copies[self._where]
        return x, y

    def _empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        """Return memory on the device: on a CPU as an array, which is quicker to slice and copy."""
        if self._cpu:
            return np.empty(shape, dtype)
        return torch.empty(shape, dtype=getattr(torch, dtype), device=self._where)

    def _forward(self, weights: Any, data: Data) -> Forward:
        rows, members, given = len(data), len(weights), weights
        inputs: list[Any] = [*data.noise, *data.x, *data.y]
        if not self._cpu:
            noise = [torch.from_numpy(values).to(self._where) for values in data.noise]
            inputs = [*noise, *leaves(self._on_device(data))]
            weights = weights if given is self._held else torch.from_numpy(weights).to(self._where)
        results = [
            self._empty((members, rows, *shape) if by_row else (members,), dtype)
            for shape, dtype, by_row in self._results
        ]
        exact = self.recipe.mixes_rows
        piece = rows if exact else self._piece
        # Members go in turn, so that a member's bits do not depend on its company.
        for member in range(members):
            if given is not self._held:
                self._held = None
                self._weights[:] = weights[member]
                self._held = given if members == 1 and not self._may_write_weights else None
            for start in range(0, rows, piece):
                count = min(piece, rows - start)
                part = inputs
                if count < rows:
                    pairs = zip(inputs, self._by_row, strict=True)
                    part = [v[start : start + count] if by_row else v for v, by_row in pairs]
                size = count if exact else min(piece, round_up(count))
                made = (self._predictors.get(size) or self._record(size, part))(part)
                for result, values in zip(results, made, strict=True):
                    if result.ndim > 1:
                        result[member, start : start + count] = values[:count]
                    else:
                        result[member] = values
        if not self._cpu:
            results = [result.numpy(force=True) for result in results]
        return Forward.of(self.recipe, results)

    def _record(self, size: int, inputs: list[Any]) -> "_Predictor":
        if len(self._predictors) == MAX_PREDICTORS:
            del self._predictors[next(iter(self._predictors))]
        weights = torch.as_tensor(self._weights, device=self._where)
        self._predictors[size] = _Predictor(self.recipe, self._program, weights, size, inputs)
        return self._predictors[size]


class _Predictor:
    """The tape of a recipe's graph for some number of rows. Fewer can go through it."""

    def __init__(
        self, recipe: Recipe, program: Program, weights: Tensor, rows: int, first: list[Any]
    ) -> None:
        count = len(first)  # the tape outlives the data, so `work` must not refer to it

        def memory(tensor: Any) -> Tensor:
            shape = [rows if length is None else length for length in tensor.shape]
            return torch.zeros(1, *shape, dtype=getattr(torch, tensor.dtype), device=weights.device)

        def work(shared: list[Tensor], own: list[Tensor]) -> None:
            found = program(weights_of(recipe, shared[0]), own[:count])
            for kept, values in zip(own[count:], leaves(found), strict=True):
                kept.copy_(values)

        inputs, results = (
            list(map(memory, leaves(ends))) for ends in (recipe.graph.inputs, recipe.graph.outputs)
        )
        self._inputs, self._results = (
            [tensor[0].numpy() if weights.is_cpu else tensor[0] for tensor in tensors]
            for tensors in (inputs, results)
        )
        # Rows past those that are given keep earlier ones, which must be valid too.
        for own, values in zip(self._inputs, first, strict=True):
            own[...] = values[:1] if values.shape != own.shape else values
        self._stage(first)
        self.tape = Tape(work, [weights], [*inputs, *results], row_axis=0)

    def _stage(self, inputs: list[Any]) -> None:
        for own, values in zip(self._inputs, inputs, strict=True):
            own[slice(len(values)) if values.ndim else ...] = values

    def __call__(self, inputs: list[Any]) -> list[Any]:
        self._stage(inputs)
        for call in self.tape.calls[0]:
            call()
        return self._results
