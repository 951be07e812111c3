"""Naming layers as Keras would (dense, dense_1), counting within one model."""

import collections
from collections.abc import Iterable

from dualfit.errors import SettingError
from dualfit.graph.description import snake_case
from dualfit.layers import Layer


class Names:
    """The names that one model's layers have taken."""

    def __init__(self) -> None:
        self.holders: dict[str, Layer] = {}
        self._counts: dict[str, int] = collections.defaultdict(int)

    def check(self, layer: Layer) -> None:
        """Refuse a layer that was given the name of another."""
        holder = self.holders.get(layer.name or "")
        if layer.has_own_name and holder not in (None, layer) and holder.name == layer.name:
            raise SettingError(f"The model has a layer named {layer.name!r}; pick another name.")

    def give(self, layer: Layer) -> str:
        """Return a layer's name in the model, which becomes its own if it has none.

        Two layers from other models may both be called "dense". Then here one is "dense_1".
        """
        keeps = layer.name and (layer.has_own_name or layer.is_placed)
        name = stem = layer.name if keeps and layer.name else _stem(layer)
        while self.holders.setdefault(name, layer) is not layer:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        layer.name_in_model(name)
        return name

    def forget(self, layer: Layer) -> None:
        """Free the name of a layer that has left the model."""
        self.holders = {name: own for name, own in self.holders.items() if own is not layer}

    def release(self, layer: Layer, was_unnamed: bool) -> None:
        """Take back the name of a layer that could not be added after all."""
        if was_unnamed and layer.name:
            del self.holders[layer.name]
            self._counts.clear()
            layer.name, layer.is_placed = None, False
        elif self.holders.get(layer.name or "") is layer and layer.has_own_name:
            del self.holders[layer.name or ""]


def _stem(layer: Layer) -> str:
    return (
        layer.name
        if layer.name and not layer.name[-1].isdigit()
        else snake_case(type(layer).__name__)
    )


def name_all(layers: Iterable[Layer], strict: bool = False) -> dict[Layer, str]:
    """Name some layers in the order they were made. Those that have a name come first."""
    names, found = Names(), {}
    for layer in sorted(layers, key=lambda e: (not e.has_own_name, not e.is_placed, e.serial)):
        if strict:
            names.check(layer)
        found[layer] = names.give(layer)
    return found
