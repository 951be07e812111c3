"""Finding each of a model's weights in a module: the result of `to_torch`, or a port of it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dualfit.errors import SettingError
from dualfit.graph.checks import refuse
from dualfit.graph.variables import Variable
from dualfit.layers import Layer
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.chain import parameters_of
from dualfit_torch.convert.build import Plan, module_of
from dualfit_torch.convert.chain import Link, chain
from dualfit_torch.layers import LAYERS, place_of, row_of
from dualfit_torch.layouts import Place
from dualfit_torch.standalone import ChannelsLast, KerasRNN

_CURE = "pass the result of to_torch(), or a port with the same layers"
_HOLDERS = nn.Linear | nn.BatchNorm1d | nn.LayerNorm | nn.Embedding | ChannelsLast | KerasRNN


def places_in(module: Any, blueprint: Blueprint, plan: Plan) -> dict[Variable, Place]:
    """Return where a module keeps each weight."""
    if not isinstance(module, nn.Module):
        raise refuse("module", "a torch.nn.Module", module)
    if plan.definition is None:
        return twins(plan.layers, chain(module))
    ours, theirs = module_of(blueprint, plan).state_dict(), module.state_dict()
    places = plan.members.places
    if all(
        getattr(theirs.get(p.path), "shape", None) == ours[p.path].shape for p in places.values()
    ):
        return places
    # A port has names of its own, so go by order.
    learned = [weight for weight in blueprint.model.weights if weight.learned]
    named = dict(module.named_parameters())
    if [ours[places[weight].path].shape for weight in learned] != [p.shape for p in named.values()]:
        raise SettingError(f"The module's parameters do not have the model's shapes; {_CURE}.")
    return {w: places[w]._replace(path=path) for w, path in zip(learned, named, strict=True)}


def _holds_weights(module: nn.Module) -> bool:
    return isinstance(module, _HOLDERS) and bool(module.state_dict())


def twins(layers: Sequence[Layer], links: list[Link]) -> dict[Variable, Place]:
    """Find each weight of a chain's layers among some links, going by order and shape."""
    holders = [link for link in links if _holds_weights(link.module)]
    owners = [layer for layer in layers if type(layer) in LAYERS and parameters_of(layer)]
    for layer in owners:
        if not row_of(layer).weights:
            raise SettingError(
                f"A {type(layer).__name__}'s weights cannot be found in a module that was written "
                "by hand; use the result of to_torch()."
            )
    if len(holders) != len(owners):
        raise SettingError(
            f"The module has {len(holders)} layers with weights, the model {len(owners)}; {_CURE}."
        )
    places = {}
    for layer, link in zip(owners, holders, strict=True):
        for weight in parameters_of(layer):
            place = places[weight] = place_of(link.name, layer, weight)
            twin = link.module.state_dict().get(row_of(layer).weights[weight.name])
            if twin is None or tuple(twin.shape) != place.shape_of(weight):
                raise SettingError(
                    f"The module's layer {link.name!r} has nothing to match a {weight.name} of "
                    f"shape {weight.shape}; {_CURE}."
                )
    return places


def copy_weights(layers: Sequence[Layer], module: Any) -> list[Tensor]:
    """Write the weights of a chain's layers into their twins, and return those."""
    places, tensors = twins(layers, chain(module)), module.state_dict()
    for weight, place in places.items():
        tensors[place.path].copy_(torch.from_numpy(place.lay_out(weight.array).copy()))
    return [tensors[place.path] for place in places.values()]
