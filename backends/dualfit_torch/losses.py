"""Each loss as a value for every row, and as its gradient. Cross-entropies get logits."""

import torch
from torch import Tensor

from dualfit import losses
from dualfit.losses import Loss
from dualfit_torch.tape import Tape


def dense_targets(loss: Loss, y: Tensor, outputs: int) -> Tensor:
    """Return a target for each output: labels made one-hot, and smoothing applied."""
    if isinstance(loss, losses.SparseCategoricalCrossentropy):
        y = (y == torch.arange(outputs, device=y.device)).to(y.dtype)
    if smoothing := getattr(loss, "label_smoothing", 0.0):
        classes = outputs if isinstance(loss, losses.Categorical) else 2
        return y * (1 - smoothing) + smoothing / classes
    return y


def row_losses(loss: Loss, outputs: Tensor, targets: Tensor) -> Tensor:
    """Return each row's loss."""
    match loss:
        case losses.MeanSquaredError():
            values = (outputs - targets).square_()
        case losses.MeanAbsoluteError():
            values = (outputs - targets).abs_()
        case losses.Huber(delta=delta):
            error = (outputs - targets).abs_()
            near = error.clamp_max(delta)
            values = near * (error - near / 2)
        case losses.BinaryCrossentropy():
            values = outputs.clamp_min(0) - outputs * targets + (-outputs.abs()).exp_().log1p_()
        case _:
            return (outputs.log_softmax(-1) * targets).sum(-1).neg_()
    return values.mean(-1) if values.shape[-1] > 1 else values[..., 0]


def record_gradient(tape: Tape, loss: Loss, outputs: Tensor, targets: Tensor, dy: Tensor) -> float:
    """Record the gradient of each row's loss, up to a constant factor, and return that factor."""
    if isinstance(loss, losses.Categorical):
        tape.add(torch.softmax, outputs, -1, out=dy)
        tape.add(Tensor.sub_, dy, targets)
        return 1.0
    if isinstance(loss, losses.BinaryCrossentropy):
        tape.add(torch.sigmoid, outputs, out=dy)
        outputs = dy
    tape.add(torch.sub, outputs, targets, out=dy)
    if isinstance(loss, losses.MeanAbsoluteError):
        tape.add(Tensor.sign_, dy)
    elif isinstance(loss, losses.Huber):
        tape.add(Tensor.clamp_, dy, -loss.delta, loss.delta)
    return (2 if isinstance(loss, losses.MeanSquaredError) else 1) / dy.shape[-1]
