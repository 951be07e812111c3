"""Writing files so that a kill or a full disk leaves the old one whole."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dualfit.errors import FileError
from dualfit.graph.checks import refuse

PathLike = str | os.PathLike[str]

# The start of a cell that a spreadsheet would run, unless all of it is a number or a lone dash.
FORMULA = r"^(?:[\t\r]|\s*[=@+-])"
NUMBER = r"\s*[+-][\d.,\s%]*(?:[eE][+-]?\d+)?\s*"


def check_path(label: str, value: Any, kind: str = "file") -> Path:
    """Check an argument that names a file or a folder."""
    is_path = isinstance(value, str | os.PathLike) and "\0" not in str(value)
    if not is_path or (kind == "file" and not Path(value).name):
        raise refuse(label, f"the path of a {kind}", value)
    return Path(value).expanduser()


def check_writable(path: Path) -> None:
    """Refuse a path that plainly cannot be written, before any work is done for it."""
    if path.is_dir():
        raise FileError(f"{str(path)!r} is a folder; give the name of a file.")
    if not path.parent.is_dir():
        raise FileError(f"The folder {str(path.parent)!r} does not exist; create it first.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It takes the place of `path` once it is whole and on the disk."""
    check_writable(path)
    target = path.resolve()  # through a link, not over it
    if target.exists() and not target.is_file():
        raise FileError(f"{str(path)!r} is a device or a pipe; give the name of a file.")
    draft = target.with_name(f".partial-{secrets.token_hex(4)}-{path.name[-60:]}")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except FileError:
        raise
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def append_whole(path: Path, content: bytes) -> None:
    """Add bytes to the end of a file: all of them, or none."""
    try:
        size = path.stat().st_size
        try:
            with path.open("ab") as file:
                file.write(content)
        except OSError:
            os.truncate(path, size)
            raise
    except OSError as error:
        raise _cannot_write(path, error) from error


def spreadsheet_text(text: str) -> str:
    """Mark text that a spreadsheet would otherwise run as a formula."""
    return f"'{text}" if re.match(FORMULA, text) and not re.fullmatch(NUMBER, text) else text


def _cannot_write(path: Path, error: OSError) -> FileError:
    return FileError(
        f"Could not write {str(path)!r}: {error.strerror or error}. What it held is untouched; "
        "free some space or choose another place."
    )
