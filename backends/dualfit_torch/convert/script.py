"""Writing a model as a torch script that needs no dualfit."""

import io
from pathlib import Path
from typing import Any

import torch

from dualfit.optimizers import schedules
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.code import Function, helpers_in, listing, script, source
from dualfit_torch import standalone
from dualfit_torch.convert.build import build, freeze_calls, module_of, plan_of
from dualfit_torch.convert.objective import loss_statements
from dualfit_torch.convert.optimizers import build_optimizer, optimizer_statements

_DOCSTRING = """A network for PyTorch, with its weights in the file beside this one.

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
    "from torch.nn import functional as F",
    "from torch.optim import Optimizer",
)
_MODEL = '''\
def build_model() -> nn.Module:
    """Return the model, without its weights."""
{model}
    return model


def load() -> nn.Module:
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
    x: {x_type},
    y: {y_type},
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
) -> None:
    """Go on training."""
{loss}
    model.train()
    for _ in range(epochs):
        order = (torch.randperm if shuffle else torch.arange)(len({first}))
        for rows in order.split(batch_size):
            optimizer.zero_grad()
            outputs = model({x})
            loss(outputs, {y}).backward()
            optimizer.step()
    model.eval()
'''
_MAIN = """

if __name__ == "__main__":
    print(load())
"""


def write_script(blueprint: Blueprint, constants: dict[str, Any]) -> str:
    """Return the script. `constants` go at its top, and name the file of weights."""
    plan, docstring = plan_of(blueprint), _DOCSTRING
    module = module_of(blueprint, plan)
    lines = [source(plan.call, 4, "model = ")]
    lines += [source(call, 4) for call in freeze_calls(plan, module)]
    body = _MODEL.format(model="\n".join(lines))
    if plan.definition:
        body = f"{listing([plan.definition])}\n\n\n{body}"
    if _trains(blueprint):
        lines = [listing(optimizer_statements(blueprint, plan, module), 4)]
        loss = listing(defining := loss_statements(blueprint, plan, module), 4)
        loss = f"\n{loss}\n" if isinstance(defining[0], Function) else loss
        body += _TRAINING.format(optimizer="\n".join(lines), loss=loss, **_batching(blueprint))
        docstring += "train(model, load_optimizer(model), x, y, epochs=10)\n"
    helpers = [*helpers_in(standalone), *schedules.FORMULAS]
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


def _batching(blueprint: Blueprint) -> dict[str, str]:
    """Say how `train` takes a batch: several inputs as a list, and targets as the outputs come."""
    parts = {"x_type": "Tensor", "x": "x[rows]", "first": "x", "y_type": "Tensor", "y": "y[rows]"}
    if len(blueprint.inputs.names) > 1:
        parts |= {"x_type": "list[Tensor]", "x": "*(v[rows] for v in x)", "first": "x[0]"}
    if not any(head.loss for head in blueprint.heads):
        parts |= {"y_type": "None = None", "y": "y"}
    elif isinstance(blueprint.outputs.tree, dict):
        parts |= {"y_type": "dict[str, Tensor]", "y": "{k: y[k][rows] for k in y}"}
    elif len(blueprint.outputs.names) > 1:
        parts |= {"y_type": "list[Tensor]", "y": "[v[rows] for v in y]"}
    return parts


def _trains(blueprint: Blueprint) -> bool:
    return bool(blueprint.is_compiled and blueprint.optimizer and blueprint.trained)
