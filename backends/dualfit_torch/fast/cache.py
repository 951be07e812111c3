"""Keeping compiled code between processes, in the user's own cache folder.

An entry is a digest and then the code. It appears whole or not at all, so two processes can write
it at once; and one that is damaged, or that others could write, counts as missing.
"""

import contextlib
import hashlib
import os
import stat
from pathlib import Path

import platformdirs

from dualfit.errors import FileError
from dualfit.saving.files import replacing

MAX_ENTRIES = 256
_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    """Return where the entries are."""
    usual = platformdirs.user_cache_path("dualfit", appauthor=False)
    return Path(os.environ.get("DUALFIT_CACHE") or usual).expanduser() / "compiled-steps"


def read(key: str) -> bytes | None:
    """Return the code that is kept under a key, if any is."""
    path = folder() / key
    with contextlib.suppress(OSError), path.open("rb") as file:
        if _is_private(os.fstat(file.fileno())):
            digest, code = file.read(_DIGEST_SIZE), file.read()
            if digest == _digest(key, code):
                with contextlib.suppress(OSError):
                    os.utime(path)  # the entries that were used last are the last to go
                return code
    return None


def write(key: str, code: bytes) -> None:
    """Keep some code, if the folder can be written to. If not, the next process compiles again."""
    with contextlib.suppress(OSError, FileError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(folder() / key) as draft:
            draft.chmod(0o600)
            draft.write_bytes(_digest(key, code) + code)
        for path in sorted(folder().iterdir(), key=os.path.getmtime)[:-MAX_ENTRIES]:
            path.unlink()


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):  # Windows keeps a user's folders to that user
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
