"""Reading HDF5 files that may be damaged, and never anything outside them."""

import contextlib
import io
import math
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from dualfit.errors import DualfitError, FileError
from dualfit.graph.checks import Array

SIGNATURE = b"\x89HDF"
MAX_ENTRIES = 100_000
MAX_SHRINKAGE = 1100  # gzip's best, so that a small file cannot hold a large array
_HEAP = b"GCOL\x01"
_HEADER = struct.Struct("<H6xQ")  # of an entry in a heap: its index and its length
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
        attributes = self._file[self._paths[path]].attrs
        if key not in attributes:
            return None
        stored = attributes.get_id(key)
        if not math.prod(stored.shape):
            return []
        # Reading a damaged type can crash the HDF5 library, and Keras writes only text here.
        if not _h5py().check_string_dtype(stored.dtype):
            raise ValueError(f"its {key} is not text")
        value = attributes[key]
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


class _HeapChecked(io.RawIOBase):
    """A file that checks each heap of strings that is read: HDF5 1.14 can loop on a bad one."""

    def __init__(self, content: IO[bytes]) -> None:
        self._content = content

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._content.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start = self._content.tell()
        if self._content.read(len(_HEAP)) == _HEAP:
            self._check_heap(start)
        self._content.seek(start)
        count: int = self._content.readinto(buffer)  # type: ignore[attr-defined]
        return count

    def _check_heap(self, start: int) -> None:
        (size,) = struct.unpack("<3xQ", self._content.read(11))
        place = _HEADER.size
        while place + _HEADER.size <= size:
            self._content.seek(start + place)
            index, length = _HEADER.unpack(self._content.read(_HEADER.size))
            # Entry 0 is the free space, whose length counts its header. Others are padded to 8.
            step = _HEADER.size + math.ceil(length / 8) * 8 if index else length
            if not 0 < step <= size - place:
                raise ValueError("its heap of strings is broken")
            place += step


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _h5py() -> Any:
    import h5py  # here, to keep `import dualfit` quick

    return h5py


@contextlib.contextmanager
def opened(name: str, content: IO[bytes]) -> Iterator[Hdf5]:
    """Open a file's content. Whatever fails meanwhile is reported as damage to it."""
    try:
        with _h5py().File(_HeapChecked(content), "r") as file:
            yield Hdf5(name, file)
    except DualfitError:
        raise
    except (*_DAMAGE, struct.error, MemoryError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise FileError(
            f"{name} is cut short or damaged ({cause[:200]}); copy or save it again."
        ) from None
