"""Finding each of a model's weights in a module: the result of `to_torch`, or a port of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np
from torch import nn

from dualfit.errors import SettingError
from dualfit.graph.checks import Array, Shape
from dualfit.graph.trees import leaves
from dualfit.graph.variables import Variable
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.checking import port_examples
from dualfit.porting.holders import holders_of
from dualfit.porting.pairing import Pair, holders_in, pairing
from dualfit.porting.readings import Source, last_activation
from dualfit_torch.convert.build import Plan, Style, module_of, plan_of
from dualfit_torch.layouts import Place
from dualfit_torch.reading.inputs import read_port
from dualfit_torch.reading.module import check_module
from dualfit_torch.reading.runs import tensors_of


class Twin(NamedTuple):
    """A module, and where it keeps each weight."""

    module: nn.Module
    plan: Plan
    places: Mapping[Variable, Any]  # each is a Place, or a Rearranged
    logits: frozenset[int] = frozenset()  # the outputs that leave their activation to the loss


class Rearranged(NamedTuple):
    """The place of a weight that a port keeps in parts, or in another order than `Place` knows."""

    pair: Pair
    role: str
    source: Source
    shapes: Mapping[str, Shape]

    @property
    def paths(self) -> list[str]:
        """Those of the tensors that hold the weight. Of two biases for one, only the first does."""
        sizes = [side.weights[self.role].size for side in self.pair]
        return list(self.source.paths[: 1 if sizes[0] < sizes[1] else None])

    def parts(self, values: Array) -> dict[str, Array]:
        """Return what each tensor holds of an array in Keras's layout, with zeros for the rest."""
        arrays = {path: np.zeros(self.shapes[path]) for path in self.source.paths}
        self.source.put(self.pair.carried(self.role, values), arrays)
        return {path: arrays[path] for path in self.paths}

    @property
    def path(self) -> NoReturn:
        """Code that reads the weight asks for this."""
        raise SettingError(
            f"The port keeps the {self.role} of layer {self.pair.source.layer.name!r} in another "
            "order, where a constraint or your own code cannot read it; use to_torch()."
        )


def twin_of(blueprint: Blueprint, module: Any) -> Twin:
    """Find a model's weights in a module."""
    check_module(module)
    style = getattr(module, "dualfit", None)
    plan = plan_of(blueprint, style if isinstance(style, Style) else Style())
    shapes = _shapes(module)
    if isinstance(style, Style) and _shapes(module_of(blueprint, plan)) == shapes:
        return Twin(module, plan, plan.members.places)

    graph = blueprint.trace(False, lambda *_: True)
    reading = read_port(module, None, port_examples(graph))
    found = pairing(
        holders_of(graph, blueprint.model.all_layers()).learning(), holders_in(reading, graph)
    )
    found.require_whole("model", "module")
    places = {}
    for pair in found.pairs:
        for role, weight in pair.source.weights.items():
            if role not in pair.target.weights:
                raise SettingError(f"The module's layer {pair.target} has no {role}; give it one.")
            place = Rearranged(pair, role, reading.sources[pair.target.weights[role]], shapes)
            places[weight] = _plain(place, weight) or place
    outputs = enumerate(leaves(reading.graph.outputs))
    logits = {place for place, y in outputs if last_activation(y) not in ("sigmoid", "softmax")}
    plan = plan._replace(moved=(reading.moved, reading.moved_outputs(graph.outputs)))
    return Twin(module, plan, places, frozenset(logits))


def _shapes(module: nn.Module) -> dict[str, Shape]:
    return {path: tuple(tensor.shape) for path, tensor in tensors_of(module).items()}


def _plain(place: Rearranged, weight: Variable) -> Place | None:
    """Return the same place in the form that code can read, if it has one."""
    kernel = weight.shape if weight.name.endswith("kernel") and weight.ndim > 1 else None
    plain = Place(place.paths[0], kernel, place.role in place.pair.source.shapes and bool(kernel))
    numbers = np.arange(weight.size).reshape(weight.shape)
    wanted, found = place.parts(numbers), plain.parts(numbers)
    is_same = wanted.keys() == found.keys() and np.array_equal(
        wanted[plain.path], found[plain.path]
    )
    return plain if is_same else None
