"""The quickest way to make a recorded call again, with its results where they were."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dualfit.graph.trees import leaves, map_leaves
from dualfit_torch.recording import Kernel, View, writing_form

Replay = Callable[[], object]

# torch's Python functions of these names take their operators' arguments, and start sooner.
_FUNCTIONS = (
    "abs add addcmul addmm bmm cat div exp index_select lerp log mean mm mul neg rsqrt sigmoid "
    "sqrt sub sum tanh where scatter_add _softmax _log_softmax _log_softmax_backward_data"
)
_ARITHMETIC = ("add", "sub", "mul", "div")
_writing_form = functools.cache(writing_form)


def bind(kernel: Kernel, tensor_of: Callable[[View], Tensor]) -> Replay:
    """Return a function that makes a call."""
    parts = (kernel.args, kernel.kwargs, kernel.results)
    args, kwargs, results = map_leaves(lambda x: tensor_of(x) if isinstance(x, View) else x, parts)
    name, out = kernel.name, results[0]
    if kernel.changes and not any(kernel.results):
        if name == "copy_":
            return functools.partial(Tensor.copy_, *args)
        return functools.partial(kernel.op, *args, **kwargs)
    if name in _ARITHMETIC and not isinstance(args[1], Tensor) and out.is_floating_point():
        args = (args[0], torch.tensor(args[1], dtype=out.dtype, device="cpu"), *args[2:])
    if name in ("sum", "mean") and len(args) == 1:  # only the forms with axes can write to `out`
        args = (*args, [])
    if special := _SPECIAL.get(name, lambda *_, **__: None)(out, *args, **kwargs):
        return special
    if name in _FUNCTIONS.split() and isinstance(args[0], Tensor | list):
        if args[0] is out and hasattr(Tensor, f"{name}_"):
            return functools.partial(getattr(Tensor, f"{name}_"), *args, **kwargs)
        return functools.partial(getattr(torch, name), *args, **kwargs, out=out)
    if None not in kernel.results and (found := _writing_form(kernel.op)):
        writer, keywords = found
        if len(keywords) == len(results):
            return functools.partial(
                writer, *args, **kwargs, **dict(zip(keywords, results, strict=True))
            )
    # oneDNN's LSTM keeps what its backward pass needs only while gradients are on.
    op = torch.enable_grad()(kernel.op._op) if name == "mkldnn_rnn_layer" else kernel.op
    return functools.partial(_compute_and_copy, op, args, kwargs, results)


def _compute_and_copy(op: Any, args: Any, kwargs: Any, results: list[Tensor | None]) -> None:
    for kept, made in zip(results, leaves(op(*args, **kwargs)), strict=True):
        if kept is not None:
            kept.copy_(made)


def _relu(out: Tensor, x: Tensor) -> Replay:
    if out is x:
        return functools.partial(torch.relu_, x)
    return functools.partial(torch.clamp_min, x, 0, out=out)


def _clone(out: Tensor, x: Tensor, **_: Any) -> Replay:
    return functools.partial(Tensor.copy_, out, x)


def _sum(out: Tensor, x: Tensor, axes: Any = None, *_: Any, **settings: Any) -> Replay | None:
    """The sum of a small matrix's rows, as a bias's gradient is, starts sooner as a product."""
    if axes != [0] or x.ndim != 2 or settings or not x.is_floating_point() or x.numel() > 2**13:
        return None
    return functools.partial(torch.mm, x.new_ones(1, len(x)), x, out=out.view(1, -1))


def _product(out: Tensor, left: Tensor, right: Tensor) -> Replay | None:
    if left.shape[-1] == 1 and out.numel() > 2**12:  # an outer product, which BLAS is slow at
        return functools.partial(torch.mul, left, right, out=out)
    if out.ndim == 3 and out.shape[-1] == 1:  # a stack's products are quick only with long rows
        return functools.partial(torch.bmm, right.mT, left.mT, out=out.mT)
    return _with_onednn(out, None, left, right) if out.ndim == 2 else None


def _with_onednn(
    out: Tensor, bias: Tensor | None, left: Tensor, right: Tensor, **scales: Any
) -> Replay | None:
    """Multiply with oneDNN, the other library inside torch, where that is faster.

    torch.mm calls MKL, which leaves AVX-512 unused on AMD's processors. oneDNN is twice as fast
    there, once a product is large enough to pay for its slower start.
    """
    sizes = (*out.shape, left.shape[-1])
    large = math.prod(sizes) >= 2**23 and min(sizes) >= 32
    plain = not scales and (bias is None or bias.shape == out.shape[1:])
    if not (large and plain and out.is_cpu and out.dtype == torch.float32 and _amd_with_avx512()):
        return None
    # It would make a left side contiguous itself, but more slowly.
    rows = (
        left
        if left.stride(-1) == 1
        else torch.empty_like(left, memory_format=torch.contiguous_format)
    )
    transposed = right.mT

    def multiply() -> None:
        if rows is not left:
            rows.copy_(left)
        out.copy_(torch.ops.mkldnn._linear_pointwise(rows, transposed, bias, "none", [], ""))

    return multiply


@functools.cache
def _amd_with_avx512() -> bool:
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return wide and amd and hasattr(torch.ops.mkldnn, "_linear_pointwise")


_SPECIAL: dict[str, Callable[..., Replay | None]] = {
    "relu": _relu,
    "clone": _clone,
    "_to_copy": _clone,
    "sum": _sum,
    "mm": _product,
    "bmm": _product,
    "addmm": _with_onednn,
}
