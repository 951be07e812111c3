"""The one builder of torch modules: for training, for `to_torch` and for scripts alike."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.shapes import row_shape
from dualfit.graph.tensors import Node
from dualfit.graph.trees import Tree
from dualfit.graph.variables import Variable
from dualfit.optimizers import schedules
from dualfit.porting.code import (
    Assign,
    Call,
    Class,
    Function,
    Name,
    Namer,
    Statement,
    subscripts,
)
from dualfit_torch import standalone
from dualfit_torch.layers import place_of, row_of
from dualfit_torch.layouts import Place
from dualfit_torch.ops import ACTIVATIONS, MAKERS, OPS, TAKE_NUMBERS

NAMES = {
    **vars(schedules),
    **vars(standalone),
    "partial": functools.partial,
    "sum": sum,
    "float": float,
}


def module_call(node: Node) -> Call | None:
    """Return the call that makes a node's module, if it has one."""
    if layer := layer_of(node):
        return row_of(layer).call(layer, row_shape(node.inputs[0].dims))
    if (name := op_name(node)) not in ACTIVATIONS:
        return None
    settings = dict(node.kwargs)
    if settings.get("axis") == node.outputs.ndim - 1:
        settings["axis"] = -1
    return ACTIVATIONS[name](**settings)


class Members:
    """What a module holds, named as its code comes to need them: modules, weights and constants."""

    def __init__(self, graphs: Sequence[Graph], call: Callable[[Node], Call | None]) -> None:
        self.calls: dict[str, Call] = {}
        self.places: dict[Variable, Place] = {}
        self.values: dict[str, np.ndarray[Any, Any]] = {}  # of the buffers that are no weights
        self._call, self._name = (
            call,
            Namer([*dir(nn.Module), "training", "losses", "masks", "plan"]),
        )
        self._known: dict[object, Name] = {}
        for node in (node for graph in graphs for node in graph.nodes if layer_of(node)):
            self.module(node)  # first, so that ops find their weights in them

    def _add(self, key: object, stem: object, call: Call) -> Name:
        if key not in self._known:
            name = self._name(stem)
            self.calls[name], self._known[key] = call, Name(f"self.{name}")
        return self._known[key]

    def module(self, node: Node) -> Name | None:
        """Return the module that a node applies, if it has one."""
        call, layer = self._call(node), layer_of(node)
        if call is None:
            return None
        if layer is None:
            return self._add((call.target, call.args, *call.kwargs.items()), op_name(node), call)
        shape = row_shape(node.inputs[0].dims)
        has_parameters = bool(row_of(layer).weights)
        key = layer if has_parameters else (layer, shape)
        if key not in self._known:
            found = self._add(key, layer.name or type(layer).__name__.lower(), call)
            self.note_weights(found.removeprefix("self."), layer, shape)
        return self._known[key]

    def note_weights(self, path: str, layer: Any, shape: Any) -> None:
        """Note where a layer's module keeps its weights."""
        for weight in layer.own_weights:
            if not weight.is_statistic:
                self.places[weight] = place_of(path, layer, weight)
        for name, values in zip(("mean", "divisor"), layer.scaling(shape) or (), strict=False):
            self.values[f"{path}.{name}"] = values.reshape(shape)

    def weight(self, weight: Variable) -> Any:
        """Return the expression for a weight that an op reads."""
        if weight not in self.places:
            kind = "nn.Parameter" if weight.learned or weight.trainable else "nn.Buffer"
            name = self._add(weight, weight.name, Call(kind, Call("torch.zeros", weight.shape)))
            self.places[weight] = Place(name.removeprefix("self."))
        place = self.places[weight]
        if all(part.isidentifier() for part in place.path.split(".")):
            return place.taken_back(Name(f"self.{place.path}"))
        return place.taken_back(Call("self.get_parameter", place.path))

    def constant(self, value: Any) -> Any:
        """Return the expression for an array or a number."""
        array = np.asarray(value)
        dtype = {} if array.dtype.kind == "f" else {"dtype": Name(f"torch.{array.dtype}")}
        key = (array.dtype.str, array.shape, array.tobytes())
        name = self._add(
            key, "constant", Call("nn.Buffer", Call("torch.zeros", array.shape, **dtype))
        )
        self.values[name.removeprefix("self.")] = array
        return name

    def like(self) -> Name:
        """Return a tensor that has the module's dtype and device."""
        return self._add("like", "like", Call("nn.Buffer", Call("torch.empty", 0)))


def statements(
    graph: Graph, inputs: Tree, members: Any, name: Namer
) -> tuple[list[Statement], Any]:
    """Write a graph as code. Return its statements, and what gives each tensor's expression.

    `members` gives expressions for modules, weights and constants, as `Members` does.
    """
    body: list[Statement] = []

    def operand(value: Any, numbers: bool) -> Any:
        if isinstance(value, Variable):
            read = members.weight(value)
            # A running statistic is written to in place, but autograd may need it as it was.
            return read if value.learned else Call("torch.clone", read)
        is_number = isinstance(value, int | float)
        return (
            members.constant(value)
            if isinstance(value, np.ndarray) or (is_number and not numbers)
            else value
        )

    def apply(node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tree:
        kind = op_name(node)
        operands = [operand(value, kind in TAKE_NUMBERS) for value in args]
        if module := members.module(node):
            extras = {k: v for k, v in kwargs.items() if k != "training"} if layer_of(node) else {}
            value, stem = Call(module, *operands, **extras), module.rpartition(".")[2]
        elif kind in MAKERS:
            value, stem = MAKERS[kind](members.like(), *operands, **kwargs), kind
        else:
            value, stem = OPS[kind or ""](*operands, **kwargs), kind
        body.append(Assign(target := name(stem), value))
        return subscripts(target, node.outputs)

    values = graph.run(inputs, apply)
    for weight, tensor in graph.updates.items():
        body.append(Assign(None, Call("Tensor.copy_", members.weight(weight), values[tensor])))
    values.read = lambda value: operand(value, False)
    return body, values


def class_of(members: Members, parameters: Sequence[str], body: Sequence[Statement]) -> Class:
    """Return the class of a module, given the body of its `forward`."""
    start = [Assign(None, Call("nn.Module.__init__", Name("self")))]
    start += [Assign(f"self.{name}", call) for name, call in members.calls.items()]
    methods = [
        Function("__init__", ["self"], start),
        Function("forward", ["self", *parameters], body),
    ]
    return Class("Network", Name("nn.Module"), methods)


class Network(nn.Module):
    """A module that follows the plan of a class. Unlike such a class, it can be pickled."""

    def __init__(self, plan: Class) -> None:
        plan.methods[0].make(NAMES)(self)
        self.plan = plan

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.plan.methods[1].make(NAMES)(self, *args, **kwargs)


class WithoutRandomStart(TorchFunctionMode):
    """Skips drawing new modules' weights: it would take time, and the user's random numbers."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in ("kaiming_uniform_", "uniform_", "normal_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


def make(construct: Callable[[], nn.Module], members: Members, dtype: str) -> nn.Module:
    """Make a module on the CPU, with its constants but not yet its weights."""
    with torch.inference_mode(False), torch.device("cpu"), WithoutRandomStart():
        module = construct().to(getattr(torch, dtype))
    for path, values in members.values.items():
        wide = values.dtype.kind != "f" or "." in path  # as a Standardize's statistics are
        put(module, path, torch.from_numpy(np.array(values, None if wide else dtype)))
    return module


def put(module: nn.Module, path: str, tensor: Tensor) -> None:
    """Make a tensor the contents of a module's parameter or buffer."""
    owner, _, name = path.rpartition(".")
    getattr(module.get_submodule(owner), name).data = tensor
