"""A step as a list of kernel calls on fixed buffers: recorded once, replayed many times.

On a small network a kernel costs about a microsecond, and everything around it (autograd, modules,
allocation, slicing) costs several. Replaying a tape leaves only the kernels.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Call = Callable[[], object]


class Tape:
    """Records calls on tensors of (members, rows, width).

    A *staged* tensor has a fourth, leading axis with a slot for each of several steps: their
    batches, rates and outputs. The calls for slot k see its k-th slice.
    """

    def __init__(self, like: Tensor, members: int, rows: int, slots: int = 1) -> None:
        self.like, self.members, self.rows, self.slots = like, members, rows, slots
        self.calls: list[list[Call]] = [[] for _ in range(slots)]

    def buffer(self, width: int, rows: int | None = None) -> Tensor:
        """Return a new tensor of ones that all steps share."""
        return self.like.new_ones(self.members, rows or self.rows, width)

    def staged(self, width: int, rows: int | None = None) -> Tensor:
        """Return a new staged tensor of ones."""
        shape = (self.members, rows or self.rows, width)
        size = math.prod(shape)
        # A matrix product may round by alignment, so every slot gets the same.
        padded = self.like.new_ones(self.slots, -(-size // 64) * 64)
        return padded[:, :size].view(self.slots, *shape)

    def add(self, function: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        """Record a call."""
        self._record(function, args, kwargs, lambda tensor: tensor)

    def product(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        """Record `out = left @ right` for each member."""
        if left.shape[-1] == 1 and math.prod(out.shape[-3:]) > 2**12:
            self.add(torch.mul, left, right, out=out)  # an outer product, which BLAS is slow at
        elif self.members == 1 and _suits_onednn(left, out):
            if left.stride(-1) != 1:  # it would make this copy itself, but more slowly
                given, left = left, self.buffer(left.shape[-1], left.shape[-2])
                self.add(Tensor.copy_, left, given)
            self._record(_onednn_product, (left, right.mT, out), {}, lambda t: t.select(-3, 0))
        elif self.members == 1:
            self._record(torch.mm, (left, right), {"out": out}, lambda t: t.select(-3, 0))
        elif out.is_cuda or (out[0] if out.ndim == 4 else out).is_contiguous():
            self.add(torch.bmm, left, right, out=out)
        else:  # the CPU's batched product needs a contiguous result, or it loops over members
            result = self.buffer(out.shape[-1], out.shape[-2])
            self.add(torch.bmm, left, right, out=result)
            self.add(Tensor.copy_, out, result)

    def play(self, slot: int = 0) -> None:
        """Make the calls for one slot."""
        for call in self.calls[slot]:
            call()

    def _record(
        self,
        function: Callable[..., object],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        view: Callable[[Tensor], Tensor],
    ) -> None:
        def by_slot(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return [value] * self.slots
            return view(value).unbind() if value.ndim == 4 else [view(value)] * self.slots

        values = zip(*map(by_slot, (*args, *kwargs.values())), strict=True)
        for calls, row in zip(self.calls, values, strict=True):
            named = dict(zip(kwargs, row[len(args) :], strict=True))
            calls.append(functools.partial(function, *row[: len(args)], **named))


def _suits_onednn(left: Tensor, out: Tensor) -> bool:
    """Whether to multiply with oneDNN, the other library inside torch.

    torch.mm calls MKL, which leaves AVX-512 unused on AMD's processors. oneDNN is twice as fast
    there, once a product is large enough to pay for its slower start.
    """
    sizes = (*out.shape[-2:], left.shape[-1])
    large = math.prod(sizes) >= 2**23 and min(sizes) >= 32
    return large and out.is_cpu and out.dtype == torch.float32 and _amd_with_avx512()


@functools.cache
def _amd_with_avx512() -> bool:
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return wide and amd and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _onednn_product(left: Tensor, right_transposed: Tensor, out: Tensor) -> None:
    out.copy_(torch.ops.mkldnn._linear_pointwise(left, right_transposed, None, "none", [], ""))
