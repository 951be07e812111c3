"""A stock torch training loop: modules, autograd and torch.optim."""

from unittest import mock

import torch

from cases import take
from dualfit.graph.trees import leaves, map_leaves


def tensors(arrays):
    return map_leaves(lambda values: torch.as_tensor(values.copy()), arrays)


def train(module, optimizer, loss, x, y, steps):
    """Take steps of (rows, noises). Return each step's loss."""
    values, noises = [], []

    def dropout(inputs, rate, training=True, inplace=False):
        if not rate:
            return inputs
        factors = torch.as_tensor(noises.pop(0))  # in Keras's layout
        return inputs * (factors if factors.shape == inputs.shape else factors.movedim(-1, 1))

    module.train()
    with (
        mock.patch("torch.nn.functional.dropout", dropout),
        mock.patch("torch.randn_like", lambda _: torch.as_tensor(noises.pop(0))),
    ):
        for rows, own in steps:
            noises[:] = own
            optimizer.zero_grad()
            value = loss(module(*leaves(tensors(take(x, rows)))), tensors(take(y, rows)))
            value.backward()
            optimizer.step()
            values.append(value.item())
    module.eval()
    return values


def predict(module, x):
    with torch.no_grad():
        return map_leaves(torch.Tensor.numpy, module.eval()(*leaves(tensors(x))))
