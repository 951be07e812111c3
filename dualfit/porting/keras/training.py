"""Compiling a converted model as Keras's was, with its optimizer's state.

Whatever cannot come is left behind with a note, since the weights are of use without it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualfit import losses, metrics, optimizers
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.description import is_built_in
from dualfit.graph.keras_objects import is_keras
from dualfit.graph.trees import Tree, leaves
from dualfit.graph.variables import Variable
from dualfit.models import Model
from dualfit.models.definitions import may_add_loss
from dualfit.optimizers import Optimizer
from dualfit.optimizers.schedules import InverseTimeDecay, LearningRateSchedule
from dualfit.porting.keras.settings import Origin, plain
from dualfit.training.objective import Objective

# Those that keep each weight's slots side by side, since Keras 2.11; and how many of the slots.
_SIDE_BY_SIDE = {"Adam": 2, "AdamW": 2, "Adamax": 2, "Nadam": 2, "Adadelta": 2}


def compile_as(model: Model, config: dict[str, Any], origin: Origin) -> None:
    """Compile a model from Keras's arguments: each a config, a name or one of Keras's objects."""
    optimizer = objective = None
    given = config.get("optimizer", config.get("optimizer_config"))
    try:
        optimizer = given and optimizers.get(_optimizer(given, origin))
    except SettingError as error:
        origin.notes.append(f"The optimizer is left behind, so assign model.optimizer: {error}.")
    try:
        objective = _objective(model, config, origin)
        model.learner.compile(optimizer, objective)
    except SettingError as error:
        origin.notes.append(f"The loss is left behind, so assign model.loss: {error}.")
        model.learner.compile(optimizer, None)
    if config.get("weighted_metrics"):
        origin.notes.append("weighted_metrics are left behind: dualfit's metrics are unweighted.")


def _each(convert: Callable[[Any], Any], value: Any) -> Tree:
    if isinstance(value, dict) and "class_name" not in value:
        return {key: _each(convert, own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [_each(convert, own) for own in value]
    return None if value is None else convert(value)


def _objective(model: Model, config: dict[str, Any], origin: Origin) -> Objective | None:
    loss = _each(functools.partial(_loss, origin), plain(config.get("loss")))
    if not any(leaves(loss)):
        return Objective() if any(map(may_add_loss, model.all_layers())) else None
    scores = _each(functools.partial(_metric, origin), plain(config.get("metrics")) or [])
    is_flat = isinstance(scores, list) and not any(isinstance(own, list) for own in scores)
    if is_flat and scores and origin.version.major < 3 and len(model.outputs) > 1:
        scores = [scores] * len(model.outputs)  # Keras 2 gave each to every output
    weights = plain(config.get("loss_weights"))
    if isinstance(loss, losses.Loss) and loss.reduction == "sum" and not loss.sums_outputs:
        width = model.outputs[0].shape[-1]
        if len(model.outputs) == 1 and np.ravel(weights).tolist() == [width]:  # as to_keras has it
            loss, weights = loss.replace(reduction="sum_over_outputs"), None
    return Objective.of(loss, weights, scores)


def _loss(origin: Origin, value: Any) -> losses.Loss:
    def respelled(kind: Any, config: dict[str, Any]) -> dict[str, Any]:
        is_usual = config.get("reduction") == "auto"
        return config | {"name": None} | ({"reduction": "sum_over_batch_size"} if is_usual else {})

    return losses.get(origin.part(losses.Loss, value, respelled))


def _metric(origin: Origin, value: Any) -> metrics.Metric | None:
    try:
        if isinstance(value, dict) and value["class_name"] == "MeanMetricWrapper":
            name, function = value["config"]["name"], value["config"]["fn"]
            found = _metric(origin, name if name in ("accuracy", "acc") else function)
            return found.replace(name=name) if found and is_built_in(found) else found
        is_loss = is_keras(value) and ".losses." in value.__module__
        if is_loss or (isinstance(value, dict) and value.get("module") == "keras.losses"):
            return metrics.get(origin.part(losses.Loss, value))
        return metrics.get(origin.part(metrics.Metric, value, _without_nones))
    except SettingError as error:
        origin.notes.append(f"A metric is left behind: {error}.")
        return None


def _without_nones(kind: Any, config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if value is not None}


def _optimizer(value: Any, origin: Origin) -> Any:
    def respelled(kind: type[Optimizer], config: dict[str, Any]) -> dict[str, Any]:
        config = {key: origin.number(own) for key, own in config.items() if own is not None}
        rate = config.pop("lr") if "lr" in config else config.get("learning_rate")
        if kind is optimizers.Nadam and "decay" in config:  # there it is the momentum's
            config["schedule_decay"] = config.pop("decay")
        if not isinstance(rate, int | float):
            rate = origin.part(LearningRateSchedule, rate, lambda _, own: own | {"name": None})
        elif decay := config.pop("decay", 0):
            rate = InverseTimeDecay(rate, 1, decay)
        if "use_ema" not in config:
            config = _as_before_2_11(kind, config, origin)
        return config | {"learning_rate": rate, "name": None}

    return origin.part(Optimizer, value, respelled)


def _as_before_2_11(
    kind: type[Optimizer], config: dict[str, Any], origin: Origin
) -> dict[str, Any]:
    """Return settings that give the steps of the older optimizers."""
    if "clipnorm" in config and not origin.version.is_tf_keras:
        config["global_clipnorm"] = config.pop("clipnorm")
    if kind is not optimizers.SGD:
        config.setdefault("epsilon", 1e-7)
    # They added epsilon outside the root, as torch does; and Nadam's momentum rose as slowly.
    is_plain_rmsprop = kind is optimizers.RMSprop and not config.get("momentum")
    if is_plain_rmsprop or kind in (optimizers.Adagrad, optimizers.Nadam):
        config["convention"] = "torch"
    return config


def take_state(
    optimizer: Optimizer, trained: Sequence[Variable], arrays: list[Array], is_old: bool
) -> None:
    """Give an optimizer the state that Keras's variables hold, which are for some weights.

    They are its count of steps, perhaps other single numbers, and the slots of each weight.
    """
    count, slots = len(trained), optimizer.slots
    if any(not weight.shape for weight in trained):
        values = arrays[len(arrays) - count * len(slots) :]
    else:
        values = [array for array in arrays if array.ndim]
    together = 1 if is_old else _SIDE_BY_SIDE.get(type(optimizer).__name__, 1)

    def place(weight: int, slot: int) -> int:
        return weight * together + slot if slot < together else slot * count + weight

    by_weight = [
        [values[n] for n in (place(w, s) for s in range(len(slots))) if n < len(values)]
        for w in range(count)
    ]
    for weight, own in zip(trained, by_weight, strict=True):
        if [array.shape for array in own] != [weight.shape] * len(slots):
            raise SettingError("it is not for the weights that now train")
        if not all(np.isfinite(array).all() for array in own):
            raise SettingError("it holds NaN or infinity")
    if arrays and not arrays[0].ndim:
        optimizer.step_count = checks.whole(0, 2**53)("its count of steps", int(arrays[0]))
    if slots:
        for weight, own in zip(trained, by_weight, strict=True):
            optimizer.set_slots(weight, np.stack(own).astype(np.float64) - optimizer.slot_start)
