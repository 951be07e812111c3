"""Writing a graph within a function, which has no module of its own to hold things."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dualfit.graph.tensors import Node
from dualfit.graph.variables import Variable
from dualfit.porting.code import Assign, Call, Name, Namer, Statement
from dualfit_torch import network
from dualfit_torch.layouts import Place

Places = Mapping[Variable, Place]


class Inline:
    """Gives a function what `Members` gives a module, but written out in place.

    The function must set `like` to a tensor of the wanted dtype and device.
    """

    def __init__(self, places: Places, name: Namer) -> None:
        self.places, self.name = places, name
        self.made: list[Statement] = []  # what it takes from outside: modules and weights
        self._weights: dict[Variable, Name] = {}

    def module(self, node: Node) -> Any:
        if (call := network.module_call(node)) is None:
            return None
        self.made.append(Assign(name := self.name(f"{node.operation.name}_module"), call))
        return name

    def weight(self, weight: Variable) -> Any:
        path = self.places[weight].path
        if weight not in self._weights:
            self._weights[weight] = self.name(path)
            getter = "model.get_parameter" if weight.learned else "model.get_buffer"
            self.made.append(Assign(self._weights[weight], Call(getter, path)))
        return self.places[weight].taken_back(self._weights[weight])

    def constant(self, value: Any) -> Any:
        array = np.asarray(value)
        dtype = {} if array.dtype.kind == "f" else {"dtype": Name(f"torch.{array.dtype}")}
        return Call("like.new_tensor", array.tolist(), **dtype)

    def like(self) -> Name:
        return Name("like")
