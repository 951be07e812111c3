"""Reading HDF5 files that may be damaged, and never anything outside them."""

import contextlib
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from dualfit.errors import DualfitError, FileError
from dualfit.graph.checks import Array

SIGNATURE = b"\x89HDF"
MAX_ENTRIES = 100_000
MAX_SHRINKAGE = 1100  # gzip's best, so that a small file cannot hold a large array
_DAMAGE = (
    OSError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    RuntimeError,
    ArithmeticError,
)


class Hdf5:
    """A file's arrays and groups, by their paths."""

    def __init__(self, name: str, file: Any) -> None:
        self.name, self._file = name, file
        self._paths: dict[str, bytes] = {"": b"/"}
        found: list[tuple[bytes, int]] = []

        def note(path: bytes, link: Any) -> bool | None:
            found.append((path, link.type))
            return True if len(found) > MAX_ENTRIES else None

        file.id.links.visit(note, info=True)
        if len(found) > MAX_ENTRIES:
            raise FileError(f"{name} has more than the limit of {MAX_ENTRIES:,} entries.")
        for path, kind in found:
            text = path.decode(errors="replace")
            if kind != _h5py().h5l.TYPE_HARD:
                raise self._reaches_out(text)
            self._paths[text.replace("\\", "/")] = path  # as some versions wrote on Windows

    def __contains__(self, path: str) -> bool:
        return path in self._paths

    def _reaches_out(self, path: str) -> FileError:
        return FileError(
            f"{self.name} has a link to other data at {path[:80]!r}, which dualfit does not "
            "follow. Save the model again, as one file."
        )

    def attribute(self, path: str, key: str) -> Any:
        """Return a group's attribute, with text for bytes; or None."""
        value = self._file[self._paths[path]].attrs.get(key)
        if isinstance(value, np.ndarray):
            return [_text(each) for each in value.ravel().tolist()]
        return _text(value)

    def names(self, path: str, key: str) -> list[str]:
        """Return a list that Keras keeps in an attribute; or if it is long, in numbered ones."""
        found = self.attribute(path, key)
        if found is not None:
            return list(map(str, found))
        chunks = (self.attribute(path, f"{key}{number}") for number in range(MAX_ENTRIES))
        names: list[str] = []
        for chunk in iter(chunks.__next__, None):
            names += map(str, chunk)
        return names

    def shape(self, path: str) -> tuple[int, ...]:
        """Return an array's shape, without reading it."""
        return tuple(self._file[self._paths[path]].shape)

    def read(self, path: str) -> Array:
        """Return an array of numbers."""
        array = self._file[self._paths[path]]
        if array.external or array.is_virtual:
            raise self._reaches_out(path)
        stored = min(array.id.get_storage_size(), self._file.id.get_filesize())
        size = math.prod(array.shape) * array.dtype.itemsize
        chunk = math.prod(array.chunks or ()) * array.dtype.itemsize
        if array.dtype.kind not in "fiub" or max(size, chunk) > MAX_SHRINKAGE * max(stored, 8):
            raise ValueError(f"{path[:80]!r} does not hold the numbers that it claims")
        return np.asarray(array[()])


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _h5py() -> Any:
    import h5py  # here, to keep `import dualfit` quick

    return h5py


@contextlib.contextmanager
def opened(name: str, content: IO[bytes]) -> Iterator[Hdf5]:
    """Open a file's content. Whatever fails meanwhile is reported as damage to it."""
    try:
        with _h5py().File(content, "r") as file:
            yield Hdf5(name, file)
    except DualfitError:
        raise
    except (*_DAMAGE, MemoryError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise FileError(
            f"{name} is cut short or damaged ({cause[:200]}); copy or save it again."
        ) from None
