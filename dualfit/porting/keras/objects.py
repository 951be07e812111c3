"""Making a model from Keras's own object. It reads some of Keras's private attributes."""

import inspect
import itertools
import warnings
from typing import Any

import numpy as np

from dualfit import constraints, layers, ops, random, regularizers
from dualfit.constraints import Constraint
from dualfit.errors import SettingError
from dualfit.graph.checks import refuse
from dualfit.graph.description import is_built_in
from dualfit.graph.keras_objects import refuse_exclusions
from dualfit.graph.shapes import ROWS
from dualfit.graph.tensors import Tensor
from dualfit.graph.trees import Tree, leaves, map_leaves
from dualfit.graph.variables import Variable
from dualfit.layers import Input, Layer
from dualfit.models import Model, Sequential
from dualfit.models.network import symbolic_inputs
from dualfit.porting.keras import connecting, operations, training
from dualfit.porting.keras.layers import model_dtype, own_layer, stock_layer
from dualfit.porting.keras.mirror import is_stock
from dualfit.porting.keras.settings import Origin
from dualfit.porting.obstacles import Obstacles, UnconvertibleError
from dualfit.porting.placeholders import placeholder
from dualfit.regularizers import Regularizer
from dualfit.saving.keras_files import Version
from dualfit.saving.keras_weights import converted_values


def is_a(value: object, name: str) -> bool:
    """Whether something is an instance of Keras's class of a name."""
    return any(kind.__name__ == name and is_stock(kind) for kind in type(value).__mro__)


class Conversion:
    """Converts one model. `layers` and `weights` then have what stands for each of Keras's, by id.

    With `exact`, numbers that Keras has rounded to float32 in a float64 model stay rounded.
    Without it, the model is one to compare with: it is in float64, with its numbers as they were
    written, and has a placeholder for each of its `obstacles`.
    """

    def __init__(self, model: Any, custom_objects: dict[str, Any], exact: bool = True) -> None:
        if not is_a(model, "Model"):
            raise refuse("model", "a Keras 3 model, or the path of a model's file", model)
        if not model.built or not (model.layers or model.weights):
            raise SettingError(
                "The Keras model is not built; start it with keras.Input, or call it once."
            )
        self.source, self.obstacles = model, Obstacles()
        self.origin = Origin(Version(3, 999), custom_objects)
        self.origin.mirror.convert = self._part
        held = [own for own in model._flatten_layers() if own.weights and not is_a(own, "Model")]
        self.dtype = model_dtype({own.dtype_policy.name for own in held}, self.origin)
        self.origin.exact, self.is_exact = exact and self.dtype == "float64", exact
        self.dtype = self.dtype if exact else "float64"
        self.layers: dict[int, Layer] = {}
        self.weights: dict[int, Variable] = {}
        self._to_pair: list[tuple[Any, Layer]] = []

    def model(self, **settings: Any) -> Model:
        """Return the model, with its weights, compiled as Keras's is."""
        model = None
        with self.obstacles.at(f"the model {self.source.name!r}"):
            model = self._model(self.source, settings, is_outermost=True)
        if model is None or self.is_exact:
            self.obstacles.refuse()
        assert model
        values: dict[Variable, Any] = {}
        for theirs, ours in self._to_pair:
            with self.obstacles.at(f"layer {theirs.name!r}"):
                values |= self._pair_weights(theirs, ours)
        if self.is_exact:
            self.obstacles.refuse()
        held = set(model.weights)
        model.hold_weights({weight: own for weight, own in values.items() if weight in held})
        if self.source.compiled:
            self._compile(model)
        return model

    def _model(self, theirs: Any, settings: dict[str, Any], is_outermost: bool = False) -> Model:
        settings = settings | {"name": theirs.name, "dtype": self.dtype}
        has_own_call = not is_stock(type(theirs).call)
        if has_own_call:
            model: Model = self._own_code(theirs, settings)
            if is_outermost:
                model.build_for(_inputs_of_subclass(theirs))
            return model
        if not is_a(theirs, "Sequential"):
            return self._functional(theirs, settings, is_outermost)
        if not self.is_exact and theirs._functional is not None:
            return self._functional(theirs._functional, settings, is_outermost)
        made = [self._layer_or_obstacle(layer) for layer in theirs.layers]
        self.obstacles.refuse()
        start = [_input(theirs.inputs[0])] if theirs._functional is not None else []
        model = Sequential(start, **settings)
        for layer, ours in zip(theirs.layers, made, strict=True):
            with self.obstacles.at(f"layer {layer.name!r}"):
                model.add(ours)
            self.obstacles.refuse()
        return model

    def _functional(self, theirs: Any, settings: dict[str, Any], is_outermost: bool) -> Model:
        tensors = {id(x): _input(x) for x in theirs.inputs}

        def value(leaf: Any) -> Any:
            return tensors[id(leaf)] if is_a(leaf, "KerasTensor") else self.origin.mirror(leaf)

        for _, nodes in sorted(theirs._nodes_by_depth.items(), reverse=True):
            for node in (node for node in nodes if not node.is_input):
                found = None
                noun = "layer" if is_a(node.operation, "Layer") else "the op"
                with self.obstacles.at(f"{noun} {node.operation.name!r}"):
                    operation = self._operation(node.operation)
                    args, kwargs = map_leaves(value, (node.arguments.args, node.arguments.kwargs))
                    found = leaves(connecting.call(operation, args, kwargs))
                if found is None:
                    given = [tensors[id(x)] for x in node.input_tensors]
                    found = self._stand_ins(node.outputs, given)
                tensors |= dict(zip(map(id, node.outputs), found, strict=True))
        if self.is_exact:
            self.obstacles.refuse()
        inputs, outputs = map_leaves(value, (theirs._inputs_struct, theirs._outputs_struct))
        return connecting.functional(inputs, outputs, is_outermost, **settings)

    def _stand_ins(self, outputs: list[Any], inputs: list[Tensor]) -> list[Any]:
        """Return tensors for those of a call that failed, so that the rest can be tried."""
        try:
            if self.is_exact:
                return [Input(x.shape[1:], dtype=_dtype(x)) for x in outputs]
            rows = ops.shape(inputs[0])[0]
            return [placeholder((ROWS, *x.shape[1:]), x.dtype, inputs, rows) for x in outputs]
        except SettingError:  # they are past what an input may be
            raise UnconvertibleError(self.obstacles.found) from None

    def _layer_or_obstacle(self, theirs: Any) -> Any:
        with self.obstacles.at(f"layer {theirs.name!r}"):
            return self._layer(theirs)
        return None

    def _operation(self, theirs: Any) -> Any:
        if is_a(theirs, "Layer"):
            return self._layer(theirs)
        kind = type(theirs)
        if not is_stock(kind):
            raise SettingError("it is an Operation of your own; make it a Layer")
        return operations.keras_operation(kind.__name__, kind.__module__, theirs.get_config())

    def _part(self, value: Any) -> Any:
        """Return what stands for a layer or a variable that the user's code holds."""
        if is_a(value, "Layer"):
            return self._layer(value)
        if is_a(value, "SeedGenerator"):
            return random.SeedGenerator(value.get_config()["seed"])
        if not is_a(value, "Variable"):
            return NotImplemented
        if id(value) not in self.weights:
            raise SettingError(
                f"its code reads {value.path}, a variable that is not one of its own weights"
            )
        return self.weights[id(value)]

    def _layer(self, theirs: Any) -> Layer:
        if id(theirs) not in self.layers:
            self.layers[id(theirs)] = self._new_layer(theirs)
        return self.layers[id(theirs)]

    def _new_layer(self, theirs: Any) -> Layer:
        kind = type(theirs)
        if supplied := self.origin.supplied(kind.__name__):
            ours: Layer = own_layer(supplied, theirs.get_config())
            self._to_pair += [(theirs, ours)]
            return ours
        if is_a(theirs, "Model"):
            return self._model(theirs, {})
        if is_a(theirs, "Lambda"):
            function, arguments = self.origin.mirror([theirs.function, theirs.arguments])
            return layers.Lambda(function, arguments=arguments or None, name=theirs.name)
        if not is_stock(kind):
            own: Layer = self._own_code(theirs, {"name": theirs.name})
            return own
        ours = stock_layer(kind.__name__, _config(theirs), self.origin, self._layer)
        if not any(
            key.endswith("layer") for key in ours.settings
        ):  # a wrapper has only its layer's
            self._to_pair.append((theirs, ours))
        return ours

    def _own_code(self, theirs: Any, settings: dict[str, Any]) -> Any:
        """Return a layer or a model of the user's own, as it stands, to be traced."""
        bases = [kind.__name__ for kind in type(theirs).__mro__ if is_stock(kind)]
        if bases[0] not in ("Layer", "Model"):
            raise SettingError(f"it extends {bases[0]}; make it a Layer that holds a {bases[0]}")
        kind = self.origin.mirror(type(theirs))
        ours = self.layers[id(theirs)] = kind.__new__(kind)
        (Model if bases[0] == "Model" else Layer).__init__(ours, **settings)
        for variable in _own_variables(theirs):
            weight = Variable(
                np.asarray(variable.numpy(), float),
                name=variable.name,
                trainable=any(variable is own for own in theirs._trainable_variables),
            )
            weight.regularizer = regularizers.get(
                self.origin.part(Regularizer, variable.regularizer)
            )
            weight.constraint = constraints.get(self.origin.part(Constraint, variable.constraint))
            weight.trainable, self.weights[id(variable)] = variable.trainable, weight
            ours.take_weight(weight)
        self.origin.mirror.copy_attributes(theirs, ours)
        ours.supports_masking, ours.built = theirs.supports_masking, theirs.built
        ours.activity_regularizer = self.origin.part(Regularizer, theirs.activity_regularizer)
        ours.settle_settings(trainable=theirs.trainable)
        return ours

    def _pair_weights(self, theirs: Any, ours: Layer) -> dict[Variable, Any]:
        """Return the values for a stock layer's weights, and freeze each that Keras has frozen."""
        variables = [own for own in theirs.weights if id(own) not in self.weights]
        weights = ours.own_weights if is_built_in(ours) else ours.weights
        if not weights and not ours.built:  # the model never calls it
            return {}
        variables = variables[: len(weights)]  # any more are those of a layer as its activation
        if [tuple(own.shape) for own in variables] != [weight.shape for weight in weights]:
            raise SettingError("its weights have other shapes than dualfit's layer would")
        values = {}
        for variable, weight in zip(variables, weights, strict=True):
            weight.trainable, self.weights[id(variable)] = variable.trainable, weight
            values[weight] = converted_values(ours, weight, variable.numpy())
        return values

    def _compile(self, model: Model) -> None:
        source, origin = self.source, self.origin
        scores = source._compile_metrics
        config = {"loss": source.loss, "metrics": scores and scores._user_metrics}
        config["weighted_metrics"] = scores and scores._user_weighted_metrics
        config["loss_weights"] = source._compile_loss and source._compile_loss._user_loss_weights
        theirs = source.optimizer
        try:
            config["optimizer"] = theirs and self._optimizer_config(theirs)
        except SettingError as error:
            origin.notes.append(f"The optimizer is left behind, so assign model.optimizer: {error}")
        training.compile_as(model, config, origin)
        if model.optimizer is None or not theirs.built:
            return
        try:
            trained = [self.weights[id(own)] for own in theirs._trainable_variables]
            if set(model.trainable_weights) - set(trained):
                raise SettingError("layers were unfrozen since compile")
            training.take_state(
                model.optimizer, trained, [v.numpy() for v in theirs.variables], False
            )
        except (SettingError, KeyError) as error:
            origin.notes.append(f"The optimizer starts afresh, as its state cannot come: {error}.")

    def _optimizer_config(self, theirs: Any) -> dict[str, Any]:
        if not is_stock(type(theirs)):
            raise SettingError(f"{type(theirs).__name__} is your own.")
        refuse_exclusions(theirs)
        rate = theirs._learning_rate
        if not is_a(rate, "LearningRateSchedule"):
            if callable(rate):
                self.origin.notes.append(
                    "The learning rate is a function; it is fixed at its present value."
                )
            rate = float(np.asarray(theirs.learning_rate))
        names = inspect.signature(type(theirs).__init__).parameters
        config = {
            name: getattr(theirs, name)
            for name in names
            if name not in ("self", "kwargs", "learning_rate")
        }
        return {"class_name": type(theirs).__name__, "config": config | {"learning_rate": rate}}


def _dtype(tensor: Any) -> str | None:
    return None if "float" in tensor.dtype else tensor.dtype


def _input(tensor: Any) -> Tensor:
    return Input(tensor.shape[1:], dtype=_dtype(tensor), name=tensor._keras_history.operation.name)


def _inputs_of_subclass(theirs: Any) -> Tree:
    shapes = list((theirs._build_shapes_dict or {}).values())
    if len(shapes) != 1:
        raise SettingError("its call must take one argument, and have been called once")
    return symbolic_inputs(shapes[0])


def _own_variables(layer: Any) -> list[Any]:
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def _config(layer: Any) -> dict[str, Any]:
    """Return a stock layer's config, with the objects that really act in place of their configs."""
    # Asked of a copy without its regularizers and constraints, as the user's may have no config.
    held = {k: v for k, v in vars(layer).items() if k.endswith(("_regularizer", "_constraint"))}
    bare = object.__new__(type(layer))
    vars(bare).update(vars(layer) | dict.fromkeys(held))
    with warnings.catch_warnings(action="ignore"):  # of a lambda, which is not needed as text
        config: dict[str, Any] = bare.get_config()
    config |= {key: own for key, own in held.items() if key in config}
    for key in config:
        if key.endswith(("activation", "layer")):
            config[key] = getattr(
                layer, "forward_layer" if key == "layer" and "backward_layer" in config else key
            )
    config["activity_regularizer"] = layer.activity_regularizer
    if any(key.endswith("layer") for key in config):
        return config
    # Keras reads these from each variable, where they may have been changed since.
    found: dict[str, list[Any]] = {}
    for variable, kind in itertools.product(layer.weights, ("regularizer", "constraint")):
        stems = (variable.name, variable.name.removesuffix("_kernel"), "depthwise")
        if keys := [f"{stem}_{kind}" for stem in stems if f"{stem}_{kind}" in config]:
            found.setdefault(keys[0], []).append(getattr(variable, kind))
    for key, rules in found.items():
        if len({(type(rule), repr(getattr(rule, "__dict__", None))) for rule in rules}) > 1:
            raise SettingError(f"its weights differ in their {key}")
        config[key] = rules[0]
    return config
