"""torch's losses, to and from their descriptions."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn import functional

from dualfit import losses
from dualfit.errors import SettingError
from dualfit.graph.blueprint import Blueprint, holding
from dualfit.graph.checks import refuse
from dualfit.graph.code import Call
from dualfit.graph.recipe import output_head
from dualfit.regularizers import L1L2
from dualfit_torch import standalone
from dualfit_torch.convert.build import ATTRIBUTES, NAMES
from dualfit_torch.convert.chain import Link, chain
from dualfit_torch.convert.twins import twins

_FUNCTIONS: dict[Callable[..., Any], Callable[[], nn.Module]] = {
    functional.mse_loss: nn.MSELoss,
    functional.l1_loss: nn.L1Loss,
    functional.huber_loss: nn.HuberLoss,
    functional.smooth_l1_loss: nn.SmoothL1Loss,
    functional.binary_cross_entropy: nn.BCELoss,
    functional.binary_cross_entropy_with_logits: nn.BCEWithLogitsLoss,
    functional.cross_entropy: nn.CrossEntropyLoss,
    functional.nll_loss: nn.NLLLoss,
}


def build_loss(blueprint: Blueprint, module: Any) -> Any:
    """Return the loss for a module."""
    return loss_call(blueprint, module).make({**NAMES, "model": module})


def loss_call(blueprint: Blueprint, module: Any) -> Call:
    """Return the call that makes the loss for `model`."""
    loss, links = blueprint.loss, chain(module)
    assert loss
    last = type(links[-1].module)
    if output_head(blueprint.layers, loss) and last in (nn.Sigmoid, nn.Softmax):
        raise SettingError(
            f"The loss works on logits, but the module ends in a plain {last.__name__}. Remove "
            "that, or pass the result of to_torch()."
        )
    summed = loss.reduction in ("sum", "sum_over_outputs")
    inner: dict[str, Any] = {"reduction": "sum"} if summed else {}
    outer: dict[str, Any] = {}
    smoothing = getattr(loss, "label_smoothing", 0.0)
    if isinstance(loss, losses.Categorical):
        kind = "CrossEntropyLoss"
        inner |= {"label_smoothing": smoothing} if smoothing else {}
        outer |= {"labels": True} if isinstance(loss, losses.SparseCategoricalCrossentropy) else {}
    else:
        kind = {
            losses.MeanSquaredError: "MSELoss",
            losses.MeanAbsoluteError: "L1Loss",
            losses.Huber: "HuberLoss",
            losses.BinaryCrossentropy: "BCEWithLogitsLoss",
        }[type(loss)]
        inner |= {"delta": loss.delta} if isinstance(loss, losses.Huber) else {}
        outer |= {"smoothing": smoothing} if smoothing else {}
        if loss.reduction == "sum" and blueprint.network.outputs > 1:
            outer["scale"] = 1 / blueprint.network.outputs
    pairs = [(p, path) for p, path in twins(blueprint, links) if p.l1 or p.l2]
    if pairs:
        outer["penalties"] = tuple((Call("model.get_parameter", at), p.l1, p.l2) for p, at in pairs)
    return Call("KerasLoss", Call(f"nn.{kind}", **inner), **outer)


def describe_loss(blueprint: Blueprint, loss: Any, links: list[Link]) -> str | None:
    """Put a loss in a blueprint, or else return why it has no description."""
    if not callable(loss) or isinstance(loss, type):
        raise refuse("loss", "a torch loss such as nn.MSELoss()", loss)
    ours = loss if isinstance(loss, standalone.KerasLoss) else None
    base: Any = ours.base if ours else _FUNCTIONS.get(loss, lambda: loss)()
    kind, last = type(base), getattr(blueprint.layers[-1].function, "name", None)
    if kind not in _FUNCTIONS.values():
        return f"dualfit has no {getattr(loss, '__name__', kind.__name__)}"
    if getattr(base, "weight", None) is not None or getattr(base, "pos_weight", None) is not None:
        return "it has class weights, which dualfit takes in fit"
    if base.reduction == "none" or getattr(base, "ignore_index", -100) >= 0:
        return "it has an ignore_index, or no reduction"
    if kind is nn.SmoothL1Loss and base.beta != 1:
        return f"it is HuberLoss(delta={base.beta}) divided by {base.beta}, so use that"
    if (needed := {nn.NLLLoss: "log_softmax", nn.BCELoss: "sigmoid"}.get(kind, last)) != last:
        return f"{kind.__name__} needs the module to end in {needed}, not {last or 'a bare layer'}"
    handed_on = type(links[-1].module) in (standalone.OutputSigmoid, standalone.OutputSoftmax)
    logits = kind is not nn.BCELoss and not (ours and handed_on)
    smoothing = getattr(base, "label_smoothing", ours.smoothing if ours else 0.0)
    found: losses.Loss
    if kind in (nn.BCELoss, nn.BCEWithLogitsLoss):
        found = losses.BinaryCrossentropy(logits, smoothing)
    elif ours and not ours.labels and kind is nn.CrossEntropyLoss:
        found = losses.CategoricalCrossentropy(logits, smoothing)
    elif kind in (nn.CrossEntropyLoss, nn.NLLLoss):
        found = losses.SparseCategoricalCrossentropy(logits, label_smoothing=smoothing)
    elif kind in (nn.HuberLoss, nn.SmoothL1Loss):
        found = losses.Huber(getattr(base, "delta", 1.0))
    else:
        found = losses.MeanSquaredError() if kind is nn.MSELoss else losses.MeanAbsoluteError()
    if base.reduction == "sum":
        one = blueprint.network.outputs == 1 or isinstance(found, losses.Categorical)
        found = found.replace(
            reduction="sum" if one or (ours and ours.scale != 1) else "sum_over_outputs"
        )
    blueprint.loss = found
    if ours:
        _describe_penalties(blueprint, ours, links)
    return None


def _describe_penalties(
    blueprint: Blueprint, loss: standalone.KerasLoss, links: list[Link]
) -> None:
    factors = {weight: L1L2(l1, l2) for weight, l1, l2 in loss.penalties}
    for place, (layer, link) in enumerate(zip(blueprint.layers, links, strict=True)):
        found = {
            f"{spec.name}_regularizer": factors[weight]
            for spec in layer.weight_specs(1)
            if (weight := getattr(link.module, ATTRIBUTES[spec.name])) in factors
        }
        if found:
            blueprint.layers[place] = holding(layer.replace(**found), layer._values)
