"""What stock torch needs to train as Keras does.

Exported scripts carry the source of whichever of these they use, so each stands alone: it uses
nothing of dualfit's, nor of the others', and keeps to a script's 88 columns.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer


class ChannelsLast(nn.Sequential):
    """Applies modules that take channels first to input that has them last.

    `before` and `after` are widths for F.pad, where the two ends of an axis differ.
    With `same`, a strided convolution is padded as Keras does it for the input's size.
    """

    def __init__(
        self,
        *modules: nn.Module,
        before: tuple[int, ...] = (),
        after: tuple[int, ...] = (),
        fill: float = 0.0,
        same: bool = False,
    ) -> None:
        super().__init__(*modules)
        self.before, self.after, self.fill, self.same = before, after, fill, same

    def forward(self, input: Tensor) -> Tensor:
        x = input.movedim(-1, 1)
        before = self.same_padding(x) if self.same else self.before
        x = F.pad(x, before, value=self.fill) if any(before) else x
        for module in self:
            x = module(x)
        return (F.pad(x, self.after) if self.after else x).movedim(1, -1)

    def same_padding(self, x: Tensor) -> tuple[int, ...]:
        conv: Any = self[0]
        widths: tuple[int, ...] = ()
        axes = zip(x.shape[2:], conv.kernel_size, conv.stride, strict=True)
        for n, size, step in axes:
            total = max((n - 1) // step * step + size - n, 0)
            widths = (total // 2, total - total // 2, *widths)
        return widths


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
    """Has features last and a biased variance. It takes one row, and can be frozen."""

    def __init__(
        self, features: int, frozen: bool = False, unbiased: bool = False, **rest: Any
    ) -> None:
        super().__init__(features, **rest)
        self.frozen, self.unbiased = frozen, unbiased

    def forward(self, input: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        assert mean is not None and variance is not None and self.momentum is not None
        if self.frozen or not self.training:
            normal = (input - mean) * torch.rsqrt(variance + self.eps)
            return normal * self.weight + self.bias if self.affine else normal
        rows = input.reshape(-1, self.num_features)
        correction = int(self.unbiased and len(rows) > 1)
        seen = torch.var_mean(rows.detach(), 0, correction=correction)
        mean.copy_(mean.lerp(seen[1], self.momentum))
        variance.copy_(variance.lerp(seen[0], self.momentum))
        settings = (self.weight, self.bias, None, None, True, 0.0, self.eps, False)
        return torch.batch_norm(rows, *settings).reshape(input.shape)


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
        output = input.contiguous().sigmoid()
        output.logits = input.contiguous()  # type: ignore[attr-defined]
        return output


class OutputSoftmax(nn.Softmax):
    """Hands its input on as `.logits`, from which a loss is exact at any size."""

    def forward(self, input: Tensor) -> Tensor:
        output = input.softmax(-1)
        output.logits = input.contiguous()  # type: ignore[attr-defined]
        return output


def logits_of(outputs: Tensor, squash: str) -> Tensor:
    """Return the logits behind a sigmoid's or a softmax's outputs, or a view of them.

    From any other tensor they are worked back, which is right until it saturates.
    """
    whole = outputs if outputs._base is None else outputs._base
    logits: Tensor | None = getattr(whole, "logits", None)
    if logits is not None and not whole.is_inference() and whole._version == 0:
        start = logits.storage_offset() + outputs.storage_offset()
        return logits.as_strided(outputs.shape, outputs.stride(), start)
    limits = torch.finfo(outputs.dtype)
    kept = outputs.clamp(limits.tiny, 1 - limits.eps / 2)
    return kept.log() if squash == "softmax" else kept.log() - (-kept).log1p()


def maximum(a: Tensor, b: Tensor) -> Tensor:
    """At a tie, Keras gives the first all the gradient, and torch each a half."""
    return torch.where((a >= b) | a.isnan(), a, b)


def minimum(a: Tensor, b: Tensor) -> Tensor:
    """At a tie, Keras gives the first all the gradient, and torch each a half."""
    return torch.where((a <= b) | a.isnan(), a, b)


def squared_difference(a: Tensor, b: Tensor) -> Tensor:
    """The square of a - b, whose gradient is one kernel."""
    return F.mse_loss(*torch.broadcast_tensors(a, b), reduction="none")  # type: ignore


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's take, in which an index below 0 counts from the end."""
    found = x.index_select(axis, indices.reshape(-1) % x.shape[axis])
    return found.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's take_along_axis, in which an index below 0 counts from the end."""
    return torch.take_along_dim(x, indices.long() % x.shape[axis], axis)


def binary_from_logits(logits: Tensor, targets: Tensor) -> Tensor:
    """Binary cross-entropy, for each value."""
    logits, targets = torch.broadcast_tensors(logits, targets)  # type: ignore
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def sparse_from_logits(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy along the last axis, for each label."""
    return -logits.log_softmax(-1).gather(-1, labels.long()[..., None]).squeeze(-1)


class KerasLoss:
    """A stock loss that lines targets up with outputs, and adds L1 and L2 penalties."""

    def __init__(
        self,
        base: nn.Module,
        logits: Callable[[Tensor], Tensor] | None = None,
        labels: bool = False,
        smoothing: float = 0.0,
        scale: float = 1.0,
        penalties: tuple[tuple[Tensor, float, float], ...] = (),
    ) -> None:
        self.base, self.labels, self.smoothing = base, labels, smoothing
        self.logits, self.scale, self.penalties = logits, scale, penalties

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        outputs = self.logits(outputs) if self.logits else outputs
        if self.labels:
            targets = targets.reshape(outputs.shape[:-1]).long()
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
