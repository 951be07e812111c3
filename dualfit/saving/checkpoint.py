"""The model file: one safetensors file, described in docs/checkpoints.md.

Reading runs no code and imports nothing. This module knows the container; the model knows what
goes in it.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from dualfit.errors import FileError
from dualfit.graph.checks import Array
from dualfit.saving.files import replacing

FORMAT_VERSION = 1
MAX_HEADER = 2**24  # bytes of metadata and tensor index

# What files of other kinds begin with, and how to open them.
_FOREIGN = {
    b"PK\x03\x04": "a zip archive: name a Keras model .keras, and use from_torch for a torch one",
    b"\x89HDF": "an HDF5 file: open it with Keras, then use from_keras",
}


class Checkpoint(NamedTuple):
    """A model file's contents."""

    metadata: dict[str, Any]
    tensors: dict[str, Array]


def check_name(path: Path) -> None:
    """Refuse a name that other programs would take for a file of Keras's."""
    if path.suffix.lower() in (".keras", ".h5", ".hdf5"):
        raise FileError(
            f"{path.name!r} would promise a Keras file. Name it .dualfit (or .safetensors); "
            "model.save also writes a real .keras file, and save_weights a .weights.h5."
        )


def write(path: Path, checkpoint: Checkpoint) -> None:
    """Write a model file atomically."""
    check_name(path)
    text = json.dumps({"format_version": FORMAT_VERSION, **checkpoint.metadata}, allow_nan=False)
    tensors = {name: np.array(value, order="C") for name, value in checkpoint.tensors.items()}
    content = safetensors.numpy.save(tensors, {"dualfit": text})
    if _header_size(content) > MAX_HEADER:
        raise FileError(
            f"The model's description passes the limit of {MAX_HEADER:,} bytes. Give large arrays "
            "to set_weights rather than to Constant."
        )
    with replacing(path) as draft:
        draft.write_bytes(content)


def read(path: Path) -> Checkpoint:
    """Read a model file, checking its container and its version."""
    name = repr(str(path))
    try:
        with path.open("rb") as file:
            start = file.read(9)
    except OSError as error:
        raise FileError(f"Cannot open {name}: {error.strerror}. Check the path.") from error
    if start[:4] in _FOREIGN:
        raise FileError(f"{name} is not a dualfit model but {_FOREIGN[start[:4]]}.")
    if start[8:] != b"{":
        raise FileError(f"{name} is not a dualfit model, or is cut short; pass a file from save.")
    if _header_size(start) > MAX_HEADER:
        raise FileError(f"{name} claims more metadata than the limit of {MAX_HEADER:,} bytes.")
    try:
        with safetensors.safe_open(path, "np") as opened:
            metadata = _metadata(name, (opened.metadata() or {}).get("dualfit"))
            return Checkpoint(metadata, {key: opened.get_tensor(key) for key in opened.keys()})  # noqa: SIM118
    except FileError:
        raise
    except (
        safetensors.SafetensorError,
        ValueError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise FileError(
            f"{name} is cut short or damaged ({error}); copy or save it again."
        ) from None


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
