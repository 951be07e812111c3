"""Describing a Keras model as a chain."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from dualfit import initializers, layers, losses, optimizers
from dualfit.constraints import Constraint
from dualfit.errors import SettingError
from dualfit.graph.checks import refuse
from dualfit.graph.description import Description
from dualfit.graph.keras_objects import refuse_exclusions
from dualfit.layers import Normalization
from dualfit.layers.activations import nonlinearity_of
from dualfit.layers.base import Layer
from dualfit.optimizers.schedules import LearningRateSchedule
from dualfit.porting.chain import Chain, holding, unconvertible
from dualfit.regularizers import Regularizer
from dualfit_tensorflow.convert.build import slot_variables

# Settings that have no effect on a built model, or none unless another, checked, is on.
_IDLE = {"dtype", "moving_mean_initializer", "moving_variance_initializer", "renorm_momentum"}
_IDLE |= {"ema_momentum", "data_format", "axis", "batch_input_shape"}
_METRIC_DEFAULTS = {
    "summation_method": "interpolation",
    "multi_label": False,
    "class_aggregation": "uniform_average",
    "num_regressors": 0,
}


def describe(model: Any, exact: bool = True) -> Chain:
    """Describe a model, its loss and its optimizer.

    If `exact`, numbers that Keras has rounded to float32 in a float64 model stay rounded;
    otherwise they are as the user wrote them.
    """
    if not isinstance(model, keras.Model):
        raise refuse("model", "a Keras model, or the path of a .keras file", model)
    stock = list(_chain(model))
    if not model.built or not stock:
        raise SettingError(
            "The Keras model is not built; start it with keras.Input, or call it once."
        )
    dtypes = {layer.dtype_policy.name for layer in stock if layer.weights}
    if len(dtypes) > 1 or not dtypes <= {"float32", "float64"}:
        raise unconvertible(f"a model in {' and '.join(sorted(dtypes))}", "use float32 or float64")
    dtype = dtypes.pop() if dtypes else "float32"
    chain = Chain([], tuple(model.inputs[0].shape[1:]), dtype, model.name)
    if "float" not in model.inputs[0].dtype:
        chain.input_dtype = model.inputs[0].dtype
    exact = exact and dtype == "float64"
    for layer in stock:
        _named(f"layer {layer.name!r}", _add_layer, chain, layer, exact)
    if model.compiled and model.loss:
        _named("the loss", _add_loss, chain, model)
        _add_metrics(chain, model)
    if model.compiled and model.optimizer:
        _named("the optimizer", _add_optimizer, chain, model, exact)
    return chain


def _named(what: str, add: Any, *arguments: Any) -> None:
    try:
        add(*arguments)
    except SettingError as error:
        raise unconvertible(what, str(error).split(". ")[0].rstrip(".")) from None


def _chain(model: Any) -> Iterator[Any]:
    """Yield a model's layers in order, if each takes the one before and nothing else."""
    if type(model).__name__ == "Functional":
        _check_functional(model)
    elif type(model) is not keras.Sequential:
        raise unconvertible(f"the subclassed model {model.name!r}", "its code cannot be read")
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _chain(layer)
        elif type(layer) not in (keras.layers.InputLayer, keras.layers.Identity):
            yield layer


def _check_functional(model: Any) -> None:
    previous = None
    for operation in model.operations:
        name = operation.name
        if not isinstance(operation, keras.Layer):
            raise unconvertible(f"the operation {name!r}", "only layers convert")
        nodes = [n for n in operation._inbound_nodes if n in _nodes(model)]
        sources = [parent.operation for node in nodes for parent in node.parent_nodes]
        if len(nodes) != 1 or sources != ([previous] if previous else []):
            raise unconvertible(f"layer {name!r}", "the model branches here or uses it twice")
        if nodes[0].arguments.kwargs.get("training"):
            raise unconvertible(f"layer {name!r}", "it is called with training=True")
        previous = operation
    if len(model.outputs) > 1:
        raise unconvertible(f"the model {model.name!r}", "it has several outputs")


def _nodes(model: Any) -> list[Any]:
    return [node for nodes in model._nodes_by_depth.values() for node in nodes]


def _settings(kind: type[Description], config: dict[str, Any]) -> dict[str, Any]:
    """Keep the settings that a description has, and refuse any other that is in use."""
    for name, value in config.items():
        if name not in kind.setting_fields and name not in _IDLE and value not in (None, False):
            raise SettingError(f"dualfit has no {name}")
    return {name: value for name, value in config.items() if name in kind.setting_fields}


def _stock(thing: Any, home: Any, family: type[Description]) -> Any:
    """Return the description class for one of Keras's own objects."""
    name = type(thing).__name__
    ours = [kind for kind in family.members() if kind.__name__ == name]
    if not ours or type(thing) is not getattr(home, name, None):
        raise SettingError(f"dualfit has no {getattr(thing, '__name__', name)}")
    return ours[0]


def _add_layer(chain: Chain, layer: Any, exact: bool) -> None:
    shape = (None, *chain.shapes[-1])
    if type(layer) is keras.layers.Normalization:
        _append(chain, _normalization(layer, shape))
        return
    if type(layer) is keras.layers.Rescaling:  # whose numbers Keras rounds to float32
        numbers = (
            np.asarray(v, "float32" if exact else float) for v in (layer.scale, layer.offset)
        )
        _append(chain, layers.Rescaling(*numbers, name=layer.name))
        return
    if type(layer) is keras.layers.Lambda:
        raise SettingError("its code cannot be read")
    kind, config = _stock(layer, keras.layers, Layer), layer.get_config()
    if config.get("data_format") == "channels_first":
        raise SettingError("it has channels first")
    if "axis" in config:
        config["axis"] = np.squeeze(config["axis"]).tolist()
    if "activation" in config and not isinstance(config["activation"], str):
        raise SettingError("its activation is not one of Keras's named ones")
    for name in [name for name in config if name in kind.setting_fields]:
        if name.endswith("_initializer"):
            config[name] = _initializer(config[name], kind.setting_fields[name].default)
        elif name.endswith("_regularizer") and (penalty := getattr(layer, name)) is not None:
            found = _stock(penalty, keras.regularizers, Regularizer)
            config[name] = found(**penalty.get_config())
        elif name.endswith("_constraint") and (limit := getattr(layer, name)) is not None:
            config[name] = _stock(limit, keras.constraints, Constraint)(**limit.get_config())
    if config.get("activation") == "linear" and kind is layers.Dense:
        config["activation"] = None
    ours = kind(**_settings(kind, config))
    f, rounded = nonlinearity_of(ours), None
    if exact and f and f.name == "gelu":
        chain.notes.append(
            f"Keras rounds the constant in gelu (layer {layer.name!r}) to float32 and dualfit does "
            "not, so outputs differ by up to 6e-8 of their size."
        )
    elif exact and f and f.name == "leaky_relu":
        rounded = layers.LeakyReLU(float(np.float32(f.slope)), name=layer.name)
        ours = ours.replace(activation=None) if kind is layers.Dense else rounded
    _append(chain, holding(ours, layer.get_weights(), shape))
    if rounded and rounded is not ours:
        _append(chain, rounded)


def _append(chain: Chain, layer: Layer) -> None:
    while layer.name in {other.name for other in chain.layers}:  # from nested models
        layer.name = f"{layer.name}_"
    chain.layers.append(layer)


def _initializer(config: dict[str, Any], default: Any) -> Any:
    """Return a layer's initializer. As its weights are drawn already, an unknown one can go."""
    try:
        found = initializers.get({"class_name": config["class_name"], "config": config["config"]})
    except SettingError:
        return default
    return default if repr(found) == repr(initializers.get(default)) else found


def _normalization(layer: Any, shape: tuple[int | None, ...]) -> Layer:
    if layer.invert:
        raise SettingError("dualfit has no invert")
    axis = layer.axis or None
    floor = 1e-14  # Keras divides by at least 1e-7, even for a constant column
    if layer.input_mean is not None:
        mean, variance = (np.squeeze(np.asarray(v, float)) for v in (layer.mean, layer.variance))
        return Normalization(axis, mean, np.maximum(variance, floor), name=layer.name)
    ours, (mean, variance, _) = Normalization(axis, name=layer.name), layer.get_weights()
    return holding(ours, [mean, np.maximum(variance, floor, dtype=float), np.array(0)], shape)


def _add_loss(chain: Chain, model: Any) -> None:
    config = model.get_compile_config()
    loss = model.loss[0] if isinstance(model.loss, list | tuple) else model.loss
    if isinstance(loss, keras.Loss):
        kind, settings = _stock(loss, keras.losses, losses.Loss), loss.get_config()
        ours = kind(**_settings(kind, settings | {"name": None, "fn": None}))
    elif isinstance(loss, str) or getattr(loss, "__module__", "").startswith("keras."):
        ours = losses.get(getattr(loss, "__name__", loss))
    else:
        raise SettingError("it is user-defined")
    weight = np.ravel(config["loss_weights"] or 1).tolist()
    summed = ours.reduction == "sum" and not ours.sums_outputs
    if weight != [1] and summed and weight == [chain.outputs]:
        ours = ours.replace(reduction="sum_over_outputs")
    elif weight != [1]:
        chain.loss_weight = weight[0]
    last = getattr(nonlinearity_of(chain.layers[-1]), "name", None)
    if getattr(ours, "from_logits", False) and last in ("sigmoid", "softmax"):
        ours = ours.replace(from_logits=False)  # Keras looks behind the activation either way
    chain.loss = ours


def _add_metrics(chain: Chain, model: Any) -> None:
    config = model.get_compile_config()
    listed = config["metrics"] or []
    for metric in listed if isinstance(listed, list) else [listed]:
        if isinstance(metric, dict) and metric.get("class_name") == "function":
            metric = metric["config"]
        elif isinstance(metric, dict) and str(metric.get("module")).startswith("keras."):
            settings = {k: v for k, v in metric["config"].items() if v != _METRIC_DEFAULTS.get(k)}
            settings.pop("dtype", None)
            metric = {"class_name": metric["class_name"], "config": settings}
        chain.metrics.append(metric)
    if config["weighted_metrics"]:
        chain.notes.append("weighted_metrics are left behind: dualfit's metrics are unweighted.")


def _add_optimizer(chain: Chain, model: Any, exact: bool) -> None:
    theirs = model.optimizer
    kind, rate = _stock(theirs, keras.optimizers, optimizers.Optimizer), theirs._learning_rate
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        schedule = _stock(rate, keras.optimizers.schedules, LearningRateSchedule)
        rate = schedule(**rate.get_config() | {"name": None})
    else:
        if callable(rate):
            chain.notes.append("The learning rate is a function; it is fixed at its present value.")
        value = np.asarray(theirs.learning_rate)[()]
        rate = float(value) if exact else float(str(value))
    refuse_exclusions(theirs)
    names = [*kind.setting_fields, "use_ema", "gradient_accumulation_steps", "loss_scale_factor"]
    config = {name: getattr(theirs, name) for name in names if name not in ("convention", "name")}
    ours = chain.optimizer = kind(**_settings(kind, config | {"learning_rate": rate}))
    if not theirs.built:
        return
    trained = [weight for weight in chain.parameters if weight.trainable]
    try:
        variables = slot_variables(model.trainable_variables, theirs, ours.slots)
    except KeyError:
        raise SettingError("layers were unfrozen since compile, so compile again") from None
    if len(trained) != len(model.trainable_variables):
        raise SettingError("only some of a layer's weights train")
    ours.step_count = int(theirs.iterations)
    for weight, *slots in zip(trained, *variables.values(), strict=True):
        if slots:
            ours.set_slots(weight, np.stack([slot.numpy() for slot in slots]) - ours.slot_start)
