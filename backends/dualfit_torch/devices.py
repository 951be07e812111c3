"""Where tapes run: on which device, in what precision, and on how many threads."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

T = TypeVar("T")

_BORROWED = threading.Lock()  # held while torch's process-wide precision is not the user's
# Below this range torch keeps to one thread by itself. Within it, waking others costs more than
# they save: up to half of a step's time.
_BETTER_ALONE = range(2**12, 2**21)
_EXACT = ("none", "ieee")
_GPU_PRODUCTS: Any = torch.backends.cuda.matmul
_CPU_PRODUCTS: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]


def torch_device(name: str) -> torch.device:
    """Translate one of dualfit's device names."""
    return torch.device(name.replace("gpu", "cuda"))


def find_devices() -> list[str]:
    """List the CPU, and the GPUs that torch can really compute on."""
    return ["cpu", *(f"gpu:{n}" for n in range(torch.cuda.device_count()) if _works(n))]


def _works(number: int) -> bool:
    """torch also counts a GPU whose driver is too old, or that it has no kernels for."""
    try:
        return bool(torch.ones(1, device=f"cuda:{number}").add(1).item())
    except (RuntimeError, AssertionError):
        return False


def execute(gpu: bool, size: int, work: Callable[..., T], *args: Any) -> T:
    """Do some work without autograd and in full precision, whatever the caller has set.

    `size` is the number of multiplications in one of its forward passes.
    """
    if not gpu and size in _BETTER_ALONE:
        with _one_thread():
            return execute(gpu, 0, work, *args)
    products = _GPU_PRODUCTS if gpu else _CPU_PRODUCTS
    kind = "cuda" if gpu else "cpu"
    if torch.is_autocast_enabled(kind):
        with torch.autocast(kind, enabled=False):
            return execute(gpu, 0, work, *args)
    with torch.inference_mode():
        # While the lock is held, an exact setting may be only another thread's loan.
        if products.fp32_precision not in _EXACT or _BORROWED.locked():
            with _full_precision(products):
                return work(*args)
        return work(*args)


@contextlib.contextmanager
def _full_precision(products: Any) -> Iterator[None]:
    """Turn off TF32 or bfloat16 rounding for a while, if the user has turned it on."""
    with _BORROWED:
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


def _after_fork() -> None:
    """OpenMP's threads do not survive a fork, and a child would wait for them for ever."""
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
