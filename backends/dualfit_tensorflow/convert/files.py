"""Reading Keras's own files, through Keras."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from dualfit.errors import FileError
from dualfit.spec.checks import Array
from dualfit_tensorflow.convert.build import leaving_random_alone


def read(path: Path) -> Any:
    """Open a .keras file in Keras's safe mode."""
    if path.suffix != ".keras":  # its older formats can run code even in safe mode
        raise FileError(
            f"{str(path)!r} is not a .keras file; open it with Keras, and pass the model."
        )
    with _reading(path) as local, leaving_random_alone():
        return keras.saving.load_model(local, safe_mode=True)


def read_weights(model: Any, path: Path) -> list[Array]:
    """Return a file's weights, as they fit a Keras model."""
    with _reading(path) as local:
        model.load_weights(local)
    weights: list[Array] = model.get_weights()
    return weights


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Path]:
    if not path.is_file():
        raise FileError(f"Cannot open {str(path)!r}: there is no such file. Check the path.")
    try:
        yield path.absolute()  # or Keras would fetch what looks like an address
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise FileError(f"Keras cannot read {str(path)!r}, so save it again: {cause}") from error
