"""What the translation of a step works with: the graph so far, and the module's weights."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph.checks import Array
from dualfit.graph.shapes import ROWS, Dims, Rows
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.trees import Tree
from dualfit.graph.variables import Variable
from dualfit.layers import Lambda, Layer
from dualfit.layers.windows import Ends
from dualfit.porting.findings import Finding
from dualfit.porting.obstacles import Obstacle
from dualfit.porting.readings import Link, Source
from dualfit.porting.transposes import Transposes
from dualfit_torch.reading.steps import Fixed, Held, Step

Sources = Mapping[str, Source | None]  # by Keras's name for each weight of a layer


class RowNumbers:
    """Stands for `torch.arange(len(x))`."""


class Parameter(Layer):
    """Gives a weight that a forward uses by itself, whatever it is called on."""

    def __init__(self, shape: tuple[int, ...], name: str | None) -> None:
        super().__init__(name=name)
        self.weight = self.add_weight(shape, "zeros", name="weight")

    def call(self, inputs: Value) -> Value:
        return ops.multiply(self.weight, 1.0)


class Context:
    """`arrays` has the values of the module's tensors by path, and `trained` those that train."""

    def __init__(
        self,
        first: Tensor,
        arrays: Mapping[str, Array],
        trained: Collection[str] = (),
        uses: Mapping[str, Collection[object]] = {},
    ) -> None:
        self.first, self.arrays, self.trained, self._uses = first, arrays, trained, uses
        self.views, self.training = Transposes(), True
        self.layers: dict[Layer, Sources] = {}
        self.slips: dict[Obstacle, Finding] = {}
        self.notes: list[str] = []
        # What later steps may like to know of some tensors.
        self.zeros: set[Tensor] = set()
        self.stacked: dict[Tensor, list[Value]] = {}
        self.padded: dict[Tensor, tuple[Value, Ends, float]] = {}
        self._dropped: dict[Tensor, Value] = {}
        self._by_paths: dict[object, tuple[Layer, str]] = {}
        self._parameters: dict[str, Value] = {}
        self._names: set[str] = set()
        self._last_results: dict[Layer, Value] = {}

    def begin(self, step: Step, label: str, shapes: list[Dims]) -> None:
        """Turn to a step, whose results have some shapes."""
        self.step, self.label, self.shapes = step, label, shapes
        self.link = Link(step.name if step.module is None else step.path, step.module)
        self.partial: list[Value] = []  # what a step that then fails has made of its weights

    @functools.cached_property
    def rows(self) -> Value:
        """The length of the batch."""
        return ops.shape(self.first)[0]

    def lengths(self, dims: Dims) -> list[Value]:
        """Return a shape as ops take it."""
        if None in dims:
            raise SettingError(f"its result has a length that varies: {dims}")
        return [self.rows * n.times if isinstance(n, Rows) else n for n in dims]

    def repeated(self, values: Array, dims: Dims) -> Value:
        """Return a constant, repeated for each row."""
        found = ops.broadcast_to(_widened(values), self.lengths(dims))
        if not values.any():
            self.zeros.add(found)
        return found

    def tensor(self, x: Any) -> Any:
        """Return an operand for ops in place of a parameter or a constant; or else what it is."""
        if isinstance(x, Fixed):
            return _widened(x.values)
        if isinstance(x, Held) and x.path not in self._parameters:
            self._parameters[x.path] = self.parameter(x.path)
        return self._parameters[x.path] if isinstance(x, Held) else x

    def symbolic(self, x: Value) -> Value:
        """Return a tensor even for a constant, so that a layer on it is a part of the graph."""
        if isinstance(x, Tensor):
            return x
        return ops.where(ops.greater(self.rows, 0), x, x)

    def parameter(self, path: str) -> Value:
        """Make the tensor for a parameter that no layer stands for."""
        layer = Parameter(self.arrays[path].shape, self._name(path))
        self.layers[layer] = {"weight": Source((path,))}
        return layer(self.first)

    def owns(self, *weights: Any) -> bool:
        """Whether some arguments are parameters that are used in no other way, or are None."""
        given = [weight for weight in weights if weight is not None]
        return all(isinstance(w, Held) and len(self._uses.get(w.path, ())) == 1 for w in given)

    def require_own(self, *weights: Any) -> None:
        """Refuse weights that a layer cannot have as its own."""
        if not self.owns(*weights):
            raise SettingError(
                "its weights are computed, as by a parametrization, or are used elsewhere too; "
                "give it plain parameters of its own"
            )

    def layer(self, layer: Layer, sources: Sources | None = None, suffix: str = "") -> Layer:
        """Name a layer after its step. One whose weights have a layer already gives way to that."""
        sources = sources or {}
        key = tuple(source.paths for source in sources.values() if source)
        if key and key in self._by_paths:
            known, settings = self._by_paths[key]
            if settings != repr(layer):
                raise SettingError("it uses one set of weights with two sets of settings")
            return known
        self._by_paths[key] = layer, repr(layer)
        stem = self.link.name
        if key and self.step.module is None:
            stem = key[0][0].removesuffix("weight").rstrip("._").removesuffix(".in_proj")
        layer.name = self._name(stem + suffix)
        self.layers[layer] = sources
        return layer

    def _name(self, stem: str) -> str | None:
        names = (f"{stem}_{number}" if number else stem for number in range(len(self._names) + 1))
        name = next(name for name in names if name not in self._names) if stem else None
        self._names.add(name or "")
        return name

    def plain(self, layer: Layer, x: Value) -> Value:
        """Apply a layer that has no weights."""
        return self.layer(layer)(x) if isinstance(x, Tensor) else layer.call(x)

    def dropout(self, layer: Layer, x: Value, apply: Callable[[Layer, Value], Value]) -> Value:
        """Apply a layer that changes nothing in inference."""
        found = apply(self.layer(layer), x)
        self._dropped[found] = self.without_dropout(x)
        return found

    def in_turn(self, layer: Layer, x: Value) -> Value:
        """Apply a layer after its last use. Running statistics depend on the order of the calls."""
        if layer in self._last_results:
            x = Lambda(first_of)([x, self._last_results[layer]])
        self._last_results[layer] = layer(x)
        return self._last_results[layer]

    def without_dropout(self, x: Value) -> Value:
        """Return the tensor that another is the same as in inference."""
        return self._dropped.get(x, x) if isinstance(x, Tensor) else x

    def by_rows(self, function: Callable[[Value], Value], x: Value) -> Value:
        """Apply something that works on the last axes, with the rows first."""
        dims = getattr(x, "dims", ())
        if ROWS not in dims[1:-1]:
            return function(x)
        place = dims.index(ROWS)
        return self.views.moved(function(self.views.moved(x, place, 0)), 0, place)

    def channels_last(self, function: Callable[[Value], Tree], x: Value) -> Value:
        """Apply something that wants the channels last to a tensor that has them first."""
        return self.views.moved(function(self.views.moved(x, 1, -1)), -1, 1)

    def slip(self, kind: str, cause: str, setting: str, value: object) -> SettingError:
        """Note a mistake that a setting cures. Return an error, for a step that cannot go on."""
        obstacle = Obstacle(self.label, f"{cause}; pass {setting}={value}")
        what = f"In torch's {self.label}, {cause}."
        self.slips[obstacle] = Finding(kind, what, self.link.fix(setting, value), self.link.name)
        return SettingError(obstacle.cause)

    def weights(self) -> dict[Variable, Source]:
        """Return where the weights of the layers so far come from."""
        found = {}
        for layer, sources in self.layers.items():
            for place, part in enumerate(layer.sublayers or [layer]):
                for weight in part.own_weights:
                    if source := sources.get(f"{place}.{weight.name}") or sources.get(weight.name):
                        found[weight] = source
        return found


def first_of(inputs: list[Value]) -> Value:
    """Return the first of some tensors, once all are made."""
    return inputs[0]


def source(
    weight: Held | Fixed | None, arrange: Callable[..., Array] | None = None
) -> Source | None:
    """Return the source of a weight that one tensor holds, if there is one."""
    if weight is None or weight.path is None:
        return None
    return Source((weight.path,), arrange) if arrange else Source((weight.path,))


def _widened(values: Array) -> Array:
    return values.astype(np.float64) if values.dtype.kind == "f" else values
