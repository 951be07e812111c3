"""What dualfit raises and warns of. Each message names the cause and the cure."""

import difflib
import importlib
import sys
import warnings
from collections.abc import Iterable
from types import FrameType, ModuleType

LEFT_OUT = (
    "dualfit leaves out recurrence, attention and mixed precision. Write the layer with "
    "dualfit.ops, or build the rest here and carry on with model.to_keras() or model.to_torch()."
)


class DualfitError(Exception):
    """The base of every error that dualfit raises."""


class DataError(DualfitError, ValueError):
    """The data cannot be used as it is."""


class SettingError(DualfitError, ValueError, TypeError):
    """An argument, or the model it describes, is wrong or not supported."""


class TracingError(SettingError):
    """Code that needs values was given a symbolic tensor, which has none yet."""

    def __init__(self, problem: str, cure: str | None = None) -> None:
        super().__init__(problem, cure)
        self.problem, self.cure = problem, cure

    def __str__(self) -> str:
        cure = self.cure or "Use dualfit.ops, or call the model on arrays."
        return f"A tensor has no values while a model is described, but {self.problem}. {cure}"


class DivergenceError(DualfitError):
    """Training blew up. The model keeps its last good weights."""


class BackendError(DualfitError):
    """A framework, a device or an optional package is missing or unusable."""


class FileError(DualfitError, OSError, ValueError):
    """A file cannot be read or written."""


class DualfitWarning(UserWarning):
    """Something is legal, but unlikely to be what was meant."""


def warn(message: str) -> None:
    """Warn, pointing at the nearest line outside dualfit."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("dualfit", "contextlib")):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, DualfitWarning, stacklevel=level)


def nearest(word: object, known: Iterable[str]) -> str:
    """Return a sentence that offers the names closest to a mistyped one, or else all of them."""
    names = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(str(word).lower(), names):
        return f"Did you mean {' or '.join(repr(names[name]) for name in close)}?"
    shown = ", ".join(map(repr, list(names.values())[:30])) or "nothing"
    return f"Choose from {shown}{', ...' if len(names) > 30 else '.'}"


def install_command(extra: str) -> str:
    """Return the advice for getting an optional extra."""
    return f"run pip install '.[{extra}]' in a clone of dualfit (the extra is dualfit[{extra}])"


def require(module: str, extra: str) -> ModuleType:
    """Import a module that needs an optional extra, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise BackendError(
            f"This needs {error.name}, which is not installed: {install_command(extra)}."
        ) from error
