"""Copying weights between any two models of one network, whatever each is written in."""

import os
from collections.abc import Callable, Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple

from dualfit.errors import FileError, SettingError, warn
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.graphs import Graph
from dualfit.graph.variables import Variable
from dualfit.models import Model
from dualfit.models.blueprint import blueprint_of
from dualfit.models.loading import load
from dualfit.porting.blueprint import torch_converter
from dualfit.porting.checking import port_examples
from dualfit.porting.holders import Holders, holders_of
from dualfit.porting.keras.objects import Conversion, is_a
from dualfit.porting.obstacles import UnconvertibleError
from dualfit.porting.pairing import holders_in, pairing
from dualfit.saving import checkpoint
from dualfit.saving.files import check_path

_MODULE = "torch.nn.modules.module.Module"


class Side(NamedTuple):
    """The source or the target. `write` gives it new values."""

    holders: Holders
    write: Callable[[Mapping[Variable, Array]], None]
    unplaced: Set[str] = frozenset()  # a module's tensors that are in no layer that predicts


@checks.strict
def copy_weights(source: Any, target: Any, *, example: Any = None) -> None:
    """Copy one model's weights into another of the same network, in place.

    Each is a Keras model, a dualfit model, a torch module that may be written by hand, or the path
    of a model's file. A file that is the target must be one that dualfit saved. Layers are matched
    by their places, and kernels' layouts, the order of gates and the order after a `Flatten` are
    put right. Nothing is changed unless every weight has its place.

    A module is run once to find its layers: on `example` if that is given, or else on input like
    the other side's, with its channels first or last.
    """
    named = {"source": source, "target": target}
    sides = {label: _side(label, own) for label, own in named.items() if not _is_module(own)}
    other = next((side.holders.graph for side in sides.values()), None)
    with_module = len(sides) < len(named)
    if example is not None and not with_module:
        raise SettingError("example is the input of a torch module; leave it out.")
    sides |= {
        label: _module(own, other, example) for label, own in named.items() if _is_module(own)
    }
    each = [sides[label].holders for label in named]
    found = pairing(*map(Holders.learning, each)) if with_module else pairing(*each)
    found.require_whole("source", "target")
    for pair in found.pairs:
        if lost := pair.lost():
            raise SettingError(
                f"The target's layer {pair.target} has no {lost[0]}, but the source's has one that "
                "matters; give it one."
            )
    left = _copied_by_path(source, target, sides["source"].unplaced, sides["target"].unplaced)
    sides["target"].write(found.values())
    if left:
        warn(f"The target's {left[0]!r} is in no layer that predicts, so it was left as it was.")
    if found.is_doubtful:
        warn(
            "The two predict differently after the copy. Where their layers are alike, or their "
            "features are moved about, the copy is a guess; dualfit.diagnose tells where they part."
        )
    groups = (own for side in each for own in side.groups)
    if with_module and (scaling := [own for own in groups if own.kind == "Normalization"]):
        warn(
            f"torch has no layer like {scaling[0].layer.name!r}, so its statistics were not copied."
        )


def _copied_by_path(source: Any, target: Any, have: Set[str], want: Set[str]) -> list[str]:
    """Copy what two modules both hold outside their layers. Return the parameters still to do."""
    if not want:
        return []
    converter = torch_converter()
    ours, theirs = converter.arrays_of(source) if have else {}, converter.arrays_of(target)
    alike = {path for path in have & want if ours[path].shape == theirs[path].shape}
    converter.write_arrays(target, {path: ours[path] for path in alike})
    trained = {path for path, weight in target.named_parameters() if weight.requires_grad}
    return sorted(trained & want - alike)


def _is_module(value: object) -> bool:
    kinds = (f"{kind.__module__}.{kind.__name__}" for kind in type(value).__mro__)
    return _MODULE in kinds and not is_a(value, "Model")  # on torch, Keras's models are modules too


def _side(label: str, value: Any) -> Side:
    if isinstance(value, Model):
        return _model(value, value.hold_weights)
    if is_a(value, "Model"):
        return _keras(value)
    if not isinstance(value, str | os.PathLike):
        wanted = "a Keras model, a dualfit model, a torch module, or the path of a model's file"
        raise checks.refuse(label, wanted, value)
    return _file(check_path(label, value), label == "target")


def _model(model: Model, write: Callable[[Mapping[Variable, Array]], None]) -> Side:
    model.ensure_inputs()
    graph = blueprint_of(model.learner, compiled=False).trace(False, lambda *_: True)
    return Side(holders_of(graph, model.all_layers()), write)


def _file(path: Path, is_target: bool) -> Side:
    model = None if is_target and checkpoint.read(path) is None else load(path, compile=is_target)
    if not isinstance(model, Model):
        raise FileError(
            f"Weights can be copied only {'into' if is_target else 'from'} the file of a whole "
            f"network{' that dualfit saved' * is_target}. Open {str(path)!r} with dualfit.load, "
            "and use that model."
        )

    def write(values: Mapping[Variable, Array]) -> None:
        model.hold_weights(values)
        model.save(path)

    return _model(model, write)


def _keras(keras_model: Any) -> Side:
    conversion = Conversion(keras_model, {}, exact=False)
    model = conversion.model()
    held = set(model.weights)
    variables = {conversion.weights.get(id(own)): own for own in keras_model.weights}
    if conversion.obstacles.found and not variables.keys() <= held:
        conversion.obstacles.refuse()

    def write(values: Mapping[Variable, Array]) -> None:
        for weight, own in values.items():
            variables[weight].assign(own.astype(variables[weight].dtype))
        for layer in keras_model._flatten_layers():
            if is_a(layer, "Normalization") and layer.weights:
                layer.finalize_state()

    return _model(model, write)


def _module(module: Any, other: Graph | None, example: Any) -> Side:
    converter = torch_converter()
    if other is None:
        reading = converter.read_module(module, None, example, None)
    elif example is None:
        reading = converter.read_port(module, None, port_examples(other))
    else:
        reading = converter.read_given_port(module, example, other)
    if reading.has_unread_weights:
        raise UnconvertibleError(reading.obstacles)

    def write(values: Mapping[Variable, Array]) -> None:
        converter.write_arrays(module, reading.arrays_with(values, converter.arrays_of(module)))

    holders = holders_in(reading, other)
    held = {
        path
        for x in holders.groups
        for w in x.weights.values()
        for path in reading.sources[w].paths
    }
    return Side(holders, write, unplaced=converter.arrays_of(module).keys() - held)
