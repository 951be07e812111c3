"""The seam between the core, which decides, and a backend, which computes.

Shapes below use: members (models trained as a stack), steps, batch (rows a step), size (numbers in
a model's weights), slots (arrays that the optimizer keeps beside them) and losses (outputs that
have one). A *state* is an array of (1 + slots, members, size): the weights, then each slot.
"""

import abc
import functools
import importlib
import importlib.util
import os
import re
import threading
import time
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dualfit.errors import BackendError, install_command, nearest
from dualfit.graph.checks import Array, refuse
from dualfit.graph.recipe import Recipe

BUILT_IN = ("torch", "tensorflow")


# A model with fewer parameters leaves a GPU waiting on each launch, so "auto" keeps it on the CPU.
GPU_FROM_PARAMETERS = 100_000
KEPT_PARAMETERS = 2**25
MAX_TRAINERS = 32
CACHE_LINE = 64  # bytes
IMPORTED_AT = time.time()  # by which a backend can tell that a source file has changed since


@dataclass(frozen=True, eq=False)
class Data:
    """Checked rows, shaped and typed as the inputs of the recipe's graph. None is written to."""

    x: tuple[Array, ...]  # each (rows, ...): one for each of the recipe's feeds
    y: tuple[Array, ...] = ()
    noise: tuple[Array, ...] = ()  # for `forward` alone; in `run` it comes from the pools
    # A backend may keep its device's copy here, where it lives as long as the data does.
    copies: dict[object, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.x[0])


class Outlook(NamedTuple):
    """What is known of the fit that a block is part of, for deciding what is worth compiling."""

    steps: int  # of this shape: the fit's own times members, and those of the model's earlier fits
    longest_block: int | None = None  # if the fit must come back to Python that often
    stock_kernels: bool = False  # whether only the framework's own may compute, as for `compare`


@dataclass(frozen=True, eq=False)
class Block:
    """Steps to take, with everything random or conventional already decided.

    A short batch is padded with rows whose weight is 0. If the recipe mixes rows, the padding must
    be cut off; then all members have the same sizes.
    """

    rows: Array  # (steps, members, batch): indices into the data
    row_weights: Array  # (losses, steps, members, batch), with the loss's reduction folded in
    sizes: Array  # (steps, members): how many of the rows are real; they come first
    rates: Array  # (steps, members, 3 or more): see Optimizer.rates
    offsets: Array  # (steps, members, noises): see noise_pool
    marks: Array  # rising counts of steps after which the state is wanted; the last is all of them
    keep_outputs: bool
    last_batch: int  # rows in the last step of the first member's epochs, in this block or not
    outlook: Outlook

    def step_sizes(self, recipe: Recipe) -> list[int]:
        """Return how many rows each step is to be computed on."""
        steps, _, batch = self.rows.shape
        sizes: list[int] = self.sizes[:, 0].tolist() if recipe.mixes_rows else [batch] * steps
        return sizes


class Result(NamedTuple):
    """What came of a block."""

    states: Array  # (marks, 1 + slots, members, size)
    # (steps, members, losses + 1), before each update: each loss's sum of row weight times row
    # loss, and last the sum of the penalties.
    terms: Array
    outputs: list[Array]  # each (steps, members, batch, ...); none unless they were asked for


class Forward(NamedTuple):
    """What a recipe's graph gives for some rows, with a leading axis of members."""

    outputs: list[Array]  # each (members, rows, ...)
    row_losses: list[Array]  # each (members, rows)
    penalties: list[Array]  # each (members,)

    @classmethod
    def of(cls, recipe: Recipe, results: list[Array]) -> "Forward":
        """Group the leaves of the graph's outputs."""
        first, last = len(recipe.outputs), len(results) - len(recipe.loss_weights)
        return cls(results[:first], results[last:], results[first:last])


class Trainer(abc.ABC):
    """A backend: compiled code and buffers for one recipe on one device.

    It owns no model. The core shares it among models of one recipe and holds `lock` during calls.
    It never changes an array that it has returned. The core never changes a state or an array that
    it has passed, so a trainer that meets one again may use the copy that it has on its device.
    """

    name: ClassVar[str]

    def __init__(self, recipe: Recipe, device: str) -> None:
        self.recipe, self.device = recipe, device
        self.lock = threading.Lock()

    @classmethod
    @abc.abstractmethod
    def devices(cls) -> list[str]:
        """List what the backend can run on: "cpu", then "gpu:0", "gpu:1" and so on."""

    @abc.abstractmethod
    def run(self, state: Array, data: Data, block: Block) -> Result:
        """Take a block's steps from a state. Where blocks are cut must change no bit."""

    @abc.abstractmethod
    def forward(self, weights: Array, data: Data) -> Forward:
        """Apply weights of (members, size). If the recipe mixes rows, the data is one batch."""

    def has_a_thread_for_each(self, batch: int, outlook: Outlook) -> bool:
        """Whether it trains a stack's members side by side, so that even large ones gain by it."""
        return False


def round_up(rows: int) -> int:
    """Round up to 1, 2, 3, 4, 6, 8, 12, 16 and so on, so that a backend meets few shapes."""
    unit = 1 << max(0, (rows - 1).bit_length() - 2)
    return -(-rows // unit) * unit


def aligned(size: int) -> Array:
    """Return zeroed bytes that start a cache line, as compiled code wants them."""
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


def is_same_memory(state: Array, earlier: Array) -> bool:
    """Whether a state is one that a trainer returned, and has kept hold of since."""
    is_alike = state.shape == earlier.shape and state.flags.c_contiguous
    return is_alike and state.ctypes.data == earlier.ctypes.data


Backend = str | type[Trainer]

_chosen: Backend | None = None


def set_backend(backend: Backend | None) -> None:
    """Choose the backend of later models that name none. None goes back to `DUALFIT_BACKEND`."""
    global _chosen
    _chosen = None if backend is None else choose_backend(backend)


def choose_backend(backend: Backend | None) -> Backend:
    """Apply the order of choice and check the result, importing no framework."""
    label = "backend"
    if backend is None:
        backend = _chosen
    if backend is None:
        label, backend = "DUALFIT_BACKEND", os.environ.get("DUALFIT_BACKEND", "").strip() or "torch"
    if isinstance(backend, type) and issubclass(backend, Trainer):
        return backend
    if not isinstance(backend, str):
        raise refuse(label, "a name such as 'torch', or a Trainer class", backend)
    name = backend.lower()
    if name not in BUILT_IN and not (name.isidentifier() and _found(f"dualfit_{name}")):
        raise BackendError(f"{label} cannot be {backend!r}. {nearest(name, BUILT_IN)}")
    return name


def backend_name(backend: Backend) -> str:
    """Return a backend's name."""
    return backend if isinstance(backend, str) else getattr(backend, "name", backend.__name__)


def installed_backends() -> list[str]:
    """List the built-in backends whose framework is installed."""
    return [name for name in BUILT_IN if _found(name)]


def _found(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def backend_module(name: str, part: str = "") -> ModuleType:
    """Import the package `dualfit_NAME`, or one of its modules."""
    try:
        return importlib.import_module(f"dualfit_{name}.{part}".rstrip("."))
    except ImportError as error:
        cures = {"torch": "run pip install torch", "tensorflow": install_command("tensorflow")}
        cure = cures.get(name, "install what it needs")
        raise BackendError(f"The {name} backend cannot be loaded ({error}): {cure}.") from error


def trainer_class(backend: Backend) -> type[Trainer]:
    """Return a backend's Trainer: for a name, what its package exports as `Trainer`."""
    found: type[Trainer] = backend_module(backend).Trainer if isinstance(backend, str) else backend
    return found


def check_device(device: object) -> str:
    """Check the spelling of a device."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|gpu(:\d+)?", device.lower()):
        raise refuse("device", "'auto', 'cpu', 'gpu' or a numbered one such as 'gpu:1'", device)
    return device.lower()


def choose_device(backend: Backend, device: str, parameters: int) -> str:
    """Return the device that a request stands for, for a model of some size."""
    small = device == "auto" and parameters < GPU_FROM_PARAMETERS
    return "cpu" if small or device == "cpu" else _find_device(backend, device)


@functools.cache
def _find_device(backend: Backend, device: str) -> str:
    found = trainer_class(backend).devices()
    if device == "auto":
        return "gpu:0" if "gpu:0" in found else "cpu"
    wanted = f"gpu:{int(device.partition(':')[2] or 0)}"
    if wanted not in found:
        name = backend_name(backend)
        build = '"tensorflow[and-cuda]"' if name == "tensorflow" else "a GPU build of the framework"
        raise BackendError(
            f"device={device!r} was asked for, but {name} finds only {', '.join(found)}. Use "
            f"device='auto', or install {build}."
        )
    return wanted


_kept = 0  # parameters of the trainers that have been made since all were dropped


@functools.lru_cache(maxsize=MAX_TRAINERS)
def get_trainer(backend: Backend, recipe: Recipe, device: str) -> Trainer:
    """Return the trainer for a recipe. Only the most recently used are kept, and few large ones."""
    global _kept
    _kept += recipe.size
    if _kept > max(KEPT_PARAMETERS, 4 * recipe.size):  # one model may well need four
        get_trainer.cache_clear()
        _kept = recipe.size
    return trainer_class(backend)(recipe.own(), choose_device(backend, device, recipe.size))
