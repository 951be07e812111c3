"""Taking a block's steps with schedules that are compiled already."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.graph.shapes import known
from dualfit.trainer import Block, Data, Result, aligned
from dualfit_torch.fast.schedule import Bound, Schedule, Workspace


class Given(NamedTuple):
    """The memory of a member that compiled code works on. From `rows` on, each step has its own."""

    state: Sequence[Array]  # the weights, then each slot
    tables: Sequence[Array]  # the first row of each `x` and `y`
    rows: Array
    offsets: Array
    rates: Array
    row_weights: Sequence[Array]
    terms: Array
    outputs: Sequence[Array]

    @property
    def fixed(self) -> list[Array]:
        """Those that all steps share."""
        return [*self.state, *self.tables]

    @property
    def by_step(self) -> list[Array]:
        """The rest."""
        return [self.rows, self.offsets, self.rates, *self.row_weights, self.terms, *self.outputs]


def stretches_of(recipe: Recipe, block: Block) -> list[tuple[range, int]]:
    """Cut a block at its marks and wherever the size of a step changes. Give each part's size."""
    sizes, edges = block.step_sizes(recipe), block.marks
    if recipe.mixes_rows:
        edges = np.union1d(edges, np.flatnonzero(np.diff(sizes)) + 1)
    pairs = itertools.pairwise([0, *edges.tolist()])
    return [(range(start, stop), sizes[start]) for start, stop in pairs]


class Job:
    """A block in progress. The schedules are by the number of rows in a step."""

    def __init__(
        self,
        recipe: Recipe,
        schedules: Mapping[int, Schedule],
        state: Array,
        data: Data,
        block: Block,
    ) -> None:
        self.schedules, self.state, self.block = schedules, state, block
        self.stretches = stretches_of(recipe, block)
        self.marks = {mark: place for place, mark in enumerate(block.marks.tolist())}
        self._tables = list(map(np.ascontiguousarray, (*data.x, *data.y)))
        assert block.rows.min() >= 0 and block.rows.max() < min(map(len, self._tables))
        steps, members, batch = block.rows.shape
        self._outputs = []
        for output in recipe.outputs:
            shape = (members, batch, *known(output.dims))
            if block.keep_outputs:
                self._outputs.append(np.zeros((steps, *shape), output.dtype))
            else:  # every step writes to one place
                self._outputs.append(
                    np.broadcast_to(np.zeros(shape, output.dtype), (steps, *shape))
                )
        self.result = Result(
            np.empty((len(block.marks), *state.shape), state.dtype),
            np.zeros((steps, members, len(block.row_weights) + 1), state.dtype),
            self._outputs if block.keep_outputs else [],
        )

    def given(self, member: int, state: list[Array]) -> Given:
        """Return the memory for a member's steps."""
        block = self.block
        return Given(
            state=state,
            tables=[table[:1] for table in self._tables],
            rows=block.rows[:, member],
            offsets=block.offsets[:, member],
            rates=block.rates[:, member],
            row_weights=list(block.row_weights[:, :, member]),
            terms=self.result.terms[:, member],
            outputs=[output[:, member] for output in self._outputs],
        )


class Worker:
    """The memory in which one member at a time is trained."""

    def __init__(self, like: Array) -> None:
        self._state = [aligned(part[0].nbytes).view(like.dtype) for part in like]
        self._workspaces: dict[int, Workspace] = {}

    def train_each(self, job: Job, waiting: Iterator[int]) -> None:
        """Train the members that no other worker takes first."""
        for member in waiting:
            self.train(job, member)

    def train(self, job: Job, member: int, cores: int = 1, helpers: Executor | None = None) -> None:
        """Take a member's steps, on as many of some cores as it has use for."""
        for own, values in zip(self._state, job.state[:, member], strict=True):
            own[:] = values
        given, bound = job.given(member, self._state), {}
        for size, schedule in job.schedules.items():
            if size not in self._workspaces:
                self._workspaces[size] = Workspace(schedule)
            bound[size] = Bound(self._workspaces[size], given.fixed, given.by_step)
        for steps, size in job.stretches:
            bound[size].run(steps, min(cores, job.schedules[size].useful_threads), helpers)
            if steps.stop in job.marks:
                job.result.states[job.marks[steps.stop], :, member] = self._state
