"""From gradient to new weights, on the flat buffers: penalties, clipping, decay and the update.

Weights that do not train keep a gradient and slots of zero, so no update moves them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dualfit.graph.network import Network
from dualfit.optimizers.base import SGD, Adam, AdamW, Optimizer, RMSprop
from dualfit_torch.tape import Tape


class Update:
    """Records the end of a step. All tensors are (members, 1, size), or broadcast to it."""

    def __init__(
        self, tape: Tape, network: Network, optimizer: Optimizer, state: Tensor, gradient: Tensor
    ) -> None:
        self.tape, self.network, self.add = tape, network, tape.add
        self.w, *slots = state.unsqueeze(2)
        self.slots: dict[str, Tensor] = dict(zip(optimizer.slots, slots, strict=True))
        self.g, self.scratch = gradient, torch.zeros_like(gradient)
        self.rates = tape.staged(3, 1)
        self.rate, self.epsilon, self.decay = self.rates.split(1, -1)  # type: ignore[no-untyped-call]
        self.penalties = [
            self._penalize(kind)
            for kind in ("l1", "l2")
            if any(getattr(parameter, kind) for parameter in network.parameters)
        ]
        self._clip(optimizer)
        if optimizer.weight_decay is not None:
            self._decay(optimizer)
        _RULES[type(optimizer)](self, optimizer)

    def _penalize(self, kind: str) -> Tensor:
        """Add a penalty's gradient, and return the staged tensor that gets its value."""
        factors, value = self.w.new_tensor(self.network.spread(kind)), self.tape.staged(1, 1)
        if kind == "l1":
            self.add(torch.sign, self.w, out=self.scratch)
        self.add(torch.mul, self.scratch if kind == "l1" else self.w, factors, out=self.scratch)
        self.add(Tensor.add_, self.g, self.scratch, alpha=1 if kind == "l1" else 2)
        self.add(Tensor.mul_, self.scratch, self.w)
        self.add(torch.sum, self.scratch, -1, True, out=value)
        return value

    def _clip(self, optimizer: Optimizer) -> None:
        if optimizer.clipvalue:
            self.add(Tensor.clamp_, self.g, -optimizer.clipvalue, optimizer.clipvalue)
        elif limit := optimizer.clipnorm or optimizer.global_clipnorm:
            apart = [self.g[..., p.span] for p in self.network.parameters if p.trainable]
            norm, top = self.tape.buffer(1, 1), self.w.new_tensor(limit)
            for part in apart if optimizer.clipnorm else [self.g]:
                self.add(torch.linalg.vector_norm, part, 2, -1, True, out=norm)
                self.add(torch.maximum, norm, top, out=norm)
                self.add(torch.div, top, norm, out=norm)
                self.add(Tensor.mul_, part, norm)

    def _decay(self, optimizer: Optimizer) -> None:
        decaying = self.w
        if not all(parameter.trainable for parameter in self.network.parameters):
            decaying, trainable = self.scratch, self.w.new_tensor(self.network.spread("trainable"))
            self.add(torch.mul, self.w, trainable, out=decaying)
        if optimizer.coupled:
            self.add(Tensor.addcmul_, self.g, decaying, self.decay)
        else:
            self.add(Tensor.addcmul_, self.w, decaying, self.decay, value=-1)

    def average(self, slot: str, values: Tensor, keep: float) -> Tensor:
        """Record a running mean in a slot, and return the slot."""
        self.add(Tensor.lerp_, self.slots[slot], values, 1 - keep)
        return self.slots[slot]

    def average_square(self, keep: float) -> Tensor:
        """Record the running mean of the squared gradient."""
        self.add(torch.mul, self.g, self.g, out=self.scratch)
        return self.average("velocity", self.scratch, keep)

    def descend(self, direction: Tensor) -> None:
        """Record `w -= rate * direction`."""
        self.add(Tensor.addcmul_, self.w, direction, self.rate, value=-1)

    def coast(self, direction: Tensor, optimizer: SGD | RMSprop, sign: int) -> None:
        """Record a descent with momentum.

        Keras's slot holds whole moves, times `sign`; torch's holds directions, without the rate.
        """
        if not optimizer.momentum:
            self.descend(direction)
            return
        m, nesterov = self.slots["momentum"], getattr(optimizer, "nesterov", False)
        self.add(Tensor.mul_, m, m.new_tensor(optimizer.momentum))
        if optimizer.convention == "torch":
            self.add(Tensor.add_, m, direction)
            if nesterov:
                self.add(torch.add, direction, m, alpha=optimizer.momentum, out=self.scratch)
            self.descend(self.scratch if nesterov else m)
            return
        self.add(Tensor.addcmul_, m, direction, self.rate, value=sign)
        self.add(Tensor.add_, self.w, m, alpha=-sign * (optimizer.momentum if nesterov else 1))
        if nesterov:
            self.descend(direction)


def _sgd(u: Update, optimizer: SGD) -> None:
    u.coast(u.g, optimizer, -1)


def _adam(u: Update, optimizer: Adam) -> None:
    m = u.average("momentum", u.g, optimizer.beta_1)
    v = u.average_square(optimizer.beta_2)
    if optimizer.amsgrad:
        u.add(torch.maximum, v, u.slots["velocity_hat"], out=u.slots["velocity_hat"])
        v = u.slots["velocity_hat"]
    u.add(torch.sqrt, v, out=u.scratch)
    u.add(Tensor.add_, u.scratch, u.epsilon)
    u.add(torch.div, m, u.scratch, out=u.scratch)
    u.descend(u.scratch)


def _rmsprop(u: Update, optimizer: RMSprop) -> None:
    assert optimizer.rho is not None
    v = u.average_square(optimizer.rho)
    if optimizer.centered:
        mean = u.average("average_gradient", u.g, optimizer.rho)
        u.add(torch.addcmul, v, mean, mean, value=-1, out=u.scratch)
        v = u.scratch
    if optimizer.convention == "torch":
        u.add(torch.sqrt, v, out=u.scratch)
        u.add(Tensor.add_, u.scratch, u.epsilon)
    else:
        u.add(torch.add, v, u.epsilon, out=u.scratch)
        u.add(Tensor.sqrt_, u.scratch)
    u.add(torch.div, u.g, u.scratch, out=u.scratch)
    u.coast(u.scratch, optimizer, 1)


_RULES: dict[type, Callable[[Update, Any], None]] = {
    SGD: _sgd,
    Adam: _adam,
    AdamW: _adam,
    RMSprop: _rmsprop,
}
