"""Calls as data, so that one plan both builds a framework's objects and writes a script."""

import functools
import inspect
import io
import tokenize
from collections.abc import Iterable, Mapping
from typing import Any

WIDTH = 88  # of a line in a script, as most formatters have it


class Name(str):
    """A dotted name in the code's namespace, as opposed to text."""


class Call:
    """A call of a dotted name. Its arguments are plain data, names and further calls."""

    def __init__(self, target: str, /, *args: Any, **kwargs: Any) -> None:
        self.target, self.args, self.kwargs = Name(target), args, kwargs

    def make(self, names: Mapping[str, Any]) -> Any:
        """Make the call."""
        return evaluate(self, names)


def evaluate(item: Any, names: Mapping[str, Any]) -> Any:
    """Return what a call, a name or plain data stands for."""
    if isinstance(item, Name):
        first, *rest = item.split(".")
        return functools.reduce(getattr, rest, names[first])
    if isinstance(item, Call):
        return evaluate(item.target, names)(
            *evaluate(item.args, names), **evaluate(item.kwargs, names)
        )
    if isinstance(item, dict):
        return {key: evaluate(value, names) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return type(item)(evaluate(value, names) for value in item)
    return item


def source(item: Any, indent: int = 0, before: str = "", after: str = "") -> str:
    """Write a value as Python: on one line if it fits, or else with a line for each part."""
    margin = " " * indent
    line = f"{margin}{before}{inline(item)}{after}"
    opening, parts, closing = _parts(item)
    if len(line) <= WIDTH or not parts:
        return line
    inner = [source(value, indent + 4, label, ",") for label, value in parts]
    return "\n".join([f"{margin}{before}{opening}", *inner, f"{margin}{closing}{after}"])


def inline(item: Any) -> str:
    """Write a value as one line of Python. Text, whatever it holds, stays text."""
    opening, parts, closing = _parts(item)
    comma = "," if isinstance(item, tuple) and len(item) == 1 else ""
    return opening + ", ".join(label + inline(value) for label, value in parts) + comma + closing


def _parts(item: Any) -> tuple[str, list[tuple[str, Any]], str]:
    if isinstance(item, Call):
        named = [(f"{name}=", value) for name, value in item.kwargs.items()]
        return f"{item.target}(", [("", value) for value in item.args] + named, ")"
    if isinstance(item, dict):
        return "{", [(f"{inline(key)}: ", value) for key, value in item.items()], "}"
    if isinstance(item, list | tuple):
        opening, closing = ("[", "]") if isinstance(item, list) else ("(", ")")
        return opening, [("", value) for value in item], closing
    if isinstance(item, Name):
        return str(item), [], ""
    text = ascii(item)
    return (f'"{text[1:-1]}"' if isinstance(item, str) and '"' not in text else text), [], ""


def script(
    docstring: str,
    imports: Iterable[str],
    helpers: Iterable[Any],
    constants: Mapping[str, Any],
    body: str,
) -> str:
    """Put a script together, with only the helpers and imports that it uses.

    `imports` are lines, with an empty one between groups. Each binds the name that it ends in.
    """
    used = _names(body)
    code = "\n\n".join([*(inspect.getsource(h) for h in helpers if h.__name__ in used), body])
    settings = "\n".join(source(value, 0, f"{name} = ") for name, value in constants.items())
    used = _names(f"{settings}\n{code}")
    lines = "\n".join(line for line in imports if not line or line.split()[-1] in used)
    return f'"""{docstring}"""\n\n{lines.strip()}\n\n{settings}\n\n\n{code}'


def _names(code: str) -> set[str]:
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    return {token.string for token in tokens if token.type == tokenize.NAME}
