"""Writing Keras's own files, through Keras."""

import io
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
from keras.src.legacy.saving.legacy_h5_format import save_model_to_hdf5

from dualfit.porting.blueprint import Blueprint
from dualfit_tensorflow.convert.build import build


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
