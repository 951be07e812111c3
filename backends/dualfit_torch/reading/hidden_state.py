"""What changes a module's training, yet does not show in its forward."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from dualfit.porting.obstacles import Obstacles

_CORRECTS_BY_STEP = (torch.optim.Adam, torch.optim.Adamax, torch.optim.NAdam)


def refuse_hidden_state(module: nn.Module, optimizer: Any, trained: set[Tensor]) -> None:
    """Refuse hooks on gradients, weights that share memory, and those that began to train late."""
    obstacles, named = Obstacles(), dict(module.named_parameters())
    for name, part in module.named_modules():
        if part._backward_hooks or part._backward_pre_hooks:
            obstacles.add(
                f"layer {name!r}" if name else "the module", "it has a backward hook; remove it"
            )
    for name, weight in named.items():
        if weight._backward_hooks or weight._post_accumulate_grad_hooks:
            obstacles.add(f"weight {name!r}", "it has a hook on its gradient; remove it")
    spans = sorted((*_span(weight), name) for name, weight in named.items() if weight.numel())
    for (device, _, end, first), (other, start, _, second) in itertools.pairwise(spans):
        if device == other and start < end:
            why = f"it is tied to {first!r}, or lies within its memory; give it a clone()"
            obstacles.add(f"weight {second!r}", why)
    if isinstance(optimizer, _CORRECTS_BY_STEP):
        states = {name: optimizer.state.get(w, {}) for name, w in named.items() if w in trained}
        steps = {name: int(state.get("step", 0)) for name, state in states.items()}
        most = max(steps.values(), default=0)
        for name in (name for name, count in steps.items() if count < most):
            obstacles.add(
                f"weight {name!r}",
                f"it has taken {steps[name]} of {most} steps, as after unfreezing, and dualfit "
                "keeps one count for all; pass a new optimizer",
            )
    obstacles.refuse()


def _span(weight: Tensor) -> tuple[str, int, int]:
    """Return a tensor's device, and the addresses at which its memory starts and ends."""
    last = sum((size - 1) * step for size, step in zip(weight.shape, weight.stride(), strict=True))
    start = weight.data_ptr()
    return str(weight.device), start, start + (last + 1) * weight.element_size()
