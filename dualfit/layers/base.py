"""What all layers share, and what users extend to write their own."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar

import numpy as np

from dualfit import constraints, initializers, ops, regularizers
from dualfit.errors import SettingError, warn
from dualfit.graph import checks, clock
from dualfit.graph.checks import Array, Flag, RowShape, Text, Width
from dualfit.graph.context import Trace, activated, active_trace
from dualfit.graph.description import Description, is_built_in, snake_case, state
from dualfit.graph.operations import dims_of, kind_of
from dualfit.graph.shapes import OpenShape
from dualfit.graph.tensors import Node, Size, Tensor, Value
from dualfit.graph.tracing import call_users, is_tensor, is_users
from dualfit.graph.trees import Tree, leaves, map_leaves
from dualfit.graph.variables import Variable, hold_all
from dualfit.layers import masks
from dualfit.layers.pipelines import mappable
from dualfit.regularizers import AnyRegularizer

MAX_LAYERS = 2000

# The `training` of the call under way, which its sublayers get unless they are given their own.
_training: ContextVar[bool | None] = ContextVar("training", default=None)
_serials = itertools.count()
# Attributes that dualfit keeps for itself. They hold no sublayer, and no trace depends on them.
_BOOKKEEPING = {"_settings", "_attached", "_added_weights", "_first_call", "built", "build_shape"}
_BOOKKEEPING |= {"serial", "revised", "has_own_name", "is_placed", "input_columns", "__dict__"}
_BOOKKEEPING |= {"last_losses"}


class Layer(Description, abstract=True):
    """What all layers share. Call one on symbolic tensors to connect it, or on arrays to run it.

    A layer that is used twice, or in two models, is shared. Set `trainable = False` to freeze it.
    An `activity_regularizer` adds a penalty on its outputs to the loss, for an average row.

    For your own, extend this. Make weights with `add_weight`, in `__init__` or in
    `build(self, input_shape)`, and write `call(self, inputs, training=False)` with `dualfit.ops`.
    Layers that are attributes, or in lists or dicts that are, belong to it. If `call` has a
    parameter `mask`, it gets its input's; set `self.supports_masking = True` to pass that on.
    """

    _: dataclasses.KW_ONLY
    name: Text | None = None
    trainable: Flag = True
    input_shape: RowShape | None = None
    input_dim: Width | None = None
    activity_regularizer: AnyRegularizer | None = None

    built: bool = state(False)
    build_shape: Tree = state()  # what `build` was given
    serial: int = state(0)  # counts layers in the order they were made
    has_own_name: bool = state(False)  # whether it was given one
    is_placed: bool = state(False)  # whether a model holds it, after which its name stays
    input_columns: tuple[str, ...] | None = state()  # of the frame that it was fitted on
    last_losses: tuple[Value, ...] = state(())  # those that its last call on arrays added

    _mutable = ("name", "trainable", "activity_regularizer")
    _extensible = True
    _unwatched = frozenset(_BOOKKEEPING)
    supports_masking: ClassVar[bool] = False  # whether its input's mask is its output's too
    is_input: ClassVar[bool] = False
    is_sequential: ClassVar[bool] = False
    is_stand_in: ClassVar[bool] = False  # for users' code, in a model that came from a file

    def __init_subclass__(cls, **options: bool) -> None:
        super().__init_subclass__(**options)
        if "build" in vars(cls):
            cls.build = _marking_built(vars(cls)["build"])  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        self.serial, self.has_own_name = next(_serials), self.name is not None
        self._added_weights: tuple[Variable, ...] = ()
        self._attached: dict[Layer, int] = {}  # when each sublayer became an attribute
        self._first_call: Node | None = None
        if is_users(self):
            self.name_in_model(snake_case(type(self).__name__), placed=False)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._unwatched:
            object.__setattr__(self, name, value)
            return
        is_initialized = "_first_call" in self.__dict__
        before = is_initialized and self.settings["trainable"]
        super().__setattr__(name, value)
        if not is_initialized:
            return
        if name == "name":
            self.has_own_name, self.revised = value is not None, clock.tick()
        elif name == "trainable":
            self.revised = self.revised if value == before else clock.tick()
            self._pass_on_trainable()
        elif name == "activity_regularizer":
            self.revised = clock.tick()
        elif self._ordinary:
            for layer in _held(value, Layer):
                self._attached.setdefault(layer, next(_serials))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {
            "_first_call": None
        }  # a copy of its graph brings that back

    def __copy__(self) -> "Layer":
        raise SettingError("A shallow copy would share the weights; use copy.deepcopy.")

    # Users write these.

    def build(self, input_shape: Tree) -> None:
        """Make the layer's weights. It is called once, with the shape of the first input."""
        self.built = True

    def check_build_shape(self, *shapes: Tree, **named: Tree) -> None:
        """Take a second call of `build`, which makes nothing."""

    def call(self, *args: Any, **kwargs: Any) -> Tree:
        """Compute the layer's outputs. It is traced, so write it with `dualfit.ops`."""
        raise SettingError(f"{type(self).__name__} needs a method call(self, inputs).")

    def compute_mask(self, inputs: Tree, previous_mask: Tree = None) -> Tree:
        """Return the mask of the outputs, given that of the inputs."""
        return previous_mask if self.supports_masking else None

    @checks.strict
    def add_weight(
        self,
        shape: Any = None,
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        *,
        regularizer: Any = None,
        constraint: Any = None,
        name: str | None = None,
    ) -> Variable:
        """Make a weight that belongs to the layer. By default it starts as `"glorot_uniform"`."""
        self._check_initialized()
        if active_trace():
            raise SettingError(f"{type(self).__name__} makes a weight in call; do that in build.")
        if isinstance(shape, str):
            raise SettingError(f"add_weight takes the shape first; write name={shape!r}.")
        rule = initializers.get("glorot_uniform" if initializer is None else initializer)
        weight = Variable(rule, () if shape is None else shape, dtype, trainable, name=name)
        weight.regularizer = regularizers.get(regularizer)
        weight.constraint = constraints.get(constraint)
        weight.trainable = weight.learned and self.settings["trainable"]
        self.take_weight(weight)
        return weight

    def take_weight(self, weight: Variable) -> None:
        """Make a variable the layer's own."""
        weight.is_loose = False
        self._added_weights += (weight,)

    def add_loss(self, loss: Value) -> None:
        """In `call`, add the sum of a tensor to the loss of any model that holds the layer."""
        trace = active_trace()
        if trace is None and _training.get() is None:
            raise SettingError(
                "add_loss works only inside call. Write a layer whose call adds the loss, and "
                "pass the tensors through it."
            )
        terms = [ops.cast(ops.sum(term), self.dtype) for term in leaves(loss)]
        if trace:
            trace.losses += terms
        else:
            self.last_losses += tuple(terms)

    @property
    def losses(self) -> list[Value]:
        """What the last call on arrays added to the loss, and then the weights' penalties."""
        added = [loss for layer in self.all_layers() for loss in layer.last_losses]
        return added + [w.regularizer(w) for w in self.trainable_weights if w.regularizer]

    # Weights.

    @property
    def sublayers(self) -> "list[Layer]":
        """The layers that it holds directly, in Keras's order."""
        if not self._ordinary:
            return list(dict.fromkeys(v for v in self.settings.values() if isinstance(v, Layer)))
        found = dict.fromkeys(_held(self._attributes(), Layer))
        return sorted(found, key=lambda layer: self._attached.get(layer, layer.serial))

    def _attributes(self) -> list[Any]:
        self._check_initialized()
        return list(self._own_attributes().values())

    def _own_attributes(self) -> dict[str, Any]:
        """Return the attributes that the user has set."""
        attributes = vars(self).items()
        kept = self._unwatched | Layer.setting_fields.keys()
        return {
            name: value
            for name, value in attributes
            if name not in kept or isinstance(value, Layer)
        }

    @property
    def own_functions(self) -> list[Any]:
        """The user's functions among its settings, such as an activation or a regularizer."""
        functions = (value for value in self.settings.values() if callable(value))
        return [each for each in functions if not is_built_in(each) and not isinstance(each, Layer)]

    def all_layers(self) -> "list[Layer]":
        """List the layer and all within it, each once, in Keras's order."""
        found: dict[Layer, None] = {}
        waiting = [self]
        while waiting:
            layer = waiting.pop()
            if layer not in found:
                found[layer] = None
                waiting += layer.sublayers[::-1]
        return list(found)

    @property
    def own_weights(self) -> list[Variable]:
        """The weights that are not its sublayers'. As in Keras, those that can train come first."""
        if not self._ordinary:
            return list(self._added_weights)
        loose = [weight for weight in _held(self._attributes(), Variable) if weight.is_loose]
        own = dict.fromkeys([*self._added_weights, *loose])
        return sorted(own, key=lambda weight: not weight.learned)

    @property
    def weights(self) -> list[Variable]:
        """All its variables, in Keras's order. There are none until it is built."""
        return list(dict.fromkeys(w for layer in self.all_layers() for w in layer.own_weights))

    @property
    def trainable_weights(self) -> list[Variable]:
        """The variables that training changes by their gradient."""
        return [weight for weight in self.weights if weight.trainable]

    @property
    def non_trainable_weights(self) -> list[Variable]:
        """The variables that are frozen, or that are statistics."""
        return [weight for weight in self.weights if not weight.trainable]

    variables, trainable_variables = weights, trainable_weights
    non_trainable_variables = non_trainable_weights

    def get_weights(self) -> list[Array]:
        """Return copies of the weights as arrays, in Keras's order. Kernels are (inputs, units)."""
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Replace all the weights with arrays of the same shapes. An optimizer keeps its state."""
        own = self.weights
        if not isinstance(weights, list | tuple) or len(weights) != len(own):
            raise SettingError(
                f"{self.label} takes weights as a list of {len(own)} arrays, of shapes "
                f"{[weight.shape for weight in own[:20]]}. (There are none until it has an Input "
                "or has seen data.)"
            )
        pairs = enumerate(zip(own, weights, strict=True))
        hold_all({w: w.checked(value, f"weights[{place}]") for place, (w, value) in pairs})

    def hold_weights(self, values: Mapping[Variable, Any]) -> None:
        """Replace some of the weights: all of those, or if one does not fit, none."""
        owners = {weight: layer for layer in self.all_layers() for weight in layer.own_weights}
        hold_all({w: w.checked(own, f"{owners[w].label}'s {w.name}") for w, own in values.items()})

    def count_params(self) -> int:
        """Count the numbers in the weights."""
        return sum(weight.size for weight in self.weights)

    @property
    def dtype(self) -> str:
        """The dtype of its floats: its model's, or float32 until it has a model."""
        if trace := active_trace():
            return trace.dtype
        return next((w.model_dtype for w in self.weights if w.model_dtype), "float32")

    compute_dtype = variable_dtype = dtype

    def _pass_on_trainable(self) -> None:
        trainable = self.settings["trainable"]
        for weight in self.own_weights:
            weight.trainable = trainable and weight.learned
        for layer in self.sublayers:
            layer.trainable = trainable

    # Its place in a graph.

    @property
    def label(self) -> str:
        """What a message calls it."""
        return f"Layer {self.name!r}" if self.name else f"This {type(self).__name__}"

    @property
    def type_name(self) -> str:
        """The name of its class, or of the one that it stands in for."""
        return type(self).__name__

    def name_in_model(self, name: str, placed: bool = True) -> None:
        """Take a name that a model has chosen, if the layer has neither its own nor a model."""
        if not self.has_own_name and not self.is_placed:
            self.__dict__["name"] = self.settings["name"] = name
        self.is_placed = placed

    @property
    def input(self) -> Tree:
        """The symbolic tensor, or tensors, that the layer was first called on."""
        return self._connection().args[0]

    @property
    def output(self) -> Tree:
        """The symbolic tensor, or tensors, that its first call gave."""
        return self._connection().outputs

    def _connection(self) -> Node:
        if self._first_call is None:
            raise SettingError(
                f"{self.label} has not been called on a symbolic tensor. Start its model with an "
                "Input."
            )
        return self._first_call

    def note_call(self, node: Node) -> None:
        """Remember a node that applies the layer, if it is the first."""
        self._first_call = self._first_call or node

    # Calling.

    @mappable
    def __call__(self, *args: Any, **kwargs: Any) -> Tree:
        self._check_initialized()
        args, kwargs = self._arguments(args, kwargs)
        if not self.built:
            self._build_for(args, kwargs)
        trace = active_trace()
        if trace is None:
            connects = any(map(is_tensor, leaves((args, kwargs))))
        else:
            connects = trace.layer_nodes is not None
        return self._connect(args, kwargs, trace) if connects else self.run_call(args, kwargs)

    def _connect(
        self, args: tuple[Tree, ...], kwargs: dict[str, Tree], trace: Trace | None
    ) -> Tree:
        """Add one node for the whole layer."""
        dtype = trace.dtype if trace else float_dtype_of(args)
        with activated(Trace(dtype)):  # only to learn the shapes of the outputs
            outputs = self.run_call(args, {"training": False} | kwargs)
        node = Node(self, args, kwargs, map_leaves(functools.partial(_new_like, dtype), outputs))
        if trace and trace.layer_nodes is not None:
            trace.layer_nodes.append(node)
        else:
            self.note_call(node)
            self._warn_of_lost_mask(args[0])
        return node.outputs

    def _warn_of_lost_mask(self, inputs: Tree) -> None:
        has_rule = type(self).compute_mask is not Layer.compute_mask or self.supports_masking
        if masks.of(inputs) is not None and not (has_rule or self.takes_mask() or self.sublayers):
            warn(
                f"{self.label} ignores the mask of its input, as in Keras, so padding counts from "
                "here on. Drop mask_zero or Masking, or use a layer that reads masks, such as LSTM "
                "or GlobalAveragePooling1D."
            )

    def _check_initialized(self) -> None:
        if "_first_call" not in self.__dict__:
            raise SettingError(f"{type(self).__name__}'s __init__ must call super().__init__().")

    def _arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Tree, ...], dict[str, Tree]]:
        """Put the inputs first and as tensors, and `training` among the keywords."""
        names = parameter_names(type(self).call)[1:]
        if not args and names[:1] and names[0] in kwargs:
            args = (kwargs.pop(names[0]),)
        if not args:
            raise SettingError(f"{self.label} is called on its inputs: layer(x).")
        if "training" in names[1 : len(args)]:
            place = names.index("training")
            args, kwargs = (
                args[:place],
                dict(zip(names[place:], args[place:], strict=False)) | kwargs,
            )
        for name in ("training", "mask"):
            if kwargs.get(name, 0) is None and (name == "training" or not self.takes_mask()):
                del kwargs[name]
        return (self._as_inputs(args[0]), *args[1:]), kwargs

    def _as_inputs(self, inputs: Any) -> Tree:
        if is_tensor(inputs):
            return inputs
        if all(isinstance(leaf, int | float) for leaf in leaves(inputs)):
            inputs = inputs if isinstance(inputs, dict) else ops.convert_to_tensor(inputs)
        return map_leaves(self._as_input, inputs)

    def _as_input(self, value: Any) -> Value:
        if isinstance(value, Layer):
            raise SettingError(
                f"{self.label} was given a layer, not a tensor. Call that layer first: layer(x)."
            )
        if value is None or isinstance(value, Tensor | Variable):
            return value
        tensor = ops.convert_to_tensor(value)
        tensor = ops.cast(tensor, self.dtype) if kind_of(tensor) == "float" else tensor
        return masks.kept(tensor, value)

    def _build_for(self, args: tuple[Tree, ...], kwargs: dict[str, Tree]) -> None:
        shapes = [map_leaves(_shape_of, args[0])]
        wanted = parameter_names(type(self).build)[1:]
        if len(wanted) > 1:  # Keras's form for several inputs: build(self, a_shape, b_shape)
            given = dict(zip(parameter_names(type(self).call)[1:], args, strict=False)) | kwargs
            shapes = [map_leaves(_shape_of, given.get(n.removesuffix("_shape"))) for n in wanted]
        self.build(*shapes[: len(wanted)])
        self.build_shape = shapes[0] if self.build_shape is None else self.build_shape

    def run_call(self, args: tuple[Tree, ...], kwargs: dict[str, Tree]) -> Tree:
        """Run `call` on arguments that are ready for it."""
        kwargs = dict(kwargs)
        training = kwargs.pop("training", _training.get())
        if training is not None:
            training = checks.flag("training", training)
            if "training" in parameter_names(type(self).call)[1:]:
                kwargs["training"] = training
        mask = masks.of(args[0]) if kwargs.get("mask") is None else kwargs["mask"]
        if mask is not None and self.takes_mask(len(args)):
            kwargs["mask"] = mask
        if trace := active_trace():
            trace.count_step()
        elif _training.get() is None:
            self.forget_losses()
        token = _training.set(bool(training))
        try:
            if is_users(self):
                outputs = call_users(self, self.call, *args, **kwargs)
            else:
                outputs = self.call(*args, **kwargs)
            self._penalize_activity(outputs)
            return masks.attached(outputs, self._output_mask(args[0], mask), args)
        finally:
            _training.reset(token)

    def takes_mask(self, positional: int = 1) -> bool:
        """Whether `call` has a parameter `mask`, after those that are given by position."""
        return "mask" in parameter_names(type(self).call)[1 + positional :]

    @property
    def has_own_mask_rule(self) -> bool:
        """Whether its `compute_mask` is the user's code."""
        return is_users(type(self).compute_mask)

    def _output_mask(self, inputs: Tree, mask: Tree) -> Tree:
        if self.has_own_mask_rule:
            return call_users(self.compute_mask, self.compute_mask, inputs, mask)
        return self.compute_mask(inputs, mask)

    def forget_losses(self) -> None:
        """Drop what the last call on arrays added, as another begins."""
        for layer in self.all_layers():
            layer.last_losses = ()

    def _penalize_activity(self, outputs: Tree) -> None:
        penalty = self.settings["activity_regularizer"]
        if penalty is None:
            return
        for output in leaves(outputs):
            total = (
                penalty(output) if is_built_in(penalty) else call_users(penalty, penalty, output)
            )
            self.add_loss(total / ops.shape(output)[0])

    @contextlib.contextmanager
    def unchanged_on_error(self, always: bool = False) -> Iterator[None]:
        """Undo the building of this layer and its sublayers if what follows fails, or `always`."""
        before = [(layer, _snapshot(layer)) for layer in self.all_layers()]
        undo = True
        try:
            yield
            undo = always
        finally:
            for layer, attributes in before if undo else ():
                layer.__dict__ = attributes | {"revised": clock.tick()}


def in_training() -> bool:
    """Whether the layer that is being called is to act as in training."""
    return bool(_training.get())


def _marking_built(build: Callable[..., None]) -> Callable[..., None]:
    """Make a `build` run only once, and outside any trace, whoever calls it."""

    @functools.wraps(build)
    def wrapped(self: Layer, *shapes: Tree, **named: Tree) -> None:
        outermost = type(self).build is wrapped
        if self.built and outermost:
            self.check_build_shape(*shapes, **named)
            return
        with activated(None):
            build(self, *shapes, **named)
        if outermost and not self.built:
            self.built = True
        if outermost and self.build_shape is None:
            self.build_shape = next(iter((*shapes, *named.values())), None)
        if outermost and self._ordinary and not self.settings["trainable"]:
            self._pass_on_trainable()

    return wrapped


@functools.lru_cache(256)
def parameter_names(function: Callable[..., Any]) -> list[str]:
    """List a function's parameters. One that takes `*args` or `**kwargs` alone takes `inputs`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # one that is written in C
        return []
    names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return [*names, "inputs"] if len(names) == 1 < len(parameters) else names


def _held(value: object, kind: type[Any], depth: int = 0) -> Iterator[Any]:
    """Yield the layers or the variables in an attribute."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, list | tuple | dict) and depth < 8:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _held(item, kind, depth + 1)


def _snapshot(layer: Layer) -> dict[str, Any]:
    grows = {k for k, v in vars(layer).items() if type(v) in (list, dict) or k == "ownership"}
    return {name: value.copy() if name in grows else value for name, value in vars(layer).items()}


def _shape_of(value: Value) -> OpenShape | None:
    return tuple(value.shape) if hasattr(value, "shape") else None


def float_dtype_of(args: Tree) -> str:
    """Return float64 if any of some symbolic tensors has it, and otherwise float32."""
    wide = any(is_tensor(leaf) and leaf.dtype == "float64" for leaf in leaves(args))
    return "float64" if wide else "float32"


def _new_like(float_dtype: str, output: Value) -> Value:
    if isinstance(output, Size):
        return Tensor((), "int32")
    if isinstance(output, Tensor):
        twin = output.like()
        twin.name = None
        return twin
    if isinstance(output, Variable | np.ndarray):
        return Tensor(dims_of(output), {"float": float_dtype}.get(kind_of(output), kind_of(output)))
    return output
