"""Those of torch's losses that dualfit has built in."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn import functional

from dualfit import losses
from dualfit.graph.tensors import Tensor
from dualfit.porting.readings import last_activation
from dualfit_torch import standalone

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


def stock_loss(loss: Any, output: Tensor) -> losses.Loss | None:
    """Return the built-in loss that does just what one of torch's does to an output, if any."""
    ours = loss if isinstance(loss, standalone.KerasLoss) else None
    modules = [kind() for function, kind in _FUNCTIONS.items() if function is loss]
    base: Any = ours.base if ours else next(iter(modules), loss)
    kind, last = type(base), last_activation(output)
    if kind not in _FUNCTIONS.values() or not _is_plain(base):
        return None
    if {nn.NLLLoss: "log_softmax", nn.BCELoss: "sigmoid"}.get(kind, last) != last:
        return None
    has_labels = kind in (nn.CrossEntropyLoss, nn.NLLLoss)
    if output.ndim > 2 and (has_labels or base.reduction == "sum"):
        return None  # torch has the classes on axis 1, and sums over every axis
    logits = kind is not nn.BCELoss and not (ours and ours.logits)
    smoothing = getattr(base, "label_smoothing", ours.smoothing if ours else 0.0)
    found: losses.Loss
    if kind in (nn.BCELoss, nn.BCEWithLogitsLoss):
        found = losses.BinaryCrossentropy(logits, smoothing)
    elif ours and not ours.labels and has_labels:
        found = losses.CategoricalCrossentropy(logits, smoothing)
    elif has_labels:
        found = losses.SparseCategoricalCrossentropy(logits, label_smoothing=smoothing)
    elif kind in (nn.HuberLoss, nn.SmoothL1Loss):
        found = losses.Huber(getattr(base, "delta", 1.0))
    else:
        found = losses.MeanSquaredError() if kind is nn.MSELoss else losses.MeanAbsoluteError()
    if base.reduction != "sum":
        return found
    is_one = output.shape[1:] in ((), (1,)) or found.sums_outputs or (ours and ours.scale != 1)
    return found.replace(reduction="sum" if is_one else "sum_over_outputs")


def _is_plain(loss: Any) -> bool:
    is_weighted = any(getattr(loss, name, None) is not None for name in ("weight", "pos_weight"))
    is_usual = getattr(loss, "ignore_index", -100) == -100 and getattr(loss, "beta", 1) == 1
    return is_usual and not is_weighted and loss.reduction != "none"
