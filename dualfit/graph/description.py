"""The base of layers, losses, optimizers and the rest: checked settings that survive JSON."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform, get_args

from dualfit.errors import LEFT_OUT, SettingError, nearest
from dualfit.graph.checks import refuse, strict

D = TypeVar("D", bound="Description")

_CLASSES: list[type["Description"]] = []


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
class Description:
    """A dataclass whose fields are checked by their annotations and then stay as they are.

    A field typed `Annotated[T, check]` holds `check(label, value)`. None skips the check where
    it is the default. Only the fields named in `_mutable` can be assigned again.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _fields: ClassVar[dict[str, dataclasses.Field[Any]]]
    _checks: ClassVar[dict[str, Callable[[str, Any], Any]]]
    _mutable: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("dualfit."):
            raise SettingError(
                f"{cls.__name__} cannot extend {cls.__mro__[1].__name__}. {LEFT_OUT}"
            )
        dataclasses.dataclass(cls, eq=False, repr=False)
        cls.__init__ = strict(cls.__init__)  # type: ignore[method-assign]
        fields = sorted(dataclasses.fields(cls), key=lambda field: bool(field.kw_only))
        cls._fields = {field.name: field for field in fields}
        cls._checks = {
            field.name: check
            for field in fields
            for option in (field.type, *get_args(field.type))
            for check in getattr(option, "__metadata__", ())
        }
        if not cls.__name__.startswith("_"):
            _CLASSES.append(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fields:
            label = f"{type(self).__name__}'s {name}"
            if name in self.__dict__ and name not in self._mutable:
                raise SettingError(f"{label} cannot change; make a new {type(self).__name__}.")
            if value is not None or self._fields[name].default is not None:
                value = self._checks[name](label, value)
        elif not name.startswith("_"):
            owner = type(self).__name__
            raise SettingError(f"{owner} has no setting {name!r}. {nearest(name, self._fields)}")
        self.__dict__[name] = value

    def __repr__(self) -> str:
        arguments = [
            repr(value)
            if self._fields[name].default is dataclasses.MISSING
            else f"{name}={value!r}"
            for name, value in self.given().items()
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"

    @classmethod
    def members(cls) -> list[type[Self]]:
        """List the classes that extend this one."""
        return [kind for kind in _CLASSES if issubclass(kind, cls) and kind is not cls]

    def given(self) -> dict[str, Any]:
        """Return the settings that differ from their defaults."""
        return {
            name: getattr(self, name)
            for name, field in self._fields.items()
            if getattr(self, name) != field.default
        }

    def get_config(self) -> dict[str, Any]:
        """Return every setting, in a form that JSON can hold."""
        return {name: serialize(getattr(self, name)) for name in self._fields}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Rebuild from the result of `get_config`."""
        return cls(**config)

    def replace(self, **changes: Any) -> Self:
        """Return a new description with some settings changed."""
        return dataclasses.replace(self, **changes)


def serialize(value: Any) -> Any:
    """Return a setting in a form that JSON can hold, and that `resolve` takes back."""
    if isinstance(value, Description):
        return {"class_name": type(value).__name__, "config": value.get_config()}
    return list(value) if isinstance(value, tuple) else value


def snake_case(name: str) -> str:
    """Spell a class name as Keras spells its instances: LeakyReLU is leaky_re_lu."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def resolve(family: type[D], label: str, value: Any, aliases: Mapping[str, str] = {}) -> D:
    """Return the member of a family that an object, a class, a name or a config stands for."""
    if isinstance(value, family):
        return value
    config: Any = {}
    if isinstance(value, type) and issubclass(value, family):
        value = value.__name__
    elif isinstance(value, dict) and value.keys() == {"class_name", "config"}:
        value, config = value["class_name"], value["config"]
    if not isinstance(value, str) or not isinstance(config, dict):
        kind = family.__name__.lower()
        error = refuse(label, f"one of dualfit's own {kind} objects, or its name", value)
        raise SettingError(f"{error} {LEFT_OUT}") if callable(value) else error
    members = {c.__name__.lower(): c for c in family.members()}
    member = members.get(aliases.get(value.lower(), value).lower().replace("_", ""))
    if member is None:
        names = [*(snake_case(known.__name__) for known in members.values()), *aliases]
        raise SettingError(f"{label} cannot be {value[:80]!r}. {nearest(value, names)}")
    for name, field in member._fields.items():
        if field.default is dataclasses.MISSING and name not in config:
            raise SettingError(f"{label}: {member.__name__} needs its {name}.")
    return member.from_config(config)
