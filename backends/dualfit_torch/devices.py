"""Where tapes run: straight from Python on a CPU, and as CUDA graphs on a GPU."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from dualfit_torch.tape import Call, Tape

T = TypeVar("T")

# Held for all GPU work, since a stream cannot take other calls while it is being captured, and
# while torch's process-wide precision is borrowed.
_EXCLUSIVE = threading.Lock()
# Below this range torch keeps to one thread by itself. Within it, waking others costs more than
# they save: up to half of a step's time.
_BETTER_ALONE = range(2**12, 2**21)
_EXACT = ("none", "ieee")
_CPU_PRODUCTS: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]


def torch_device(name: str) -> torch.device:
    """Translate one of dualfit's device names."""
    return torch.device(name.replace("gpu", "cuda"))


def execute(gpu: torch.device | None, size: int, work: Callable[..., T], *args: Any) -> T:
    """Do some work without autograd and in full precision, whatever the caller has set.

    `size` is the number of multiplications in one of its forward passes.
    """
    if not gpu and size in _BETTER_ALONE:
        with _one_thread():
            return execute(gpu, 0, work, *args)
    with torch.inference_mode():
        if gpu:
            with _full_precision(torch.backends.cuda.matmul), torch.cuda.stream(_stream(gpu)):
                return work(*args)
        # While the lock is held, an exact setting may be only another thread's loan.
        if _CPU_PRODUCTS.fp32_precision not in _EXACT or _EXCLUSIVE.locked():
            with _full_precision(_CPU_PRODUCTS):
                return work(*args)
        return work(*args)


@contextlib.contextmanager
def _full_precision(products: Any) -> Iterator[None]:
    """Turn off TF32 or bfloat16 rounding for a while, if the user has turned it on."""
    with _EXCLUSIVE:
        found = products.fp32_precision
        try:
            if found not in _EXACT:
                products.fp32_precision = "ieee"
            yield
        finally:
            if found not in _EXACT:
                products.fp32_precision = "none"  # inherit again, if that is where it came from
                if products.fp32_precision != found:
                    products.fp32_precision = found


def _one_thread() -> contextlib.AbstractContextManager[object]:
    """Keep this Python thread's kernels on one core for a while.

    OpenMP's limit belongs to the calling thread, so unlike `torch.set_num_threads`, it can be set
    and put back without any other thread seeing it.
    """
    torch.get_num_threads()  # torch sets each thread's limit on first use, which must come first
    limit: contextlib.AbstractContextManager[object] = _openmp().limit(limits=1)
    return limit


@functools.cache
def _openmp() -> Any:
    found = "KMP_DUPLICATE_LIB_OK" in os.environ
    import threadpoolctl

    if not found:  # importing it sets this variable, which is not ours to set
        os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
    return threadpoolctl.ThreadpoolController().select(user_api="openmp")


@functools.cache
def _stream(gpu: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(gpu)  # type: ignore[no-untyped-call]


def players(tape: Tape) -> list[Call]:
    """Return, for each of a tape's slots, a function that makes its calls."""
    if not tape.like.is_cuda:
        return [functools.partial(_play, calls) for calls in tape.calls]
    pool = torch.cuda.graph_pool_handle()  # slots never overlap, so they share their scratch
    return [_Graph(calls, pool) for calls in tape.calls]


def _play(calls: list[Call]) -> None:
    for call in calls:
        call()


class _Graph:
    """Plays calls once, which warms their kernels, and from then on replays their capture."""

    def __init__(self, calls: list[Call], pool: Any) -> None:
        self.calls, self.pool = calls, pool
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if self.graph:
            self.graph.replay()
            return
        _play(self.calls)
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self.pool, capture_error_mode="thread_local")
        try:
            _play(self.calls)
        finally:
            graph.capture_end()
        self.graph = graph
