"""The one builder of torch modules: for training, for `to_torch` and for scripts alike."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dualfit.graph.description import snake_case
from dualfit.graph.graphs import Graph
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.shapes import known
from dualfit.graph.tensors import Node
from dualfit.graph.trees import Tree, leaves, map_leaves
from dualfit.graph.variables import Variable
from dualfit.optimizers import schedules
from dualfit.porting.code import (
    Assign,
    Call,
    Class,
    Function,
    Method,
    Name,
    Namer,
    Statement,
    inline,
    subscripts,
)
from dualfit_torch import standalone
from dualfit_torch.forms import Applied
from dualfit_torch.layouts import Place
from dualfit_torch.ops import ACTIVATIONS, FUNCTIONS, MAKERS, OPS, TAKE_NUMBERS

NAMES = {
    **vars(schedules),
    **vars(standalone),
    "partial": functools.partial,
    "sum": sum,
    "float": float,
}


MAX_WRITTEN_OUT = 16  # values of a constant in the code; a larger one comes with the weights


def module_call(node: Node) -> Call | None:
    """Return the call that makes a node's module, if it has one."""
    if isinstance(node.operation, Applied):
        return node.operation.call
    if (name := op_name(node)) not in ACTIVATIONS:
        return None
    settings = dict(node.kwargs)
    if settings.get("axis") == node.outputs.ndim - 1:
        settings["axis"] = -1
    return ACTIVATIONS[name](**settings)


def function_of(node: Node) -> Callable[[Any], Call] | None:
    """Return what applies a node as a function, if its module is one that has a plain one."""
    call = module_call(node)
    if call is None or layer_of(node) or call.target not in FUNCTIONS:
        return None
    return lambda x: Call(FUNCTIONS[call.target], x, *call.args, **call.kwargs)


class Members:
    """What a module holds, named as its code comes to need them: modules, weights and constants."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self.calls: dict[str, Call] = {}
        self.places: dict[Variable, Place] = {}
        self.values: dict[str, np.ndarray[Any, Any]] = {}  # of the buffers that are no weights
        self._name = Namer([*dir(nn.Module), "training", "losses", "masks", "plan", "dualfit"])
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
        call, layer = module_call(node), layer_of(node)
        if call is None:
            return None
        if layer is None:
            stem = op_name(node) or snake_case(call.target.removeprefix("nn."))
            return self._add(inline(call), stem, call)
        key = layer if node.operation.places else (layer, inline(call))
        if key not in self._known:
            found = self._add(key, layer.name or type(layer).__name__.lower(), call)
            self.note_weights(found.removeprefix("self."), node)
        return self._known[key]

    def note_weights(self, path: str, node: Node) -> None:
        """Note where the module of a layer's node keeps its weights."""
        layer, shape = layer_of(node), known(node.inputs[0].dims)
        for weight in layer.own_weights:
            if not weight.is_statistic:
                self.places[weight] = node.operation.places[weight.name].within(path)
        for name, values in zip(("mean", "divisor"), layer.scaling(shape) or (), strict=False):
            self.values[f"{path}.{name}"] = values.reshape(shape)

    def weight(self, weight: Variable) -> Any:
        """Return the expression for a weight that an op reads."""
        if weight not in self.places:
            kind = "nn.Parameter" if weight.learned or weight.trainable else "nn.Buffer"
            name = self._add(weight, weight.name, Call(kind, Call("torch.zeros", weight.shape)))
            self.places[weight] = Place(name.removeprefix("self."))
        place = self.places[weight]
        return place.taken_back(attribute("self", place.path))

    def constant(self, value: Any) -> Any:
        """Return the expression for an array or a number."""
        array = np.asarray(value)
        dtype = {} if array.dtype.kind == "f" else {"dtype": Name(f"torch.{array.dtype}")}
        key = (array.dtype.str, array.shape, array.tobytes())
        start = Call("torch.zeros", array.shape, **dtype)
        if array.size <= MAX_WRITTEN_OUT:
            start = Call("torch.tensor", array.tolist(), **dtype)
        name = self._add(key, "constant", Call("nn.Buffer", start))
        self.values[name.removeprefix("self.")] = array
        return name

    def like(self) -> Name:
        """Return a tensor that has the module's dtype and device."""
        empty = Call("nn.Buffer", Call("torch.empty", 0), persistent=False)
        return self._add("like", "like", empty)


def attribute(owner: str, path: str) -> Name | Call:
    """Return the expression for a parameter or a buffer of a module."""
    if all(part.isidentifier() for part in path.split(".")):
        return Name(f"{owner}.{path}")
    return Call(f"{owner}.get_parameter", path)


def statements(graph: Graph, inputs: Tree, members: Any, name: Namer) -> tuple[list[Assign], Any]:
    """Write a graph as code. Return its statements, and what gives each tensor's expression.

    `members` gives expressions for modules, weights and constants, as `Members` does.
    """
    body: list[Assign] = []
    results = leaves([graph.outputs, graph.losses, list(graph.updates.values())])
    used = {id(x) for x in (*results, *(x for node in graph.nodes for x in node.inputs))}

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
        kind = op_name(node) or ""
        value: Any
        operands = [operand(value, kind in TAKE_NUMBERS) for value in args]
        if function := function_of(node):
            value, stem = function(*operands), kind
        elif module := members.module(node):
            keywords = kwargs if layer_of(node) else {}
            value, stem = Call(module, *operands, **keywords), module.rpartition(".")[2]
        elif kind in MAKERS and kwargs.get("dtype", "float") == "float":
            value, stem = MAKERS[kind](members.like(), *operands, **kwargs), kind
        else:
            value, stem = OPS[kind](*operands, **kwargs), kind
        parts = zip(leaves(node.outputs), leaves(subscripts(value, node.outputs)), strict=True)
        needed, target = [part for tensor, part in parts if id(tensor) in used], name(stem)
        if len(needed) == 1:  # such as the outputs of an LSTM, without its states
            body.append(Assign(target, needed[0]))
            return map_leaves(lambda _: target, node.outputs)
        body.append(Assign(target, value))
        return subscripts(target, node.outputs)

    values = graph.run(inputs, apply)
    for weight, tensor in graph.updates.items():
        body.append(Assign(None, Method(members.weight(weight), "copy_", values[tensor])))
    values.read = lambda value: operand(value, False)
    return body, values


def class_of(members: Members, parameters: Sequence[str], body: Sequence[Statement]) -> Class:
    """Return the class of a module, given the body of its `forward`."""
    start = [Assign(f"self.{name}", call) for name, call in members.calls.items()]
    methods = [
        Function("__init__", ["self"], start),
        Function("forward", ["self", *parameters], body),
    ]
    return Class("Net", Name("nn.Module"), methods)


class Network(nn.Module):
    """A module that follows the plan of a class. Unlike such a class, it can be pickled."""

    def __init__(self, plan: Class) -> None:
        super().__init__()
        plan.methods[0].make(NAMES)(self)
        self.plan = plan

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.plan.methods[1].make(NAMES)(self, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        """A call's losses have a history, which torch cannot copy."""
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        return {name: value for name, value in state.items() if name != "losses"}


class TensorMethod(nn.Module):
    """One of a tensor's methods, such as `permute`, as a link in an nn.Sequential."""

    def __init__(self, name: str, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.name, self.args, self.kwargs = name, args, kwargs

    def forward(self, x: Tensor) -> Any:
        return getattr(x, self.name)(*self.args, **self.kwargs)

    def extra_repr(self) -> str:
        return inline(Call(self.name, *self.args, **self.kwargs))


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
