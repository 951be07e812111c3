"""Each layer as a forward and a backward pass, recorded on a tape.

A piece records `y = layer(x)` and returns its backward function. That takes `dy`, records the
gradients of the layer's weights and, if asked, returns `dx`; it may reuse `dy` for it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from dualfit.graph.network import Stage
from dualfit.layers.base import BatchNormalization, Dense, Dropout, LayerNormalization
from dualfit.layers.normalization import Normalization
from dualfit_torch.activations import activate
from dualfit_torch.tape import Tape

Backward = Callable[[Tensor, bool], Tensor]


@dataclass
class Pass:
    """One pass through a network. Weights and gradients are flat: (members, 1, size)."""

    tape: Tape
    weights: Tensor
    gradient: Tensor | None = None  # None when predicting
    # Staged inputs that pieces ask for, and whoever runs the tape fills in.
    masks: list[tuple[float, Tensor]] = field(default_factory=list)  # dropout's, with its rate
    evenly: Tensor | None = None  # 1 / (real rows) for each real row, and 0 for padding

    def record(self, stages: list[Stage], inputs: int) -> tuple[Tensor, Tensor, list[Backward]]:
        """Record the forward pass. Return its staged input and output, and the backward pieces."""
        # The input of a Dense gets a last column of ones. As the bias follows the kernel in the
        # flat weights, one product then applies both, and one gives both gradients.
        extra = [isinstance(s.layer, Dense) and s.layer.use_bias for s in stages] + [False]
        x = self.tape.staged(inputs + extra[0])
        first = y = x[..., :inputs]
        backwards = []
        for number, stage in enumerate(stages, 1):
            allocate = self.tape.buffer if number < len(stages) else self.tape.staged
            wide = allocate(stage.outputs + extra[number])
            y = wide[..., : stage.outputs]
            piece = _activation if stage.function else _PIECES[type(stage.layer)]
            backwards.append(piece(self, stage, stage.layer, x, y))
            x = wide
        return first, y, backwards

    def weight(self, stage: Stage, name: str, default: float = 0.0) -> Tensor:
        """Return a flat view of one of a stage's weights, or a constant if it has none."""
        if name not in stage.parameters:
            return self.weights.new_full((1, 1, 1), default)
        return self.weights[..., stage.parameters[name].span]

    def slope(self, stage: Stage, name: str) -> Tensor | None:
        """Return where the gradient of a weight goes, if it has one."""
        found = stage.parameters.get(name)
        if self.gradient is None or found is None or found.inert or not found.trainable:
            return None
        return self.gradient[..., found.span]


def _dense(p: Pass, stage: Stage, layer: Dense, x: Tensor, y: Tensor) -> Backward:
    start = stage.parameters["kernel"].span.start

    def matrix(flat: Tensor, height: int) -> Tensor:
        return flat[:, 0, start : start + height * layer.units].view(-1, height, layer.units)

    p.tape.product(x, matrix(p.weights, x.shape[-1]), y)

    def backward(dy: Tensor, needs_dx: bool) -> Tensor:
        if stage.trainable and p.gradient is not None:
            height = stage.inputs + (p.slope(stage, "bias") is not None)
            p.tape.product(x[..., :height].mT, dy, matrix(p.gradient, height))
        if not needs_dx:
            return dy
        dx = p.tape.buffer(stage.inputs)
        p.tape.product(dy, matrix(p.weights, stage.inputs).mT, dx)
        return dx

    return backward


def _activation(p: Pass, stage: Stage, layer: Any, x: Tensor, y: Tensor) -> Backward:
    assert stage.function
    return _in_place(activate(p.tape, stage.function, x, y))


def _dropout(p: Pass, stage: Stage, layer: Dropout, x: Tensor, y: Tensor) -> Backward:
    if p.gradient is None:
        p.tape.add(Tensor.copy_, y, x)
        return lambda dy, needs_dx: dy
    mask = p.tape.staged(stage.inputs)
    p.masks.append((layer.rate, mask))
    p.tape.add(torch.mul, x, mask, out=y)
    return _in_place(lambda dy: p.tape.add(Tensor.mul_, dy, mask))


def _normalization(p: Pass, stage: Stage, layer: Any, x: Tensor, y: Tensor) -> Backward:
    assert stage.moments
    mean, divisor = (p.weights.new_tensor(values) for values in stage.moments)
    p.tape.add(torch.sub, x, mean, out=y)
    p.tape.add(Tensor.div_, y, divisor)
    return _in_place(lambda dy: p.tape.add(Tensor.div_, dy, divisor))


def _batch_norm(p: Pass, stage: Stage, layer: BatchNormalization, x: Tensor, y: Tensor) -> Backward:
    moving_mean, moving_variance = (p.weight(stage, f"moving_{s}") for s in ("mean", "variance"))
    if p.gradient is None or not stage.trainable:
        return _standardize(p, stage, layer.epsilon, x, y, moving_mean, moving_variance)
    if p.evenly is None:
        p.evenly = p.tape.staged(1)
    mean, variance = p.tape.buffer(stage.inputs, 1), p.tape.buffer(stage.inputs, 1)
    backward = _standardize(p, stage, layer.epsilon, x, y, mean, variance, (-2, p.evenly))

    def track(evenly: Tensor) -> None:
        seen = variance
        if layer.convention == "torch":  # times n / (n - 1); a lone row has no spread to scale
            seen = variance / (1 - evenly[:, :1]).clamp_min(0.5)
        moving_mean.lerp_(mean, 1 - layer.momentum)
        moving_variance.lerp_(seen, 1 - layer.momentum)

    p.tape.add(track, p.evenly)
    return backward


def _layer_norm(p: Pass, stage: Stage, layer: LayerNormalization, x: Tensor, y: Tensor) -> Backward:
    evenly = p.weights.new_full((1, 1, 1), 1 / stage.inputs)
    mean, variance = p.tape.buffer(1), p.tape.buffer(1)
    return _standardize(p, stage, layer.epsilon, x, y, mean, variance, (-1, evenly))


def _standardize(
    p: Pass,
    stage: Stage,
    epsilon: float,
    x: Tensor,
    y: Tensor,
    mean: Tensor,
    variance: Tensor,
    measure: tuple[int, Tensor] | None = None,
) -> Backward:
    """Record `gamma * (x - mean) / sqrt(variance + epsilon) + beta`.

    With `measure`, an axis and each value's share of it, the mean and variance are first taken
    from x, and the gradient flows through them.
    """
    add = p.tape.add
    gamma, beta = p.weight(stage, "gamma", 1.0), p.weight(stage, "beta")
    normal, scratch = p.tape.buffer(stage.inputs), p.tape.buffer(stage.inputs)
    inverse = torch.ones_like(variance)

    def total(left: Tensor, right: Tensor, axis: int, out: Tensor) -> None:
        add(torch.mul, left, right, out=scratch)
        add(torch.sum, scratch, axis, True, out=out)

    if measure:
        axis, evenly = measure
        total(x, evenly, axis, mean)
    add(torch.sub, x, mean, out=normal)
    if measure:
        add(torch.mul, normal, evenly, out=scratch)
        total(scratch, normal, axis, variance)
    add(torch.add, variance, variance.new_tensor(epsilon), out=inverse)
    add(Tensor.rsqrt_, inverse)
    add(Tensor.mul_, normal, inverse)
    add(torch.addcmul, beta, normal, gamma, out=y)

    def backward(dy: Tensor, needs_dx: bool) -> Tensor:
        if (dbeta := p.slope(stage, "beta")) is not None:
            add(torch.sum, dy, -2, True, out=dbeta)
        if (dgamma := p.slope(stage, "gamma")) is not None:
            total(dy, normal, -2, dgamma)
        if not needs_dx:
            return dy
        add(Tensor.mul_, dy, gamma)
        if measure:  # take away the parts of dy that would move the mean and the variance
            level, tilt = torch.ones_like(mean), torch.ones_like(mean)
            add(torch.sum, dy, axis, True, out=level)
            total(dy, normal, axis, tilt)
            add(torch.addcmul, level, normal, tilt, out=scratch)
            add(Tensor.addcmul_, dy, scratch, evenly, value=-1)
        add(Tensor.mul_, dy, inverse)
        return dy

    return backward


def _in_place(record: Callable[[Tensor], None]) -> Backward:
    def backward(dy: Tensor, needs_dx: bool) -> Tensor:
        record(dy)
        return dy

    return backward


_PIECES: dict[type, Callable[[Pass, Stage, Any, Tensor, Tensor], Backward]] = {
    Dense: _dense,
    Dropout: _dropout,
    Normalization: _normalization,
    BatchNormalization: _batch_norm,
    LayerNormalization: _layer_norm,
}
