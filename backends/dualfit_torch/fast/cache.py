"""Keeping compiled steps between processes, in the user's own cache folder.

An entry is a digest and then a pickle. It appears whole or not at all, so two processes can write
it at once; and one that is damaged, or that others could write, counts as missing.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import os
import pickle
import stat
import time
from pathlib import Path

import platformdirs

import dualfit
import dualfit_torch
from dualfit.errors import FileError
from dualfit.saving.files import replacing
from dualfit.trainer import IMPORTED_AT
from dualfit_torch.fast import machine
from dualfit_torch.fast.schedule import Schedule

MAX_ENTRIES = 256
MAX_BYTES = 2**28
_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    """Return where the entries are."""
    usual = platformdirs.user_cache_path("dualfit", appauthor=False)
    return Path(os.environ.get("DUALFIT_CACHE") or usual).expanduser() / "compiled-steps"


def key_of(*step: object) -> str:
    """Return the key for a step's description, on this processor and with this software."""
    return hashlib.sha256(repr((step, machine.host(), _software())).encode()).hexdigest()


def read(key: str) -> Schedule | None:
    """Return what is kept under a key, if anything is."""
    path = folder() / key
    with contextlib.suppress(OSError), path.open("rb") as file:
        if _is_private(os.fstat(file.fileno())):
            digest, content = file.read(_DIGEST_SIZE), file.read()
            if digest == _digest(key, content):
                with contextlib.suppress(OSError):
                    os.utime(path)  # the entries that were used last are the last to go
                return Schedule(*pickle.loads(content))
    return None


def write(key: str, schedule: Schedule) -> None:
    """Keep a step, if the folder can be written to. If not, the next process compiles again."""
    content = pickle.dumps(dataclasses.astuple(schedule))
    with contextlib.suppress(OSError, FileError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(folder() / key) as draft:
            draft.chmod(0o600)
            draft.write_bytes(_digest(key, content) + content)
        newest_first, total = sorted(folder().iterdir(), key=os.path.getmtime, reverse=True), 0
        for count, path in enumerate(newest_first, 1):
            total += path.stat().st_size
            if count > MAX_ENTRIES or total > MAX_BYTES:
                path.unlink()


@functools.cache
def _software() -> object:
    """Changes whenever the same step might be compiled otherwise, even within one version."""
    sources = hashlib.sha256()
    for package in (dualfit, dualfit_torch):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            sources.update(path.read_bytes())
            if IMPORTED_AT < path.stat().st_mtime <= time.time():
                sources.update(os.urandom(16))  # the code that runs may be the file's older self
    versions = [importlib.metadata.version(name) for name in ("llvmlite", "numpy", "torch")]
    return dualfit.__version__, sources.hexdigest(), versions


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):  # Windows keeps a user's folders to that user
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
