"""Reading and writing Keras's own files, through Keras."""

import contextlib
import io
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
from keras.src.legacy.saving.legacy_h5_format import save_model_to_hdf5

from dualfit.errors import FileError
from dualfit.graph.checks import Array
from dualfit.porting.blueprint import Blueprint
from dualfit_tensorflow.convert.build import build, leaving_random_alone, make_twin


def read(path: Path) -> Any:
    """Open a .keras file in Keras's safe mode."""
    if path.suffix != ".keras":  # its older formats can run code even in safe mode
        raise FileError(
            f"{str(path)!r} is not a .keras file; open it with Keras, and pass the model."
        )
    with _reading(path) as local, leaving_random_alone():
        return keras.saving.load_model(local, safe_mode=True)


def read_weights(blueprint: Blueprint, path: Path) -> list[Array]:
    """Return a file's weights, as they fit a blueprint's layers."""
    twin = make_twin(blueprint)
    with _reading(path) as local:
        twin.model.load_weights(local)
    return [twin.weights[weight].numpy() for weight in blueprint.model.weights]


def write_weights(blueprint: Blueprint, path: Path) -> None:
    """Write a .weights.h5 file, with the optimizer's state.

    It is taken out of a .keras file, for which Keras makes it in memory: writing straight to a
    full disk, HDF5 crashes the process.
    """
    with tempfile.TemporaryDirectory() as folder:
        build(blueprint).save(whole := Path(folder, "model.keras"))
        with zipfile.ZipFile(whole) as archive:
            path.write_bytes(archive.read("model.weights.h5"))


def to_hdf5(blueprint: Blueprint, extras: Mapping[str, bytes]) -> bytes:
    """Return the content of a whole model's .h5 file, with some more entries that Keras ignores."""
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        # What keras.saving.save_model calls; that takes only a path, which HDF5 would write itself.
        save_model_to_hdf5(build(blueprint), file)
        for name, extra in extras.items():
            file[name] = np.frombuffer(extra, np.uint8)
    return content.getvalue()


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Path]:
    if not path.is_file():
        raise FileError(f"Cannot open {str(path)!r}: there is no such file. Check the path.")
    try:
        yield path.absolute()  # or Keras would fetch what looks like an address
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise FileError(f"Keras cannot read {str(path)!r}, so save it again: {cause}") from error
