"""Where Keras 2 handed a mask on by another rule than Keras 3's, which dualfit follows."""

from dualfit import layers
from dualfit.graph.tensors import Tensor, mask_of
from dualfit.graph.trees import leaves
from dualfit.layers import Layer
from dualfit.layers.merging import Merge
from dualfit.models import Model
from dualfit.models.blueprint import blueprint_of
from dualfit.porting.obstacles import Obstacles

_CURE = (
    "so padded rows would give other results. Build the model in dualfit, hand each layer that "
    "reads the mask its mask=, and use load_weights"
)


def refuse_older_rules(model: Model, identities: set[str]) -> None:
    """Refuse a model whose masks would differ. `identities` names its layers that were Identity."""
    if not any(map(makes_mask, model.all_layers())):
        return
    obstacles = Obstacles()
    for graph in blueprint_of(model.learner, compiled=False).graphs.values():
        origins: dict[Tensor, Tensor] = {}  # of each tensor's mask, the tensor that first had it
        for node in graph.nodes:
            found = {origins.get(x, x) if mask_of(x) is not None else None for x in node.inputs}
            if not isinstance(node.operation, Layer) or found <= {None}:
                continue
            is_one = len(found) == 1
            if is_one and not any(map(makes_mask, node.operation.all_layers())):
                origins |= {
                    x: origin
                    for x in leaves(node.outputs)
                    for origin in found
                    if origin is not None
                }
            # A mask goes on into a nested model, where it cannot be followed from here.
            is_nested = isinstance(node.operation, Model)
            for layer in node.operation.all_layers() if is_nested else [node.operation]:
                if rule := _older_rule(layer, is_one and not is_nested, identities):
                    obstacles.add(f"layer {layer.name!r}", f"Keras 2 {rule}, {_CURE}")
    obstacles.refuse()


def makes_mask(layer: Layer) -> bool:
    """Whether a layer is a built-in one at which a mask begins."""
    return bool(layer.settings.get("mask_zero")) or isinstance(layer, layers.Masking)


def _older_rule(layer: Layer, has_one_mask: bool, identities: set[str]) -> str | None:
    if isinstance(layer, Merge) and not has_one_mask:
        return "masked a step that any one of its inputs masks"
    if layer.settings.get("go_backwards") and layer.settings.get("return_sequences"):
        return "did not turn the mask round with the steps"
    if isinstance(layer, layers.Rescaling | layers.Normalization) or layer.name in identities:
        return "dropped the mask there"
    return None
