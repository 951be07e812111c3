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


class SamePadding(nn.Module):
    """Keras's "same" for a convolution with strides, on input of any size."""

    def __init__(self, sizes: tuple[int, ...], strides: tuple[int, ...]) -> None:
        super().__init__()
        self.sizes, self.strides = sizes, strides

    def forward(self, x: Tensor) -> Tensor:
        widths: list[int] = []
        for n, size, step in zip(x.shape[2:], self.sizes, self.strides, strict=True):
            total = max((n - 1) // step * step + size - n, 0)
            widths = [total // 2, total - total // 2, *widths]
        return F.pad(x, widths)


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
    """Tracks the biased variance. It takes any rank, even one row, and can freeze."""

    def __init__(
        self, features: int, frozen: bool = False, unbiased: bool = False, **rest: Any
    ) -> None:
        super().__init__(features, **rest)
        self.frozen, self.unbiased = frozen, unbiased

    def forward(self, input: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        assert mean is not None and variance is not None and self.momentum is not None
        if self.frozen or not self.training:
            affine = (self.weight, self.bias)
            return F.batch_norm(input, mean, variance, *affine, eps=self.eps)
        last = input.movedim(1, -1)
        rows = last.reshape(-1, self.num_features)
        correction = int(self.unbiased and len(rows) > 1)
        seen = torch.var_mean(rows.detach(), 0, correction=correction)
        mean.copy_(mean.lerp(seen[1], self.momentum))
        variance.copy_(variance.lerp(seen[0], self.momentum))
        if len(rows) == 1:  # it is its own mean, but torch would leave a rounding of it
            rows = rows - rows
        settings = (self.weight, self.bias, None, None, True, 0.0, self.eps, False)
        return torch.batch_norm(rows, *settings).reshape(last.shape).movedim(-1, 1)


class KerasRNN(nn.Module):
    """Keras's SimpleRNN, GRU or LSTM, by its number of gates, in Keras's order.

    Unlike torch's own, it takes any activations, a mask, and dropout's factors.
    """

    def __init__(
        self,
        gates: int,
        features: int,
        units: int,
        activation: nn.Module | None = None,
        recurrent_activation: nn.Module | None = None,
        use_bias: bool = True,
        reset_after: bool = False,
        two_biases: bool = False,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        zero_output_for_mask: bool = False,
    ) -> None:
        super().__init__()
        self.gates, self.units, self.reset_after = gates, units, reset_after
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.zero_masked = go_backwards, zero_output_for_mask
        self.is_plain = activation is None and recurrent_activation is None
        self.activation = activation or nn.Tanh()
        self.gate = recurrent_activation or nn.Sigmoid()
        self.weight_ih = nn.Parameter(torch.zeros(gates * units, features))
        self.weight_hh = nn.Parameter(torch.zeros(gates * units, units))
        bias = torch.zeros((2, gates * units) if two_biases else (gates * units,))
        self.bias = nn.Parameter(bias) if use_bias else None

    def forward(
        self,
        x: Tensor,
        initial_state: list[Tensor] | None = None,
        mask: Tensor | None = None,
        input_dropout: Tensor | None = None,
        state_dropout: Tensor | None = None,
    ) -> Any:
        if self.go_backwards:
            x, mask = x.flip(1), None if mask is None else mask.flip(1)
        zeros = x.new_zeros(len(x), self.units)
        states = initial_state or [zeros] * (2 if self.gates == 4 else 1)
        plain = self.is_plain and mask is None and state_dropout is None
        if plain and self.gates == 4 and x.is_cpu and x.dtype == torch.float32:
            output, states = self.fused_lstm(x, states)
        else:
            dropouts = (input_dropout, state_dropout)
            output, states = self.loop(x, states, mask, *dropouts)
        return (output, *states) if self.return_state else output

    def fused_lstm(self, x: Tensor, states: list[Tensor]) -> tuple[Tensor, Any]:
        weights: list[Tensor] = [self.weight_ih, self.weight_hh]
        if self.bias is not None:
            lone = self.bias.ndim == 1
            weights += [self.bias, torch.zeros_like(self.bias)] if lone else self.bias
        start, biased = [state[None] for state in states], self.bias is not None
        settings = (biased, 1, 0.0, torch.is_grad_enabled(), False, True)
        outputs, h, c = torch.lstm(x, start, weights, *settings)
        return outputs if self.return_sequences else h[0], [h[0], c[0]]

    def loop(
        self,
        x: Tensor,
        states: Any,
        mask: Any,
        input_dropout: Any,
        state_dropout: Any,
    ) -> tuple[Tensor, Any]:
        bias: Any = self.bias
        has_two = bias is not None and bias.ndim == 2
        bias, state_bias = bias.unbind() if has_two else (bias, None)
        x = x.transpose(0, 1)
        driven = self.product(x, self.weight_ih, bias, input_dropout)
        output = zeros = torch.zeros_like(states[0])
        outputs = []
        for step, own in enumerate(driven.unbind()):
            new = self.step(own, states, state_bias, state_dropout)
            if mask is None:
                output, states = new[0], new
            else:
                real = mask[:, step, None]
                output = new[0].where(real, zeros if self.zero_masked else output)
                states = [a.where(real, b) for a, b in zip(new, states, strict=True)]
            outputs.append(output)
        return torch.stack(outputs, 1) if self.return_sequences else output, states

    def product(self, x: Tensor, weight: Tensor, bias: Any, masks: Any) -> Tensor:
        if masks is None:
            return F.linear(x, weight, bias)
        by_gate = weight.view(self.gates, self.units, -1)
        found = torch.einsum("...gf,guf->...gu", x[..., None, :] * masks, by_gate)
        return found.flatten(-2) if bias is None else found.flatten(-2) + bias

    def step(self, driven: Tensor, states: Any, bias: Any, masks: Any) -> list[Tensor]:
        h, units = states[0], self.units
        fed_back = self.product(h, self.weight_hh, bias, masks)
        if self.gates == 1:
            return [self.activation(driven + fed_back)]
        if self.gates == 4:
            parts = (driven + fed_back).chunk(4, -1)
            input_gate, forget_gate, candidate, output_gate = parts
            new = self.gate(input_gate) * self.activation(candidate)
            cell = self.gate(forget_gate) * states[1] + new
            return [self.gate(output_gate) * self.activation(cell), cell]
        to_gates, to_new = torch.split(driven, [2 * units, units], -1)
        h_gates, h_new = torch.split(fed_back, [2 * units, units], -1)
        update, reset = self.gate(to_gates + h_gates).chunk(2, -1)
        if self.reset_after:
            h_new = reset * h_new
        else:
            seen = reset * h if masks is None else reset * h * masks[:, 2]
            h_new = F.linear(seen, self.weight_hh[2 * units :])
        return [torch.lerp(self.activation(to_new + h_new), h, update)]


class LegacyHardSigmoid(nn.Module):
    """What Keras 2 meant by hard_sigmoid. torch's own is less steep."""

    def forward(self, x: Tensor) -> Tensor:
        return (x * 0.2 + 0.5).clamp(0, 1)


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


def keras_epsilon(
    optimizer: Optimizer,
    *_: Any,
    slot: str,
    epsilon: float,
    kept: float,
) -> None:
    """Keras adds epsilon to a fading slot, so make up for the part that will fade."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            optimizer.state[weight][slot] += epsilon * (1 / kept - 1)
