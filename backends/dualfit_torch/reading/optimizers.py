"""Describing a torch optimizer, with its state."""

from typing import Any

import numpy as np
import torch
from torch import nn

from dualfit.errors import SettingError
from dualfit.graph.checks import refuse
from dualfit.optimizers import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Nadam,
    Optimizer,
    RMSprop,
)
from dualfit.porting.obstacles import unconvertible
from dualfit.porting.readings import Reading
from dualfit_torch.optimizers import KEYS, hook_keys, origin_of, slot_in_torch
from dualfit_torch.reading.steps import as_array


def trained_parameters(module: nn.Module, optimizer: Any) -> set[str]:
    """Return the paths of the parameters that a step would move."""
    weights = {weight: path for path, weight in module.named_parameters()}
    held = set(weights)
    if optimizer is not None:
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise refuse("optimizer", "one from torch.optim", optimizer)
        held = {weight for group in optimizer.param_groups for weight in group["params"]}
    if not held <= weights.keys():
        raise SettingError("The optimizer holds another module's weights; make it from this one's.")
    return {weights[weight] for weight in held if weight.requires_grad}


def has_own_hooks(optimizer: Any) -> bool:
    """Whether an optimizer has step hooks that `to_torch_optimizer` did not give it."""
    return bool(hook_keys(optimizer) - origin_of(optimizer).hooks)


def read_optimizer(optimizer: Any, module: nn.Module, reading: Reading) -> Optimizer:
    """Return an optimizer's description, which holds its state for the reading's weights."""
    group, *others = optimizer.param_groups
    if any(other[key] != group[key] for other in others for key in optimizer.defaults):
        raise unconvertible("the optimizer", "its parameter groups have different settings")
    described = _settings(optimizer, group, origin_of(optimizer).described)
    if "initial_lr" in group:
        reading.notes.append(
            f"A scheduler cannot be seen, so the rate is fixed at {float(group['lr']):g}."
        )
    steps = [int(state.get("step", 0)) for state in optimizer.state.values()]
    described.step_count = max([group.get("steps", 0), *steps])
    for weight, source in reading.sources.items():
        if not weight.trainable:
            continue
        states = {own: optimizer.state.get(module.get_parameter(own), {}) for own in source.paths}
        slots = np.zeros((len(described.slots), *weight.shape))
        for number, slot in enumerate(described.slots):
            key, scale, offset = slot_in_torch(described, slot, group)
            if all(state.get(key) is not None for state in states.values()):
                arrays = {
                    path: as_array(own[key].double().to_dense()) for path, own in states.items()
                }
                slots[number] = (source.take(arrays) - offset) / scale
        described.set_slots(weight, slots)
    return described


def _settings(optimizer: Any, group: dict[str, Any], ours: Optimizer | None) -> Optimizer:
    """Read the settings from the group, where a user may have changed them."""
    kind = type(optimizer)
    kinds: dict[type, type[Optimizer]] = {
        torch.optim.SGD: SGD,
        torch.optim.Adam: AdamW if group.get("decoupled_weight_decay") else Adam,
        torch.optim.AdamW: AdamW,
        torch.optim.RMSprop: RMSprop,
        torch.optim.Adagrad: Adagrad,
        torch.optim.Adadelta: Adadelta,
        torch.optim.Adamax: Adamax,
        torch.optim.NAdam: Nadam,
    }
    for name in ("maximize", "dampening", "lr_decay"):
        if group.get(name):
            raise unconvertible("the optimizer", f"dualfit has no {name}")
    if kind not in kinds:
        raise unconvertible("the optimizer", f"dualfit has no {kind.__name__}")
    usual = group.get("momentum_decay", 0.004) == 0.004 and not group.get("decoupled_weight_decay")
    if kind is torch.optim.NAdam and ours is None and not usual:
        raise unconvertible("the optimizer", "dualfit has only NAdam's default decays")
    renamed = KEYS | {"alpha": "rho", "rho": "rho"}
    settings = {name: group[key] for key, name in renamed.items() if key in group}
    settings |= dict(zip(("beta_1", "beta_2"), map(float, group.get("betas", ())), strict=False))
    settings["learning_rate"] = float(group["lr"])
    if group["weight_decay"] or kinds[kind] is AdamW:
        settings["weight_decay"] = group["weight_decay"]
    if ours is None:
        return kinds[kind](**settings, convention="torch")
    # What its hooks set at every step is not the user's to change.
    if ours.convention == "keras":
        settings.pop("epsilon", None)
    if callable(ours.learning_rate):
        settings.pop("learning_rate")
    return ours.replace(**settings)
