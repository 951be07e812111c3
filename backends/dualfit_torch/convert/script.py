"""Writing a model as a torch script that needs no dualfit."""

import io
from pathlib import Path
from typing import Any

import torch

from dualfit.graph.blueprint import Blueprint
from dualfit.graph.code import Call, script, source
from dualfit.optimizers import schedules
from dualfit_torch import standalone
from dualfit_torch.convert.build import build, freeze_calls, model_call
from dualfit_torch.convert.losses import loss_call
from dualfit_torch.convert.optimizers import build_optimizer, optimizer_calls

_DOCSTRING = """A dense network for PyTorch, with its weights in the file beside this one.

model = load()
model(x)
"""
_IMPORTS = (
    "from collections.abc import Callable",
    "from functools import partial",
    "from pathlib import Path",
    "from typing import Any",
    "",
    "import numpy as np",
    "import torch",
    "from torch import Tensor, nn",
    "from torch.optim import Optimizer",
)
_MODEL = '''\
def build_model() -> nn.Sequential:
    """Return the model, untrained."""
{model}
    return model


def load() -> nn.Sequential:
    """Return the model as it was saved, ready to predict."""
    saved = torch.load(Path(__file__).with_name(WEIGHTS), weights_only=True)
    model = build_model()
    model.load_state_dict(saved["model"], assign=True)
    return model.eval()
'''
_TRAINING = '''

def load_optimizer(model: nn.Module) -> Optimizer:
    """Return the optimizer as it was saved."""
    saved = torch.load(Path(__file__).with_name(WEIGHTS), weights_only=True)
{optimizer}
    optimizer.load_state_dict(saved["optimizer"])
    return optimizer


def train(
    model: nn.Module,
    optimizer: Optimizer,
    x: Tensor,
    y: Tensor,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
) -> None:
    """Go on training."""
{loss}
    model.train()
    for _ in range(epochs):
        order = torch.randperm(len(x)) if shuffle else torch.arange(len(x))
        for rows in order.split(batch_size):
            optimizer.zero_grad()
            loss(model(x[rows]), y[rows]).backward()
            optimizer.step()
    model.eval()
'''
_MAIN = """

if __name__ == "__main__":
    print(load())
"""


def write_script(blueprint: Blueprint, constants: dict[str, Any]) -> str:
    """Return the script. `constants` go at its top, and name the file of weights."""
    module, docstring = build(blueprint), _DOCSTRING
    lines = [source(model_call(blueprint), 4, "model = ")]
    lines += [source(call, 4) for call in freeze_calls(blueprint, module)]
    body = _MODEL.format(model="\n".join(lines))
    if _trains(blueprint):
        creation, hooks = optimizer_calls(blueprint, module)
        lines = [source(creation, 4, "optimizer = ")]
        lines += [source(Call("optimizer.register_step_pre_hook", hook), 4) for hook in hooks]
        loss = source(loss_call(blueprint, module), 4, "loss = ")
        body += _TRAINING.format(optimizer="\n".join(lines), loss=loss)
        docstring += "train(model, load_optimizer(model), x, y, epochs=10)\n"
    own = [
        v for v in vars(standalone).values() if getattr(v, "__module__", "") == standalone.__name__
    ]
    helpers = [*own, schedules.exponential_decay, schedules.cosine_decay]
    return script(docstring, _IMPORTS, helpers, constants, body + _MAIN)


def write_weights(blueprint: Blueprint, path: Path) -> None:
    """Write the weights and the optimizer's state."""
    module = build(blueprint)
    saved = {"model": module.state_dict()}
    if _trains(blueprint):
        saved["optimizer"] = build_optimizer(blueprint, module).state_dict()
    content = io.BytesIO()  # writing to a path, torch would hide why a write failed
    torch.save(saved, content)
    path.write_bytes(content.getbuffer())


def _trains(blueprint: Blueprint) -> bool:
    trainable = any(parameter.trainable for parameter in blueprint.network.parameters)
    return bool(blueprint.loss and blueprint.optimizer and trainable)
