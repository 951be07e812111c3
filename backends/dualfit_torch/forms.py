"""How torch applies a layer: its module, and what goes around that."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from dualfit.graph.trees import Tree
from dualfit.porting.code import Call
from dualfit_torch.layouts import Place


class Form(NamedTuple):
    """`call` makes the module. Any `before` and `after` make modules that pad and crop for it."""

    call: Call
    channels: Literal["first", "last", "anywhere"] = "last"  # where the module wants them
    before: Call | None = None
    after: Call | None = None
    places: Mapping[str, Place] = {}  # by Keras's name for each weight
    # For a module with other arguments or results than the layer: it is given the layer, a function
    # that applies the module, the input, and the layer's keywords.
    adapter: Callable[..., Tree] | None = None


class Applied(NamedTuple):
    """What a node of a lowered graph applies: a module, which may stand for a layer."""

    call: Call
    layer: Any = None
    places: Mapping[str, Place] = {}
