"""Making torch's optimizers from their descriptions.

Keras's conventions are had from a stock optimizer and a few step hooks.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dualfit import regularizers
from dualfit.errors import SettingError
from dualfit.graph.description import is_built_in
from dualfit.optimizers import (
    SGD,
    Adagrad,
    Adam,
    Adamax,
    Nadam,
    Optimizer,
    RMSprop,
)
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.code import Assign, Call, Method, Name, Statement, Subscript, run
from dualfit_torch.convert.hooks import constraint_function, schedule_function
from dualfit_torch.convert.twins import Twin, twin_of
from dualfit_torch.network import NAMES, attribute
from dualfit_torch.optimizers import KEYS, Origin, hook_keys, slot_in_torch


def build_optimizer(blueprint: Blueprint, module: Any) -> Any:
    """Return the optimizer for a module, with the blueprint's state."""
    described, names = blueprint.optimizer, {**NAMES, "model": module}
    assert described
    twin = twin_of(blueprint, module)
    run(optimizer_statements(blueprint, twin), names)
    optimizer = names["optimizer"]
    optimizer.dualfit = Origin(described.replace(), hook_keys(optimizer))
    group, filled = optimizer.param_groups[0], dict[tuple[str, str], Any]()
    for parameter in blueprint.trained:
        place = twin.places[parameter.variable]
        for path in place.paths:
            optimizer.state[module.get_parameter(path)] |= _counts(described, blueprint.step)
        for slot, values in blueprint.slots(parameter).items():
            key, scale, offset = slot_in_torch(described, slot, group)
            for path, part in place.parts(values * scale + offset).items():
                weight = module.get_parameter(path)
                found = torch.from_numpy(np.array(part, order="C")).to(weight)
                # Several weights may each fill a part of one parameter, and leave the rest at 0.
                optimizer.state[weight][key] = filled[path, key] = (
                    filled.get((path, key), 0) + found
                )
    return optimizer


def _counts(optimizer: Optimizer, step: int) -> dict[str, Tensor]:
    counts = {} if isinstance(optimizer, SGD) else {"step": torch.tensor(float(step))}
    if isinstance(optimizer, Nadam):
        product = optimizer.momentum_product(np.array(step))
        counts["mu_product"] = torch.tensor(product, dtype=torch.float64)
    return counts


def optimizer_statements(blueprint: Blueprint, twin: Twin) -> list[Statement]:
    """Return the code that defines `optimizer` for `model`, with its hooks."""
    o, module, places = blueprint.optimizer, twin.module, twin.places
    trained = [(p, path) for p in blueprint.trained for path in places[p.variable].paths]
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
        hook("drop_noise", biases=tuple(attribute("model", path) for path in noisy))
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

    paths = dict.fromkeys(path for _, path in trained)
    weights: Any = [attribute("model", path) for path in paths]
    if paths.keys() == dict(module.named_parameters()).keys():
        weights = Call("model.parameters")
    if limited := [p.variable for p, _ in trained if p.variable.constraint]:
        functions.append(constraint_function(limited, places, blueprint.dtype))
        hooks.append(Assign(None, Call("optimizer.register_step_post_hook", Name("constrain"))))
    creation = Assign("optimizer", Call(f"torch.optim.{kind}", weights, **settings))
    group = Subscript(Name("optimizer.param_groups"), 0)
    counting = Assign(None, Method(group, "update", steps=blueprint.step, last_lr=max(rate, 1e-20)))
    return [*functions, creation, counting, *hooks]


def _stock_optimizer(o: Optimizer) -> tuple[str, dict[str, Any]]:
    """Return the name of torch's counterpart, and its settings but for the rate and the decay."""
    kind, own = type(o).__name__, o.settings
    settings = {key: own[name] for key, name in KEYS.items() if own.get(name)}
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
