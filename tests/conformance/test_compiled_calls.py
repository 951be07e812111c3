"""The compiler of tapes, held to torch's own kernels on random code, shapes and views."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from dualfit_torch import recording, rewrites

pytestmark = pytest.mark.needs("torch", "llvmlite")


def compiled(function, *inputs, lanes=8, threads=1):
    """Record a function on other values than it is then run on. Return what it gives."""
    from dualfit_torch.fast import fusion, schedule, scheduling, table
    from dualfit_torch.fast.building import Builder
    from dualfit_torch.fast.tiling import Processor

    results = [torch.zeros(y.shape, dtype=y.dtype) for y in function(*inputs)]
    given = [*(torch.zeros(x.shape, dtype=x.dtype) for x in inputs), *results]

    def work():
        for kept, values in zip(results, function(*given[: len(inputs)]), strict=True):
            kept.copy_(values.detach())

    b, outside = Builder(), {tensor.untyped_storage() for tensor in given}
    buffers = [b.declare(tensor.numpy(), "given") for tensor in given]
    table.lower(b, rewrites.needed(recording.record(work), outside), outside)
    processor = Processor(lanes, 16 if lanes == 8 else 32)
    with (
        mock.patch.object(scheduling, "this_processor", lambda: processor),
        mock.patch.object(scheduling, "MIN_SHARED", 0),
    ):
        plan = scheduling.schedule_for(fusion.without_unused(fusion.fused(b.nests)), buffers)
    arrays = [
        *(x.contiguous().numpy() for x in inputs),
        *(np.ones_like(y) for y in map(torch.Tensor.numpy, results)),
    ]
    bound = schedule.Bound(schedule.Workspace(plan), arrays, [])
    with ThreadPoolExecutor() as helpers:
        bound.run(range(2), threads, helpers)  # the second finds the memory used
    return arrays[len(inputs) :]


def with_gradients(function):
    def both(*inputs):
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        y = function(*inputs)
        weights = torch.linspace(-1, 2, y.numel(), dtype=y.dtype).view(y.shape)
        wanted = [x for x in inputs if x.requires_grad]
        found = torch.autograd.grad((y * weights).sum(), wanted, materialize_grads=True)
        return [y.detach(), *found]

    return both


def check(function, *shapes, **options):
    random = torch.Generator().manual_seed(0)
    inputs = [s if torch.is_tensor(s) else torch.randn(s, generator=random) for s in shapes]
    both = with_gradients(function)
    exact = both(*(x.double() if x.is_floating_point() else x for x in inputs))
    found = compiled(both, *inputs, **options)
    for ours, theirs, true in zip(found, both(*inputs), exact, strict=True):
        # No further from the exact result than some roundings, beyond where torch itself is.
        allowed = 2e-5 * max(1, true.abs().max()) + 10 * (theirs - true).abs().max()
        assert np.abs(ours - true.numpy()).max() <= allowed
    return found


def rows_of(x):
    return torch.arange(7) * 5 % len(x)


# Each takes two matrices, of any shapes.
MOVES = [
    lambda x, y: x.T,
    lambda x, y: x.flip(0),
    lambda x, y: x[len(x) // 2 :, ::2],
    lambda x, y: x.reshape(x.shape[::-1]),
    lambda x, y: torch.cat([x, x.tanh(), x[:, :1]], 1),
    lambda x, y: torch.stack([x, -2 * x], 1).flatten(0, 1),
    lambda x, y: F.pad(x, (2, -1, 0, 1), value=0.5),
    lambda x, y: x.index_select(0, rows_of(x)),
    lambda x, y: F.embedding(rows_of(x), x),
    lambda x, y: x.gather(0, rows_of(x)[:, None]) * x[0],
    lambda x, y: x @ (x[:1].T * y[:1]) / x.shape[1],
    lambda x, y: x.T @ x.sigmoid() / len(x),
    lambda x, y: F.linear(x, x.tanh(), x[:, 0]) / x.shape[1],
    lambda x, y: x - x.mean(0) + y.sum() / y.numel(),
    lambda x, y: x * x.sum(1, keepdim=True).tanh(),
    lambda x, y: x.softmax(0) + x.log_softmax(1),
    lambda x, y: F.layer_norm(x, x.shape[1:], x[0], x[-1], 0.1),
    lambda x, y: torch.batch_norm(x, x[0], None, None, None, True, 0.0, 0.1, False),
    lambda x, y: torch.lerp(x, y[0, 0].expand_as(x), x.sigmoid()),
    lambda x, y: F.silu(x) + F.gelu(x) + F.softplus(x) + F.elu(x),
    lambda x, y: (x * x + 1).log() / (x.abs() + 1).sqrt() + (x * x + 2) ** -1.5,
    lambda x, y: x.clone().mul_(0.5).add_(x[:1], alpha=3),
]
LENGTHS = st.sampled_from([1, 2, 3, 7, 8, 13, 16, 24, 33, 70])
MACHINES = st.fixed_dictionaries(
    {"lanes": st.sampled_from([4, 8, 16]), "threads": st.sampled_from([1, 3])}
)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, len(MOVES) - 1), st.integers(0, 3)), min_size=2, max_size=4),
    st.tuples(LENGTHS, LENGTHS),
    st.tuples(LENGTHS, LENGTHS),
    MACHINES,
)
def test_random_code_gives_what_torch_does(moves, first, second, machine):
    def function(x, y):
        values = [y, x]
        for move, other in moves:
            values.append(MOVES[move](values[-1], values[other % len(values)]))
        return values[-1] + values[-2].mean()

    check(function, first, second, **machine)


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize("sizes", [(130, 131, 267), (9, 1031, 5), (1543, 3, 19)])
def test_large_products_in_panels_and_parts_on_any_number_of_threads(sizes, lanes):
    def function(x, w):
        return (x @ w / 30).tanh()

    alone = check(function, sizes[:2], sizes[1:], lanes=lanes)
    shared = check(function, sizes[:2], sizes[1:], lanes=lanes, threads=3)
    assert all(map(np.array_equal, alone, shared))


SMALL = st.integers(1, 3)


@settings(max_examples=15)
@given(SMALL, SMALL, SMALL, st.integers(0, 2), SMALL, st.sampled_from([1, 5, 8]), MACHINES)
def test_convolutions(rank, size, stride, padding, groups, channels, machine):
    convolve, dilation = getattr(F, f"conv{rank}d"), 1 + (size + padding) % 2

    def function(x, kernel, bias):
        return convolve(x.movedim(-1, 1), kernel, bias, stride, padding, dilation, groups)

    kernel = (3 * groups, channels, *[size] * rank)
    check(function, (2, *(6, 7, 5)[:rank], groups * channels), kernel, kernel[:1], **machine)


@settings(max_examples=15)
@given(SMALL, SMALL, st.booleans(), st.sampled_from([6, 7]), st.booleans(), MACHINES)
def test_pooling_with_ties(size, stride, is_padded, length, channels_last, machine):
    def function(x):
        x = x.movedim(-1, 1) if channels_last else x
        largest = F.max_pool2d(x, size, stride, size // 2 * is_padded)
        return torch.cat([largest.flatten(), F.avg_pool2d(x, size, stride).flatten()])

    values = torch.randint(3, (2, length, 6, 12), generator=torch.Generator().manual_seed(0))
    check(function, values.float(), **machine)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "relu"])
def test_a_function_is_right_to_a_few_roundings_at_every_size(name):
    sizes = torch.cat([torch.logspace(-30, 30, 3001), torch.linspace(0, 110, 20001)])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.inf, -torch.inf, torch.nan, -1])])
    (found,) = compiled(lambda x: [getattr(torch, name)(x)], x)
    np.testing.assert_allclose(
        found, getattr(torch, name)(x.double()).float(), rtol=6e-7, atol=2e-38
    )


def test_whole_numbers_keep_all_their_digits_and_a_nan_is_the_largest():
    def function(n, x):
        return [(n * 3 - 1).sum(1), n.amax(0), (n > 2**40) | (x != x), x.amax(1), x.amin(0)]

    n, x = torch.arange(40).view(4, 10) + 2**40 - 20, torch.arange(40.0).view(4, 10)
    x[1, 3] = torch.nan
    for ours, theirs in zip(compiled(function, n, x), function(n, x), strict=True):
        np.testing.assert_array_equal(ours, theirs)
