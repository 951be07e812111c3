"""Making a run's steps again on symbolic tensors.

Each run is made twice, with two numbers of rows. Whatever grows with them is the batch's length.
"""

import collections
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dualfit import ops
from dualfit.errors import DataError, SettingError
from dualfit.graph.operations import dims_of
from dualfit.graph.shapes import Dims, Length, Rows
from dualfit.graph.tensors import Node, Tensor, Value
from dualfit.graph.trees import Tree, leaves, map_leaves, refill
from dualfit.porting.obstacles import Obstacles, UnconvertibleError
from dualfit.porting.placeholders import placeholder
from dualfit.porting.readings import Link
from dualfit_torch.reading import attention, convolution, functions, own, recurrence, weighted
from dualfit_torch.reading.context import Context, RowNumbers
from dualfit_torch.reading.steps import (
    ROW_COUNTS,
    UNHELD,
    Fixed,
    Held,
    Made,
    Run,
    Runs,
    Step,
    Untraceable,
)

# These get parameters and buffers as they are. For the others, those are tensors and arrays.
_LAYERS = weighted.STEPS | convolution.STEPS | recurrence.STEPS | attention.STEPS | own.STEPS
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
_IDLE = ("inplace", "_stacklevel", "non_blocking", "memory_format", "device", "requires_grad")
_READS_VALUES = ("bool", "int", "float", "index", "item", "tolist", "numpy", "array", "equal")
_CURES = {
    "set": "it replaces a weight's data; leave that to the training loop",
    **dict.fromkeys(
        ["randint", "randint_like", "randperm", "multinomial", "random_", "exponential_"],
        "dualfit draws only with rand, randn, bernoulli and normal; write it with those",
    ),
    "pack_padded_sequence": "dualfit has no packed sequences; pass the padded tensor",
}


class Reader:
    """Reads the runs of one module or loss. `table` has more translations, by name."""

    def __init__(self, context: Context, table: Mapping[str, Callable[..., Tree]] = {}) -> None:
        self.context, self._functions = context, {**functions.STEPS, **table}
        self.obstacles = Obstacles()
        self.links: dict[Node, Link] = {}
        self.has_unread_weights = False
        self._tensors: dict[int, Value] = {}
        # What the steps of training gave, for the same steps of inference.
        self._known: dict[object, list[Tree]] = collections.defaultdict(list)

    def read(self, runs: Runs, inputs: list[Value], training: bool = True) -> Tree:
        """Return the outputs for some inputs. Training must be read before inference."""
        first, second = runs
        self._check_alike(runs)
        self.context.training = training
        given = (made for made in leaves(first.inputs) if isinstance(made, Made))
        self._tensors = {made.number: x for made, x in zip(given, inputs, strict=True)}
        for step, twin in zip(first.steps, second.steps, strict=True):
            self._read_step(step, twin)
        for obstacle in self.context.slips:
            self.obstacles.add(*obstacle)
        for name in first.own_gradients:
            self.obstacles.add(repr(name), "it has a backward of its own; use torch's functions")
        with self.obstacles.at("the result"):
            return map_leaves(self.context.tensor, self._operands(first.outputs, second.outputs))
        raise UnconvertibleError(self.obstacles.found)

    def _check_alike(self, runs: Runs) -> None:
        first, second = ([(step.name, step.path) for step in run.steps] for run in runs)
        if first == second:
            return
        reading = [step for run in runs for step in run.steps if _reads_values(step)]
        for step in reading:
            self.obstacles.add(_label(step), _unknown(step))
        if not reading:
            why = "its steps differ from call to call, as with the rows; work on whole batches"
            self.obstacles.add("the forward", why)
        self.obstacles.refuse()

    def _read_step(self, step: Step, twin: Step) -> None:
        context, key = self.context, self._key(step)
        made = [pair for pair in _zipped(step.outputs, twin.outputs) if isinstance(pair[0], Made)]
        context.begin(step, _label(step), [_dims(*pair) for pair in made])
        operands = [self._tensors[x.number] for x in _operands(step) if isinstance(x, Made)]
        if not context.training and self._known[key]:
            results = self._known[key].pop(0)
        else:
            try:
                results = self._translated(step, twin)
            except (SettingError, DataError) as error:
                self.obstacles.add(_label(step), str(error))
                results = self._placeholders(step, [own for own, _ in made], operands)
            self.links |= dict.fromkeys(self._new_nodes(results), context.link)
            if context.training and not step.name.startswith("dropout"):
                self._known[key].append(results)
        self._tensors |= {own.number: x for (own, _), x in zip(made, results, strict=True)}

    def _new_nodes(self, results: list[Value]) -> Iterable[Node]:
        """List the nodes behind some results that have no link yet."""
        found: dict[Node, None] = {}
        waiting = [x for x in results if isinstance(x, Tensor)]
        while waiting:
            node = waiting.pop().node
            if node and node not in self.links and node not in found:
                found[node] = None
                waiting += node.inputs
        return found

    def _translated(self, step: Step, twin: Step) -> list[Value]:
        context = self.context
        translate = _LAYERS.get(step.name) or self._functions.get(step.name)
        if translate is None or _reads_values(step):
            raise SettingError(_unknown(step))
        args, kwargs = self._operands((step.args, step.kwargs), (twin.args, twin.kwargs))
        kwargs = {_KEYWORDS.get(k, k): v for k, v in kwargs.items() if k not in _IDLE}
        kwargs = {k: v for k, v in kwargs.items() if v is not None or k not in ("dtype", "out")}
        args = (kwargs.pop("input"), *args) if "input" in kwargs else args
        if step.name != "getitem" and any(isinstance(x, RowNumbers) for x in leaves(args)):
            raise SettingError("dualfit has torch.arange(len(x)) only to index x; use torch.gather")
        if step.name not in _LAYERS:
            args, kwargs = map_leaves(context.tensor, (args, kwargs))
        try:
            inspect.signature(translate).bind(context, *args, **kwargs)
        except TypeError as error:
            raise SettingError(
                f"dualfit has {step.name} only with fewer arguments: {error}"
            ) from None
        results = [x for x in leaves(translate(context, *args, **kwargs)) if x is not None]
        if [dims_of(x) for x in results] != context.shapes:
            raise SettingError(
                f"dualfit cannot follow this use of {step.name}, which gives {context.shapes}; "
                "keep each row whole, and each length but that of the rows fixed"
            )
        return results if step.has_gradient else list(map(ops.stop_gradient, results))

    def _placeholders(self, step: Step, made: list[Made], operands: list[Value]) -> list[Value]:
        context = self.context
        has_weights = any(isinstance(x, Held) or x is UNHELD for x in _operands(step))
        self.has_unread_weights |= has_weights and not context.partial
        tensors = [x for x in (*operands, *context.partial) if isinstance(x, Tensor)]
        try:
            return [
                placeholder(dims, own.dtype, tensors, context.rows)
                for dims, own in zip(context.shapes, made, strict=True)
            ]
        except SettingError:
            raise UnconvertibleError(self.obstacles.found) from None

    def _key(self, step: Step) -> object:
        """Return what a step has in common with the same step in the other mode."""

        def described(x: Any) -> object:
            if isinstance(x, Made):
                return id(self.context.without_dropout(self._tensors[x.number]))
            if isinstance(x, Fixed):
                return x.path or (x.values.shape, x.values.tobytes())
            is_mode = step.name in _LAYERS and isinstance(x, bool)
            return None if is_mode else repr(x)

        return step.name, step.path, step.has_gradient, *map(described, _operands(step))

    def _operands(self, first: Tree, second: Tree) -> Tree:
        return refill(first, [self._operand(*pair) for pair in _zipped(first, second)])

    def _operand(self, first: Any, second: Any) -> Any:
        """Return what stands for an argument, given what it was in each run."""
        for each in (first, second):
            if isinstance(each, Untraceable):
                raise SettingError(each.cause)
        if isinstance(first, Made) and first.number == getattr(second, "number", None):
            return self._tensors[first.number]
        if isinstance(first, Fixed) and isinstance(second, Fixed):
            return self._constant(first, second)
        if type(first) is int and isinstance(length := _length(first, second), Rows):
            return self.context.rows * length.times
        if isinstance(first, Made) or repr(first) != repr(second):
            raise SettingError(
                f"it is given {first!r} in one call and {second!r} in the next; use constants, or "
                "whole multiples of the number of rows"
            )
        return first

    def _constant(self, first: Fixed, second: Fixed) -> Any:
        """Return a constant, or a tensor that repeats one for each row."""
        a, b = first.values, second.values
        if first.path or np.array_equal(a, b, equal_nan=True):
            return first
        if a.dtype.kind == "i" and [a.tolist(), b.tolist()] == [[*range(n)] for n in ROW_COUNTS]:
            return RowNumbers()
        dims = _dims(a, b)
        one = a[tuple(slice(None if isinstance(length, int) else 1) for length in dims)]
        if None in dims or a.shape == b.shape or (a != one).any() or (b != one).any():
            raise SettingError(
                "it reads a tensor that differs from call to call, yet comes from no input; for "
                "noise, use torch.randn_like or torch.rand_like"
            )
        return self.context.repeated(one, dims)


def parameter_uses(runs: Iterable[Run]) -> dict[str, set[Collection[object]]]:
    """Return each parameter's different uses: a function, with the parameters beside it."""
    uses: dict[str, set[Collection[object]]] = collections.defaultdict(set)
    for step in (step for run in runs for step in _needed_steps(run)):
        paths = [x.path for x in _operands(step) if isinstance(x, Held)]
        for path in paths:
            uses[path].add((step.name, *paths))
    return uses


def _needed_steps(run: Run) -> Iterator[Step]:
    """Yield those behind the outputs. `weight.data.new(...)`, for one, uses no weight."""
    needed = {x for x in leaves(run.outputs) if isinstance(x, Made)}
    for step in reversed(run.steps):
        if step.name not in ("data", "detach") or step.outputs in needed:
            needed.update(x for x in _operands(step) if isinstance(x, Made))
            yield step


def _operands(step: Step) -> list[Any]:
    return leaves((step.args, step.kwargs))


def _zipped(first: Tree, second: Tree) -> list[tuple[Any, Any]]:
    if len(leaves(first)) != len(leaves(second)):
        raise SettingError("A step of the forward has a part for each row; work on whole batches.")
    return list(zip(leaves(first), leaves(second), strict=True))


def _length(first: int, second: int) -> Length:
    if first == second:
        return first
    times, left = divmod(first, ROW_COUNTS[0])
    return Rows(times) if times > 0 and not left and second == times * ROW_COUNTS[1] else None


def _dims(first: Any, second: Any) -> Dims:
    return tuple(_length(*pair) for pair in zip(first.shape, second.shape, strict=False))


def _label(step: Step) -> str:
    if step.module is not None:
        return f"layer {step.path!r}" if step.path else "the module"
    return repr(step.name) + (f" in {step.path!r}" if step.path else "")


def _reads_values(step: Step) -> bool:
    gives_tensors = any(isinstance(x, Made) for x in leaves(step.outputs))
    return step.name in _READS_VALUES and not gives_tensors


def _unknown(step: Step) -> str:
    if _reads_values(step):
        return "Python reads a tensor's value here; to choose by one, use torch.where"
    what = step.name if step.module is None else type(step.module).__name__
    return _CURES.get(step.name, f"dualfit has no {what}; write it with functions that convert")
