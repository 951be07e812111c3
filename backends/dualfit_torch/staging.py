"""The fixed memory that a step's tapes work on, with the inputs of several steps at a time."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dualfit.graph.randomness import noise_pool
from dualfit.graph.recipe import Recipe
from dualfit.graph.shapes import known
from dualfit.graph.tensors import Tensor as Symbolic
from dualfit.trainer import Block
from dualfit_torch.devices import in_reach, on_device
from dualfit_torch.kernels import Replay
from dualfit_torch.step import Step
from dualfit_torch.tape import Tape, staged

# Staging costs about as much as one small step, so it is shared by up to this many.
MAX_STAGED = 32


class Staging:
    """The state and gradient of some members, and a place for each of some steps."""

    def __init__(
        self, recipe: Recipe, device: torch.device, members: int, batch: int, steps: int
    ) -> None:
        self.recipe, self.device, self.batch, self.steps = recipe, device, batch, steps
        dtype = getattr(torch, recipe.dtype)
        self.state = torch.zeros(
            1 + len(recipe.slots), members, recipe.size, dtype=dtype, device=device
        )
        self.gradient = torch.zeros_like(self.state[0])
        self.tensors = [self.state, self.gradient]

        def stage(shape: tuple[int, ...], kind: torch.dtype = dtype) -> Tensor:
            self.tensors.append(staged(steps, (members, *shape), kind, device))
            return self.tensors[-1]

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
        self.pools, self._by_offset = [], []
        for noise, tensor in zip(recipe.noises, self.noise, strict=True):
            pool = noise_pool(noise.distribution, noise.rate, tensor[0, 0].numel(), recipe.dtype)
            self.pools.append(torch.from_numpy(pool).to(device))
            self._by_offset.append(in_reach(self.pools[-1].unfold(0, tensor[0, 0].numel(), 1)))
        self.in_reach = functools.cache(in_reach)

    def fill(self, tables: Sequence[Any], block: Sequence[Any], part: slice) -> None:
        """Stage some steps, from the tables of `x` and `y` and what `inputs_of` gives."""
        rows, row_weights, rates, offsets = block
        count, reach = part.stop - part.start, self.in_reach
        for table, own in zip(tables, [*self.x, *self.y], strict=True):
            _gather(table, rows[part], reach(own)[:count])
        for number, (pool, own) in enumerate(zip(self._by_offset, self.noise, strict=True)):
            into = reach(own)[:count]
            into[...] = pool[offsets[part, :, number]].reshape(into.shape)
        for number, own in enumerate(self.row_weights):
            reach(own)[:count] = row_weights[number, part]
        reach(self.rates)[:count] = rates[part]

    def inputs_of(self, block: Block) -> list[Any]:
        """Return what `fill` needs of a block, on the device."""
        arrays = (block.rows, block.row_weights, block.rates, block.offsets)
        return [on_device(values, self.device) for values in arrays]

    def record_gradient(self, step: Step, size: int) -> Tape:
        """Record the first half of a step for a number of rows, on the inputs that are staged."""
        by_row = [noise.by_row for noise in self.recipe.noises]
        noise = [
            own[:, :, :size] if cut else own for own, cut in zip(self.noise, by_row, strict=True)
        ]
        rest = [own[:, :, :size] for own in (*self.x, *self.y, *self.row_weights, *self.outputs)]
        shared, by_step = [self.state, self.gradient], [*noise, *rest, self.terms]
        return Tape(step.differentiate, shared, by_step, 1, keeps_kernels=step.is_for_compiling)

    def record_update(self, step: Step, shortcut: Sequence[Replay] = ()) -> Tape:
        """Record the update, and check it on values that are all of one size, and none zero."""
        shared = [self.state, self.gradient]
        for tensor in (*shared, self.rates):
            values = torch.linspace(0.25, 0.5, tensor.numel(), device=tensor.device)
            tensor.copy_(values.view(tensor.shape))
        tape = Tape(step.update, shared, [self.rates], 2, shortcut, step.is_for_compiling)
        self.gradient.zero_()  # and it stays so for what does not train
        return tape

    def record_losses(self, step: Step) -> Tape:
        """Record getting all the staged steps' losses from their outputs."""
        by_step = [*self.outputs, *self.y, *self.row_weights, self.terms]
        return Tape(step.add_up, [], [tensor[None] for tensor in by_step], row_axis=2)


def _gather(table: Any, rows: Any, out: Any) -> None:
    if isinstance(table, np.ndarray):
        table.take(rows, 0, out, "clip")  # in its default mode, it would gather into a copy first
    elif out.is_contiguous():
        torch.index_select(table, 0, rows.view(-1), out=out.view(-1, *table.shape[1:]))
    else:
        out.copy_(table.index_select(0, rows.view(-1)).view(out.shape))


def steps_to_stage(recipe: Recipe, device: torch.device, rows: int) -> int:
    """Choose how many: on a CPU, few enough to stay in its cache."""
    inputs = recipe.graph.inputs
    # Outputs weigh more, so that torch never splits one step's sum of losses among its threads.
    values = rows * (_width([*inputs["x"], *inputs["noise"]]) + 8 * max(1, _width(recipe.outputs)))
    return int(np.clip((2**18 if device.type == "cpu" else 2**24) // values, 1, MAX_STAGED))


def _width(tensors: list[Symbolic]) -> int:
    return sum(math.prod(known(tensor.dims)) for tensor in tensors)
