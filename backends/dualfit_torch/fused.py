"""torch's own kernel for Adam, which does in one call what the formula does in seven."""

import torch
from torch import Tensor

from dualfit.optimizers import Adam
from dualfit_torch.kernels import Replay

# The core corrects Adam's bias, in each step's rates. This late in a run, torch's correction is 1.
_LATE = 2.0**60


def fused_update(optimizer: object, state: Tensor, gradient: Tensor, rates: Tensor) -> list[Replay]:
    """Return the update for each place of `rates`; or none, if the kernel does not cover it."""
    # It takes its rates as Python's numbers, so one set of them, and from the CPU.
    if not isinstance(optimizer, Adam) or not state.is_cpu or len(gradient) > 1:
        return []
    if optimizer.weight_decay is not None or optimizer.clipvalue:
        return []
    weights, momentum, velocity, *highest = state.unbind()
    tensors = (
        [weights],
        [gradient],
        [momentum],
        [velocity],
        highest,
        [torch.tensor(_LATE, device="cpu")],
    )
    beta_1, beta_2, amsgrad = optimizer.beta_1, optimizer.beta_2, optimizer.amsgrad

    def for_place(own: Tensor) -> Replay:
        numbers = own[0].numpy().data

        def update() -> None:
            torch._fused_adam_(
                *tensors,
                lr=numbers[0],
                eps=numbers[1],
                beta1=beta_1,
                beta2=beta_2,
                weight_decay=0.0,
                amsgrad=amsgrad,
                maximize=False,
            )

        return update

    return list(map(for_place, rates))
