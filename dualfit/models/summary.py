"""The table that `Sequential.summary` prints."""

from collections.abc import Iterator

from dualfit.display.reports import Report
from dualfit.layers.base import Dense, Layer
from dualfit.trainer import backend_name
from dualfit.training.learner import Learner


def summarize(model: Learner) -> Report:
    """List a model's layers, with their output shapes and sizes once it is built."""
    shapes = iter(model.network.shapes[1:] if model.built else ())
    rows = [
        (name, _kind(layer), (None, *next(shapes)), f"{layer.count_params():,}")
        if model.built
        else (name, _kind(layer), "?", "?")
        for name, layer in _named_layers(model, "")
    ]
    notes = ["Not built yet: the input width comes from an Input or from the first data."]
    if model.built:
        total = sum(layer.count_params() for layer in model.network.layers)
        trained = sum(p.span.stop - p.span.start for p in model.network.parameters if p.trainable)
        notes = [f"Total params: {total:,} ({trained:,} trainable)"]
    if model.optimizer or model.loss:
        notes += [f"Optimizer: {model.optimizer!r}", f"Loss: {model.loss!r}"]
    title = f"Model: {model.name} ({backend_name(model.backend)}, {model.dtype}, seed {model.seed})"
    return Report(title, ("Layer", "Type", "Output shape", "Params"), rows, "lllr", notes)


def _named_layers(model: Learner, prefix: str) -> Iterator[tuple[str, Layer]]:
    for item in model.layers:
        if isinstance(item, Learner):
            yield from _named_layers(item, f"{prefix}{item.name}/")
        else:
            yield f"{prefix}{item.name}", item


def _kind(layer: Layer) -> str:
    details = [getattr(layer, "activation", None), getattr(layer, "rate", None)]
    details += ["no bias"] if isinstance(layer, Dense) and not layer.use_bias else []
    details += [] if layer.trainable else ["frozen"]
    return ", ".join([type(layer).__name__, *(str(detail) for detail in details if detail)])
