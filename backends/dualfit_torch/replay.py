"""Training and predicting by replaying tapes, on torch's own kernels."""

import functools
from typing import Any

import torch
from torch import Tensor

from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.graph.shapes import is_by_row, known
from dualfit.graph.trees import leaves
from dualfit.trainer import Block, Data, Forward, Result, Trainer, round_up
from dualfit_torch.devices import (
    CPU,
    empty,
    execute,
    find_devices,
    in_reach,
    on_device,
    on_host,
    torch_device,
)
from dualfit_torch.loop import Loop
from dualfit_torch.program import Program
from dualfit_torch.step import Step, weights_of
from dualfit_torch.tape import Tape

MAX_PREDICTORS = 32


class ReplayTrainer(Trainer):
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
        self._weights = empty((recipe.size,), recipe.dtype, self._where)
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
        return execute(self._where, size, self._run, state, data, block)

    def forward(self, weights: Array, data: Data) -> Forward:
        rows = len(data)
        is_ready = self._cpu and weights is self._held and rows <= self._piece
        if is_ready and (predictor := self._predictors.get(self._size_for(rows))):
            return execute(CPU, rows * self.recipe.products, self._forward_once, predictor, data)
        return execute(self._where, rows * self.recipe.products, self._forward, weights, data)

    def _run(self, state: Array, data: Data, block: Block) -> Result:
        loop = self._loop(*block.rows.shape[1:])
        return loop.run(state, self._on_device(data), block)

    def _on_device(self, data: Data) -> list[Any]:
        if self._cpu:
            return [*data.x, *data.y]
        if self._where not in data.copies:
            data.copies[self._where] = [on_device(own, self._where) for own in (*data.x, *data.y)]
        found: list[Any] = data.copies[self._where]
        return found

    def _size_for(self, rows: int) -> int:
        """Return the rows of the tape that some go through."""
        return rows if self.recipe.mixes_rows else min(self._piece, round_up(rows))

    def _forward_once(self, predictor: "_Predictor", data: Data) -> Forward:
        """Do as `_forward` does, where one tape takes all the rows and has the weights already."""
        made, rows = predictor([*data.noise, *data.x, *data.y]), len(data)
        results = [(own[None, :rows] if own.ndim else own[None]).copy() for own in made]
        return Forward.of(self.recipe, results)

    def _forward(self, weights: Any, data: Data) -> Forward:
        rows, members, given = len(data), len(weights), weights
        inputs: list[Any] = [*data.noise, *data.x, *data.y]
        if not self._cpu:
            noise = [on_device(values, self._where) for values in data.noise]
            inputs = [*noise, *self._on_device(data)]
            weights = weights if given is self._held else on_device(weights, self._where)
        results = [
            empty((members, rows, *shape) if by_row else (members,), dtype, self._where)
            for shape, dtype, by_row in self._results
        ]
        piece = rows if self.recipe.mixes_rows else self._piece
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
                size = self._size_for(count)
                made = (self._predictors.get(size) or self._record(size, part))(part)
                for result, values in zip(results, made, strict=True):
                    if result.ndim > 1:
                        result[member, start : start + count] = values[:count]
                    else:
                        result[member] = values
        if not self._cpu:
            results = list(map(on_host, results))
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
            [in_reach(tensor[0]) for tensor in tensors] for tensors in (inputs, results)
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
