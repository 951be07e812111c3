"""What stock torch needs to train as Keras does.

Exported scripts carry the source of whichever of these they use, so each stands alone: it uses
nothing of dualfit's, nor of the others', and keeps to a script's 88 columns.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer


class Standardize(nn.Module):
    """Keras's Normalization. It centres in float64, so large inputs keep digits."""

    mean: Tensor
    divisor: Tensor
    like: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("divisor", torch.ones(shape, dtype=torch.float64))
        self.register_buffer("like", torch.empty(0))  # has the model's dtype

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.divisor).to(self.like.dtype)


class KerasBatchNorm(nn.BatchNorm1d):
    """Tracks the biased variance, takes a batch of one row, and can be frozen."""

    def __init__(self, features: int, frozen: bool = False, **settings: Any) -> None:
        super().__init__(features, **settings)
        self.frozen = frozen

    def forward(self, input: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        assert mean is not None and variance is not None and self.momentum is not None
        if self.training and not self.frozen:
            seen = input.mean(0), input.var(0, correction=0)
            mean.lerp_(seen[0].detach(), self.momentum)
            variance.lerp_(seen[1].detach(), self.momentum)
            mean, variance = seen
        normal = (input - mean) * torch.rsqrt(variance + self.eps)
        return normal * self.weight + self.bias if self.affine else normal


class KerasSELU(nn.SELU):
    """At exactly 0, Keras takes the slope on the right and torch that on the left."""

    def forward(self, input: Tensor) -> Tensor:
        return torch.where(input == 0, 1.0507009873554805 * input, torch.selu(input))


class BoundedReLU(nn.Module):
    """Keras's ReLU layer in full."""

    def __init__(self, ceiling: float | None, slope: float, threshold: float) -> None:
        super().__init__()
        self.ceiling, self.slope, self.threshold = ceiling, slope, threshold

    def forward(self, x: Tensor) -> Tensor:
        above = x if self.ceiling is None else x.clamp_max(self.ceiling)
        below = -self.slope * (self.threshold - x).relu()
        return torch.where(x > self.threshold, above, below)


class OutputSigmoid(nn.Sigmoid):
    """Hands its input on as `.logits`, from which a loss is exact at any size."""

    def forward(self, input: Tensor) -> Tensor:
        output = input.sigmoid()
        output.logits = input  # type: ignore[attr-defined]
        return output


class OutputSoftmax(nn.Softmax):
    """Hands its input on as `.logits`, from which a loss is exact at any size."""

    def forward(self, input: Tensor) -> Tensor:
        output = input.softmax(-1)
        output.logits = input  # type: ignore[attr-defined]
        return output


class KerasLoss:
    """A stock loss that lines targets up with outputs, and adds L1 and L2 penalties."""

    def __init__(
        self,
        base: nn.Module,
        labels: bool = False,
        smoothing: float = 0.0,
        scale: float = 1.0,
        penalties: tuple[tuple[Tensor, float, float], ...] = (),
    ) -> None:
        self.base, self.labels, self.smoothing = base, labels, smoothing
        self.scale, self.penalties = scale, penalties

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        outputs = getattr(outputs, "logits", outputs)
        if self.labels:
            targets = targets.reshape(-1).long()
        else:  # flat targets would broadcast against a column
            targets = targets.reshape(outputs.shape).to(outputs.dtype)
            targets = targets * (1 - self.smoothing) + self.smoothing / 2
        loss: Tensor = self.scale * self.base(outputs, targets)
        for weight, l1, l2 in self.penalties:
            loss = loss + l1 * weight.abs().sum() + l2 * weight.square().sum()
        return loss


def follow_schedule(optimizer: Optimizer, *_: Any, rate: Callable[[int], Any]) -> None:
    """Set the learning rate for this step, and count it."""
    for group in optimizer.param_groups:
        group["lr"] = float(rate(group.get("steps", 0)))
        group["steps"] = group.get("steps", 0) + 1


def drop_noise(*_: Any, biases: tuple[Tensor, ...]) -> None:
    """Zero the gradient of biases that feed batch norm: it is all rounding."""
    for bias in biases:
        bias.grad = torch.zeros_like(bias)


def clip_values(optimizer: Optimizer, *_: Any, limit: float) -> None:
    """Keras's clipvalue."""
    nn.utils.clip_grad_value_(optimizer.param_groups[0]["params"], limit)


def clip_norms(optimizer: Optimizer, *_: Any, limit: float, together: bool) -> None:
    """Keras's clipnorm, or global_clipnorm. torch's own adds 1e-6 to the norm."""
    gradients = [weight.grad for weight in optimizer.param_groups[0]["params"]]
    for group in [gradients] if together else [[each] for each in gradients]:
        norm = torch.stack([gradient.norm() for gradient in group]).norm()
        for gradient in group:
            gradient *= limit / norm.clamp_min(limit)


def shrink_weights(optimizer: Optimizer, *_: Any, decay: float) -> None:
    """Keras's weight decay, which comes off the weights and not the gradient."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            weight.detach().mul_(1 - group["lr"] * decay)


def keras_momentum(optimizer: Optimizer, *_: Any) -> None:
    """Keep past learning rates in the momentum, as Keras does."""
    for group in optimizer.param_groups:
        group["lr"] = max(group["lr"], 1e-20)
        for weight in group["params"]:
            optimizer.state[weight]["momentum_buffer"] *= group["last_lr"] / group["lr"]
        group["last_lr"] = group["lr"]


def keras_adam_epsilon(optimizer: Optimizer, *_: Any, epsilon: float) -> None:
    """Keras adds epsilon before the bias correction, and torch after it."""
    for group in optimizer.param_groups:
        step = float(optimizer.state[group["params"][0]].get("step", 0)) + 1
        group["eps"] = epsilon / (1 - group["betas"][1] ** step) ** 0.5


def keras_rmsprop_epsilon(optimizer: Optimizer, *_: Any, epsilon: float) -> None:
    """Keras adds epsilon under the root, so keep it inside the running mean."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            optimizer.state[weight]["square_avg"] += epsilon * (1 / group["alpha"] - 1)
