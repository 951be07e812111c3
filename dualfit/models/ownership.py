"""A model's claim on its layers' weights: the seed that they start from, and their dtype."""

from collections.abc import Iterable, Sequence
from typing import Any

from dualfit.errors import SettingError
from dualfit.graph import checks, randomness
from dualfit.graph.variables import Origin
from dualfit.layers.base import MAX_LAYERS, Layer

MAX_PARAMETERS = 2**28


class Ownership:
    """Weights are drawn when first read, from the seed of the first model that held them.

    A nested model that was given no seed leaves its unread weights to the model around it, and
    one that was given no dtype takes that model's.
    """

    def __init__(self, seed: int | None, dtype: Any) -> None:
        self.seed = randomness.draw_seed() if seed is None else checks.index("seed", seed)
        self.dtype = None if dtype is None else checks.float_dtype("dtype", dtype)
        self.seed_is_chosen = seed is not None or randomness.is_seeded()
        self.dtype_is_chosen = dtype is not None
        # Counting only layers with weights lets a model keep its start when dropout is added.
        self._places: dict[Layer, int] = {}
        self._sizes: dict[Layer, int] = {}
        self._size = 0

    def copy(self) -> "Ownership":
        """Return one that can be gone back to."""
        twin = object.__new__(Ownership)
        vars(twin).update(vars(self), _places=dict(self._places), _sizes=dict(self._sizes))
        return twin

    def count(self, model: Layer) -> None:
        """Count the model itself among its layers."""
        self._sizes[model] = 0

    def dtype_among(self, layers: Sequence[Layer]) -> str | None:
        """Return the model's dtype, or else one that some of its layers have already."""
        if self.dtype:
            return self.dtype
        chosen = (own.dtype for own in map(ownership_of, layers) if own and own.dtype_is_chosen)
        held = (weight.model_dtype for layer in layers for weight in layer.own_weights)
        return next((dtype for dtype in (*chosen, *held) if dtype), None)

    def adopt(self, layers: Sequence[Layer], default_dtype: str = "float32") -> None:
        """Take on some layers, with all those within them listed too. Or refuse, changing none."""
        dtype = self.dtype_among(layers) or default_dtype
        nested = [
            (layer, own) for layer in layers if (own := ownership_of(layer)) and own is not self
        ]
        free = {w for layer, own in nested if not own.dtype_is_chosen for w in layer.weights}
        sizes = {layer: sum(w.size for w in layer.own_weights) for layer in layers}
        self._check(layers, sizes, dtype, free)

        for layer, own in nested:
            for weight in layer.weights if not own.seed_is_chosen else ():
                if weight.origin and weight.origin.seed == own.seed and not weight.is_drawn:
                    weight.origin = None
            own.dtype, own.dtype_is_chosen = dtype, True
        for layer in layers:
            self._size += sizes[layer] - self._sizes.get(layer, 0)
            self._sizes[layer] = sizes[layer]
            for number, weight in enumerate(w for w in layer.own_weights if not w.is_statistic):
                place = self._places.setdefault(layer, len(self._places))
                weight.origin = weight.origin or Origin(self.seed, place, number)
                weight.settle(dtype)
                self.dtype = dtype

    def release(self, layers: Iterable[Layer]) -> None:
        """Stop counting some layers that have left the model."""
        for layer in layers:
            self._size -= self._sizes.pop(layer, 0)

    def _check(
        self, layers: Sequence[Layer], sizes: dict[Layer, int], dtype: str, free: set[Any]
    ) -> None:
        if len(self._sizes) + sum(layer not in self._sizes for layer in layers) > MAX_LAYERS + 1:
            raise SettingError(f"A model can have at most {MAX_LAYERS:,} layers; use fewer.")
        size = self._size
        for layer in layers:
            size += sizes[layer] - self._sizes.get(layer, 0)
            if size > MAX_PARAMETERS:
                raise SettingError(
                    f"With {layer.label.lower()} the model has {size:,} parameters, past the limit "
                    f"of {MAX_PARAMETERS:,}. Use fewer units."
                )
            own = ownership_of(layer)
            theirs = {w.model_dtype for w in layer.own_weights if w not in free}
            theirs |= {own.dtype} if own and own.dtype_is_chosen else set()
            if other := theirs - {None, dtype}:
                raise SettingError(
                    f"{layer.label} is in a {other.pop()} model, so a {dtype} one cannot share it. "
                    "Give both models one dtype; or make a new layer, and use set_weights."
                )

    def convert(self, layers: Sequence[Layer], dtype: str) -> None:
        """Change the dtype of a model that shares nothing, and of all its layers."""
        for layer in layers:
            if own := ownership_of(layer):
                own.dtype, own.dtype_is_chosen = dtype, True
            for weight in layer.own_weights:
                if weight.origin:
                    weight.array  # noqa: B018  (drawn now, in the old dtype)
                if not weight.is_statistic:
                    weight.settle(dtype)


def ownership_of(layer: Layer) -> Ownership | None:
    """Return a layer's, if it is a model."""
    found = vars(layer).get("ownership")
    return found if isinstance(found, Ownership) else None
