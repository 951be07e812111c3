"""What dualfit raises and warns of. Each message names the cause and the cure."""

import difflib
import importlib
import re
import sys
import warnings
from collections.abc import Iterable
from types import FrameType, ModuleType

LEFT_OUT = (
    "dualfit leaves that out. Write the layer with dualfit.ops, or build the rest here and carry "
    "on with model.to_keras() or model.to_torch()."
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


def callers_frame() -> tuple[FrameType | None, int]:
    """Return the nearest frame outside dualfit, and how many calls up it is."""
    level = 0
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("dualfit", "contextlib")):
        level, frame = level + 1, frame.f_back
    return frame, level


def warn(message: str) -> None:
    """Warn, pointing at the nearest line outside dualfit."""
    warnings.warn(message, DualfitWarning, stacklevel=callers_frame()[1])


def nearest(word: object, known: Iterable[str]) -> str:
    """Return a sentence that offers the name of which a word is a slip, or else all the names."""
    names = {name.lower(): name for name in known}
    typed = str(word).lower()
    if close := [name for name in difflib.get_close_matches(typed, names) if _is_slip(typed, name)]:
        return f"Did you mean {' or '.join(repr(names[name]) for name in close)}?"
    shown = ", ".join(map(repr, list(names.values())[:30])) or "nothing"
    return f"Choose from {shown}{', ...' if len(names) > 30 else '.'}"


def _is_slip(typed: str, name: str) -> bool:
    """Tell a slip of the fingers from another word that looks alike, as "celu" does like "relu"."""
    typed, name = (re.sub(r"[\s_-]", "", each) for each in (typed, name))
    if re.sub(r"\D", "", typed) != re.sub(r"\D", "", name):
        return False
    blocks = difflib.SequenceMatcher(None, typed, name).get_matching_blocks()
    longer = max(len(typed), len(name))
    wrong = longer - sum(block.size for block in blocks)
    if longer < 5:
        return wrong <= 1 and sorted(typed) == sorted(name)
    return wrong <= (1 if longer < 12 else 2)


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
