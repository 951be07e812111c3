"""Turning Keras's models, and their files, into dualfit's."""

import os
from collections.abc import Mapping
from typing import Any

from dualfit.errors import SettingError, warn
from dualfit.graph import checks
from dualfit.graph.checks import strict
from dualfit.models import Model
from dualfit.models.blueprint import blueprint_of
from dualfit.porting.keras import files
from dualfit.porting.keras.objects import Conversion
from dualfit.porting.keras.older_masks import makes_mask
from dualfit.porting.masks import lost_masks
from dualfit.saving.files import PathLike, check_path
from dualfit.trainer import Backend


@strict
def from_keras(
    model: Any,
    *,
    weights: PathLike | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    backend: Backend | None = None,
    seed: int | None = None,
) -> Model:
    """Convert a Keras model; or its .keras, .h5 or JSON file, for which Keras is not needed.

    Weights, the loss, metrics, and the optimizer with its state all come across. Layers of your own
    come if they are written in `keras.ops`; for a file, give their classes in `custom_objects`.
    `weights` is the file that goes with a JSON one. Whatever cannot convert is refused by name, all
    at once. The Keras model is not changed.
    """
    supplied, settings = checks.custom_objects(custom_objects), {"backend": backend, "seed": seed}
    if isinstance(model, str | os.PathLike):
        beside = None if weights is None else check_path("weights", weights)
        return files.read(check_path("model", model), beside, supplied, True, **settings)
    if weights is not None:
        raise SettingError("weights= goes with a file; for a model, call its load_weights first.")
    conversion = Conversion(model, supplied)
    converted = conversion.model(**settings)
    notes = conversion.origin.notes
    if any(map(makes_mask, converted.all_layers())):
        notes += lost_masks(blueprint_of(converted.learner, compiled=False))
    for note in dict.fromkeys(notes):
        warn(note)
    return converted
