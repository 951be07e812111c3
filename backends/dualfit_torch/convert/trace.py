"""Tracing a stock torch run, step by step."""

import copy
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dualfit.errors import SettingError
from dualfit.graph.checks import Array
from dualfit.layers import Layer
from dualfit.porting.blueprint import StockStep
from dualfit_torch import standalone
from dualfit_torch.convert.chain import chain
from dualfit_torch.convert.twins import copy_weights, twins


class _NoDropout(TorchFunctionMode):
    """Passes over dropout, and over a cast that would take the copy out of float64."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (
            args[0]
            if func in (nn.functional.dropout, Tensor.float)
            else func(*args, **kwargs or {})
        )


def trace(
    parts: tuple[Any, Any, Any],
    start: Sequence[Layer],
    batches: Iterable[tuple[Array, Array]],
) -> Iterator[StockStep]:
    """Train a float64 copy of a module, optimizer and loss, without dropout, and yield each step.

    The copy begins from the weights of `start`.
    """
    with torch.inference_mode(False):
        module, optimizer, loss = _copies(*parts)
    tensors = copy_weights(start, module)
    outputs: list[Array] = []
    places = twins(start, chain(module)).values()
    for name in dict.fromkeys(place.path.rpartition(".")[0] for place in places):
        keep = lambda _, __, output: outputs.append(output.numpy(force=True).copy())  # noqa: E731
        module.get_submodule(name).register_forward_hook(keep)

    for x, y in batches:
        outputs.clear()
        try:
            with torch.enable_grad(), _NoDropout(), warnings.catch_warnings(action="ignore"):
                optimizer.zero_grad()
                value = loss(module(torch.tensor(x, device="cpu")), torch.tensor(y, device="cpu"))
                value.backward()
                optimizer.step()
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            raise SettingError(f"torch cannot take a step: {str(error).splitlines()[0]}") from error
        weights = np.concatenate(
            [p.take_back(t.numpy()) for p, t in zip(places, tensors, strict=True)], axis=None
        )
        yield StockStep(value.item(), weights, list(outputs))


def _copies(module: nn.Module, optimizer: Any, loss: Any) -> tuple[Any, Any, Any]:
    hooks = optimizer._optimizer_step_pre_hooks.values()  # a copy would come without them
    ours = [h for h in hooks if getattr(h, "func", h).__module__ == standalone.__name__]
    module, optimizer, loss, ours = copy.deepcopy((module, optimizer, loss, ours))
    for part in (module, loss):
        if isinstance(part, nn.Module):
            part.to("cpu", torch.float64)
    for state in optimizer.state.values():
        state |= {k: v.to("cpu", torch.float64) for k, v in state.items() if isinstance(v, Tensor)}
    for hook in ours:
        optimizer.register_step_pre_hook(hook)
    return module, optimizer, loss
