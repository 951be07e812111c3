"""The training loop that runs compiled steps, in place of replaying tapes."""

import logging
from concurrent.futures import ThreadPoolExecutor

import torch

from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.trainer import Block, Data, Result
from dualfit_torch.devices import CPU, execute
from dualfit_torch.fast import NotCompilableError, checking
from dualfit_torch.fast.jobs import Job, Worker, stretches_of
from dualfit_torch.fast.schedule import Schedule, offer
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
        self._schedules: dict[int, Schedule | None] = {}  # by the number of rows
        self._workers: list[Worker] = []

    def run(self, state: Array, data: Data, block: Block) -> Result | None:
        """Take a block's steps; or return None, if they cannot be compiled."""
        schedules = {}
        for steps, size in stretches_of(self.recipe, block):
            if size not in self._schedules:
                self._schedules[size] = self._attempt(state, data, block, steps.start, size)
            if (schedule := self._schedules[size]) is None:
                return None
            schedules[size] = schedule

        members, cores = state.shape[1], torch.get_num_threads()
        while len(self._workers) < min(members, cores):
            self._workers.append(Worker(state))
        first, *others = self._workers[: min(members, cores)]
        job = Job(self.recipe, schedules, state, data, block)
        with ThreadPoolExecutor(cores) as helpers:
            if members == 1:
                first.train(job, 0, cores, helpers)
            else:
                waiting = iter(range(members))
                shares = [offer(helpers, other.train_each, job, waiting) for other in others]
                first.train_each(job, waiting)
                for share in filter(None, shares):
                    share.result()
        return job.result

    def _attempt(
        self, state: Array, data: Data, block: Block, step: int, size: int
    ) -> Schedule | None:
        try:
            return execute(CPU, 0, self._compiled, state, data, block, step, size)
        except Exception as error:  # whatever stops the compiler, replay gives the same results
            logging.getLogger("dualfit").info("A step is replayed, not compiled: %r", error)
            return None

    def _compiled(self, state: Array, data: Data, block: Block, step: int, size: int) -> Schedule:
        """Record the first member's step, which has some number of rows, and compile that."""
        staging = Staging(self.recipe, CPU, 1, self.batch, 1)
        update = staging.record_update(self.step)
        staging.state.numpy()[...] = state[:, :1]
        rows, row_weights, rates, offsets = staging.inputs_of(block)
        first = [rows[:, :1], row_weights[:, :, :1], rates[:, :1], offsets[:, :1]]
        staging.fill([*data.x, *data.y], first, slice(step, step + 1))
        gradient = staging.record_gradient(self.step, size)
        schedule = Schedule(*nests_of(staging, gradient, update))
        if not checking.agrees(schedule, staging, [*gradient.calls[0], *update.calls[0]], size):
            raise NotCompilableError("a step whose compiled form gives other results")
        return schedule
