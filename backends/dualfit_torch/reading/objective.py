"""A loss that is written in torch, as a loss for each of the module's outputs.

It is read again for each shape of targets that the model is given. A loss of several outputs is
split into its terms, and each goes to the output whose targets it uses.
"""

import contextlib
import itertools
import math
import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from unittest import mock

import numpy as np
import torch
from torch import nn

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph.checks import Shape, refuse
from dualfit.graph.context import Trace
from dualfit.graph.graphs import Graph, nodes_behind
from dualfit.graph.lowering import op_name
from dualfit.graph.shapes import ROWS, is_by_row, known
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.tracing import trace_graph
from dualfit.graph.trees import Tree, leaves, refill
from dualfit.graph.variables import Variable
from dualfit.layers import Layer
from dualfit.losses import Loss
from dualfit.losses.base import function_name
from dualfit.porting.obstacles import Obstacle, UnconvertibleError, unconvertible
from dualfit.porting.readings import Reading, Source, Training
from dualfit.regularizers import L1L2
from dualfit_torch import standalone
from dualfit_torch.reading import loss_functions
from dualfit_torch.reading.context import Context
from dualfit_torch.reading.copies import first_line
from dualfit_torch.reading.reader import Reader
from dualfit_torch.reading.runs import tensors_of
from dualfit_torch.reading.steps import ROW_COUNTS, Made, Recorder, Runs
from dualfit_torch.reading.stock_losses import stock_loss


class Target(NamedTuple):
    """What a loss is given for one output."""

    shape: Shape  # of a row
    dtype: str


def read_losses(loss: Any, module: nn.Module, reading: Reading, training: Training) -> None:
    """Put in `training` a loss for all outputs, or a list or a dict with one for each."""
    outputs = reading.graph.outputs
    with _as_after_a_call(module, reading):
        if isinstance(loss, list | tuple | dict):
            training.losses = [
                None if each is None else _read(each, module, reading, output)[0][0]
                for each, output in zip(_by_output(loss, outputs), leaves(outputs), strict=True)
            ]
        else:
            training.losses, training.added = _read(loss, module, reading, outputs)


def _by_output(losses: Any, outputs: Tree) -> list[Any]:
    if isinstance(losses, dict) and isinstance(outputs, dict) and losses.keys() <= outputs.keys():
        return [losses.get(key) for key in sorted(outputs)]
    if isinstance(losses, dict) or len(losses) != len(leaves(outputs)):
        names = f", by the names {sorted(outputs)}" if isinstance(outputs, dict) else ""
        raise refuse("loss", f"one function, or one for each output{names}", losses)
    return list(losses)


@contextlib.contextmanager
def _as_after_a_call(module: nn.Module, reading: Reading) -> Iterator[None]:
    """Lend a module what its copy kept from a call, so that a loss that reads it is found out."""
    with contextlib.ExitStack() as stack:
        for (path, name), value in reading.left.items():
            stack.enter_context(mock.patch.dict(vars(module.get_submodule(path)), {name: value}))
        yield


def _read(
    loss: Any, module: nn.Module, reading: Reading, outputs: Tree
) -> tuple[list[Loss | None], Layer | None]:
    if not callable(loss) or isinstance(loss, type):
        raise refuse("loss", "a torch loss such as nn.MSELoss(), or a function", loss)
    if not all(is_by_row(output.dims) for output in leaves(outputs)):
        return [None] * len(leaves(outputs)), None  # the outputs are the obstacle
    found = [stock_loss(loss, output) for output in leaves(outputs)]
    if all(found):  # of several outputs, each gets it
        if isinstance(loss, standalone.KerasLoss):
            _take_penalties(loss, module, reading)
        return found, None
    function = TorchFunction(loss, module, reading, outputs)
    terms = function.terms(function.usual)
    losses = [TorchLoss(function, n) if n in terms else None for n in range(len(leaves(outputs)))]
    return [*losses], AddedLoss(terms[None]) if None in terms else None


def _take_penalties(loss: standalone.KerasLoss, module: nn.Module, reading: Reading) -> None:
    """Give the layers the regularizers that `to_torch_loss` made penalties of."""
    paths = {id(tensor): path for path, tensor in tensors_of(module).items()}
    factors = {paths.get(id(weight)): L1L2(l1, l2) for weight, l1, l2 in loss.penalties}
    for layer in (part for own in reading.layers for part in own.all_layers()):
        for weight in layer.own_weights:
            source = reading.sources.get(weight)
            if source and source.paths[0] in factors:
                weight.regularizer = factors[source.paths[0]]
                stem = weight.name.removesuffix("_kernel")
                names = (f"{weight.name}_regularizer", f"{stem}_regularizer")
                setting = [name for name in names if name in layer.settings][:1]
                layer.settle_settings(**dict.fromkeys(setting, weight.regularizer))


class _LossContext(Context):
    """In a loss there are no layers, and a parameter is whatever the model has made of it."""

    def __init__(
        self, first: Tensor, sources: Mapping[Variable, Source], shapes: Mapping[str, Shape]
    ) -> None:
        super().__init__(first, {})
        self._sources, self._shapes = sources, shapes

    def plain(self, layer: Layer, x: Value) -> Value:
        return layer.formula(x, False) if hasattr(layer, "formula") else layer.call(x)

    def layer(self, layer: Layer, sources: Any = None, suffix: str = "") -> Layer:
        raise SettingError("a loss cannot hold layers; move that step into the module")

    def parameter(self, path: str) -> Value:
        values, places = [], []
        for weight, source in self._sources.items():
            if path in source.paths:
                before = source.paths[: source.paths.index(path)]
                start = sum(math.prod(self._shapes[own]) for own in before)
                values.append(ops.ravel(weight))
                places.append(source.places(self._shapes).ravel() - start)
        if not values:
            raise SettingError(f"it reads {path!r}, which the module's forward does not use")
        flat = np.concatenate(places)
        # A weight may hold other parameters too, whose places lie before or after this one's.
        within = np.flatnonzero((flat >= 0) & (flat < math.prod(self._shapes[path])))
        order = within[np.argsort(flat[within])]
        return ops.take(ops.concatenate(values), order.reshape(self._shapes[path]))


@dataclass(frozen=True)
class _Shared:
    """The user's own objects. A copy of a model keeps them, as the loss may refer to them."""

    loss: Any
    tensors: Mapping[str, torch.Tensor]

    def __deepcopy__(self, memo: object) -> Self:
        return self


class TorchFunction:
    """A torch loss of `(outputs, targets)`. `usual` is a guess at the targets that it takes."""

    def __init__(self, loss: Any, module: nn.Module, reading: Reading, outputs: Tree) -> None:
        self.name, self._outputs = function_name(loss), outputs
        self._dtype, self._sources = reading.dtype, reading.sources
        self._torch = _Shared(loss, tensors_of(module))
        self._terms: dict[tuple[Target, ...], dict[int | None, Graph]] = {}
        choices = [self._choices(known(y.dims), None) for y in leaves(outputs)]
        lone = itertools.product(choices[0]) if len(choices) > 1 else ()
        self.usual = self._best([*itertools.islice(itertools.product(*choices), 256), *lone])

    def _choices(self, output: Shape, given: Shape | None) -> list[Target]:
        """List what torch may want as the targets for an output, given any that the model has."""
        shapes = [output, output[1:], output[:-1]]
        if given is not None:
            shapes = [own for own in shapes if math.prod(own) == math.prod(given)] + [given]
        dtypes = (self._dtype, "int64")
        return [Target(shape, dtype) for shape in dict.fromkeys(shapes) for dtype in dtypes]

    def _best(self, choices: Sequence[tuple[Target, ...]]) -> tuple[Target, ...]:
        """Return the first targets that the loss takes, of those that it takes most plainly."""
        oddities, errors = {}, []
        for targets in choices:
            try:
                oddities[targets] = _oddity(self._runs(targets))
            except Exception as error:
                errors.append(error)
            if oddities.get(targets) == (0, 0):
                break
        if not oddities:
            why = f"it must take (outputs, targets), but fails: {first_line(errors[0])}"
            raise unconvertible("the loss", why) from errors[0]
        return min(oddities, key=oddities.__getitem__)

    def _runs(self, targets: tuple[Target, ...]) -> Runs:
        random = np.random.default_rng(0)
        recorder = Recorder({id(tensor): path for path, tensor in self._torch.tensors.items()})
        device = next((tensor.device for tensor in self._torch.tensors.values()), "cpu")

        def tensors(specs: Sequence[Target], rows: int) -> list[torch.Tensor]:
            drawn = (random.uniform(0.1, 0.9, (rows, *s.shape)).astype(s.dtype) for s in specs)
            return [torch.tensor(values, device=device) for values in drawn]

        def run(rows: int) -> Any:
            specs = [Target(known(y.dims), self._dtype) for y in leaves(self._outputs)]
            outputs = [output.requires_grad_() for output in tensors(specs, rows)]
            given = tensors(targets, rows)
            grouped = refill(self._outputs, given) if len(given) == len(outputs) else given[0]
            return recorder.run(self._torch.loss, (refill(self._outputs, outputs), grouped))

        with torch.random.fork_rng([]), torch.inference_mode(False), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", "Using a target size")  # torch would broadcast them
            return run(ROW_COUNTS[0]), run(ROW_COUNTS[1])

    def targets_for(self, place: int, shape: Shape) -> tuple[Target, ...]:
        """Return the targets to read it with, when one output's have some shape."""
        if math.prod(shape) == math.prod(self.usual[place].shape):
            return self.usual
        choices = self._choices(known(leaves(self._outputs)[place].dims), shape)
        return self._best([(*self.usual[:place], own, *self.usual[place + 1 :]) for own in choices])

    def terms(self, targets: tuple[Target, ...]) -> dict[int | None, Graph]:
        """Return a graph from `[outputs, targets]` for each output whose targets have terms.

        Under None is one for the terms that use no targets.
        """
        if targets not in self._terms:
            outputs = [Tensor((ROWS, *known(y.dims)), "float32") for y in leaves(self._outputs)]
            wanted = [Tensor((ROWS, *target.shape), target.dtype) for target in targets]
            runs = self._runs(targets)
            trace = Trace(self._dtype, lambda *_: False)
            whole = trace_graph(lambda x: self._grouped(runs, *x), [outputs, wanted], trace)
            self._terms[targets] = {
                place: Graph(whole.inputs, total) for place, total in whole.outputs
            }
        return self._terms[targets]

    def _grouped(self, runs: Runs, outputs: list[Tensor], targets: list[Tensor]) -> list[Any]:
        shapes = {path: tuple(tensor.shape) for path, tensor in self._torch.tensors.items()}
        context = _LossContext(outputs[0], self._sources, shapes)
        reader = Reader(context, loss_functions.STEPS)
        total = reader.read(runs, [*outputs, *targets])
        if found := reader.obstacles.found:
            raise UnconvertibleError([Obstacle(f"the loss's {part}", why) for part, why in found])
        if not isinstance(total, Tensor) or total.shape not in ((), (1,)):
            raise unconvertible(
                "the loss", "it must return one number; end it with mean() or sum()"
            )
        groups: dict[int | None, list[Value]] = {}
        for term in _terms(total) if len(outputs) > 1 else [total]:
            nodes = nodes_behind([term], [*outputs, *targets])
            behind = {x for node in nodes if op_name(node) != "size" for x in node.inputs}
            places = [place for place, target in enumerate(targets) if target in behind]
            used = {place for place, output in enumerate(outputs) if output in behind}
            if places and (len(places) > 1 or used - set(places)):
                raise unconvertible(
                    "the loss",
                    "a term joins one output's targets with another output; return those outputs "
                    "as one, with torch.cat, and split them in the loss",
                )
            place = 0 if len(outputs) == 1 else next(iter(places), None)
            groups.setdefault(place, []).append(term)
        return [(place, sum(own[1:], own[0])) for place, own in groups.items()]


def _oddity(runs: Runs) -> tuple[int, int]:
    """Count the results that broadcast rows against rows, and the uses of class probabilities."""
    results = ([x for step in run.steps for x in leaves(step.outputs)] for run in runs)
    shapes = [(a.shape, b.shape) for a, b in zip(*results, strict=False) if isinstance(a, Made)]
    crossed = sum(sum(map(operator.ne, *pair)) > 1 for pair in shapes)
    given = [step.args[1] for step in runs[0].steps if step.name == "cross_entropy"]
    return crossed, sum(isinstance(x, Made) and "float" in x.dtype for x in given)


def _terms(total: Value) -> Iterator[Value]:
    """Yield the terms of a sum, with any factor of the whole taken into each."""
    name, operands = op_name(total.node), list(total.node.args) if total.node else []
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if name in ("add", "subtract") and len(tensors) == 2:
        yield from _terms(operands[0])
        yield from (term if name == "add" else -term for term in _terms(operands[1]))
    elif name in ("multiply", "divide") and _is_number(factor := operands[1]):
        yield from (total.node.operation(term, factor) for term in _terms(operands[0]))
    elif name == "add" and any(isinstance(x, float) and x == 0 for x in operands):
        yield from _terms(tensors[0])  # as Python's sum begins
    else:
        yield total


def _is_number(x: Value) -> bool:
    """Whether an operand is a constant, or the number of rows."""
    if isinstance(x, Tensor):
        name = op_name(x.node)
        return name == "count" or bool(name == "cast" and x.node and _is_number(x.node.args[0]))
    return isinstance(x, int | float)


class TorchLoss(Loss, ordinary=True):
    """The terms of a torch loss that use one output's targets."""

    def __init__(self, function: TorchFunction, place: int) -> None:
        super().__init__(name=function.name)
        self.function, self.place = function, place

    def __repr__(self) -> str:
        return self.label

    def call(self, y_true: Value, y_pred: Value) -> Value:
        targets = self.function.targets_for(self.place, tuple(y_true.shape[1:]))
        graph, target = self.function.terms(targets)[self.place], targets[self.place]
        y_true = ops.cast(ops.reshape(y_true, (-1, *target.shape)), target.dtype)
        # Its terms use no other output, but perhaps for the number of rows.
        outputs, wanted = graph.inputs
        total = graph([[y_pred] * len(outputs), [y_true] * len(wanted)])
        # A mean over rows is left to the fit, which can then weigh them.
        node = getattr(total, "node", None)
        if node and op_name(node) == "mean" and is_by_row(getattr(node.args[0], "dims", ())):
            return ops.mean(node.args[0], list(range(1, node.args[0].ndim)))
        return ops.sum(total)


class AddedLoss(Layer):
    """Passes a model's outputs on, and adds the terms of a torch loss that use no targets."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(name="added_loss")
        self.graph = graph

    def call(self, inputs: list[Value]) -> list[Value]:
        self.add_loss(self.graph([list(inputs), [inputs[0]] * len(self.graph.inputs[1])]))
        return inputs
