"""Opening Keras's own files, from version 2.0 on, without Keras: .h5, .keras and JSON."""

import contextlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dualfit.errors import FileError
from dualfit.saving import hdf5
from dualfit.saving.checkpoint import MAX_HEADER, ZIP
from dualfit.saving.hdf5 import Hdf5

MAX_WEIGHT_BYTES = 2**33  # of a .keras file's weights, unpacked
_SAVED_MODEL = (
    "is a TensorFlow SavedModel, which only Keras 2 can read. Run pip install tensorflow tf-keras; "
    "then, in Python, import tf_keras; tf_keras.models.load_model({path!r}).save('model.h5'); and "
    "open model.h5."
)


class Version(NamedTuple):
    """The Keras that wrote something."""

    major: int
    minor: int = 0
    backend: str = "tensorflow"
    is_tf_keras: bool = True  # and not the Keras of several backends, which ended with 2.3

    @classmethod
    def of(cls, text: Any, backend: Any = None) -> "Version":
        """Read one such as "2.2.4-tf"."""
        found = re.match(r"(\d{1,3})\.(\d{1,3})", str(text))
        major, minor = map(int, found.groups()) if found else (2, 0)
        is_tf_keras = "tf" in str(text) or (major, minor) >= (2, 4)
        return cls(major, minor, str(backend or "tensorflow"), is_tf_keras)


class KerasFile(NamedTuple):
    """What a file holds. One of weights alone has no `config`, and JSON has no `arrays`."""

    name: str  # as a message gives it
    version: Version
    config: Any = None
    training: Any = None  # what `compile` was given
    arrays: Hdf5 | None = None


@contextlib.contextmanager
def opened(path: Path) -> Iterator[KerasFile]:
    """Open a file by what it holds, whatever it is called."""
    name, folder = repr(str(path)), path if path.is_dir() else path.parent
    if (path.is_dir() or path.suffix == ".pb") and (folder / "saved_model.pb").is_file():
        raise FileError(f"{name} {_SAVED_MODEL.format(path=str(folder))}")
    try:
        file = path.open("rb")
    except OSError as error:
        raise FileError(f"Cannot open {name}: {error.strerror}. Check the path.") from error
    with file:
        start = file.read(4)
        if start == hdf5.SIGNATURE:
            with hdf5.opened(name, file) as arrays:
                yield _from_attributes(name, arrays)
        elif start == ZIP:
            members = _unpacked(name, file)
            with hdf5.opened(name, io.BytesIO(members.pop("model.weights.h5"))) as arrays:
                config, metadata = (_parsed(name, members[key]) for key in sorted(members))
                version = Version.of(metadata["keras_version"])
                yield KerasFile(name, version, config, config.get("compile_config"), arrays)
        else:
            yield from_json(name, start + file.read(MAX_HEADER))


def from_json(name: str, text: str | bytes) -> KerasFile:
    """Read the result of a Keras model's `to_json`."""
    config = _parsed(name, text)
    if not isinstance(config, dict) or "class_name" not in config:
        raise FileError(f"{name} is no model of Keras's or dualfit's; pass one that was saved.")
    version = Version.of(config.get("keras_version", "3.0"), config.get("backend"))
    return KerasFile(name, version, config, config.get("compile_config"))


def _parsed(name: str, text: str | bytes | None) -> Any:
    if text is not None and len(text) > MAX_HEADER:
        raise FileError(f"{name} has a config past the limit of {MAX_HEADER:,} bytes.")
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        raise FileError(
            f"{name} is no model of Keras's or dualfit's, or is cut short; save it again."
        ) from None


def _from_attributes(name: str, arrays: Hdf5) -> KerasFile:
    keys = ("keras_version", "backend", "model_config", "training_config")
    version, backend, config, training = (arrays.attribute("", key) for key in keys)
    configs = (_parsed(name, config), _parsed(name, training))
    return KerasFile(name, Version.of(version or "3.0", backend), *configs, arrays)


def _unpacked(name: str, file: Any) -> dict[str, bytes]:
    limits = {"config.json": MAX_HEADER, "metadata.json": 2**16}
    limits["model.weights.h5"] = MAX_WEIGHT_BYTES
    try:
        with zipfile.ZipFile(file) as archive:
            if not limits.keys() <= archive.NameToInfo.keys():
                raise FileError(
                    f"{name} is a zip archive, but no .keras file. For a torch model, load it with "
                    "torch and use from_torch."
                )
            for key, limit in limits.items():
                member = archive.getinfo(key)
                if member.file_size > limit:
                    raise FileError(f"{name} has a {key} past the limit of {limit:,} bytes.")
                if member.file_size > hdf5.MAX_SHRINKAGE * (member.compress_size + 1):
                    raise FileError(
                        f"{name} packs its {key} past the limit of {hdf5.MAX_SHRINKAGE:,} to 1; "
                        "save it again with Keras."
                    )
            return {key: archive.read(key) for key in limits}
    except FileError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError) as error:
        raise FileError(f"{name} is cut short or damaged ({error}); copy it again.") from None
