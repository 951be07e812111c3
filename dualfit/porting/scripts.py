"""What exported scripts have in common: their options, their files, and their first lines."""

import inspect
import io
import tokenize
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from dualfit.porting.code import source

MARK = {"written_by": "dualfit export"}  # in the weights for torch, until the user saves over them


class Options(NamedTuple):
    """What to export, beside the model."""

    constants: Mapping[str, Any] = {}  # for the top of a script
    training: bool = False
    channels_first: bool = False


def side_files(script: Path, format: str, options: Options) -> list[Path]:
    """List the files that a script loads, with the weights first."""
    if format == "keras":
        return [script.with_suffix(".weights.h5")]
    suffixes = [".safetensors", *([".optimizer.safetensors"] if options.training else [])]
    return [script.with_suffix(suffix) for suffix in suffixes]


def helpers_in(module: ModuleType) -> list[Any]:
    """List the functions and classes that a module defines."""
    return [v for v in vars(module).values() if getattr(v, "__module__", "") == module.__name__]


def script(
    docstring: str,
    imports: Iterable[str],
    helpers: Iterable[Any],
    constants: Mapping[str, Any],
    body: str,
) -> str:
    """Return a script, with only the helpers and imports that it uses.

    `imports` are lines, with an empty one between groups. Each binds the names that it ends in.
    """
    used = _names(body)
    code = "\n\n".join([*(inspect.getsource(h) for h in helpers if h.__name__ in used), body])
    settings = "\n".join(source(value, 0, f"{name} = ") for name, value in constants.items())
    used = _names(f"{settings}\n{code}")
    lines = "\n".join(own for line in imports if (own := _trimmed(line, used)) is not None)
    head = "\n\n".join(filter(None, [f'"""{docstring}"""', lines.strip(), settings]))
    return f"{head}\n\n\n{code}"


def _trimmed(line: str, used: set[str]) -> str | None:
    """Return an import of just the names that are used; or None, if it has none of them."""
    start, keyword, names = line.partition("import ")
    kept = [name for name in names.split(", ") if not name or name.split()[-1] in used]
    return start + keyword + ", ".join(kept) if kept else None


def _names(code: str) -> set[str]:
    """Return the names that some code uses, but for those of attributes."""
    tokens = list(tokenize.generate_tokens(io.StringIO(code).readline))
    pairs = zip(["", *(token.string for token in tokens)], tokens, strict=False)
    return {t.string for before, t in pairs if t.type == tokenize.NAME and before != "."}
