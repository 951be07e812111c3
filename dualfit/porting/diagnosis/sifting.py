"""Holding the differences in description against what the runs showed."""

from collections.abc import Iterator

from dualfit.porting.diagnosis.port import Port
from dualfit.porting.diagnosis.running import Verdict
from dualfit.porting.findings import KERAS_LOSS, KERAS_OPTIMIZER, REBUILD, Finding

# These come of lining up the two networks, which a part that dualfit cannot describe spoils.
_OF_LINING_UP = {"missing_layer", "extra_layer", "different_layer"}
_OF_LINING_UP |= {"missing_activation", "extra_activation", "different_activation"}
# These would show in the runs. If they do not, they are only other ways to say the same.
_VISIBLE = _OF_LINING_UP | {"softmax_axis", "padding"}
_CHANGE_PREDICTIONS = _VISIBLE | {"batch_first", "bias", "relu_ceiling"}
_USUAL_CAUSES = (
    "Look there for the order of a cat, a reshape in place of a permute, a skip that is left out, "
    "or out[:, -1] of a bidirectional module, whose backward half has then seen one step."
)


def that_matter(port: Port, findings: list[Finding], verdict: Verdict) -> list[Finding]:
    """Drop the differences that change nothing, and add any that only the runs showed."""
    idle = _idle_kinds(port, findings, verdict)
    kept = [*port.reading.slips.values(), *(own for own in findings if own.kind not in idle)]
    kinds = {finding.kind for finding in kept}
    is_unexplained = verdict.predicts_alike is False and not kinds & _CHANGE_PREDICTIONS
    if (unread := _unread(port)) and (is_unexplained or port.reading.has_unread_weights):
        kept.append(Finding("unsupported", f"{verdict.text} {unread}", REBUILD, verdict.layer))
    if _has_own_loss(port) and not verdict.has_same_loss and "regularizer" not in kinds:
        losses = ", ".join(str(head.loss) for head in port.keras.heads if head.loss)
        what = f"The loss differs: Keras has {losses}, and torch a function of your own."
        kept.append(Finding("loss", what, KERAS_LOSS))
    if verdict.step and not kept:
        kept = list(_unread_training(port))
    if (verdict.step and not kept) or (is_unexplained and not _may_change_predictions(kept)):
        hint = f" {_USUAL_CAUSES}" if is_unexplained else ""
        kept.append(Finding("unexplained", verdict.text + hint, REBUILD, verdict.layer))
    return kept


def _idle_kinds(port: Port, findings: list[Finding], verdict: Verdict) -> set[str]:
    idle = {"regularizer", "weight_decay"} if port.decay_is_penalty else set()
    if _has_own_loss(port) and verdict.has_same_loss and verdict.predicts_alike:
        idle.add("regularizer")  # the loss has the penalties in it
    is_explained = not verdict.step or any(own.kind not in _VISIBLE for own in findings)
    if verdict.predicts_alike and is_explained and port.pairing.is_whole:
        idle |= _VISIBLE
    return idle | _OF_LINING_UP | {"dropout_rate"} if _unread(port) else idle


def _may_change_predictions(findings: list[Finding]) -> bool:
    kinds = {"unsupported", "batchnorm_epsilon", "layernorm_epsilon"}
    kinds |= {"double_softmax", "double_sigmoid"}
    return any(finding.kind in kinds for finding in findings)


def _has_own_loss(port: Port) -> bool:
    losses = port.training.losses
    return not losses or any(loss and not loss.built_in for loss in losses)


def _unread(port: Port) -> str:
    """Name the parts that dualfit could run, but not describe."""
    torch = [own for own in port.reading.obstacles if own not in port.reading.slips]
    sides = (("Keras", port.keras_obstacles), ("torch", torch))
    return " ".join(
        f"In {side}, {part}: {cause.rstrip('.')}." for side, own in sides for part, cause in own
    )


def _unread_training(port: Port) -> Iterator[Finding]:
    for part, cause in port.training.obstacles:
        fixes = {"the loss": KERAS_LOSS, "the optimizer": KERAS_OPTIMIZER}
        fix = fixes.get(part.partition("'s ")[0], REBUILD)
        yield Finding("unsupported", f"In torch, {part}: {cause}.", fix)
