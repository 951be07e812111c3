"""Checking that a cross-entropy is given what it expects: probabilities, or else logits."""

from dualfit.activations import BY_NAME
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.tensors import Tensor
from dualfit.losses import Loss
from dualfit.losses.probabilistic import Categorical, Crossentropy
from dualfit.ops.nn import logits_behind

SQUASHES = ("sigmoid", "softmax")


def find_slip(loss: Loss | None, output: Tensor) -> str | None:
    """Say what is probably a mistake in how a model ends, given its cross-entropy.

    Outputs that may or may not be probabilities, such as an average of softmaxes, are let through.
    """
    if not isinstance(loss, Crossentropy) or not loss.built_in:
        return None
    name, found = type(loss).__name__, logits_behind(output)
    if found and (before := op_name(found[1].node)) in SQUASHES:
        return f"The model applies {found[0]} straight after {before}; remove one of them."
    if found and loss.from_logits:
        return (
            f"{name} has from_logits=True, but the model ends in {found[0]}. As in Keras, the loss "
            f"is the same either way; remove from_logits=True, or the {found[0]}."
        )
    if not found and not loss.from_logits and _last_step(output):
        wanted = "softmax" if isinstance(loss, Categorical) else "sigmoid"
        return (
            f"{name} takes probabilities, but the model does not end in {wanted}, so its outputs "
            f"are clipped and it may not learn. Give the last layer activation='{wanted}', or use "
            f"{name}(from_logits=True)."
        )
    return None


def split_head(loss: Loss | None, output: Tensor) -> tuple[str | None, Tensor]:
    """Return the activation that a cross-entropy takes over, if any, and what it is given."""
    if not isinstance(loss, Crossentropy) or not loss.built_in:
        return None, output
    return logits_behind(output) or (None, output)


def _last_step(output: Tensor) -> str | None:
    node = output.node
    name, layer = op_name(node), layer_of(node)
    if node is None or name in SQUASHES:
        return None
    dropped = name == "multiply" and any(op_name(tensor.node) == "noise" for tensor in node.inputs)
    if dropped or (layer and layer.own_weights):
        return "linear"
    return name if name in BY_NAME else None
