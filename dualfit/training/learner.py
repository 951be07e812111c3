"""The part of a model that training works on: its layers, their layout, and its state."""

import copy
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dualfit.callbacks.history import History
from dualfit.errors import LEFT_OUT, SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array, Shape
from dualfit.graph.description import snake_case
from dualfit.graph.network import MAX_LAYERS, Network
from dualfit.graph.randomness import draw_seed
from dualfit.graph.recipe import Recipe, output_head
from dualfit.layers.base import Input, Layer
from dualfit.layers.normalization import Normalization
from dualfit.losses import Loss
from dualfit.metrics.base import Metric
from dualfit.optimizers.base import Optimizer
from dualfit.trainer import Backend, Trainer, check_device, choose_backend, find_device, get_trainer


class State(NamedTuple):
    """All that training changes. It is replaced whole, and never written to."""

    values: Array  # (1 + slots, size): the flat weights, then each of the optimizer's slots
    step: int  # steps that this optimizer has taken
    epoch: int  # epochs that this model has had; they key its shuffling and dropout


class Learner:
    """Layers in order, with what trains them.

    Layers own their weights, so a nested model sees what the outer one learns. The network and
    the flat state are views of the layers, rebuilt when any of them has changed.
    """

    @checks.strict
    def __init__(
        self,
        layers: "Iterable[Layer | Input | Learner] | None" = (),
        *,
        name: str | None = None,
        backend: Backend | None = None,
        seed: int | None = None,
        dtype: Any = "float32",
        device: str = "auto",
    ) -> None:
        self.name = "sequential" if name is None else checks.text("name", name)
        self.seed = draw_seed() if seed is None else checks.index("seed", seed)
        self._dtype = _check_dtype(dtype)
        self._place(backend, device)
        self.optimizer: Optimizer | None = None
        self.loss: Loss | None = None
        self.metrics: list[Metric] = []
        self.history: History | None = None
        self.stop_training = False
        # The names of the DataFrame columns that the model was first fitted on, if it was.
        self.columns: tuple[str, ...] | None = None
        self.target_columns: tuple[str, ...] | None = None
        self._layers: list[Layer | Learner] = []
        self._input_shape: Shape | None = None
        self._named, self._taken = name is not None, False
        self._state = State(np.empty((1, 0)), 0, 0)
        self._forget()
        if not isinstance(layers, Iterable | None) or isinstance(layers, str):
            raise checks.refuse("layers", "a list of layers, such as [Dense(1)]", layers)
        self._extend(() if layers is None else layers)

    def _place(self, backend: Backend | None, device: str) -> None:
        self._backend, self._device = choose_backend(backend), check_device(device)
        if self._device.startswith("gpu"):
            find_device(self._backend, self._device)

    def _convert(self, dtype: Any) -> None:
        self._dtype = _check_dtype(dtype)
        self._forget()

    def _forget(self) -> None:
        self._seen: list[object] | None = None
        self._recipes: dict[tuple[object, ...], Recipe] = {}

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_network", "_weights")
        kept = {name: value for name, value in vars(self).items() if name not in derived}
        return kept | {"_seen": None, "_recipes": {}}

    @property
    def backend(self) -> Backend:
        """The backend's name, or its Trainer class. `to` gives a model on another."""
        return self._backend

    @property
    def device(self) -> str:
        """Where the model computes: "cpu" or a numbered GPU. Finding out may load the framework."""
        return find_device(self._backend, self._device)

    @property
    def dtype(self) -> str:
        """The precision of weights and arithmetic: "float32" or "float64"."""
        return self._dtype

    @property
    def layers(self) -> "list[Layer | Learner]":
        """The layers and nested models, in order."""
        return list(self._layers)

    @property
    def built(self) -> bool:
        """Whether the model knows its input shape, and so has weights."""
        return self._input_shape is not None

    @property
    def trainable(self) -> bool:
        """Whether any layer trains. Assigning sets every layer."""
        return any(layer.trainable for layer in self.flat_layers())

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self.flat_layers():
            layer.trainable = value

    def flat_layers(self) -> list[Layer]:
        """Return the layers, with those of nested models in their place."""
        flat = []
        for item in self._layers:
            flat += [item] if isinstance(item, Layer) else item.flat_layers()
        return flat

    def add(self, layer: "Layer | Input | Learner") -> None:
        """Append a model, which is shared; or a layer, copied if it is in a model already."""
        self._extend([layer])

    def _extend(self, additions: "Iterable[Layer | Input | Learner]") -> None:
        items, leaves, shape = self.layers, self.flat_layers(), self._input_shape
        for item in additions:
            if isinstance(item, Input):
                if items or shape:
                    raise SettingError("Input can come only once, and first; remove this one.")
                shape = item.shape
                continue
            _check_addition(item, leaves)
            if item is self:
                raise SettingError("A model cannot hold itself; nest it in a new one.")
            shared = isinstance(item, Learner) and item.dtype == self.dtype
            item = copy.deepcopy(item) if (item._taken and not shared) or item in items else item
            _name(item, {other.name for other in items})
            if not items and (declared := _declared_shape(item)):
                if shape not in (None, declared):
                    raise SettingError(
                        f"Input says {shape} but the next layer {declared}; drop one."
                    )
                shape = declared
            items.append(item)
            leaves += _leaves(item)
        if shape:
            _check_fit(Network(leaves, shape, self.dtype))
        for item in items:
            item._taken = True
        self._layers, self._input_shape = items, shape
        if shape:
            self._refresh()

    def build(self, input_shape: Any) -> None:
        """Give the model its weights, for input of a shape such as `(None, 4)`."""
        if not isinstance(input_shape, list | tuple) or len(input_shape) < 2:
            raise checks.refuse("input_shape", "a shape with rows first: (None, 4)", input_shape)
        shape = checks.shape("input_shape", input_shape[1:])
        if self._input_shape not in (None, shape):
            raise SettingError(f"The model is built for rows of {self._input_shape}, not {shape}.")
        _check_fit(Network(self.flat_layers(), shape, self.dtype))
        self._input_shape = shape
        self._refresh()

    @property
    def network(self) -> Network:
        """How the layers fit together at present."""
        self._refresh()
        return self._network

    @property
    def state(self) -> State:
        """The weights and the optimizer's state at present."""
        self._refresh()
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        for layer, values in zip(
            self._network.layers, self._network.split(state.values[0]), strict=True
        ):
            layer._values = values
        self._state, self._weights = state, state.values[:1]
        self._seen = _signature(self._network.layers)

    def _refresh(self) -> None:
        """Bring the network and the state up to date with the layers."""
        layers = self.flat_layers()
        seen, now = self._seen, _signature(layers)
        if seen is not None and _same(seen, now):
            return
        if self._input_shape is None:
            raise SettingError(
                "The model has no weights yet, as it does not know its input width. Start it with "
                "Input((features,)), or fit it first."
            )
        if seen is None or not _same(seen[: len(seen) * 3 // 4], now[: len(now) * 3 // 4]):
            self._lay_out(Network(layers, self._input_shape, self.dtype))
        network, (old, step, epoch) = self._network, self._state
        slots = self.optimizer.slots if self.optimizer else ()
        values = np.zeros((1 + len(slots), network.size), self.dtype)
        values[0] = network.flatten([value for layer in layers for value in layer._values])
        if old.shape != values.shape:
            step = 0  # layers were added, so the optimizer starts again
        elif len(old) > 1:
            values[1:] = old[1:] * network.spread("trainable")  # frozen weights must not coast
        self._state, self._weights = State(values, step, epoch), values[:1]
        self._seen = _signature(layers)

    def _lay_out(self, network: Network) -> None:
        _check_fit(network)
        for position, layer in enumerate(network.layers):
            values = layer._values or network.draw(position, self.seed)
            if any(value.dtype != self.dtype for value in values):
                values = tuple(value.astype(self.dtype) for value in values)
            layer._values = values
            if isinstance(layer, Normalization):
                layer._reserve(network.shapes[position])
        self._hand_down(network, 0)
        self._network, self._recipes = network, {}

    def _hand_down(self, network: Network, position: int) -> None:
        """Tell nested models their input shape and dtype."""
        for item in self._layers:
            if isinstance(item, Learner):
                item._input_shape, item._dtype = network.shapes[position], self.dtype
                item._forget()
                item._hand_down(network, position)
            position += len(_leaves(item))

    def _set_training(
        self, optimizer: Optimizer | None, loss: Loss | None, metrics: list[Metric]
    ) -> None:
        output_head(self.flat_layers(), loss)
        if optimizer is not self.optimizer:
            self._state = State(np.empty((0, 0)), 0, self._state.epoch)
            optimizer = optimizer and optimizer.claim()
        self.optimizer, self.loss, self.metrics = optimizer, loss, metrics
        self._forget()

    def _note_columns(self, x: tuple[str, ...] | None, y: tuple[str, ...] | None) -> None:
        self.columns, self.target_columns = self.columns or x, self.target_columns or y
        for layer in self.flat_layers()[:1]:
            if isinstance(layer, Normalization) and self.columns:  # for a later adapt
                layer._columns = self.columns

    def _require(self, *parts: str) -> None:
        for part in parts:
            if getattr(self, part) is None:
                raise SettingError(
                    f"The model has no {part}; call model.compile('adam', 'mse') first."
                )

    def recipe(self, training: bool = True) -> Recipe:
        """Return what a backend is to compute: for training and scoring, or for prediction."""
        network = self.network
        parts = (self.loss, self.optimizer) if training else (None, None)
        if parts not in self._recipes:
            self._recipes = {key: r for key, r in self._recipes.items() if key == (None, None)}
            self._recipes[parts] = Recipe(network, *parts)
        return self._recipes[parts]

    def trainer(self, recipe: Recipe) -> Trainer:
        """Return the trainer for a recipe, on this model's backend and device."""
        return get_trainer(self._backend, recipe, self._device)


def _check_dtype(dtype: Any) -> str:
    name = getattr(dtype, "__name__", None) or getattr(dtype, "name", None) or str(dtype)
    name = {"float": "float64"}.get(name, name).removeprefix("torch.")
    if name not in ("float32", "float64"):
        error = checks.refuse("dtype", "'float32' or 'float64'", dtype)
        raise SettingError(f"{error} {LEFT_OUT}") if "16" in name else error
    return name


def _check_addition(item: object, present: list[Layer]) -> None:
    if not isinstance(item, Layer | Learner) or type(item) is Layer:
        error = checks.refuse("A layer", "one from dualfit.layers, such as Dense(1)", item)
        foreign = type(item).__module__.partition(".")[0] in ("keras", "torch")
        cure = "To convert a whole model, use from_keras or from_torch." if foreign else LEFT_OUT
        raise SettingError(f"{error} {cure}")
    if any(leaf.weight_specs(1) and leaf in present for leaf in _leaves(item)):
        raise SettingError("A model cannot hold a layer with weights twice; make a new one.")
    if len(present) + len(_leaves(item)) > MAX_LAYERS:
        raise SettingError(f"A model can have at most {MAX_LAYERS:,} layers; use fewer.")


def _name(item: Layer | Learner, taken: set[str | None]) -> None:
    """Name a layer as Keras would (dense, dense_1), counting within the model."""
    if not item._named:
        stem = snake_case(type(item).__name__)
        numbered = (f"{stem}_{number}" if number else stem for number in range(len(taken) + 1))
        item.name = next(name for name in numbered if name not in taken)
    elif item.name in taken:
        raise SettingError(f"The model has a layer named {item.name!r}; pick another name.")


def _leaves(item: Layer | Learner) -> list[Layer]:
    return [item] if isinstance(item, Layer) else item.flat_layers()


def _declared_shape(item: Layer | Learner) -> Shape | None:
    if isinstance(item, Learner):
        return item._input_shape
    return item.input_shape or ((item.input_dim,) if item.input_dim else None)


def _check_fit(network: Network) -> None:
    """Refuse layers that bring weights for another input width."""
    for layer, specs, shape in zip(network.layers, network.specs, network.shapes, strict=False):
        if layer._values and [v.shape for v in layer._values] != [spec.shape for spec in specs]:
            raise SettingError(
                f"Layer {layer.name!r} has weights for {len(layer._values[0])} inputs, but would "
                f"get {shape[-1]} here. Use a new layer."
            )


def _signature(layers: Iterable[Layer]) -> list[object]:
    """List the objects that the layout depends on, and in the last quarter, the weights."""
    layout: list[object] = [
        part for layer in layers for part in (layer, layer.trainable, layer._statistics)
    ]
    return layout + [layer._values for layer in layers]


def _same(these: list[object], those: list[object]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))
