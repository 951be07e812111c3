"""Running a float64 copy of a module, without dropout: once, or step by step as it trains."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from dualfit.errors import SettingError
from dualfit.graph.checks import Array
from dualfit.graph.trees import leaves, map_leaves
from dualfit.porting.blueprint import Batches
from dualfit_torch.optimizers import hooks_of, origin_of
from dualfit_torch.reading.copies import Copier, first_line
from dualfit_torch.reading.module import arrays_of, write_arrays
from dualfit_torch.reading.runs import tensors_of
from dualfit_torch.reading.steps import as_array

_DROPOUTS = (functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d)


class _Exactly(TorchFunctionMode):
    """Passes over dropout, and keeps every float in float64. It can note each result.

    A function may refer to the user's own weights, so it is given their `copies` in place of them.
    """

    def __init__(self, copies: Mapping[int, Tensor], seen: list[Array] | None) -> None:
        super().__init__()
        self.copies, self.seen = copies, seen

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DROPOUTS:
            return args[0]
        if func is functional.scaled_dot_product_attention:
            args, kwargs = _without_dropout(*args, **kwargs or {})
        args, kwargs = map_leaves(
            lambda x: _widened(self.copies.get(id(x), x)), (args, kwargs or {})
        )
        result = (Tensor.double if func is Tensor.float else func)(*args, **kwargs)
        if self.seen is not None:
            self.seen += [as_array(x) for x in leaves(result) if isinstance(x, Tensor)]
        return _widened(result) if isinstance(result, Tensor) else result


def _without_dropout(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **others: Any,
) -> tuple[Any, Any]:
    return (query, key, value, attn_mask, 0.0, is_causal), others


def _widened(x: Any) -> Any:
    if isinstance(x, Tensor) and x.dtype == torch.float32:
        return x.double()
    return torch.float64 if x is torch.float32 else x


@contextlib.contextmanager
def _running(module: nn.Module, twin: nn.Module, seen: list[Array] | None = None) -> Iterator[None]:
    copies = dict(zip(map(id, tensors_of(module).values()), tensors_of(twin).values(), strict=True))
    try:
        with (
            torch.random.fork_rng([]),
            torch.device("cpu"),
            warnings.catch_warnings(action="ignore"),
            torch.inference_mode(False),
            torch.enable_grad(),
            _Exactly(copies, seen),
        ):
            yield
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        raise SettingError(f"torch cannot take a step: {first_line(error)}") from error


def results(
    module: nn.Module, weights: Mapping[str, Array], inputs: list[Array]
) -> tuple[list[Array], list[Array]]:
    """Predict with other weights. Return the outputs, and every tensor made on the way."""
    twin = _widened_module(Copier(module))
    write_arrays(twin, weights)
    seen: list[Array] = []
    with _running(module, twin, seen):
        outputs = twin.eval()(*map(torch.tensor, inputs))
    return [as_array(output) for output in leaves(outputs)], seen


def trace(
    parts: tuple[Any, Any, Any], weights: Mapping[str, Array], batches: Batches
) -> Iterator[tuple[float, dict[str, Array]]]:
    """Train a module, optimizer and loss from some weights. Yield each step's loss and weights."""
    module, optimizer, loss = _copies(*parts)
    write_arrays(module, weights)
    for x, y in batches:
        optimizer.zero_grad()
        with _running(parts[0], module):
            outputs, targets = module(*map(torch.tensor, x)), map_leaves(torch.tensor, y)
            value = _total(loss, outputs, targets)
            value.backward()
        optimizer.step()
        yield value.item(), arrays_of(module)


def _total(loss: Any, outputs: Any, targets: Any) -> Any:
    """Apply one loss to all outputs, or add up one for each."""
    if callable(loss):
        return loss(outputs, targets)
    each = zip(leaves(loss), leaves(outputs), leaves(targets), strict=True)
    return sum(function(output, target) for function, output, target in each)


@torch.inference_mode(False)
def _widened_module(copier: Copier) -> nn.Module:
    for part in copier.module.modules():
        if isinstance(part, nn.RNNBase | nn.MultiheadAttention):
            part.dropout = 0.0
    return copier.module.to("cpu", torch.float64)


@torch.inference_mode(False)
def _copies(original: nn.Module, optimizer: Any, loss: Any) -> tuple[Any, Any, Any]:
    copier = Copier(original)
    twin, losses = copier.copy(optimizer), map_leaves(copier.copy, loss)
    # A copy of an optimizer has no hooks. The user's own could do anything, so they stay behind.
    for hooks, copied in zip(hooks_of(optimizer), hooks_of(twin), strict=True):
        copied |= {
            k: copier.copy(own) for k, own in hooks.items() if k in origin_of(optimizer).hooks
        }
    for state in twin.state.values():
        state |= {k: v.to("cpu", torch.float64) for k, v in state.items() if isinstance(v, Tensor)}
    for part in leaves(losses):
        if isinstance(part, nn.Module):
            part.to("cpu", torch.float64)
    return _widened_module(copier), twin, losses
