"""Some torch code as a list of kernel calls on fixed memory: recorded once, replayed many times.

On a small network a kernel costs about a microsecond, and everything around it (autograd, modules,
allocation, slicing) costs several. Replaying a tape leaves only the kernels.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from dualfit_torch import kernels, recording, rewrites
from dualfit_torch.kernels import Replay
from dualfit_torch.recording import View

Work = Callable[[list[Tensor], list[Tensor]], None]

# How far a replay may be from the code itself, in roundings of the largest value.
ROUNDINGS = 2**10


def staged(steps: int, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return zeros with a leading axis for several steps, each in a place of its own."""
    size = math.prod(shape)
    # A matrix product may round by alignment, so every place gets the same.
    padded = torch.zeros(steps, -(-size // 16) * 16, dtype=dtype, device=device)
    return padded[:, :size].view(steps, *shape)


class Tape:
    """`work(shared, own)` reads and writes some tensors, and has no other effect.

    All steps have the `shared` ones. Each has its `own` place of the `by_step` ones. When the tape
    is made, the first place must hold real inputs, whose rows lie along `row_axis`.

    A recording can be silently wrong, so it is checked against the work itself. If it differs, or
    the work cannot be recorded, each step does the work eagerly instead. A `shortcut`, with a call
    for each place, stands in for the recording and is checked alike.
    """

    def __init__(
        self,
        work: Work,
        shared: list[Tensor],
        by_step: list[Tensor],
        row_axis: int,
        shortcut: Sequence[Replay] = (),
        keeps_kernels: bool = False,
    ) -> None:
        self.kernels: list[recording.Kernel] = []  # if they are kept: as recorded, to compile
        self._work, self._shared, self._by_step = work, shared, by_step
        self.staged_steps = len(by_step[0])
        self._tensors = [*shared, *(tensor[0] for tensor in by_step)]
        real = [tensor.clone() for tensor in self._tensors]
        try:
            self.calls = [[call] for call in shortcut] or self._record(row_axis, keeps_kernels)
            self.is_replayed = self._tensors[0].is_meta or self._agrees(real)
        except (recording.NotReplayableError, RuntimeError, TypeError, AttributeError):
            self.is_replayed = False
        finally:
            self._fill(real)
        if not self.is_replayed:
            self.calls = [
                [functools.partial(self._eagerly, place)] for place in range(self.staged_steps)
            ]

    def _fill(self, values: list[Tensor]) -> None:
        for tensor, own in zip(self._tensors, values, strict=True):
            tensor.copy_(own)

    def _eagerly(self, place: int) -> None:
        views = [[View.of(t) for t in self._shared], [View.of(t[place]) for t in self._by_step]]
        with _with_autograd():
            self._work(*([view.tensor() for view in own] for own in views))

    def _record(self, row_axis: int, keeps_kernels: bool) -> list[list[Replay]]:
        # Other values than it will be checked on, but ones that are sure to be valid as indices.
        for tensor in self._shared:
            tensor.zero_()
        for tensor in self._tensors[len(self._shared) :]:
            if tensor.ndim > row_axis:
                tensor.copy_(tensor.narrow(row_axis, -1, 1).clone().expand_as(tensor))
        views = list(map(View.of, self._tensors))
        with _with_autograd():
            tensors = [view.tensor() for view in views]
            shared, own = tensors[: len(self._shared)], tensors[len(self._shared) :]
            recorded = recording.record(lambda: self._work(shared, own))
        outside = {view.storage for view in views}
        needed = rewrites.needed(recorded, outside)
        self.kernels = needed if keeps_kernels else []
        return self._bind(rewrites.shortened(needed, outside))

    def _bind(self, recorded: list[recording.Kernel]) -> list[list[Replay]]:
        """Return the calls for each place. Those that touch no place's own memory serve for all."""
        steps = {tensor.untyped_storage(): tensor.stride(0) for tensor in self._by_step}
        tensor_of = functools.cache(View.tensor)

        def in_place(place: int, view: View) -> Tensor:
            shift = place * steps.get(view.storage, 0)
            return tensor_of(
                dataclasses.replace(view, offset=view.offset + shift) if shift else view
            )

        by_kernel = []
        for kernel in recorded:
            differs = any(view.storage in steps for view in kernel.reads + kernel.writes)
            places = range(self.staged_steps if differs else 1)
            calls = [kernels.bind(kernel, functools.partial(in_place, place)) for place in places]
            by_kernel.append(calls if differs else calls * self.staged_steps)
        return [[calls[place] for calls in by_kernel] for place in range(self.staged_steps)]

    def _agrees(self, inputs: list[Tensor]) -> bool:
        self._fill(inputs)
        self._eagerly(0)
        expected = [tensor.clone() for tensor in self._tensors]
        self._fill(inputs)
        for call in self.calls[0]:
            call()
        return all(map(_close, self._tensors, expected))


@contextlib.contextmanager
def _with_autograd() -> Iterator[None]:
    with torch.inference_mode(False), torch.enable_grad():
        yield


def _close(found: Tensor, expected: Tensor) -> bool:
    if not found.is_floating_point() or not found.numel():
        return torch.equal(found, expected)
    found, expected = (torch.nan_to_num(each, 0, 0, 0) for each in (found, expected))
    allowed = ROUNDINGS * torch.finfo(found.dtype).eps * expected.abs().max()
    return bool((found - expected).abs().max() <= allowed)
