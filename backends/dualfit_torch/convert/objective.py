"""A model's whole loss as torch code: a stock loss where that is enough, or else a function."""

from typing import Any

from dualfit import losses, ops, regularizers
from dualfit.errors import SettingError
from dualfit.graph.context import Trace
from dualfit.graph.operations import as_symbolic
from dualfit.graph.shapes import ROWS, OpenShape
from dualfit.graph.tensors import Tensor, set_mask
from dualfit.graph.tracing import trace_graph
from dualfit.graph.trees import leaves
from dualfit.graph.variables import Variable
from dualfit.losses.base import SUMS
from dualfit.losses.probabilistic import Categorical, Crossentropy
from dualfit.porting.blueprint import Blueprint, Output
from dualfit.porting.code import (
    Assign,
    Call,
    Function,
    Infix,
    Method,
    Name,
    Namer,
    Return,
    Statement,
    Subscript,
    run,
    subscripts,
)
from dualfit_torch import network
from dualfit_torch.convert.build import Plan
from dualfit_torch.convert.inline import Inline, Places
from dualfit_torch.convert.twins import Twin, twin_of
from dualfit_torch.network import NAMES, attribute

_STOCK = {
    losses.MeanSquaredError: "MSELoss",
    losses.MeanAbsoluteError: "L1Loss",
    losses.Huber: "HuberLoss",
    losses.BinaryCrossentropy: "BCEWithLogitsLoss",
    losses.CategoricalCrossentropy: "CrossEntropyLoss",
    losses.SparseCategoricalCrossentropy: "CrossEntropyLoss",
}


def build_loss(blueprint: Blueprint, module: Any) -> Any:
    """Return the loss for a module."""
    names = {**NAMES, "model": module}
    run(loss_statements(blueprint, twin_of(blueprint, module)), names)
    return names["loss"]


def loss_statements(blueprint: Blueprint, twin: Twin) -> list[Statement]:
    """Return the code that defines `loss` for `model`."""
    module, plan, places = twin.module, twin.plan, twin.places
    squashes = {place: name for place, name in plan.squashes.items() if place not in twin.logits}
    if (
        plan.adds_losses
        and not isinstance(module, network.Network)
        and not hasattr(module, "losses")
    ):
        raise SettingError("The model adds losses, so a port must keep them in a list, `losses`.")
    penalized = [weight for weight in blueprint.model.trainable_weights if weight.regularizer]
    heads = [head for head in blueprint.heads if head.loss]
    simple = len(blueprint.outputs.names) == len(heads) == 1 and not (
        plan.adds_losses or plan.masks
    )
    if (
        simple
        and _is_stock(heads[0], plan)
        and all(regularizers.factors(w.regularizer) for w in penalized)
    ):
        return [Assign("loss", _stock_call(heads[0], squashes.get(0), penalized, places))]
    return [_function(blueprint, plan, squashes, penalized, places)]


def _is_stock(head: Output, plan: Plan) -> bool:
    loss = head.loss
    if isinstance(loss, Crossentropy) and not (loss.from_logits or head.place in plan.squashes):
        return False
    if getattr(loss, "ignore_class", None) is not None:
        return False
    return type(loss) in _STOCK and len(head.scored.shape) == 1 and head.loss_weight == 1


def _stock_call(
    head: Output, squash: str | None, penalized: list[Variable], places: Places
) -> Call:
    loss = head.loss
    assert loss
    inner: dict[str, Any] = {"reduction": "sum"} if loss.reduction in SUMS else {}
    outer: dict[str, Any] = (
        {"logits": Call("partial", Name("logits_of"), squash=squash)} if squash else {}
    )
    smoothing = getattr(loss, "label_smoothing", 0.0)
    if isinstance(loss, Categorical):
        inner |= {"label_smoothing": smoothing} if smoothing else {}
        outer |= {"labels": True} if isinstance(loss, losses.SparseCategoricalCrossentropy) else {}
    else:
        inner |= {"delta": loss.delta} if isinstance(loss, losses.Huber) else {}
        outer |= {"smoothing": smoothing} if smoothing else {}
        if loss.reduction == "sum" and head.scored.width > 1:
            outer["scale"] = 1 / head.scored.width
    if penalized:
        outer["penalties"] = tuple(
            (
                attribute("model", path),
                *(regularizers.factors(w.regularizer) or ()),
            )
            for w in penalized
            for path in places[w].paths
        )
    return Call("KerasLoss", Call(f"nn.{_STOCK[type(loss)]}", **inner), **outer)


def _function(
    blueprint: Blueprint,
    plan: Plan,
    squashes: dict[int, str],
    penalized: list[Variable],
    places: Places,
) -> Function:
    """Return `loss(outputs, targets)`, where both are grouped as the module's outputs are."""
    heads = [head for head in blueprint.heads if head.loss]

    def total(given: list[list[Tensor]]) -> Any:
        terms = [ops.sum(weight.regularizer(weight)) for weight in penalized]
        for head, (output, y, *mask) in zip(heads, given, strict=True):
            assert head.loss
            if squash := plan.squashes.get(head.place):  # it is given the logits
                output = ops.softmax(output) if squash == "softmax" else ops.sigmoid(output)
            set_mask(output, next(iter(mask), None))
            value = head.loss(y, output)
            terms.append(value if head.loss_weight == 1 else value * head.loss_weight)
        return as_symbolic(sum(terms[1:], terms[0]) if terms else 0.0)

    shapes = [(head.scored.shape, head.scored.target_shape) for head in heads]
    tensors = [[Tensor((ROWS, *shape), "float32") for shape in pair] for pair in shapes]
    for head, own in zip(heads, tensors, strict=True):
        own += [plan.masks[head.place].like()] if head.place in plan.masks else []
    graph = trace_graph(total, tensors, Trace(blueprint.dtype, lambda *_: False))

    tree = blueprint.outputs.tree
    tree = None if len(leaves(tree)) == 1 and not isinstance(tree, dict) else tree
    outputs, targets = (leaves(subscripts(Name(side), tree)) for side in ("outputs", "targets"))
    name = Namer([*NAMES, "outputs", "targets", "model", "like", "loss"])
    body: list[Statement] = [Assign("like", Method(outputs[0], "new_empty", 0))]
    inputs = []
    for head, (shape, target_shape) in zip(heads, shapes, strict=True):
        output = outputs[head.place]
        output = (
            Call("logits_of", output, squashes[head.place]) if head.place in squashes else output
        )
        target = targets[head.place]
        if head.place in plan.moved[1]:
            if target_shape == shape:  # they may come without the axis of a lone channel
                target = Method(Method(target, "reshape_as", output), "movedim", 1, -1)
            output = Method(output, "movedim", 1, -1)
        y = Method(_shaped(target, target_shape), "to", Name("like"))
        pair = [name("y_pred"), name("y_true")]
        body += [Assign(pair[0], _shaped(output, shape)), Assign(pair[1], y)]
        mask = [Subscript(Name("model.masks"), head.place)] if head.place in plan.masks else []
        inputs.append([*pair, *mask])
    members = Inline(places, name)
    steps, values = network.statements(graph, inputs, members, name)
    result = values(graph.outputs)
    if plan.adds_losses:
        result = Infix("+", result, Call("sum", Name("model.losses")))
    return Function(
        "loss", ["outputs"], [*members.made, *body, *steps, Return(result)], {"targets": None}
    )


def _shaped(tensor: Any, shape: OpenShape) -> Method:
    """Return the code that gives a tensor's rows a shape, in which None keeps an axis's length."""
    lengths = [n or Method(tensor, "size", axis) for axis, n in enumerate(shape, 1)]
    return Method(tensor, "reshape", -1, *lengths)
