"""Where tapes run: on which device, in what precision, and on how many threads."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from dualfit.graph.checks import Array

CPU = torch.device("cpu")

_BORROWED = threading.Lock()  # held while torch's process-wide settings are not the user's
# Below this range torch keeps to one thread by itself. Within it, waking others costs more than
# they save: up to half of a step's time.
_BETTER_ALONE = range(2**12, 2**21)
_EXACT = ("none", "ieee")
_GPU_PRODUCTS: Any = torch.backends.cuda.matmul
_GPU_CONVOLUTIONS: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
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


# Outside the tapes, memory on a CPU is handled as NumPy's arrays, which slice and copy sooner.


def in_reach(tensor: torch.Tensor) -> Any:
    """Return a tensor; or on a CPU, an array on the same memory."""
    return tensor.numpy() if tensor.is_cpu else tensor


def on_device(values: Array, device: torch.device) -> Any:
    """Return a copy of an array on a device; or for a CPU, the array."""
    return values if device == CPU else torch.from_numpy(values).to(device)


def on_host(values: Any) -> Array:
    """Undo `on_device`."""
    found: Array = values if isinstance(values, np.ndarray) else values.numpy(force=True)
    return found


def empty(shape: tuple[int, ...], dtype: Any, device: torch.device) -> Any:
    """Return new memory on a device, for a dtype as NumPy names it."""
    if device == CPU:
        return np.empty(shape, dtype)
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)


def execute[T](device: torch.device, size: int, work: Callable[..., T], *args: Any) -> T:
    """Do some work without autograd and in full precision, whatever the caller has set.

    `size` is the number of multiplications in one of its forward passes.
    """
    kind = "cuda" if device.type == "cuda" else "cpu"
    if kind == "cpu" and size in _BETTER_ALONE:
        return _on_one_thread(lambda: execute(device, 0, work, *args))
    if torch.is_autocast_enabled(kind):
        with torch.autocast(kind, enabled=False):
            return execute(device, 0, work, *args)
    with torch.inference_mode():
        if kind == "cuda":
            with _BORROWED, _exact_on_gpu(), torch.cuda.device(device):
                return work(*args)
        # While the lock is held, an exact setting may be only another thread's loan.
        if _CPU_PRODUCTS.fp32_precision not in _EXACT or _BORROWED.locked():
            with _BORROWED, _full_precision(_CPU_PRODUCTS):
                return work(*args)
        return work(*args)


@contextlib.contextmanager
def _exact_on_gpu() -> Iterator[None]:
    """By default cuDNN rounds to TF32, and many kernels add in whatever order threads finish."""
    mode, tunes = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark
    try:
        torch.set_deterministic_debug_mode(mode or "warn")
        torch.backends.cudnn.benchmark = False
        with _full_precision(_GPU_PRODUCTS), _full_precision(_GPU_CONVOLUTIONS):
            yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        torch.backends.cudnn.benchmark = tunes


@contextlib.contextmanager
def _full_precision(kernels: Any) -> Iterator[None]:
    """Turn off TF32 or bfloat16 rounding for a while, if it is on."""
    found = kernels.fp32_precision
    try:
        if found not in _EXACT:
            kernels.fp32_precision = "ieee"
        yield
    finally:
        if found not in _EXACT:
            kernels.fp32_precision = "none"  # inherit again, if that is where it came from
            if kernels.fp32_precision != found:
                kernels.fp32_precision = found


def _on_one_thread[T](work: Callable[[], T]) -> T:
    """Do some work with this Python thread's kernels kept on one core.

    OpenMP's limit belongs to the calling thread, so unlike `torch.set_num_threads`, it can be set
    and put back without any other thread seeing it.
    """
    torch.get_num_threads()  # torch sets each thread's limit on first use, which must come first
    found = [(library, library.num_threads) for library in _openmp()]
    try:
        for library, _ in found:
            library.set_num_threads(1)
        return work()
    finally:
        for library, threads in found:
            library.set_num_threads(threads)


@functools.cache
def _openmp() -> Any:
    found = "KMP_DUPLICATE_LIB_OK" in os.environ
    import threadpoolctl

    if not found:  # importing it sets this variable, which is not ours to set
        os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
    return threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers


def _after_fork() -> None:
    """OpenMP's threads do not survive a fork, and a child would wait for them for ever."""
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
