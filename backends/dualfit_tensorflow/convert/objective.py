"""The code that compiles a Keras model as a blueprint's is compiled."""

from typing import Any

import numpy as np

from dualfit import losses
from dualfit.graph.description import is_built_in
from dualfit.graph.graphs import Graph
from dualfit.graph.trees import refill
from dualfit.metrics import Accuracy, Metric
from dualfit.metrics.custom import MeanMetricWrapper, StatefulMetric
from dualfit.optimizers.schedules import LearningRateSchedule
from dualfit.porting.blueprint import Output
from dualfit.porting.code import Assign, Call, Class, Function, Name, Return, Statement, Subscript
from dualfit_tensorflow.calls import optimizer_call
from dualfit_tensorflow.convert.model import ModelWriter


def compile_call(writer: ModelWriter) -> Call | None:
    """Return the call that compiles `model`, if any. The writer gets what that call needs."""
    blueprint = writer.blueprint
    optimizer, heads = blueprint.optimizer, {head.place: head for head in blueprint.heads}
    if not blueprint.is_compiled or optimizer is None:
        return None

    def grouped(values: dict[int, Any], default: Any) -> Any:
        each = [values.get(place, default) for place in range(len(blueprint.outputs.names))]
        return each[0] if len(each) == 1 else refill(blueprint.outputs.tree, each)

    plain = optimizer.replace(weight_decay=None) if optimizer.coupled else optimizer
    rate = optimizer.learning_rate
    own = (
        {"learning_rate": _schedule(writer, rate)}
        if callable(rate) and not is_built_in(rate)
        else {}
    )
    settings: dict[str, Any] = {"optimizer": optimizer_call(plain, blueprint.dtype, **own)}
    if trained := {place: head for place, head in heads.items() if head.loss}:
        settings["loss"] = grouped(
            {p: loss_call(writer, head) for p, head in trained.items()}, None
        )
    weights = {place: loss_weight(head) for place, head in trained.items()}
    if set(weights.values()) - {1}:
        settings["loss_weights"] = grouped(weights, 1.0)
    if any(head.metrics for head in heads.values()):
        found = {p: [_metric(writer, m, head) for m in head.metrics] for p, head in heads.items()}
        settings["metrics"] = grouped(found, [])
    return Call("model.compile", **settings)


def _schedule(writer: ModelWriter, schedule: LearningRateSchedule) -> Call:
    """Return the call that makes a schedule of the user's own."""
    scope, graph = writer.scope, schedule.graph()
    assert graph
    body, rate = scope.statements(graph, Name("step"), scope.name.nested(["step"]))
    start = Assign("step", Call("ops.cast", Name("step"), "int64"))
    methods = [
        Function("__call__", ["self", "step"], [start, *body, Return(rate)]),
        Function("get_config", ["self"], [Return({})]),
    ]
    name = scope.name(type(schedule).__name__)
    writer.body.append(
        Class(name, Name("keras.optimizers.schedules.LearningRateSchedule"), methods)
    )
    return Call(name)


def loss_weight(head: Output) -> float:
    """Return the weight of an output's loss in Keras, which cannot sum over the outputs itself."""
    assert head.loss
    summed = head.loss.reduction == "sum_over_outputs" and not head.loss.sums_outputs
    return head.loss_weight * (head.scored.width if summed else 1.0)


def loss_call(writer: ModelWriter, head: Output) -> Call:
    """Return the call that makes an output's loss."""
    loss, scope = head.loss, writer.scope
    assert loss
    settings = loss.given() if loss.built_in else {"name": loss.label, "reduction": loss.reduction}
    if scope.dtype == "float64":
        settings["dtype"] = "float64"
    if isinstance(loss, losses.SparseCategoricalCrossentropy):
        settings.pop("label_smoothing", None)
    if loss.reduction == "sum_over_outputs":
        settings["reduction"] = "sum"
    if loss.built_in:
        return Call(f"keras.losses.{type(loss).__name__}", **settings)
    writer.define_called(graphs := writer.blueprint.definitions[id(loss)])
    call = scope.function("call", ["y_true", "y_pred"], graphs, is_method=True)
    name = scope.name(loss.label.title().replace("_", ""))
    writer.body.append(Class(name, Name("keras.Loss"), [_lined_up(call, head, scope.dtype)]))
    return Call(name, **settings)


def _lined_up(function: Function, head: Output, dtype: str) -> Function:
    """Have a function give the targets the shape and the dtype that it was traced for."""
    given, axes = Call("ops.shape", Name("y_true")), enumerate(head.scored.target_shape, 1)
    shaped = Call(
        "ops.reshape", Name("y_true"), (-1, *(n or Subscript(given, at) for at, n in axes))
    )
    return function._replace(
        body=[Assign("y_true", Call("ops.cast", shaped, dtype)), *function.body]
    )


def _metric(writer: ModelWriter, metric: Metric, head: Output) -> Call:
    scope = writer.scope
    if isinstance(metric, StatefulMetric):
        return _stateful(writer, metric, head)
    if not isinstance(metric, MeanMetricWrapper):
        return _built_in_metric(metric, head)
    function = scope.function(
        scope.name(metric.label), ["y_true", "y_pred"], [metric.graph(head.scored)]
    )
    writer.body.append(_lined_up(function, head, scope.dtype))
    return Call("keras.metrics.MeanMetricWrapper", Name(function.name), metric.label, scope.dtype)


def _stateful(writer: ModelWriter, metric: StatefulMetric, head: Output) -> Call:
    scope = writer.scope
    state = [Name(f"self.state_{number}") for number in range(len(metric.start))]

    def run(graph: Graph, *arguments: Name) -> tuple[list[Statement], Any]:
        values = [Call("ops.convert_to_tensor", variable) for variable in state]
        return scope.statements(graph, ((values, *arguments), {}), scope.name.nested([]))

    def assigned(values: list[Any]) -> list[Statement]:
        new = [
            Assign(None, Call(f"{own}.assign", Subscript(Name("new"), n)))
            for n, own in enumerate(state)
        ]
        return [Assign("new", values), *new]

    start: list[Statement] = [
        Assign(None, Call("keras.Metric.__init__", Name("self"), scope.dtype, metric.label))
    ]
    for variable, values in zip(state, metric.start, strict=True):
        start.append(Assign(variable, Call("self.add_variable", values.shape, "zeros")))
    reset = assigned([scope.operand(np.asarray(values)) for values in metric.start])
    steps, new = run(metric.graph(head.scored), Name("y_true"), Name("y_pred"))
    update = Function(
        "update_state",
        ["self", "y_true", "y_pred"],
        [*steps, *assigned(new)],
        {"sample_weight": None},
    )
    steps, result = run(metric.final_graph)
    methods = [
        Function("__init__", ["self"], start),
        Function("reset_state", ["self"], reset),
        _lined_up(update, head, scope.dtype),
        Function("result", ["self"], [*steps, Return(result)]),
    ]
    name = scope.name(metric.label.title().replace("_", ""))
    writer.body.append(Class(name, Name("keras.Metric"), methods))
    return Call(name)


def _built_in_metric(metric: Metric, head: Output) -> Call:
    if isinstance(metric, Accuracy):
        metric = metric.choose(head.scored)
    kind = type(metric).__name__
    settings = {name: value for name, value in metric.get_config().items() if value is not None}
    if kind.endswith("CategoricalAccuracy"):
        kind = ("Sparse" if head.scored.has_labels else "") + kind.removeprefix("Sparse")
    threshold = next((key for key in ("threshold", "thresholds") if key in metric.settings), None)
    if kind == "F1Score" and head.scored.width > 1:
        threshold = None  # the largest output says yes
    elif kind == "F1Score" and not head.scored.logits:
        settings.setdefault("threshold", 0.5)
    if head.scored.logits:  # Keras's metrics do not learn this from the loss
        settings = {threshold: 0.0} | settings if threshold else settings
        settings |= {"from_logits": True} if "from_logits" in metric.settings else {}
    return Call(f"keras.metrics.{kind}", **settings)
