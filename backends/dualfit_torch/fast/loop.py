"""The training loop that runs compiled steps, in place of replaying tapes."""

import dataclasses
import itertools
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np
import torch

from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.graph.shapes import known
from dualfit.trainer import Block, Data, Result, aligned
from dualfit_torch.devices import CPU, execute
from dualfit_torch.fast import NotCompilableError
from dualfit_torch.fast.schedule import Schedule, Workspace
from dualfit_torch.fast.steps import nests_of
from dualfit_torch.program import Program
from dualfit_torch.staging import Staging
from dualfit_torch.step import Step


class CompiledLoop:
    """Takes the steps of one batch size. The members of a stack go to a thread each."""

    def __init__(self, recipe: Recipe, batch: int) -> None:
        self.recipe, self.batch = recipe, batch
        with torch.inference_mode(False):
            program = Program(recipe.graph, recipe.dtype, CPU)
            program.unroll_recurrence()
            self.step = Step(recipe, program, CPU, is_for_compiling=True)
        self._schedules: dict[int, Schedule] = {}  # by the number of rows
        self._workers: list[_Worker] = []

    def run(self, state: Array, data: Data, block: Block) -> Result:
        """Take a block's steps; or raise NotCompilableError, having changed nothing."""
        stretches = list(self._stretches(block))
        for steps, size in stretches:
            if size not in self._schedules:
                first = (state[:, :1], data, _one_step(block, steps.start), size)
                self._schedules[size] = execute(CPU, 0, self._compiled, *first)

        members, cores = state.shape[1], torch.get_num_threads()
        while len(self._workers) < min(members, cores):
            self._workers.append(_Worker(state))
        job = _Job(self.recipe, self._schedules, stretches, state, data, block)
        with ThreadPoolExecutor(cores) as helpers:
            if members == 1:
                self._workers[0].train(job, 0, cores, helpers)
            else:
                waiting = iter(range(members))
                others = [
                    helpers.submit(w.train_each, job, waiting) for w in self._workers[1:cores]
                ]
                self._workers[0].train_each(job, waiting)
                for other in others:
                    other.result()
        return job.result

    def _stretches(self, block: Block) -> Iterator[tuple[range, int]]:
        """Cut a block at its marks, and wherever a step must have another number of rows."""
        edges = block.marks
        if self.recipe.mixes_rows:
            edges = np.union1d(edges, np.flatnonzero(np.diff(block.sizes[:, 0])) + 1)
        for start, stop in itertools.pairwise([0, *edges.tolist()]):
            size = int(block.sizes[start, 0]) if self.recipe.mixes_rows else self.batch
            yield range(start, stop), size

    def _compiled(self, state: Array, data: Data, block: Block, size: int) -> Schedule:
        """Compile for some rows, and check the result against torch on one real step."""
        staging = Staging(self.recipe, CPU, 1, self.batch, 1)
        update = staging.record_update(self.step)
        staging.state.copy_(torch.from_numpy(state))
        staging.fill([*data.x, *data.y], staging.inputs_of(block), slice(0, 1))
        gradient = staging.record_gradient(self.step, size)
        schedule = Schedule(*nests_of(staging, gradient, update))

        for call in (*gradient.calls[0], *update.calls[0]):
            call()
        job = _Job(self.recipe, {size: schedule}, [(range(1), size)], state, data, block)
        _Worker(state).train(job, 0)
        found = [*job.result.states[0], job.result.terms, *job.result.outputs]
        expected = [*staging.state, staging.terms, *staging.outputs]
        before = itertools.chain(state, itertools.repeat(0))
        if not all(map(_is_near, found, (tensor.numpy() for tensor in expected), before)):
            raise NotCompilableError("a step whose compiled form gives other results")
        return schedule


def _one_step(block: Block, step: int) -> Block:
    """Return one step of a block's first member, with an epsilon that magnifies no rounding."""
    part = (slice(step, step + 1), slice(1))
    own = {
        name: getattr(block, name)[part].copy() for name in ("rows", "sizes", "rates", "offsets")
    }
    own["rates"][..., 1] = 1.0
    own["row_weights"] = block.row_weights[:, *part].copy()
    return dataclasses.replace(block, **own, marks=np.array([1]), keep_outputs=True)


def _is_near(found: Array, expected: Array, before: Array | int) -> bool:
    """Loosely, since a rounding can put one relu on the other side of its kink."""
    found, expected = (
        np.nan_to_num(x.astype(np.float64), False, 0, 0, 0) for x in (found, expected)
    )
    gap, change, size = map(np.linalg.norm, (found - expected, expected - before, expected))
    return not gap > 1e-2 * change + 1e-6 * size + 1e-5


class _Job:
    """A block in progress."""

    def __init__(
        self,
        recipe: Recipe,
        schedules: dict[int, Schedule],
        stretches: list[tuple[range, int]],
        state: Array,
        data: Data,
        block: Block,
    ) -> None:
        self.schedules, self.stretches, self.state, self.block = schedules, stretches, state, block
        self.marks = {mark: place for place, mark in enumerate(block.marks.tolist())}
        if CompiledLoop not in data.copies:
            data.copies[CompiledLoop] = list(map(np.ascontiguousarray, (*data.x, *data.y)))
        self.tables: list[Array] = data.copies[CompiledLoop]
        steps, members, batch = block.rows.shape
        self.outputs = []
        for output in recipe.outputs:
            shape = (members, batch, *known(output.dims))
            room = np.zeros((steps if block.keep_outputs else 1, *shape), output.dtype)
            self.outputs.append(
                np.broadcast_to(room, (steps, *shape)) if len(room) < steps else room
            )
        self.result = Result(
            np.empty((len(block.marks), *state.shape), state.dtype),
            np.zeros((steps, members, len(block.row_weights) + 1), state.dtype),
            self.outputs if block.keep_outputs else [],
        )

    def by_step(self, member: int) -> list[Array]:
        """Return a member's arrays that have a row for each step, in the order of `nests_of`."""
        block = self.block
        inputs = (block.rows, block.offsets, block.rates, *block.row_weights)
        return [array[:, member] for array in (*inputs, self.result.terms, *self.outputs)]


class _Worker:
    """The memory in which one member at a time is trained."""

    def __init__(self, like: Array) -> None:
        self._state = [aligned(part[0].nbytes).view(like.dtype) for part in like]
        self._workspaces: dict[int, Workspace] = {}

    def train_each(self, job: _Job, waiting: Iterator[int]) -> None:
        for member in waiting:
            self.train(job, member)

    def train(
        self, job: _Job, member: int, cores: int = 1, helpers: Executor | None = None
    ) -> None:
        for own, given in zip(self._state, job.state[:, member], strict=True):
            own[:] = given
        for size, schedule in job.schedules.items():
            if size not in self._workspaces:
                self._workspaces[size] = Workspace(schedule)
            self._workspaces[size].bind([*self._state, *job.tables], job.by_step(member))
        for steps, size in job.stretches:
            threads = min(cores, job.schedules[size].useful_threads)
            self._workspaces[size].run(steps, threads, helpers)
            if steps.stop in job.marks:
                job.result.states[job.marks[steps.stop], :, member] = self._state
