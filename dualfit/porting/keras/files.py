"""Making a model from one of Keras's files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dualfit.errors import FileError, SettingError, warn
from dualfit.models import Model
from dualfit.models.blueprint import blueprint_of
from dualfit.models.loading import reported_as_damage
from dualfit.porting.keras import configs, training
from dualfit.porting.keras.older_masks import makes_mask
from dualfit.porting.keras.settings import Origin
from dualfit.porting.masks import lost_masks
from dualfit.porting.obstacles import UnconvertibleError, UnconvertibleFileError
from dualfit.saving import keras_files, keras_weights
from dualfit.saving.keras_files import KerasFile

_WEIGHT_SUFFIXES = (".h5", ".weights.h5", ".hdf5")


def read(
    path: Path, weights: Path | None, custom_objects: dict[str, Any], compile: bool, **settings: Any
) -> Model:
    """Open a whole model, or a JSON file and its weights. Either may lie beside the other."""
    with contextlib.ExitStack() as files:
        config = arrays = files.enter_context(keras_files.opened(path))
        if config.config is None:
            config = files.enter_context(keras_files.opened(_config_beside(path)))
        if weights or arrays.arrays is None:
            arrays = files.enter_context(keras_files.opened(weights or _weights_beside(path)))
        origin = Origin(config.version, custom_objects)
        with _reported(config):
            model = _built(config, origin, compile, settings)
            if not model.has_inputs:
                raise FileError(f"{config.name} holds a model that was never built, so no weights.")
            model.hold_weights(keras_weights.read_weights(arrays, model))
            _take_state(model, config, arrays, origin)
    for note in dict.fromkeys(origin.notes):
        warn(note)
    return model


def from_json(text: str | bytes, custom_objects: dict[str, Any], **settings: Any) -> Model:
    """Build an untrained model from the result of a Keras model's `to_json`."""
    file = keras_files.from_json("json_string", text)
    origin = Origin(file.version, custom_objects)
    with _reported(file):
        model = _built(file, origin, True, settings)
    for note in dict.fromkeys(origin.notes):
        warn(note)
    return model


def _built(file: KerasFile, origin: Origin, compile: bool, settings: dict[str, Any]) -> Model:
    model = configs.model_of(file.config, origin, **settings)
    if compile and file.training and model.has_inputs:
        training.compile_as(model, file.training, origin)
    if origin.version.major >= 3 and model.has_inputs and any(map(makes_mask, model.all_layers())):
        origin.notes += lost_masks(blueprint_of(model.learner, compiled=False))
    return model


def _take_state(model: Model, config: KerasFile, arrays: KerasFile, origin: Origin) -> None:
    if model.optimizer is None:
        return
    values = keras_weights.read_optimizer(arrays)
    entry = config.training.get("optimizer", config.training.get("optimizer_config"))
    is_old = isinstance(entry, dict) and "use_ema" not in entry["config"]
    try:
        if not values:
            # Keras left an older optimizer's state out of a .keras file, even if it had any.
            if is_old and (model.optimizer.slots or callable(model.optimizer.learning_rate)):
                raise SettingError("the file has none")
            return
        if arrays.version.backend == "theano":
            raise SettingError("Theano kept it in another order")
        if any(value.ndim for value in values) or not model.optimizer.slots:
            training.take_state(model.optimizer, model.trainable_weights, values, is_old)
    except SettingError as error:
        origin.notes.append(f"The optimizer starts afresh, as its state cannot come: {error}.")


def _config_beside(path: Path) -> Path:
    stem = path.stem.removesuffix(".weights")
    found = path.with_name(f"{stem}.json")
    if not found.is_file():
        raise FileError(
            f"{str(path)!r} holds weights, but no model. Build the model, as with "
            "models.model_from_json(text), and call its load_weights."
        )
    return found


def _weights_beside(path: Path) -> Path:
    found = [own for suffix in _WEIGHT_SUFFIXES if (own := path.with_suffix(suffix)).is_file()]
    if len(found) != 1:
        raise FileError(
            f"{str(path)!r} holds a model's config, but no weights. Name their file: "
            "from_keras(config, weights=...), or with the command, --weights."
        )
    return found[0]


@contextlib.contextmanager
def _reported(file: KerasFile) -> Iterator[None]:
    """Report whatever is wrong with a config as a fault of its file."""
    with reported_as_damage(file.name):
        try:
            yield
        except UnconvertibleError as error:
            raise UnconvertibleFileError(error.obstacles) from None
