"""The picture that `utils.plot_model` draws."""

from pathlib import Path

from matplotlib.figure import Figure

from dualfit.display import plots
from dualfit.display.flowcharts import Box, draw
from dualfit.layers import InputLayer
from dualfit.models.network import Network
from dualfit.models.outline import Item, activation_name, outline, shapes_of


def plot_model(
    model: Network, path: Path, details: list[str], rankdir: str, expand_nested: bool, dpi: int
) -> Figure:
    """Draw a box for each input and each layer, with some details, and save the figure."""
    plots.check_picture(path)
    model.ensure_inputs()
    items = outline(model, expand_nested)
    # Only a functional model has layers for its inputs.
    inputs = [
        Item(name, InputLayer(()), [x], [])
        for name, x in zip(model.ends()[0].names, model.inputs, strict=True)
    ]
    items = inputs + [item for item in items if not item.layer.is_input]
    boxes = {
        item.name: Box(_lines(item, details), item.sources, bool(item.layer.trainable_weights))
        for item in items
    }
    figure = draw(boxes, downwards=rankdir == "TB")
    plots.save(figure, path, dpi)
    return figure


def _lines(item: Item, details: list[str]) -> list[str]:
    layer = item.layer
    known = {
        "name": item.name,
        "activation": activation_name(layer),
        "shape": shapes_of(item),
        "dtype": ", ".join(dict.fromkeys(x.dtype for x in item.outputs)),
        "trainable": layer.weights and ("trainable" if layer.trainable_weights else "frozen"),
    }
    title = "Input" if layer.is_input else layer.type_name
    return [title, *(str(known[detail]) for detail in details if known[detail])]
