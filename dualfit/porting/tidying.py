"""Making straight-line code read as if written by hand: `x = F.relu(self.dense(x))`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dualfit.porting.code import Assign, Call, Infix, Method, Name, Return, Subscript, inline

Line = Assign | Return
SHORT_NAMES = ("x", "y", "z", "u", "v", "w")  # which no line may have as its target already
LONGEST_MERGED = 60  # characters in an expression that two lines are merged into


def tidied(lines: Sequence[Line], parameters: Sequence[str]) -> list[Line]:
    """Merge short lines, and use names again. Each name must be assigned only once."""
    return _with_names_reused(_merged(lines), parameters)


def _merged(lines: Sequence[Line]) -> list[Line]:
    """Write a value into the next line, if that is its only use and there is one layer in both."""
    uses = Counter(name for line in lines for name in _names(line.value))
    result: list[Line] = []
    for line in lines:
        last = result[-1] if result else None
        if isinstance(last, Assign) and last.target in _names(line.value):
            value = _substituted(line.value, {last.target: last.value})
            text = inline(value)
            is_short = len(text) <= LONGEST_MERGED and text.count("self.") <= 1
            if uses[last.target] == 1 and (is_short or isinstance(line.value, Name)):
                result[-1] = line._replace(value=value)
                continue
        result.append(line)
    return result


def _with_names_reused(lines: Sequence[Line], parameters: Sequence[str]) -> list[Line]:
    """Give each result a name that is needed no more, which also frees what that held."""
    last_use = {name: number for number, line in enumerate(lines) for name in _names(line.value)}
    names = {name: Name(name) for name in parameters}
    live = dict(names)  # those of them that later lines read
    result: list[Line] = []
    for number, line in enumerate(lines):
        spent = [names[n] for n in _names(line.value) if n in names and last_use[n] == number]
        tidy = line._replace(value=_substituted(line.value, names))
        if isinstance(tidy, Assign) and tidy.target and "." not in tidy.target:
            live = {old: own for old, own in live.items() if last_use.get(old, 0) > number}
            free = (Name(own) for own in SHORT_NAMES if own not in live.values())
            names[tidy.target] = min(spent, key=len, default=next(free, Name(tidy.target)))
            live[tidy.target] = names[tidy.target]
            tidy = tidy._replace(target=names[tidy.target])
        result.append(tidy)
    return result


def _names(item: Any) -> list[str]:
    found: list[str] = []
    _mapped(item, found.append)
    return found


def _substituted(item: Any, values: Mapping[str, Any]) -> Any:
    return _mapped(item, lambda name: values.get(name, name))


def _mapped(item: Any, function: Callable[[Name], Any]) -> Any:
    """Return an expression with a function applied to each name that it has as an operand."""
    match item:
        case Name():
            return function(item)
        case Call():
            args, kwargs = _mapped((item.args, item.kwargs), function)
            return Call(item.target, *args, **kwargs)
        case Method():
            value, args, kwargs = _mapped((item.value, item.args, item.kwargs), function)
            return Method(value, item.name, *args, **kwargs)
        case Subscript():
            return Subscript(*_mapped((item.value, item.key), function))
        case Infix():
            return Infix(item.symbol, *_mapped((item.left, item.right), function))
        case dict():
            return {key: _mapped(value, function) for key, value in item.items()}
        case list() | tuple():
            return type(item)(_mapped(value, function) for value in item)
    return item
