"""Code as data, so that one plan both builds a framework's objects and writes a script."""

import functools
import inspect
import keyword
import math
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

from dualfit.errors import SettingError

WIDTH = 88  # of a line in a script, as most formatters have it

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_OPERATORS |= {"%": operator.mod, "@": operator.matmul, "==": operator.eq, "!=": operator.ne}
_OPERATORS |= {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Name(str):
    """A dotted name in the code's namespace, as opposed to text."""


class Call:
    """A call of a dotted name. Its arguments are plain data, names and further expressions."""

    def __init__(self, target: str, /, *args: Any, **kwargs: Any) -> None:
        self.target, self.args, self.kwargs = Name(target), args, kwargs

    def make(self, names: Mapping[str, Any]) -> Any:
        """Make the call."""
        return evaluate(self, names)


class Method:
    """`value.name(...)`."""

    def __init__(self, value: Any, name: str, /, *args: Any, **kwargs: Any) -> None:
        self.value, self.name, self.args, self.kwargs = value, name, args, kwargs


class Subscript:
    """`value[key]`."""

    def __init__(self, value: Any, key: Any) -> None:
        self.value, self.key = value, key


class Infix:
    """`left + right`, or another operator between two."""

    def __init__(self, symbol: str, left: Any, right: Any) -> None:
        self.symbol, self.left, self.right = symbol, left, right


def evaluate(item: Any, names: Mapping[str, Any]) -> Any:
    """Return what an expression stands for."""
    if isinstance(item, Name):
        first, *rest = item.split(".")
        return functools.reduce(getattr, rest, names[first])
    if isinstance(item, Call):
        return evaluate(item.target, names)(
            *evaluate(item.args, names), **evaluate(item.kwargs, names)
        )
    if isinstance(item, Method):
        method = getattr(evaluate(item.value, names), item.name)
        return method(*evaluate(item.args, names), **evaluate(item.kwargs, names))
    if isinstance(item, Subscript):
        return evaluate(item.value, names)[evaluate(item.key, names)]
    if isinstance(item, Infix):
        return _OPERATORS[item.symbol](evaluate(item.left, names), evaluate(item.right, names))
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
    if isinstance(item, Call | Method):
        called = item.target if isinstance(item, Call) else f"{_operand(item.value)}.{item.name}"
        named = [(f"{_identifier(name)}=", value) for name, value in item.kwargs.items()]
        return f"{called}(", [("", value) for value in item.args] + named, ")"
    if isinstance(item, dict):
        return "{", [(f"{inline(key)}: ", value) for key, value in item.items()], "}"
    if isinstance(item, list | tuple):
        opening, closing = ("[", "]") if isinstance(item, list) else ("(", ")")
        return opening, [("", value) for value in item], closing
    return _atom(item), [], ""


def _atom(item: Any) -> str:
    if isinstance(item, Name):
        return str(item)
    if isinstance(item, Subscript):
        keys = item.key if isinstance(item.key, tuple) else (item.key,)
        return f"{_operand(item.value)}[{', '.join(map(inline, keys))}]"
    if isinstance(item, Infix):
        return f"{_operand(item.left)} {item.symbol} {_operand(item.right)}"
    if isinstance(item, slice):
        ends = [item.start, item.stop, *([item.step] if item.step not in (None, 1) else [])]
        return ":".join("" if end is None else inline(end) for end in ends)
    if isinstance(item, float) and not math.isfinite(item):
        return f'float("{item}")'
    text = ascii(item)
    return f'"{text[1:-1]}"' if isinstance(item, str) and '"' not in text else text


def _operand(item: Any) -> str:
    return f"({inline(item)})" if isinstance(item, Infix) else inline(item)


def _identifier(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise SettingError(f"{name!r} cannot be the name of an argument; rename it.")
    return name


class Namer:
    """Makes distinct identifiers from any text."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*reserved, *keyword.kwlist, "self", "float", "l", "I", "O"}
        self._counts: dict[str, int] = {}

    def nested(self, reserved: Iterable[str]) -> "Namer":
        """Return one for the inside of a function, which hides none of the names so far."""
        return Namer([*self._taken, *reserved])

    def __call__(self, text: object) -> Name:
        stem = re.sub("[^A-Za-z0-9]+", "_", str(text))[:40].strip("_") or "part"
        name = stem = stem if stem[0].isalpha() else f"part_{stem}"
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return Name(name)


class Assign(NamedTuple):
    """`target = value`; or with no target, just the value."""

    target: str | None
    value: Any


class Return(NamedTuple):
    """`return value`."""

    value: Any


class If(NamedTuple):
    """`if condition:`, with a body that returns."""

    condition: Any
    body: "Sequence[Statement]"


class For(NamedTuple):
    """`for target in values:`, with a body that does not return."""

    target: str
    values: Any
    body: "Sequence[Statement]"


class Function(NamedTuple):
    """`def name(parameters):`. Those in `defaults` come last."""

    name: str
    parameters: Sequence[str]
    body: "Sequence[Statement]"
    defaults: Mapping[str, Any] = {}

    def make(self, names: Mapping[str, Any]) -> Callable[..., Any]:
        """Return the function, which sees some names around it."""
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        required = [inspect.Parameter(name, kind) for name in self.parameters]
        optional = [inspect.Parameter(k, kind, default=v) for k, v in self.defaults.items()]
        signature = inspect.Signature([*required, *optional])

        def function(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            ended = run(self.body, ChainMap({**self.defaults, **given}, names))  # type: ignore[arg-type]
            return ended and ended.value

        function.__name__ = function.__qualname__ = self.name
        function.__signature__ = signature  # type: ignore[attr-defined]
        return function


class Class(NamedTuple):
    """`class name(base):`."""

    name: str
    base: Name
    methods: Sequence[Function]

    def make(self, names: Mapping[str, Any]) -> type:
        """Return the class, whose methods see some names around it."""
        methods = {method.name: method.make(names) for method in self.methods}
        return type(self.name, (evaluate(self.base, names),), methods)


Statement = Assign | Return | If | For | Function | Class


def run(statements: Sequence[Statement], names: MutableMapping[str, Any]) -> Return | None:
    """Carry out some statements. If one returns, stop, and give its value."""
    for statement in statements:
        match statement:
            case Return(value):
                return Return(evaluate(value, names))
            case If(condition, body) if evaluate(condition, names):
                return run(body, names)
            case For(target, values, body):
                for value in evaluate(values, names):
                    names[target] = value
                    run(body, names)
            case Function() | Class():
                names[statement.name] = statement.make(names)
            case Assign(target, value):
                owner, _, name = (target or "_").rpartition(".")
                if owner:
                    setattr(evaluate(Name(owner), names), name, evaluate(value, names))
                else:
                    names[name] = evaluate(value, names)
    return None


def listing(statements: Sequence[Statement], indent: int = 0) -> str:
    """Write some statements as Python."""
    margin, blocks = " " * indent, []
    for statement in statements:
        match statement:
            case Return(value):
                text = source(value, indent, "return ")
            case Assign(target, value):
                text = source(value, indent, f"{target} = " if target else "")
            case If(condition, body):
                text = f"{margin}if {inline(condition)}:\n{listing(body, indent + 4)}"
            case For(target, values, body):
                header_line = source(values, indent, f"for {target} in ", ":")
                text = f"{header_line}\n{listing(body, indent + 4)}"
            case Function(name, parameters, body, defaults):
                header = Call(name, *(Name(_identifier(each)) for each in parameters), **defaults)
                text = f"\n{source(header, indent, 'def ', ':')}\n{listing(body, indent + 4)}\n"
            case Class(name, base, methods):
                text = f"\n{margin}class {name}({base}):\n{listing(methods, indent + 4)}\n"
        blocks.append(text)
    return re.sub("\n{3,}", "\n\n", "\n".join(blocks)).strip("\n")


def subscripts(name: Any, tree: Any) -> Any:
    """Return a tree of expressions that pick each leaf out of a value of the same form."""
    if isinstance(tree, dict):
        return {key: subscripts(Subscript(name, key), branch) for key, branch in tree.items()}
    if isinstance(tree, list | tuple):
        return [subscripts(Subscript(name, place), branch) for place, branch in enumerate(tree)]
    return name
