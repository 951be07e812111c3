"""One whole training step as nests: getting its rows, the tapes' calls, and the update."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit_torch.fast import NotCompilableError, table
from dualfit_torch.fast.building import Builder, Lookup
from dualfit_torch.fast.fusion import fused, without_unused
from dualfit_torch.fast.jobs import Given
from dualfit_torch.fast.nests import Buffer, Nest
from dualfit_torch.staging import Staging
from dualfit_torch.tape import Tape

MAX_CALLS = 20_000  # lowering takes time and memory for each, such as each step of a recurrence


def nests_of(staging: Staging, gradient: Tape, update: Tape) -> tuple[list[Nest], list[Buffer]]:
    """Return a step's nests, and their given buffers: the fixed ones, then those by step."""
    if not (gradient.is_replayed and update.is_replayed) or len(gradient.kernels) > MAX_CALLS:
        raise NotCompilableError("a step that cannot be recorded, or is too long")
    b, recipe = Builder(), staging.recipe

    def arrays(tensors: Sequence[Any]) -> list[Array]:
        return [tensor[0, 0].numpy() for tensor in tensors]

    batches, noises = arrays([*staging.x, *staging.y]), arrays(staging.noise)
    state, flat = list(staging.state[:, 0].numpy()), staging.gradient[0].numpy()
    tables = [np.empty_like(batch[:1]) for batch in batches]
    rows, offsets = np.empty(staging.batch, np.int32), np.empty(len(noises), np.int32)
    rates, terms = arrays([staging.rates, staging.terms])
    row_weights, outputs = arrays(staging.row_weights), arrays(staging.outputs)
    memory = Given(state, tables, rows, offsets, rates, row_weights, terms, outputs)
    given = [b.declare(array, "given") for array in (*memory.fixed, *memory.by_step)]
    for array in (flat, *batches, *noises):
        b.declare(array, "temporary")

    for batch, first in zip(batches, tables, strict=True):
        chosen = rows.reshape(-1, *[1] * (batch.ndim - 1))
        b.assign(batch, Lookup(first, chosen, first.nbytes, 2**31))  # a job checks the rows
    for number, (noise, pool) in enumerate(zip(noises, staging.pools, strict=True)):
        b.declare(pool.numpy(), "constant")
        windows = np.lib.stride_tricks.sliding_window_view(pool.numpy(), noise.size)
        b.assign(noise.reshape(1, -1), Lookup.of(windows, 0, offsets[number : number + 1]))
    for parameter in recipe.parameters:
        if not parameter.trainable:
            b.assign(flat[parameter.span], 0.0)

    declared = {tensor.untyped_storage() for tensor in staging.tensors}
    table.lower(b, gradient.kernels, declared)
    count = len(b.nests)
    table.lower(b, update.kernels, declared)
    pieces = [piece for nest in fused(b.nests[count:]) for piece in _by_parameter(nest, recipe)]
    return without_unused(fused(without_unused([*b.nests[:count], *pieces]))), given


def _by_parameter(nest: Nest, recipe: Recipe) -> list[Nest]:
    """Cut the update of the flat state, so that each piece can join the nest of its gradient."""
    if nest.head or nest.shape != (recipe.size,):
        return [nest]
    writes_state = any(store.buffer.role == "given" for store, _ in nest.stores)
    moving = [p for p in recipe.parameters if p.variable.size and (p.trainable or not writes_state)]
    return [nest.narrowed(0, parameter.span).coalesced() for parameter in moving]
