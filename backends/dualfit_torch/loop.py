"""The training loop for one shape of step: stage several steps' inputs, then replay each."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from dualfit.graph.randomness import noise_pool
from dualfit.graph.shapes import known
from dualfit.graph.tensors import Tensor as Symbolic
from dualfit.trainer import Block, Result
from dualfit_torch.fused import fused_update
from dualfit_torch.kernels import Replay
from dualfit_torch.step import Step
from dualfit_torch.tape import Tape, staged

# Staging costs about as much as one small step, so it is shared by up to this many.
MAX_STAGED = 32


class Loop:
    """The memory and the tapes for a stack of some members and batch size."""

    def __init__(self, step: Step, members: int, batch: int) -> None:
        recipe, device = step.recipe, step.device
        self.step, self.recipe, self.batch = step, recipe, batch
        dtype = getattr(torch, recipe.dtype)
        self.state = torch.zeros(
            1 + len(recipe.slots), members, recipe.size, dtype=dtype, device=device
        )
        self.gradient = torch.zeros_like(self.state[0])
        self.staged_steps = _staged_steps(step, members * batch)

        def stage(shape: tuple[int, ...], kind: torch.dtype = dtype) -> Tensor:
            return staged(self.staged_steps, (members, *shape), kind, device)

        def stage_like(tensor: Symbolic) -> Tensor:
            shape = tuple(batch if length is None else length for length in tensor.shape)
            return stage(shape, getattr(torch, tensor.dtype))

        inputs = recipe.graph.inputs
        self.x, self.y, self.noise = (
            list(map(stage_like, inputs[key])) for key in ("x", "y", "noise")
        )
        self.row_weights = [stage((batch,)) for _ in recipe.loss_weights]
        self.outputs = list(map(stage_like, recipe.outputs))
        self.terms, self.rates = stage((len(recipe.loss_weights) + 1,)), stage((recipe.rate_count,))
        # Row n of each of these is the noise that starts at offset n of its pool.
        self.pools = []
        for noise, tensor in zip(recipe.noises, self.noise, strict=True):
            size = tensor[0, 0].numel()
            pool = torch.from_numpy(noise_pool(noise.distribution, noise.rate, size, recipe.dtype))
            self.pools.append(pool.to(device).unfold(0, size, 1))
        self._calls: dict[int, list[list[Replay]]] = {}  # by the number of rows
        self._update = self._record_update()

    def _record_update(self) -> list[list[Replay]]:
        """Record the update, and check it on values that are all of one size, and none zero."""
        shared = [self.state, self.gradient]
        for tensor in (*shared, self.rates):
            values = torch.linspace(0.25, 0.5, tensor.numel(), device=tensor.device)
            tensor.copy_(values.view(tensor.shape))
        rule = None if self.recipe.constraints else self.recipe.optimizer
        fused = fused_update(rule, self.state, self.gradient, self.rates)
        calls = Tape(self.step.update, shared, [self.rates], row_axis=2, shortcut=fused).calls
        self.gradient.zero_()  # and it stays so for what does not train
        return calls

    def run(self, state: Tensor, x: list[Tensor], y: list[Tensor], block: Block) -> Result:
        """Take a block's steps. On a GPU nothing waits for the device until the end."""
        rows, row_weights, rates, offsets = (
            torch.from_numpy(values).to(self.state.device)
            for values in (block.rows, block.row_weights, block.rates, block.offsets)
        )
        steps = len(block.sizes)
        sizes = block.sizes[:, 0].tolist() if self.recipe.mixes_rows else [self.batch] * steps
        states = self.state.new_empty(len(block.marks), *self.state.shape)
        marked = dict(zip((block.marks - 1).tolist(), states.unbind(), strict=True))
        terms = self.state.new_empty(steps, *self.terms.shape[1:])
        outputs = [
            own.new_empty(steps, *own.shape[1:]) for own in self.outputs if block.keep_outputs
        ]
        tables = list(zip([*x, *y], [*self.x, *self.y], strict=True))

        self.state.copy_(state)
        for start in range(0, steps, self.staged_steps):
            count = min(self.staged_steps, steps - start)
            part = slice(start, start + count)
            chosen = rows[part].view(-1)
            for table, own in tables:
                _gather(table, chosen, own[:count])
            for number, pool in enumerate(self.pools):
                _gather(pool, offsets[part, :, number].reshape(-1), self.noise[number][:count])
            for number, own in enumerate(self.row_weights):
                own[:count] = row_weights[number, part]
            self.rates[:count] = rates[part]

            for place, size in enumerate(sizes[part]):
                for call in (self._calls.get(size) or self._record(size))[place]:
                    call()
                if start + place in marked:
                    marked[start + place].copy_(self.state)

            for call in self._adding_up:
                call()
            terms[part] = self.terms[:count]
            for kept, own in zip(outputs, self.outputs, strict=False):
                kept[part] = own[:count]
        made = [kept.numpy(force=True) for kept in outputs]
        return Result(states.numpy(force=True), terms.numpy(force=True), made)

    def _record(self, size: int) -> list[list[Replay]]:
        """Record the step for a number of rows, on the inputs that are staged."""
        by_row = [noise.by_row for noise in self.recipe.noises]
        noise = [
            own[:, :, :size] if cut else own for own, cut in zip(self.noise, by_row, strict=True)
        ]
        rest = [own[:, :, :size] for own in (*self.x, *self.y, *self.row_weights, *self.outputs)]
        shared = [self.state, self.gradient]
        first = Tape(self.step.differentiate, shared, [*noise, *rest, self.terms], row_axis=1).calls
        self._calls[size] = list(map(list.__add__, first, self._update))
        return self._calls[size]

    @functools.cached_property
    def _adding_up(self) -> list[Replay]:
        """The calls that get the staged steps' losses from their outputs, if the steps do not."""
        if self.step.loss_alone is None:
            return []
        staged = [*self.outputs, *self.y, *self.row_weights, self.terms]
        return Tape(self.step.add_up, [], [tensor[None] for tensor in staged], row_axis=2).calls[0]


def _gather(table: Tensor, rows: Tensor, out: Tensor) -> None:
    if out.is_contiguous():
        torch.index_select(table, 0, rows, out=out.view(len(rows), *table.shape[1:]))
    else:
        out.copy_(table.index_select(0, rows).view(out.shape))


def _staged_steps(step: Step, rows: int) -> int:
    """Choose how many steps to stage: on a CPU, few enough to stay in its cache."""
    inputs = step.recipe.graph.inputs
    # Outputs weigh more, so that torch never splits one step's sum of losses among its threads.
    values = rows * (
        _width([*inputs["x"], *inputs["noise"]]) + 8 * max(1, _width(step.recipe.outputs))
    )
    return int(np.clip((2**18 if step.device.type == "cpu" else 2**24) // values, 1, MAX_STAGED))


def _width(tensors: list[Symbolic]) -> int:
    return sum(math.prod(known(tensor.dims)) for tensor in tensors)
