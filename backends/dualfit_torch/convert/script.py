"""Writing a model as a torch script that needs no dualfit."""

import runpy
import textwrap
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from dualfit.errors import SettingError
from dualfit.graph.checks import Array
from dualfit.graph.shapes import OpenShape
from dualfit.graph.trees import leaves
from dualfit.optimizers import schedules
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.code import Assign, Call, Class, Function, Method, Statement, listing
from dualfit.porting.scripts import MARK, Options, helpers_in, script, side_files
from dualfit_torch import standalone
from dualfit_torch.convert.build import Plan, Style, frozen_parameters, module_of, plan_of
from dualfit_torch.convert.initializers import start_statements
from dualfit_torch.convert.objective import loss_statements
from dualfit_torch.convert.optimizers import build_optimizer, optimizer_statements
from dualfit_torch.convert.twins import Twin
from dualfit_torch.network import attribute

_IMPORTS = (
    "from collections.abc import Callable",
    "from functools import partial",
    "from pathlib import Path",
    "from typing import Any",
    "",
    "import numpy as np",
    "import torch",
    "from safetensors.torch import load_file",
    "from torch import Tensor, nn",
    "from torch.nn import functional as F",
    "from torch.optim import Optimizer",
)
_LOAD = """

def load() -> Net:
    model = Net(){dtype}
    model.load_state_dict(load_file(Path(__file__).with_suffix(".safetensors")))
    return model.eval()
"""
_TRAINING = '''

def load_optimizer(model: Net) -> Optimizer:
    """Return the optimizer as it was saved."""
{optimizer}
    saved = load_file(Path(__file__).with_suffix(".optimizer.safetensors"))
    for key, values in saved.items():
        path, slot = key.split(":")
        weight = model.get_parameter(path)
        optimizer.state[weight][slot] = values if slot == "step" else values.to(weight)
    return optimizer


def train(
    model: Net,
    optimizer: Optimizer,
    x: {x_type},
    y: {y_type},
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
) -> None:
    """Go on training: `train(model, load_optimizer(model), x, y, epochs=10)`."""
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


def write_script(blueprint: Blueprint, path: Path, options: Options) -> None:
    """Write a script, and beside it the files that it loads."""
    if options.training and not (blueprint.is_compiled and blueprint.optimizer):
        raise SettingError(
            "To export its training, compile the model with an optimizer and a loss."
        )
    plan = plan_of(blueprint, Style(options.channels_first, True, options.training))
    module, files = module_of(blueprint, plan), side_files(path, "torch", options)
    _save(module.state_dict(), files[0])
    body = listing([_class(blueprint, plan, module)]) + "\n"
    body += _LOAD.format(dtype=".double()" if blueprint.dtype == "float64" else "")
    if options.training:
        body += _training(blueprint, Twin(module, plan, plan.members.places), files[1])
    helpers = [*helpers_in(standalone), *schedules.FORMULAS]
    text = script(_docstring(blueprint, plan), _IMPORTS, helpers, options.constants, body)
    path.write_text(text, "utf-8")


def run_script(
    blueprint: Blueprint, path: Path, options: Options, inputs: list[Array]
) -> list[Array]:
    """Return what a script's model predicts. Both ends are in Keras's layout."""
    plan = plan_of(blueprint, Style(True)) if options.channels_first else None
    moved_inputs, moved_outputs = plan.moved if plan else ((), ())
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.inference_mode(False):
        tensors = [torch.tensor(x) for x in inputs]
        given = [x.movedim(-1, 1) if n in moved_inputs else x for n, x in enumerate(tensors)]
        outputs = leaves(runpy.run_path(str(path))["load"]()(*given))
    found = (y.movedim(1, -1) if n in moved_outputs else y for n, y in enumerate(outputs))
    return [y.numpy(force=True) for y in found]


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    packed = {name: tensor.contiguous() for name, tensor in tensors.items()}
    path.write_bytes(safetensors.torch.save(packed, MARK))


def _docstring(blueprint: Blueprint, plan: Plan) -> str:
    def written(shape: OpenShape, is_moved: bool) -> str:
        lengths = (shape[-1], *shape[:-1]) if is_moved else shape
        return f"({', '.join(['rows', *(str(length or 'any') for length in lengths)])})"

    inputs = enumerate(leaves(blueprint.inputs.tree))
    shapes = ", ".join(written(x.shape[1:], place in plan.moved[0]) for place, x in inputs)
    text = f"`load()` gives the network with its weights. It takes {shapes}."
    return text if len(text) < 83 else "\n".join([*textwrap.wrap(text, 83), ""])


def _class(blueprint: Blueprint, plan: Plan, module: nn.Module) -> Class:
    assert plan.definition
    start, forward = plan.definition.methods
    body: list[Statement] = [Assign(None, Method(Call("super"), "__init__")), *start.body]
    body += start_statements(blueprint.model, plan.members.places, module)
    frozen = frozen_parameters(plan, module)
    for name, part in module.named_children():  # a whole layer takes one line
        if (own := {f"{name}.{path}" for path, _ in part.named_parameters()}) and own <= {*frozen}:
            frozen = [name, *(path for path in frozen if path not in own)]
    body += [Assign(None, Method(attribute("self", n), "requires_grad_", False)) for n in frozen]
    return plan.definition._replace(methods=[start._replace(body=body), forward])


def _training(blueprint: Blueprint, twin: Twin, path: Path) -> str:
    """Write the optimizer's state, and return the functions that train."""
    optimizer = build_optimizer(blueprint, twin.module)
    state = {
        f"{name}:{slot}": values
        for name, weight in twin.module.named_parameters()
        for slot, values in optimizer.state.get(weight, {}).items()
    }
    _save(state, path)
    making = listing(optimizer_statements(blueprint, twin), 4)
    loss = listing(defining := loss_statements(blueprint, twin), 4)
    loss = f"\n{loss}\n" if isinstance(defining[0], Function) else loss
    return _TRAINING.format(optimizer=making, loss=loss, **_batching(blueprint))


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
