"""torch's optimizers, to and from their descriptions.

Keras's conventions are had from a stock optimizer and a few step hooks.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dualfit import regularizers
from dualfit.errors import SettingError
from dualfit.graph.checks import refuse
from dualfit.graph.description import is_built_in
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
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.chain import Chain
from dualfit.porting.code import Assign, Call, Name, Statement, run
from dualfit.porting.obstacles import unconvertible
from dualfit_torch.convert.build import Plan, plan_of
from dualfit_torch.convert.chain import Link
from dualfit_torch.convert.hooks import constraint_function, schedule_function
from dualfit_torch.convert.twins import places_in, twins
from dualfit_torch.layers import as_array
from dualfit_torch.network import NAMES

# dualfit's name for each of torch's plain settings.
_KEYS = {name: name for name in ("momentum", "nesterov", "amsgrad", "centered")}
_KEYS |= {"eps": "epsilon", "initial_accumulator_value": "initial_accumulator_value"}
_MOMENTS = {"momentum": "exp_avg", "velocity": "exp_avg_sq", "velocity_hat": "max_exp_avg_sq"}
_OTHERS = {"momentum": "momentum_buffer", "velocity": "square_avg", "average_gradient": "grad_avg"}
_OTHERS |= {"accumulator": "sum", "accumulated_grad": "square_avg", "norm": "exp_inf"}
_OTHERS |= {"accumulated_delta_var": "acc_delta"}


def build_optimizer(blueprint: Blueprint, module: Any) -> Any:
    """Return the optimizer for a module, with the blueprint's state."""
    described, names = blueprint.optimizer, {**NAMES, "model": module}
    assert described
    plan = plan_of(blueprint)
    run(optimizer_statements(blueprint, plan, module), names)
    optimizer = names["optimizer"]
    optimizer.dualfit = (described.replace(), _hook_count(optimizer))  # for describe_optimizer
    group = optimizer.param_groups[0]
    group |= {"steps": blueprint.step, "last_lr": max(group["lr"], 1e-20)}
    places = places_in(module, blueprint, plan)
    for parameter in blueprint.trained:
        place = places[parameter.variable]
        weight = module.get_parameter(place.path)
        state = {} if isinstance(described, SGD) else {"step": torch.tensor(float(blueprint.step))}
        for slot, values in blueprint.slots(parameter).items():
            key, scale, offset = _slot(described, slot, group)
            values = np.array(place.lay_out(values * scale + offset), order="C")
            state[key] = torch.from_numpy(values).to(weight)
        if isinstance(described, Nadam):
            product = described.momentum_product(np.array(blueprint.step))
            state["mu_product"] = torch.tensor(product, dtype=torch.float64)
        optimizer.state[weight] = state
    return optimizer


def optimizer_statements(blueprint: Blueprint, plan: Plan, module: Any) -> list[Statement]:
    """Return the code that defines `optimizer` for `model`, with its hooks."""
    o, places = blueprint.optimizer, places_in(module, blueprint, plan)
    trained = [(parameter, places[parameter.variable].path) for parameter in blueprint.trained]
    assert o
    if not trained:
        raise SettingError("Every layer is frozen, so there is nothing for an optimizer to train.")
    functions: list[Statement] = []
    hooks: list[Statement] = []

    def hook(name: str, **settings: Any) -> None:
        function = Call("partial", Name(name), **settings) if settings else Name(name)
        hooks.append(Assign(None, Call("optimizer.register_step_pre_hook", function)))

    rate, keras = o.learning_rate, o.convention == "keras"
    if is_built_in(rate):
        formula = rate.formula()
        hook(
            "follow_schedule", rate=Call("partial", Name(formula.func.__name__), **formula.keywords)
        )
    elif callable(rate):
        functions.append(schedule_function(rate.graph()))
        hook("follow_schedule", rate=Name("rate"))
    rate = float(rate.at(np.array([blueprint.step]))[0] if callable(rate) else rate)
    if noisy := [
        path
        for p, path in trained
        if p.inert and regularizers.factors(p.variable.regularizer) == (0, 0)
    ]:
        hook("drop_noise", biases=tuple(Call("model.get_parameter", path) for path in noisy))
    if o.clipvalue:
        hook("clip_values", limit=o.clipvalue)
    elif limit := o.clipnorm or o.global_clipnorm:
        hook("clip_norms", limit=limit, together=bool(o.global_clipnorm))

    kind, settings = _stock_optimizer(o)
    settings = {"lr": rate} | settings
    if keras and isinstance(o, Adam):
        hook("keras_adam_epsilon", epsilon=o.epsilon)
    elif keras and isinstance(o, RMSprop | Adamax):
        slot, kept = ("square_avg", o.rho) if isinstance(o, RMSprop) else ("exp_inf", o.beta_2)
        if not kept:
            raise SettingError(f"torch cannot follow Keras's {kind} with rho or beta_2 at 0.")
        hook("keras_epsilon", slot=slot, epsilon=o.epsilon, kept=kept)
    if o.weight_decay is not None and (o.coupled or isinstance(o, Adam)):
        settings["weight_decay"] = o.weight_decay
    elif o.weight_decay:
        hook("shrink_weights", decay=o.weight_decay)
    if keras and isinstance(o, SGD | RMSprop) and o.momentum:
        hook("keras_momentum")

    weights: Any = [Call("model.get_parameter", path) for _, path in trained]
    if [path for _, path in trained] == [name for name, _ in module.named_parameters()]:
        weights = Call("model.parameters")
    if limited := [p.variable for p, _ in trained if p.variable.constraint]:
        functions.append(constraint_function(limited, places, blueprint.dtype))
        hooks.append(Assign(None, Call("optimizer.register_step_post_hook", Name("constrain"))))
    creation = Assign("optimizer", Call(f"torch.optim.{kind}", weights, **settings))
    return [*functions, creation, *hooks]


def _stock_optimizer(o: Optimizer) -> tuple[str, dict[str, Any]]:
    """Return the name of torch's counterpart, and its settings but for the rate and the decay."""
    kind, own = type(o).__name__, o.settings
    settings = {key: own[name] for key, name in _KEYS.items() if own.get(name)}
    if "beta_1" in own:
        settings["betas"] = (own["beta_1"], own["beta_2"])
    if "rho" in own:
        settings["alpha" if isinstance(o, RMSprop) else "rho"] = own["rho"]
    if not own.get("momentum"):
        settings.pop("nesterov", None)
    if isinstance(o, RMSprop | Adagrad) and o.convention == "keras":
        settings["eps"] = 0.0  # it is in the slot
    if isinstance(o, Adam):
        kind = "AdamW" if o.weight_decay is not None and not o.coupled else "Adam"
    if isinstance(o, Nadam):
        kind, settings["momentum_decay"] = "NAdam", o.momentum_decay
    return kind, settings


def _slot(optimizer: Optimizer, slot: str, group: dict[str, Any]) -> tuple[str, float, float]:
    """Return torch's key for a slot, and the scale and offset that turn dualfit's into torch's."""
    if slot in _MOMENTS and isinstance(optimizer, Adam | Adamax | Nadam):
        return _MOMENTS[slot], 1, 0
    scale, offset = 1, optimizer.slot_start
    if optimizer.convention == "keras" and slot == "momentum":
        scale = (-1 if isinstance(optimizer, SGD) else 1) / group["last_lr"]
    elif optimizer.convention == "keras" and slot in ("velocity", "norm", "accumulator"):
        offset += optimizer.settings["epsilon"]
    return _OTHERS[slot], scale, offset


def _hook_count(optimizer: Any) -> int:
    return len(optimizer._optimizer_step_pre_hooks) + len(optimizer._optimizer_step_post_hooks)


def trained_weights(module: nn.Module, optimizer: Any) -> set[Tensor]:
    """Return the weights that a step would move."""
    weights: set[Tensor] = {weight for weight in module.parameters() if weight.requires_grad}
    if optimizer is None:
        return weights
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise refuse("optimizer", "one from torch.optim", optimizer)
    held = {weight for group in optimizer.param_groups for weight in group["params"]}
    if not held <= set(module.parameters()):
        raise SettingError("The optimizer holds another module's weights; make it from this one's.")
    return weights & held


def describe_optimizer(chain: Chain, optimizer: Any, links: list[Link]) -> bool:
    """Put an optimizer and its state in a chain. Return whether it has the user's own hooks."""
    group, *others = optimizer.param_groups
    if any(other[key] != group[key] for other in others for key in optimizer.defaults):
        raise unconvertible("the optimizer", "its parameter groups have different settings")
    ours, known = getattr(optimizer, "dualfit", (None, 0))
    described = _settings(optimizer, group, ours)
    if "initial_lr" in group:
        chain.notes.append(
            f"A scheduler cannot be seen, so the rate is fixed at {float(group['lr']):g}."
        )
    chain.optimizer, described.step_count = described, group.get("steps", 0)
    modules = {link.name: link.module for link in links}
    for weight, place in twins(chain.layers, links).items():
        owner, _, attribute = place.path.rpartition(".")
        state = optimizer.state.get(getattr(modules[owner], attribute), {})
        described.step_count = max(described.step_count, int(state.get("step", 0)))
        slots = np.zeros((len(described.slots), *weight.shape))
        for number, slot in enumerate(described.slots):
            key, scale, offset = _slot(described, slot, group)
            if state.get(key) is not None:
                slots[number] = (as_array(weight.name, state[key].double()) - offset) / scale
        if weight.trainable:
            described.set_slots(weight, slots)
    return _hook_count(optimizer) > known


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
    renamed = _KEYS | {"alpha": "rho", "rho": "rho"}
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
