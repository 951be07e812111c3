"""Each backend against torch's modules, autograd and torch.optim."""

import numpy as np
import pytest
import torch
from torch import nn

import dualfit
import stock_torch
from cases import CASES, steps_of
from dualfit import SGD, Adam, AdamW, Dense, Input, RMSprop, Sequential
from helpers import gap, regression


def row_weights(case, y):
    if "class_weight" in case.fit:
        return np.array([case.fit["class_weight"].get(label, 1.0) for label in y])
    return case.fit.get("sample_weight")


@pytest.mark.parametrize("name", CASES)
def test_every_feature_matches_a_stock_loop(name, on):
    case = CASES[name]
    model, (x, y) = case.model(**on), case.data()
    steps = list(steps_of(model, x, y, **case.arguments))
    module = model.to_torch()
    optimizer, loss = model.to_torch_optimizer(module), model.to_torch_loss(module)
    if (weights := row_weights(case, y)) is not None:
        each, batches = loss, (torch.tensor(weights[rows]) for rows, _ in steps)

        def loss(outputs, targets):
            own = next(batches)
            rows = torch.stack(
                [each(o[None], t[None]) for o, t in zip(outputs, targets, strict=True)]
            )
            return (rows * own).sum() / (own.sum() if name == "weighted_mean" else len(own))

    losses = stock_torch.train(module, optimizer, loss, x, y, steps)
    history = model.fit(x, y, **case.arguments).history["loss"]

    sizes = np.reshape([len(rows) for rows, _ in steps], (len(history), -1))
    assert gap([history], [np.average(np.reshape(losses, sizes.shape), 1, sizes)]) < 1e-10
    assert gap([model.predict(x)], [stock_torch.predict(module, x)]) < 1e-10
    ours = model.to_torch().state_dict()
    assert (
        gap([v.numpy() for v in ours.values()], [v.numpy() for v in module.state_dict().values()])
        < 1e-10
    )


OPTIMIZERS = {
    "sgd": (SGD, {}),
    "momentum": (SGD, {"momentum": 0.9, "weight_decay": 0.1}),
    "nesterov": (SGD, {"momentum": 0.9, "nesterov": True}),
    "adam": (Adam, {}),
    "coupled": (Adam, {"weight_decay": 0.1, "amsgrad": True}),
    "adamw": (AdamW, {}),
    "rmsprop": (RMSprop, {}),
    "centered": (RMSprop, {"centered": True, "momentum": 0.5, "weight_decay": 0.1}),
}


def by_hand(model):
    module = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)).double()
    for weight, value in zip(module.parameters(), model.get_weights(), strict=True):
        weight.data = torch.tensor(value.T)
    return module


@pytest.mark.parametrize("scheduled", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_torch_convention_is_torch_optim_with_its_own_defaults(name, scheduled, on):
    kind, settings = OPTIMIZERS[name]
    x, y = regression(40)
    model = Sequential([Input((3,)), Dense(8, "tanh"), Dense(1)], **on)
    module = by_hand(model)
    optimizer = getattr(torch.optim, kind.__name__)(module.parameters(), **settings)
    rate = None
    if scheduled:
        rate = dualfit.optimizers.schedules.ExponentialDecay(optimizer.defaults["lr"], 1, 0.95)
        optimizer.register_step_post_hook(
            lambda o, *_: o.param_groups[0].update(lr=o.param_groups[0]["lr"] * 0.95)
        )
    model.compile(kind(rate, **settings, convention="torch"), "mse")
    steps = list(steps_of(model, x, y, epochs=10, batch_size=16))
    stock_torch.train(module, optimizer, nn.MSELoss(), x, y[:, None], steps)
    model.fit(x, y, epochs=10, batch_size=16)
    assert gap(model, [weight.detach().numpy().T for weight in module.parameters()]) < 1e-10


def test_keras_adam_is_torch_adam_with_a_moving_epsilon(on):
    x, y = regression(40)
    model = Sequential([Input((3,)), Dense(8, "tanh"), Dense(1)], **on)
    model.compile(Adam(0.01), "mse")
    module = by_hand(model)
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for number, step in enumerate(steps_of(model, x, y, epochs=50, batch_size=16), 1):
        optimizer.param_groups[0]["eps"] = 1e-7 / (1 - 0.999**number) ** 0.5
        stock_torch.train(module, optimizer, nn.MSELoss(), x, y[:, None], [step])
    model.fit(x, y, epochs=50, batch_size=16)
    assert gap(model, [weight.detach().numpy().T for weight in module.parameters()]) < 1e-10
