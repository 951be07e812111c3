"""The training loop for one shape of step: stage several steps' inputs, then replay each."""

import functools
from typing import Any

from dualfit.graph.checks import Array
from dualfit.trainer import Block, Result, is_same_memory
from dualfit_torch.devices import CPU, empty, in_reach, on_device, on_host
from dualfit_torch.fused import fused_update
from dualfit_torch.kernels import Replay
from dualfit_torch.staging import Staging, steps_to_stage
from dualfit_torch.step import Step


class Loop:
    """The tapes for a stack of some members and batch size."""

    def __init__(self, step: Step, members: int, batch: int) -> None:
        recipe, device = step.recipe, step.device
        self.step, self.recipe = step, recipe
        steps = steps_to_stage(recipe, device, members * batch)
        staging = self.staging = Staging(recipe, device, members, batch, steps)
        rule = None if recipe.constraints else recipe.optimizer
        fused = fused_update(rule, staging.state, staging.gradient, staging.rates)
        self._update = staging.record_update(step, fused)
        self._calls: dict[int, list[list[Replay]]] = {}  # by the number of rows
        self._state = in_reach(staging.state)
        dtypes = [recipe.dtype, *(output.dtype for output in recipe.outputs)]
        results = map(in_reach, [staging.terms, *staging.outputs])
        self._results = list(zip(results, dtypes, strict=True))
        self._held: Array | None = None  # on a GPU, the array that the state is a copy of

    def run(self, state: Array, tables: list[Any], block: Block) -> Result:
        """Take a block's steps. On a GPU nothing waits for the device until the end."""
        staging, recipe, steps = self.staging, self.recipe, len(block.sizes)
        device, present, inputs = staging.device, self._state, staging.inputs_of(block)
        sizes = block.step_sizes(recipe)
        states = empty((len(block.marks), *state.shape), recipe.dtype, device)
        marked = {mark - 1: place for place, mark in enumerate(block.marks.tolist())}
        results = self._results if block.keep_outputs else self._results[:1]
        kept = [empty((steps, *own.shape[1:]), dtype, device) for own, dtype in results]

        held, self._held = self._held, None
        if held is None or not is_same_memory(state, held):
            present[...] = on_device(state, device)
        for start in range(0, steps, staging.steps):
            part = slice(start, min(start + staging.steps, steps))
            staging.fill(tables, inputs, part)
            for place, size in enumerate(sizes[part]):
                for call in (self._calls.get(size) or self._record(size))[place]:
                    call()
                if start + place in marked:
                    states[marked[start + place]] = present
            for call in self._adding_up:
                call()
            for whole, (own, _) in zip(kept, results, strict=True):
                whole[part] = own[: part.stop - start]
        terms, *outputs = map(on_host, kept)
        result = Result(on_host(states), terms, outputs)
        self._held = None if device == CPU else result.states[-1]
        return result

    def _record(self, size: int) -> list[list[Replay]]:
        """Return the calls of a whole step for some rows, in each place."""
        first = self.staging.record_gradient(self.step, size)
        self._calls[size] = list(map(list.__add__, first.calls, self._update.calls))
        return self._calls[size]

    @functools.cached_property
    def _adding_up(self) -> list[Replay]:
        """The calls that get the staged steps' losses from their outputs, if the steps do not."""
        return self.staging.record_losses(self.step).calls[0] if self.step.loss_alone else []
