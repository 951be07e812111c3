"""Holding a compiled step to torch's own kernels, on the processor that is to run it.

The values are made up from the recipe alone. So the verdict is the same for every model and in
every process, whatever was trained before.
"""

import math

import numpy as np

from dualfit.graph.checks import Array
from dualfit.graph.shapes import known
from dualfit.graph.tensors import Tensor
from dualfit.trainer import Block, Data, Outlook
from dualfit_torch.fast.jobs import Job, Worker
from dualfit_torch.fast.schedule import Schedule
from dualfit_torch.kernels import Replay
from dualfit_torch.staging import Staging

# Loose, since one rounding can put a relu on the other side of its kink.
OF_ITS_OWN, OF_THE_WHOLE, OF_A_VALUE = 1e-2, 1e-4, 1e-6


def agrees(schedule: Schedule, staging: Staging, calls: list[Replay], size: int) -> bool:
    """Whether a schedule and the calls that it was made from take the same step on some rows."""
    recipe = staging.recipe
    state, data, block = stage_made_up(staging, size, seed=0)
    job = Job(recipe, {size: schedule}, state, data, block)
    Worker(state).train(job, 0)
    for call in calls:
        call()

    found = [job.result.terms, *(own[:, :, :size] for own in job.result.outputs)]
    expected = [staging.terms, *(own[:, :, :size] for own in staging.outputs)]
    verdicts = [_is_near(a, b.numpy(), 0, 0) for a, b in zip(found, expected, strict=True)]
    rows = (job.result.states[0, :, 0], staging.state.numpy()[:, 0], state[:, 0])
    for slot, (ours, theirs, before) in enumerate(zip(*rows, strict=True)):
        spans = [p.span for p in recipe.parameters if p.trainable or not slot]
        whole = _norm(theirs - before)
        verdicts += [_is_near(ours[span], theirs[span], before[span], whole) for span in spans]
    return all(verdicts)


def stage_made_up(staging: Staging, size: int, seed: int) -> tuple[Array, Data, Block]:
    """Stage a step on values that are neither zero, nor likely to be outside any range."""
    recipe, batch, random = staging.recipe, staging.batch, np.random.default_rng(seed)
    state = np.zeros((1 + len(recipe.slots), 1, recipe.size), recipe.dtype)
    for parameter in recipe.parameters:
        values = random.uniform(0.2, 0.8, parameter.variable.size)
        if len(parameter.shape) > 1:
            values *= random.choice([-2, 2], len(values)) / math.sqrt(
                math.prod(parameter.shape[:-1])
            )
        state[0, 0, parameter.span] = values

    def table(tensor: Tensor) -> Array:
        values = random.uniform(0.1, 0.9, (batch, *known(tensor.dims)))
        return (values if tensor.dtype == recipe.dtype else values > 0.3).astype(tensor.dtype)

    x, y = (tuple(map(table, recipe.graph.inputs[key])) for key in ("x", "y"))
    block = Block(
        rows=np.arange(batch, dtype=np.int32)[None, None],
        row_weights=np.full((len(recipe.loss_weights), 1, 1, batch), 1 / batch, recipe.dtype),
        sizes=np.full((1, 1), size, np.int32),
        rates=np.full((1, 1, recipe.rate_count), 0.5, recipe.dtype),  # epsilon too: none magnifies
        offsets=np.ones((1, 1, len(recipe.noises)), np.int32),
        marks=np.array([1]),
        keep_outputs=True,
        last_batch=size,
        outlook=Outlook(1),
    )
    staging.state.numpy()[...] = state
    staging.fill([*x, *y], staging.inputs_of(block), slice(0, 1))
    return state, Data(x, y), block


def _is_near(found: Array, expected: Array, before: Array | float, whole: float) -> bool:
    """Whether a result is right, beside how far it has moved and how far all the rest have."""
    if not np.array_equal(np.isfinite(found), np.isfinite(expected)):
        return False
    with np.errstate(all="ignore"):
        gap, change = _norm(found.astype(np.float64) - expected), _norm(expected - before)
    return gap <= OF_ITS_OWN * change + OF_THE_WHOLE * whole + OF_A_VALUE * (1 + _norm(expected))


def _norm(values: Array) -> float:
    return float(np.linalg.norm(values[np.isfinite(values)].astype(np.float64)))
