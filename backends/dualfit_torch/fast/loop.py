"""The training loop that runs compiled steps, in place of replaying tapes."""

import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.trainer import Block, Data, Result
from dualfit_torch.fast import cache
from dualfit_torch.fast.jobs import Job, Worker, stretches_of
from dualfit_torch.fast.schedule import Schedule, offer


class CompiledLoop:
    """Takes the steps of one batch size. The members of a stack go to a thread each."""

    def __init__(self, recipe: Recipe, batch: int) -> None:
        self.recipe, self.batch = recipe, batch
        self._schedules: dict[int, Schedule | None] = {}  # by the number of rows
        self._workers: list[Worker] = []

    def run(self, state: Array, data: Data, block: Block) -> Result | None:
        """Take a block's steps; or return None, if they cannot be compiled."""
        schedules = {}
        for _, size in stretches_of(self.recipe, block):
            if size not in self._schedules:
                self._schedules[size] = self._attempt(size)
            if (schedule := self._schedules[size]) is None:
                return None
            schedules[size] = schedule

        members, cores = state.shape[1], _cores()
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

    def _attempt(self, size: int) -> Schedule | None:
        try:
            key = cache.key_of(self.recipe.key, self.batch, size)
            if (schedule := cache.read(key)) is None:
                from dualfit_torch.fast.compiling import compile_step  # only now, as it needs torch

                schedule = compile_step(self.recipe, self.batch, size)
                cache.write(key, schedule)
            _ = schedule.library  # loaded here, where a failure ends no fit
            return schedule
        except Exception as error:  # whatever stops the compiler, replay gives the same results
            logging.getLogger("dualfit").info("A step is replayed, not compiled: %r", error)
            return None


def _cores() -> int:
    """Return torch's number of threads; or if torch is not loaded, about what that would be."""
    if ask_torch := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return int(ask_torch())
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return (int(limit) if limit.isdecimal() else os.process_cpu_count()) or 1
