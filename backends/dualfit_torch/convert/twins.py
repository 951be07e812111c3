"""Finding each of a blueprint's weights in a module."""

from typing import Any

from torch import Tensor, nn

from dualfit.errors import SettingError
from dualfit.graph.blueprint import Blueprint
from dualfit.graph.network import Parameter
from dualfit.layers.base import BatchNormalization, Dense, LayerNormalization
from dualfit_torch.convert.build import ATTRIBUTES, as_tensor
from dualfit_torch.convert.chain import Link, chain

_CURE = "pass the result of to_torch(), or a port with the same layers"


def twins(blueprint: Blueprint, links: list[Link]) -> list[tuple[Parameter, str]]:
    """Pair each parameter with the path of its twin among some links, going by order and shape."""
    holders = [k for k in links if isinstance(k.module, nn.Linear | nn.BatchNorm1d | nn.LayerNorm)]
    owned = [
        parameters
        for layer, parameters in zip(blueprint.layers, blueprint.network.owned, strict=True)
        if isinstance(layer, Dense | BatchNormalization | LayerNormalization)
    ]
    if len(holders) != len(owned):
        raise SettingError(
            f"The module has {len(holders)} layers with weights, the model {len(owned)}; {_CURE}."
        )
    pairs = []
    for parameters, link in zip(owned, holders, strict=True):
        for parameter in parameters:
            twin = getattr(link.module, ATTRIBUTES[parameter.name], None)
            if twin is None or tuple(twin.shape) != parameter.shape[::-1]:
                raise SettingError(
                    f"The module's layer {link.name!r} has nothing to match a {parameter.name} of "
                    f"shape {parameter.shape}; {_CURE}."
                )
            pairs.append((parameter, f"{link.name}.{ATTRIBUTES[parameter.name]}".lstrip(".")))
    return pairs


def copy_weights(blueprint: Blueprint, module: Any) -> list[Tensor]:
    """Write a blueprint's weights into their twins, and return those."""
    pairs, flat = twins(blueprint, chain(module)), blueprint.weights
    tensors = module.state_dict()
    for parameter, path in pairs:
        tensors[path].copy_(as_tensor(flat[parameter.span].reshape(parameter.shape)))
    return [tensors[path] for _, path in pairs]
