"""From a fit's arguments to the checked rows that each model trains and validates on."""

import math
from typing import Any

import numpy as np

from dualfit.data import inputs, targets
from dualfit.data.arrays import Source
from dualfit.data.examples import RESIDENT, Examples, Part
from dualfit.errors import DataError, SettingError, warn
from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.losses import Crossentropy
from dualfit.training.learner import Learner
from dualfit.training.options import FitOptions


class Preparation:
    """The data of one call. Models that would read it alike share one checked copy."""

    def __init__(self, x: Any, y: Any, options: FitOptions) -> None:
        self.x, self.y, self.options = x, y, options
        self._sources: dict[object, tuple[Source, Source]] = {}
        self._shared: dict[object, tuple[Part, Part | None]] = {}
        self._resolved: set[Examples] = set()
        self._kept = 0  # values held, over all copies

    def whole(self, model: Learner) -> tuple[Part, Part | None]:
        """Return all of x and y, and any validation_data. The model is left as it is."""
        model._require("loss")
        names = (inputs.known_columns(model), model.target_columns)
        if names not in self._sources:
            self._sources[names] = (Source("x", self.x, names[0]), Source("y", self.y, names[1]))
        x, y = self._sources[names]
        recipe = _recipe(model, x)
        network = recipe.network
        key = (names, network.scaling_key, network.dtype, network.outputs, type(model.loss))
        if key not in self._shared:
            self._shared[key] = self._check(x, y, recipe)
        for metric in model.metrics:
            metric.check(recipe, self._shared[key][0].examples.binary)
        return self._shared[key]

    def _check(self, x: Source, y: Source, recipe: Recipe) -> tuple[Part, Part | None]:
        options = self.options
        self._kept += x.rows * x.width
        examples = Examples(x, y, recipe, keep=not self._shared or self._kept < RESIDENT // 4)
        classes = max(2, recipe.network.outputs) if isinstance(recipe.loss, Crossentropy) else 0
        weights = targets.row_weights(y, options.sample_weight, options.class_weight, classes)
        if options.validation_data is None:
            return Part(examples, None, weights), None
        val_x, val_y, *rest = options.validation_data
        held_x, held_y = (
            Source("validation x", val_x, x.columns),
            Source("validation y", val_y, y.columns),
        )
        held_weights = targets.row_weights(held_y, rest[0] if rest else None)
        return Part(examples, None, weights), Part(
            Examples(held_x, held_y, recipe), None, held_weights
        )

    def parts(
        self, model: Learner, rows: Any = None, validation_rows: Any = None
    ) -> tuple[Part, Part | None]:
        """Return what a model trains on and what it validates on, after a fit's own checks."""
        model._require("optimizer")
        whole, validation = self.whole(model)
        examples, options = whole.examples, self.options
        recipe = _recipe(model, examples.x)
        network = recipe.network
        if not network.size:
            raise SettingError("The model has no weights to train; add a Dense layer.")
        if not any(parameter.trainable for parameter in network.parameters):
            warn("Every layer is frozen, so this fit changes nothing. Set a layer's trainable.")
        if examples not in self._resolved:
            inputs.check_resolution(examples.x, network.scaling, network.dtype)
            inputs.check_resolution(examples.y, (), network.dtype)
            self._resolved.add(examples)
        targets.warn_if_unreachable(examples.low, examples.high, recipe)

        chosen = whole.rows if rows is None else _check_rows("rows", rows, len(whole))
        held: range | Array | None = None
        if validation_rows is not None:
            if validation or options.validation_split:
                raise SettingError("validation_rows replaces validation_data and validation_split.")
            held = _check_rows("validation_rows", validation_rows, len(whole))
        elif options.validation_split:
            cut = math.floor(len(chosen) * (1 - options.validation_split))
            if not 0 < cut < len(chosen):
                raise DataError(
                    f"validation_split={options.validation_split} of {len(chosen)} rows leaves "
                    "none on one side; pass more rows or another share."
                )
            chosen, held = chosen[:cut], chosen[cut:]
        training = Part(examples, chosen, whole.weights)
        if held is not None:  # class weights are for training alone
            validation = Part(
                examples, held, targets.row_weights(examples.y, options.sample_weight)
            )
            if options.validation_split and isinstance(model.loss, Crossentropy):
                _warn_of_unseen_classes(training, validation)
        return training, validation


def _recipe(model: Learner, x: Source) -> Recipe:
    network = inputs.network_for(model, x)
    return model.recipe() if model.built else Recipe(network, model.loss, model.optimizer)


def _check_rows(label: str, rows: Any, count: int) -> Array:
    source = Source(label, rows)
    chosen = source.read(slice(None)).ravel()
    if chosen.dtype.kind == "b" and len(chosen) == count and chosen.any():
        return np.flatnonzero(chosen)
    if (
        not source.flat
        or chosen.dtype.kind not in "iu"
        or chosen.min() < 0
        or chosen.max() >= count
    ):
        raise DataError(f"Each entry of {label} must list row numbers from 0 to {count - 1}.")
    return chosen.astype(np.intp)


def _warn_of_unseen_classes(training: Part, validation: Part) -> None:
    def classes(part: Part) -> set[int]:
        found: set[int] = set()
        for start in range(0, len(part), 2**16):
            rows = part.locate(np.arange(start, min(start + 2**16, len(part))))
            found.update(np.unique(targets.labels(part.examples.y.read(rows))).tolist())
        return found

    if unseen := sorted(classes(validation) - classes(training)):
        named = ", ".join(map(str, unseen[:10]))
        warn(
            f"validation_split holds out the last rows, and class {named} is only among them, so "
            "it is never trained on. Shuffle the rows before fit."
        )
