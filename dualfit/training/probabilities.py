"""Checking that a cross-entropy is given what it expects: probabilities, or else logits."""

from dualfit.activations import BY_NAME
from dualfit.errors import SettingError
from dualfit.graph.lowering import layer_of, op_name
from dualfit.graph.tensors import Tensor
from dualfit.losses import Categorical, Crossentropy, Loss
from dualfit.ops.nn import logits_behind

SQUASHES = ("sigmoid", "softmax")


def check_ending(loss: Loss | None, last: str | None, before: str | None = None) -> None:
    """Refuse a cross-entropy that does not suit the last two things done to an output.

    Each is the name of an activation, "linear" for a layer's bare result, or None if not known.
    """
    if not isinstance(loss, Crossentropy) or not loss.built_in or last is None:
        return
    name = type(loss).__name__
    if loss.from_logits and last in SQUASHES:
        raise SettingError(
            f"The model ends in {last} and {name} has from_logits=True, so the outputs would be "
            f"squashed twice. Remove the {last}, or remove from_logits=True."
        )
    if not loss.from_logits and last not in SQUASHES:
        wanted = "softmax" if isinstance(loss, Categorical) else "sigmoid"
        raise SettingError(
            f"{name} takes probabilities, but the model does not end in {wanted}. Give the last "
            f"layer activation='{wanted}', or use {name}(from_logits=True)."
        )
    if not loss.from_logits and before in SQUASHES:
        raise SettingError(f"The model applies {last} straight after {before}; remove one of them.")


def split_head(loss: Loss | None, output: Tensor) -> tuple[str | None, Tensor]:
    """Return the activation that a cross-entropy takes over and its input; or None and the output.

    Outputs that may or may not be probabilities, such as an average of softmaxes, are let through.
    """
    if not isinstance(loss, Crossentropy) or not loss.built_in:
        return None, output
    if isinstance(loss, Categorical) and output.dims[1:][-1:] in ((), (1,)):
        raise SettingError(
            f"{type(loss).__name__} needs a unit for each class, but the model has one output. "
            "For two classes use Dense(1, 'sigmoid') with 'binary_crossentropy'."
        )
    if found := logits_behind(output):
        check_ending(loss, found[0], op_name(found[1].node))
        return found
    check_ending(loss, _last_step(output))
    return None, output


def _last_step(output: Tensor) -> str | None:
    node = output.node
    name, layer = op_name(node), layer_of(node)
    if node is None or name in SQUASHES:
        return None
    dropped = name == "multiply" and any(op_name(tensor.node) == "noise" for tensor in node.inputs)
    if dropped or (layer and layer.own_weights):
        return "linear"
    return name if name in BY_NAME else None
