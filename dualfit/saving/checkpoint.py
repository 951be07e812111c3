"""The model file: one safetensors file, described in docs/checkpoints.md.

Reading runs no code and imports nothing. This module knows the container; the model knows what
goes in it.
"""

import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from dualfit.errors import FileError
from dualfit.graph.checks import Array
from dualfit.saving import hdf5
from dualfit.saving.files import replacing

FORMAT_VERSION = 2
MAX_NESTING = 16  # of layers within layers
EMBEDDED = "dualfit.safetensors"  # its name in a .keras or .h5 file, which Keras passes over
TABLE_PLAN = "table.plan"  # the tensor that holds a column plan, as JSON
MAX_HEADER = 2**24  # bytes of metadata and tensor index

ZIP = b"PK\x03\x04"


class Checkpoint(NamedTuple):
    """A model file's contents."""

    metadata: dict[str, Any]
    tensors: dict[str, Array]


def is_keras_name(path: Path) -> bool:
    """Whether a name is that of a whole model in one of Keras's formats."""
    return path.suffix in (".keras", ".h5", ".hdf5") and not path.name.endswith(".weights.h5")


def check_name(path: Path) -> None:
    """Refuse a name that other programs would take for a file of Keras's."""
    if path.suffix.lower() in (".keras", ".h5", ".hdf5"):
        raise FileError(
            f"{path.name!r} would promise a Keras file. Name it .dualfit (or .safetensors); "
            "model.save also writes a real .keras or .h5 file, and save_weights a .weights.h5."
        )


def weight_names(names: Iterable[str]) -> list[str]:
    """Return what a layer's weights are saved under: their names, or else their places."""
    listed = list(names)
    usable = len(set(listed)) == len(listed) and all(name.isidentifier() for name in listed)
    return listed if usable else [str(place) for place in range(len(listed))]


def to_bytes(checkpoint: Checkpoint) -> bytes:
    """Return the content of a model file."""
    text = json.dumps({"format_version": FORMAT_VERSION, **checkpoint.metadata}, allow_nan=False)
    tensors = {name: np.array(value, order="C") for name, value in checkpoint.tensors.items()}
    content = safetensors.numpy.save(tensors, {"dualfit": text})
    if _header_size(content) > MAX_HEADER:
        raise FileError(
            f"The model's description passes the limit of {MAX_HEADER:,} bytes. Give large arrays "
            "to set_weights rather than to Constant."
        )
    return content


def write(path: Path, checkpoint: Checkpoint) -> None:
    """Write a model file atomically."""
    check_name(path)
    content = to_bytes(checkpoint)
    with replacing(path) as draft:
        draft.write_bytes(content)


def embed(keras_file: Path, content: bytes) -> None:
    """Add a model file to a .keras file, so that dualfit can open that whole and without Keras."""
    with zipfile.ZipFile(keras_file, "a") as archive:
        archive.writestr(EMBEDDED, content)


def read(path: Path) -> Checkpoint | None:
    """Read a model file, or one within a file of Keras's. Return None for a file of Keras's own."""
    name = repr(str(path))
    try:
        if path.is_dir() or path.suffix.lower() in (".json", ".pb"):
            return None
        with path.open("rb") as file:
            start = file.read(9)
            if start.startswith(hdf5.SIGNATURE):
                return _read_from_hdf5(name, file)
            if start.startswith(ZIP):
                return _read_embedded(name, path)
            _check_start(name, start)
            return from_bytes(name, start + file.read())
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"Cannot open {name}: {error.strerror}. Check the path.") from error


def _read_embedded(name: str, path: Path) -> Checkpoint | None:
    try:
        with zipfile.ZipFile(path) as archive:
            member = archive.NameToInfo.get(EMBEDDED)
            # dualfit does not compress it, so it can be no larger than the file.
            if member is None or member.compress_type != zipfile.ZIP_STORED:
                return None
            return from_bytes(name, archive.read(member))
    except (zipfile.BadZipFile, EOFError, RuntimeError) as error:
        raise _damaged(name, error) from None


def _read_from_hdf5(name: str, file: BinaryIO) -> Checkpoint | None:
    with hdf5.opened(name, file) as content:
        own = content.read(EMBEDDED).tobytes() if EMBEDDED in content else None
    return None if own is None else from_bytes(name, own)


def _damaged(name: str, error: Exception) -> FileError:
    return FileError(f"{name} is cut short or damaged ({error}); copy or save it again.")


def _check_start(name: str, start: bytes) -> None:
    if start[8:9] != b"{":
        raise FileError(f"{name} is not a dualfit model, or is cut short; pass a file from save.")
    if _header_size(start) > MAX_HEADER:
        raise FileError(f"{name} claims more metadata than the limit of {MAX_HEADER:,} bytes.")


def from_bytes(name: str, content: bytes) -> Checkpoint:
    """Read the content of a model file, checking its container and its version."""
    _check_start(name, content[:9])
    try:
        header = json.loads(content[8 : 8 + _header_size(content)])
        metadata = _metadata(name, header.get("__metadata__", {}).get("dualfit"))
        return Checkpoint(metadata, safetensors.numpy.load(content))
    except FileError:
        raise
    except (
        safetensors.SafetensorError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
    ) as error:
        raise _damaged(name, error) from None


def _header_size(content: bytes) -> int:
    return int.from_bytes(content[:8], "little")


def _metadata(name: str, text: str | None) -> dict[str, Any]:
    if text is None:
        raise FileError(
            f"{name} is a safetensors file, but not a dualfit model; pass one from save."
        )
    metadata: dict[str, Any] = json.loads(text)
    version = metadata.get("format_version")
    if type(version) is not int or version < 1:
        raise ValueError("it has no format version")
    if version > FORMAT_VERSION:
        raise FileError(
            f"{name} has format version {version}, from a newer dualfit; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade dualfit."
        )
    return metadata
