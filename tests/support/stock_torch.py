"""A stock torch training loop: modules, autograd and torch.optim."""

import torch
from torch import nn


def train(module, optimizer, loss, x, y, steps):
    """Take steps of (rows, dropout masks). Return each step's loss."""
    x, y, values, masks = torch.as_tensor(x), torch.as_tensor(y), [], []
    hooks = [
        part.register_forward_hook(lambda _, given, __: given[0] * torch.as_tensor(masks.pop(0)))
        for part in module.modules()
        if isinstance(part, nn.Dropout)
    ]
    module.train()
    for rows, own in steps:
        masks[:] = own
        optimizer.zero_grad()
        value = loss(module(x[rows]), y[rows])
        value.backward()
        optimizer.step()
        values.append(value.item())
    for hook in hooks:
        hook.remove()
    module.eval()
    return values


def predict(module, x):
    with torch.no_grad():
        return module.eval()(torch.as_tensor(x)).numpy()
