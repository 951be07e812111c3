"""Graphs, and the values in them, as JSON.

A list, text, a finite number, a truth value and None are themselves. Anything else is an object
with one key, which says what it is.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.context import Trace, activated
from dualfit.graph.graphs import Graph
from dualfit.graph.operations import KINDS, Op, find_op, kind_of
from dualfit.graph.shapes import Length, Rows
from dualfit.graph.tensors import Size, Tensor, Value, mask_of, set_mask
from dualfit.graph.trees import Tree, leaves
from dualfit.graph.variables import Variable


class Encoder:
    """`layer_number` and `weight_place` say where those are in the file.

    Arrays go into `tensors`, or if that is None, into the JSON.
    """

    def __init__(
        self,
        layer_number: Callable[[Any], int],
        weight_place: Callable[[Variable], tuple[int, int]],
        tensors: dict[str, Array] | None,
    ) -> None:
        self._layer_number, self._weight_place, self._tensors = layer_number, weight_place, tensors

    def value(self, tree: Tree, leaf: Callable[[Value], Any] | None = None) -> Any:
        """Encode a tree of plain values, arrays, layers and weights; or of what `leaf` takes."""
        if isinstance(tree, dict):
            if not all(isinstance(key, str) for key in tree):
                raise SettingError(f"A saved dict must have text for its keys, not {list(tree)}.")
            return {"dict": {key: self.value(branch, leaf) for key, branch in tree.items()}}
        if isinstance(tree, list | tuple):
            items = [self.value(branch, leaf) for branch in tree]
            return items if isinstance(tree, list) else {"tuple": items}
        return (leaf or self._leaf)(tree)

    def _leaf(self, value: Value) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, Variable):
            return {"weight": list(self._weight_place(value))}
        if isinstance(value, np.ndarray):
            return self._array(value)
        if hasattr(value, "sublayers"):
            return {"layer": self._layer_number(value)}
        raise SettingError(
            f"A layer is called with {value!r}, which cannot be saved. Pass it tensors, numbers or "
            "text; give anything else to its __init__."
        )

    def _array(self, array: Array) -> Any:
        kind = kind_of(array)
        array = np.asarray(array, "float64" if kind == "float" else kind)
        if self._tensors is None:
            return {"array": [kind, list(array.shape), self.value(array.ravel().tolist())]}
        name = f"constants.{len(self._tensors)}"
        self._tensors[name] = array
        return {"constant": name}

    def spec(self, tree: Tree) -> Any:
        """Encode the inputs of a graph: each tensor as its shape, its kind and its name.

        One that has a mask also has the number of that mask's axes.
        """

        def leaf(value: Value) -> Any:
            if isinstance(value, Size):
                return {"size": _length(value.length)}
            if isinstance(value, Tensor):
                masked = [] if (mask := mask_of(value)) is None else [mask.ndim]
                dims = list(map(_length, value.dims))
                return {"input": [dims, kind_of(value), value.name, *masked]}
            return self._leaf(value)

        return self.value(tree, leaf)

    def graph(self, graph: Graph) -> dict[str, Any]:
        """Encode a graph. Its tensors are numbered: the inputs, and then each node's outputs."""
        numbers: dict[Tensor, int] = {}

        def define(tree: Tree) -> None:
            for tensor in leaves(tree):
                if isinstance(tensor, Tensor):
                    numbers[tensor] = len(numbers)

        def encoded(tree: Tree) -> Any:
            return self.value(
                tree, lambda v: {"tensor": numbers[v]} if isinstance(v, Tensor) else self._leaf(v)
            )

        define(graph.inputs)
        nodes = []
        for node in graph.nodes:
            operation = node.operation
            what = operation.name if isinstance(operation, Op) else self._layer_number(operation)
            nodes.append([what, encoded(list(node.args)), encoded(node.kwargs)["dict"]])
            define(node.outputs)
        return {
            "inputs": self.spec(graph.inputs),
            "nodes": nodes,
            "outputs": encoded(graph.outputs),
            "losses": encoded(graph.losses),
            "updates": encoded([list(pair) for pair in graph.updates.items()]),
        }


def _length(length: Length) -> Any:
    return {"rows": length.times} if isinstance(length, Rows) else length


class Decoder:
    """The reverse of Encoder. `take` returns a tensor of the file by its name."""

    def __init__(
        self,
        layer: Callable[[Any], Any],
        weight: Callable[[Any, Any], Variable],
        take: Callable[[str], Array] | None,
    ) -> None:
        self._layer = layer
        self._readers: dict[str, Callable[[Any], Any]] = {
            "float": lambda text: float(checks.one_of("inf", "-inf", "nan")("A float", text)),
            "weight": lambda place: weight(*place),
            "layer": layer,
            "array": self._array,
        }
        if take:
            self._readers["constant"] = lambda name: _checked(take(name))

    def value(self, entry: Any, more: Mapping[str, Callable[[Any], Any]] | None = None) -> Tree:
        """Decode a tree. `more` has readers for further kinds of leaf."""
        if isinstance(entry, list):
            return [self.value(branch, more) for branch in entry]
        if not isinstance(entry, dict):
            return entry
        ((kind, content),) = entry.items()
        if kind == "dict":
            return {key: self.value(branch, more) for key, branch in content.items()}
        if kind == "tuple":
            return tuple(self.value(list(content), more))
        return {**self._readers, **(more or {})}[kind](content)

    def _array(self, entry: list[Any]) -> Array:
        kind, shape, values = entry
        kind = checks.one_of(*KINDS)("An array's kind", kind)
        return np.array(self.value(values), "float64" if kind == "float" else kind).reshape(shape)

    def spec(self, entry: Any, float_dtype: str) -> Tree:
        """Return new tensors for the inputs of a graph."""

        def tensor(content: list[Any]) -> Tensor:
            dims, kind, name, *masked = content
            kind = checks.one_of(*KINDS)("A tensor's kind", kind)
            dtype = float_dtype if kind == "float" else kind
            found = Tensor(
                tuple(map(_read_length, dims)), dtype, name and checks.text("name", name)
            )
            for rank in masked:
                set_mask(found, Tensor(found.dims[: checks.count("A mask's rank", rank)], "bool"))
            return found

        return self.value(entry, {"input": tensor, "size": lambda n: Size(_read_length(n))})

    def graph(self, entry: dict[str, Any], inputs: Tree, trace: Trace | None) -> Graph:
        """Apply a graph's nodes to some inputs: in a trace, unless it is a functional model's."""
        tensors = [tensor for tensor in leaves(inputs) if isinstance(tensor, Tensor)]
        more = {"tensor": lambda number: tensors[checks.index("A tensor's number", number)]}
        for what, args, kwargs in entry["nodes"]:
            operation = find_op(what) if isinstance(what, str) else self._layer(what)
            args, kwargs = self.value(list(args), more), self.value({"dict": kwargs}, more)
            with activated(trace):
                _check_symbolic(operation, args, kwargs, trace)
                outputs = operation(*args, **kwargs)
            tensors += [tensor for tensor in leaves(outputs) if isinstance(tensor, Tensor)]
        outputs, losses, updates = (
            self.value(entry[key], more) for key in ("outputs", "losses", "updates")
        )
        if trace is None:
            return Graph(inputs, outputs)
        with activated(trace):
            for weight, value in updates:
                weight.assign(value)
        if any(getattr(loss, "shape", ()) != () or isinstance(loss, str | list) for loss in losses):
            raise ValueError("an added loss is not one number")
        return Graph(inputs, outputs, losses, trace.updates, trace.layer_nodes or ())


def _check_symbolic(operation: Any, args: list[Value], kwargs: Tree, trace: Trace | None) -> None:
    """Refuse a node that would be computed there and then, at whatever cost."""
    if isinstance(operation, Op):
        symbolic = operation.is_symbolic(args, kwargs)
    else:
        symbolic = trace is not None or any(isinstance(x, Tensor) for x in leaves(args))
    if not symbolic:
        raise ValueError("a node of a graph has no symbolic input")


def _read_length(entry: Any) -> Length:
    if isinstance(entry, dict):
        return Rows(checks.width("A multiple of the rows", entry["rows"]))
    return None if entry is None else checks.count("A length", entry)


def _checked(array: Array) -> Array:
    if array.dtype.name not in ("float64", "int64", "int32", "bool"):
        raise ValueError(f"a constant is of {array.dtype}")
    return array
