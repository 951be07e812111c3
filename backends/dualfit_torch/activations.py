"""Each activation as a pair of calls: `y = f(x)`, and `dy *= f'(x)`."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from dualfit.layers.base import SELU_ALPHA, SELU_SCALE, Function
from dualfit_torch.standalone import BoundedReLU
from dualfit_torch.tape import Tape

aten = torch.ops.aten

SOFTPLUS_CUT = 40  # torch's own, 20, is off by up to 2e-9


def activate(tape: Tape, f: Function, x: Tensor, y: Tensor) -> Callable[[Tensor], None]:
    """Record an activation. Return a function that records its backward pass, in place."""

    def kernel(backward: Callable[..., Tensor], *args: object) -> Callable[[Tensor], None]:
        return lambda dy: tape.add(backward, dy, *args, grad_input=dy)

    match f.name:
        case "relu":
            tape.add(torch.clamp_min, x, 0, out=y)
            return kernel(aten.threshold_backward.grad_input, x, 0)
        case "tanh":
            tape.add(torch.tanh, x, out=y)
            return kernel(aten.tanh_backward.grad_input, y)
        case "sigmoid":
            tape.add(torch.sigmoid, x, out=y)
            return kernel(aten.sigmoid_backward.grad_input, y)
        case "gelu":
            # gelu's own out= form writes float32 as if y were contiguous, which it may not be.
            tape.add(lambda x, y: y.copy_(functional.gelu(x)), x, y)
            return kernel(aten.gelu_backward.grad_input, x)
        case "silu":
            tape.add(aten.silu.out, x, out=y)
            return kernel(aten.silu_backward.grad_input, x)
        case "elu":
            tape.add(aten.elu.out, x, f.slope, out=y)
            return kernel(aten.elu_backward.grad_input, f.slope, 1, 1, False, x)
        case "leaky_relu":
            tape.add(aten.leaky_relu.out, x, f.slope, out=y)
            return kernel(aten.leaky_relu_backward.grad_input, x, f.slope, False)
        case "softplus":
            tape.add(aten.softplus.out, x, 1, SOFTPLUS_CUT, out=y)
            return kernel(aten.softplus_backward.grad_input, x, 1, SOFTPLUS_CUT)
        case "selu":
            tape.add(aten.elu.out, x, SELU_ALPHA, SELU_SCALE, out=y)
            return lambda dy: tape.add(_selu_backward, dy, y)
        case "softmax":
            tape.add(lambda x, y: y.copy_(x.softmax(-1)), x, y)
            return lambda dy: tape.add(_softmax_backward, dy, y)
        case "log_softmax":
            tape.add(lambda x, y: y.copy_(x.log_softmax(-1)), x, y)
            return lambda dy: tape.add(lambda dy, y: dy.sub_(y.exp() * dy.sum(-1, True)), dy, y)
        case "bounded_relu":
            rectifier = BoundedReLU(f.ceiling, f.slope, f.threshold).forward
            tape.add(lambda x, y: y.copy_(rectifier(x)), x, y)
            return lambda dy: tape.add(_bounded_relu_backward, dy, x, f)
    raise NotImplementedError(f.name)


def _bounded_relu_backward(dy: Tensor, x: Tensor, f: Function) -> None:
    passes = x > f.threshold if f.ceiling is None else (x > f.threshold) & (x <= f.ceiling)
    dy.copy_(torch.where(x < f.threshold, f.slope * dy, dy * passes))


def _selu_backward(dy: Tensor, y: Tensor) -> None:
    # At exactly 0 Keras takes the slope on the right, and torch's kernel that on the left.
    dy.mul_(torch.where(y < 0, y + SELU_SCALE * SELU_ALPHA, SELU_SCALE))


def _softmax_backward(dy: Tensor, y: Tensor) -> None:
    dy.sub_((dy * y).sum(-1, keepdim=True)).mul_(y)
