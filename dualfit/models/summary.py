"""The table that `Model.summary` prints."""

import re
from typing import TYPE_CHECKING, Any

from dualfit.display.reports import Report
from dualfit.errors import SettingError, nearest
from dualfit.graph import checks
from dualfit.layers import Dense, Layer
from dualfit.models.outline import Item, activation_name, outline, shapes_of
from dualfit.trainer import backend_name

if TYPE_CHECKING:
    from dualfit.models.model import Model


def summarize(
    model: "Model", expand_nested: bool, show_trainable: bool, layer_range: Any
) -> Report:
    """List a model's layers, with their output shapes and sizes once it is built."""
    if model.build_shape is not None:
        model.ensure_inputs()
    items = outline(model, expand_nested)
    rows = [_cells(item, model.has_inputs) for item in _within(items, layer_range)]
    if own := sum(weight.size for weight in model.own_weights):
        rows.insert(0, {"Layer": "(its own weights)", "Params": f"{own:,}"})
    header = ["Layer", "Type", "Output shape", "Params"]
    header += ["Sources"] if model.has_inputs and not model.is_sequential else []
    header += ["Trainable"] if show_trainable else []
    notes = ["Not built yet: the input width comes from an Input or from the first data."]
    if model.has_inputs:
        trained = sum(weight.size for weight in model.trainable_weights)
        notes = [f"Total params: {model.count_params():,} ({trained:,} trainable)"]
    if model.optimizer or model.loss:
        notes += [f"Optimizer: {model.optimizer!r}", f"Loss: {model.loss!r}"]
    title = f"Model: {model.name} ({backend_name(model.backend)}, {model.dtype}, seed {model.seed})"
    table = [[row.get(column, "") for column in header] for row in rows]
    return Report(title, header, table, "lllrll"[: len(header)], notes)


def _cells(item: Item, is_built: bool) -> dict[str, str]:
    layer = item.layer
    return {
        "Layer": item.name,
        "Type": _kind(layer),
        "Output shape": shapes_of(item) or "not called" if is_built else "?",
        "Params": f"{sum(weight.size for weight in layer.weights):,}" if is_built else "?",
        "Sources": ", ".join(item.sources),
        "Trainable": "yes" if layer.trainable_weights else "no" if layer.weights else "-",
    }


def _within(items: list[Item], layer_range: Any) -> list[Item]:
    """Return the items from the first that one pattern matches to the last that another does."""
    if layer_range is None:
        return items
    if not isinstance(layer_range, list | tuple) or len(layer_range) != 2:
        raise checks.refuse("layer_range", "the names of a first and a last layer", layer_range)
    matches = []
    for pattern in layer_range:
        text = checks.text("Each name in layer_range", pattern)
        matches.append([n for n, item in enumerate(items) if re.match(text, item.name)])
        if not matches[-1]:
            advice = nearest(text, [item.name for item in items])
            raise SettingError(f"layer_range has {text!r}, which is no layer's name. {advice}")
    first, last = sorted([matches[0][0], matches[1][-1]])
    return items[first : last + 1]


def _kind(layer: Layer) -> str:
    details = [activation_name(layer), layer.settings.get("rate")]
    details += ["no bias"] if isinstance(layer, Dense) and not layer.use_bias else []
    details += [] if layer.trainable else ["frozen"]
    return ", ".join([layer.type_name, *(str(detail) for detail in details if detail)])
