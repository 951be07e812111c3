"""The user's Keras code, with dualfit in place of Keras wherever it names that.

Code that is written in `keras.ops` cannot be traced by Keras itself: an op on a weight alone would
be computed at once, and become a constant. So each function is made again from its bytecode, with
other globals, and each class again on dualfit's base. The originals are not changed.
"""

import builtins
import importlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dualfit.errors import SettingError

_PUBLIC = {"activations", "backend", "constraints", "initializers", "layers", "losses", "metrics"}
_PUBLIC |= {"models", "ops", "optimizers", "random", "regularizers"}
_LIBRARIES = {*sys.stdlib_module_names, "dualfit", "numpy", "scipy", "tensorflow", "torch", "jax"}
_LIBRARIES -= {"__main__"}
_KEPT_SPECIALS = ("__init__", "__call__")


class Mirror:
    """Call it on a function, a class or an object. It remembers what it has made."""

    def __init__(self) -> None:
        # What stands for one of Keras's variables or layers, or NotImplemented.
        self.convert: Callable[[Any], Any] = lambda value: NotImplemented
        self._made: dict[int, tuple[Any, Any]] = {}  # the original too, to keep its id its own
        self._later: list[Callable[[], None]] = []  # as code may name itself, or its own class

    def __call__(self, value: Any) -> Any:
        found = self._of(value)
        while self._later:
            self._later.pop()()
        return found

    def _of(self, value: Any) -> Any:
        if id(value) not in self._made:
            self._made[id(value)] = (value, self._make(value))
        return self._made[id(value)][1]

    def _make(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return _counterpart(value.__name__) or value
        if (converted := self.convert(value)) is not NotImplemented:
            return converted
        if isinstance(value, dict):
            return {key: self._of(own) for key, own in value.items()}
        if type(value) is tuple or isinstance(value, list):
            return (tuple if isinstance(value, tuple) else list)(map(self._of, value))
        if isinstance(value, type | types.FunctionType) and is_stock(value):
            return getattr(_counterpart(value.__module__), value.__name__, value)
        if isinstance(value, type):
            return self._class(value) if any(map(is_stock, value.__mro__)) else value
        if isinstance(value, types.FunctionType):
            return value if _is_library(value) else self._function(value)
        if isinstance(value, types.MethodType):
            return getattr(self._of(value.__self__), value.__name__)
        if hasattr(value, "numpy") and hasattr(value, "shape"):  # a framework's constant
            return np.asarray(value.numpy())
        return self._object(value) if any(map(is_stock, type(value).__mro__)) else value

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        names = function.__globals__ | {"__builtins__": vars(builtins) | {"__import__": _import}}
        twin = types.FunctionType(function.__code__, names, function.__name__, None, cells)
        twin.__qualname__, twin.__module__ = function.__qualname__, _as_users(function.__module__)

        def fill() -> None:
            used = set(names_in(function.__code__)) & function.__globals__.keys()
            names.update({name: self._of(function.__globals__[name]) for name in used})
            twin.__defaults__ = self._of(function.__defaults__)
            twin.__kwdefaults__ = self._of(function.__kwdefaults__)
            for cell, old in zip(cells, function.__closure__ or (), strict=True):
                if old != types.CellType():  # one that is still empty
                    cell.cell_contents = self._of(old.cell_contents)

        self._later.append(fill)
        twin.__defaults__ = function.__defaults__  # its signature is read before that
        return twin

    def _class(self, kind: type) -> type:
        bases = tuple(map(self._of, kind.__bases__))
        for base in filter(is_stock, bases):
            raise SettingError(f"it extends {base.__name__}, which dualfit does not have")
        members = {
            name: self._member(member)
            for name, member in vars(kind).items()
            if not name.startswith("__") or name in _KEPT_SPECIALS
        }
        return type(kind.__name__, bases, members | {"__module__": _as_users(kind.__module__)})

    def _member(self, member: Any) -> Any:
        if isinstance(member, staticmethod | classmethod):
            return type(member)(self._of(member.__func__))
        if isinstance(member, property):
            return property(self._of(member.fget), self._of(member.fset))
        return self._of(member)

    def _object(self, value: Any) -> Any:
        """Return a loss, a regularizer or the like, from its config or else its attributes."""
        kind = self._of(type(value))
        if is_stock(kind):
            return value  # which tracing will name, if it is ever called
        if is_stock(type(value)):
            config = {k: v for k, v in value.get_config().items() if k not in ("dtype", "name")}
            return kind(**config)
        twin = kind.__new__(kind)
        base = next(own for own in kind.__mro__ if own.__module__.startswith("dualfit."))
        own = {name: getattr(value, name, None) for name in base.setting_fields}
        base.__init__(twin, **{name: own for name, own in own.items() if own is not None})
        self._made[id(value)] = (value, twin)
        self.copy_attributes(value, twin)
        return twin

    def copy_attributes(self, source: Any, twin: Any) -> None:
        """Give an object those of another's attributes that the user's methods name."""
        codes = (
            getattr(member, "__func__", getattr(member, "fget", member))
            for kind in type(source).__mro__
            if not is_stock(kind) and not _is_library(kind)
            for member in vars(kind).values()
        )
        named = {
            name for own in codes if hasattr(own, "__code__") for name in names_in(own.__code__)
        }
        own_names = {*twin.setting_fields, "built", "dtype", "build", "call"}
        for name, value in list(vars(source).items()):
            if name in named and name not in own_names:
                setattr(twin, name, self(value))


def is_stock(value: Any) -> bool:
    """Whether a class or a function is Keras's own. Those of its applications count as users'."""
    home = str(value.__module__)
    return home.startswith("keras.") and ".applications." not in home


def _is_library(value: Any) -> bool:
    return str(value.__module__).partition(".")[0] in _LIBRARIES


def names_in(code: types.CodeType) -> Iterator[str]:
    """Yield the globals and the attributes that some code names."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def _as_users(module: str) -> str:
    return f"mirror of {module}"


def _counterpart(module: str) -> types.ModuleType | None:
    """Return dualfit's module for one of Keras's, by any of its names."""
    parts = module.split(".")
    if "keras" not in parts[:2] or "applications" in parts:
        return None
    inner = [
        part for part in parts if part not in ("tensorflow", "keras", "_tf_keras", "src", "api")
    ]
    if not inner:
        return importlib.import_module("dualfit")
    path = "optimizers.schedules" if "schedules" in inner else inner[0]
    return importlib.import_module(f"dualfit.{path}") if inner[0] in _PUBLIC else None


def _import(name: str, *args: Any, **kwargs: Any) -> types.ModuleType:
    module = builtins.__import__(name, *args, **kwargs)
    return _counterpart(module.__name__) or module
