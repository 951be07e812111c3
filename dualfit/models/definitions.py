"""Users' code as graphs that can stand in for it: in a file, or in another framework."""

import functools
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph.context import Trace, UserCall
from dualfit.graph.description import is_built_in
from dualfit.graph.graphs import Graph
from dualfit.graph.operations import kind_of
from dualfit.graph.shapes import row_shape
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.tracing import is_users, key_of, signature_of, trace_graph
from dualfit.graph.trees import leaves, map_leaves
from dualfit.graph.variables import Variable
from dualfit.layers import Lambda, Layer
from dualfit.losses import Loss
from dualfit.training.learner import Learner
from dualfit.training.tasks import Task

Definitions = dict[Hashable, list[Graph]]  # by the `key_of` a layer, a loss or a function


def is_code(layer: Layer) -> bool:
    """Whether what a layer computes is known only by tracing its `call`."""
    own_call = is_users(type(layer).call) or isinstance(layer, Lambda)
    is_model = hasattr(layer, "ownership")
    return (
        own_call
        or layer.is_stand_in
        or (is_users(layer) and (not is_model or bool(layer.own_weights)))
    )


def may_add_loss(layer: Layer) -> bool:
    """Whether a layer might add to the loss."""
    return is_code(layer) or layer.settings["activity_regularizer"] is not None


def definitions_of(learner: Learner, tasks: Iterable[Task] = ()) -> Definitions:
    """Trace each piece of a model's code, for each form of arguments that it is called with.

    A graph's inputs are `(args, kwargs)`. A layer has one for training and one for inference. The
    layers that it calls are nodes, as they were written.
    """
    model, calls = learner.model, list[UserCall]()
    layers = model.all_layers()
    if model.has_inputs and any(is_code(x) or x.own_functions for x in layers):
        tasks = [learner.prediction(False), learner.prediction(True), *tasks]
    calls += [call for task in tasks for call in task.user_calls]
    for weight in model.weights:  # frozen ones too, which no task has traced
        for rule in (weight.regularizer, weight.constraint):
            if rule and not is_built_in(rule):
                calls.append(UserCall(rule, (weight,), {}))

    found: Definitions = {}
    seen = set()
    for owner, args, kwargs in calls:
        is_layer = isinstance(owner, Layer)
        if is_layer and not is_code(owner):
            continue
        for mode in ({"training": False}, {"training": True}) if is_layer else ({},):
            inputs = map_leaves(_symbolic, (args, kwargs | mode))
            if (key := (key_of(owner), repr(signature_of(inputs)))) not in seen:
                seen.add(key)
                trace = Trace(model.dtype, lambda layer, training: False, layer_nodes=[])
                graph = trace_graph(functools.partial(_call, owner), inputs, trace)
                found.setdefault(key_of(owner), []).append(graph)
    return found


def _call(owner: Any, given: tuple[tuple[Any, ...], dict[str, Any]]) -> Any:
    args, kwargs = given
    if isinstance(owner, Layer):
        return owner.run_call(args, kwargs)
    return (owner.call if isinstance(owner, Loss) else owner)(*args, **kwargs)


def _symbolic(value: Value) -> Value:
    if isinstance(value, Variable | np.ndarray):
        return Tensor(value.shape, {"float": "float32"}.get(kind_of(value), kind_of(value)))
    return value


def scoring_task(learner: Learner) -> Task:
    """Trace a compiled model's loss: on targets like those it has had, or else the likeliest."""
    if learner.target_shapes is not None:
        return learner.task(False, learner.target_shapes)
    usual, outputs = learner.usual_target_shapes(), leaves(learner.outputs.tree)
    rows = [row_shape(outputs[head.output].dims)[:-1] for head in learner.heads]
    own = [not (head.loss is None or head.loss.built_in) for head in learner.heads]
    for ending in (None, (1,), ()):
        shapes = [
            (*row, *ending) if is_own and ending is not None else shape
            for shape, row, is_own in zip(usual, rows, own, strict=True)
        ]
        try:
            return learner.task(False, shapes)
        except (SettingError, IndexError, TypeError) as error:
            problem = error
    raise SettingError(
        f"The loss cannot be traced until the shape of its targets is known; call fit or evaluate "
        f"first. ({problem})"
    )
