"""Describing torch's losses."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn import functional

from dualfit import losses
from dualfit.graph.checks import refuse
from dualfit.layers.activations import nonlinearity_of
from dualfit.porting.chain import Chain, changed, parameters_of
from dualfit.regularizers import L1L2
from dualfit_torch import standalone
from dualfit_torch.convert.chain import Link
from dualfit_torch.layers import row_of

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


def describe_loss(chain: Chain, loss: Any, links: list[Link]) -> str | None:
    """Put a loss in a chain, or else return why it has no description."""
    if not callable(loss) or isinstance(loss, type):
        raise refuse("loss", "a torch loss such as nn.MSELoss()", loss)
    ours = loss if isinstance(loss, standalone.KerasLoss) else None
    base: Any = ours.base if ours else _FUNCTIONS.get(loss, lambda: loss)()
    kind, last = type(base), getattr(nonlinearity_of(chain.layers[-1]), "name", None)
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
    logits = kind is not nn.BCELoss and not (ours and ours.logits)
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
        one = chain.outputs == 1 or found.sums_outputs
        found = found.replace(
            reduction="sum" if one or (ours and ours.scale != 1) else "sum_over_outputs"
        )
    chain.loss = found
    if ours:
        _describe_penalties(chain, ours, links)
    return None


def _describe_penalties(chain: Chain, loss: standalone.KerasLoss, links: list[Link]) -> None:
    factors = {weight: L1L2(l1, l2) for weight, l1, l2 in loss.penalties}
    for place, (layer, link) in enumerate(zip(chain.layers, links, strict=True)):
        found = {
            f"{weight.name}_regularizer": factors[twin]
            for weight in parameters_of(layer)
            if (twin := getattr(link.module, row_of(layer).weights[weight.name])) in factors
        }
        if found:
            chain.layers[place] = changed(layer, None, **found)
