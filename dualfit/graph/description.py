"""The base of layers, losses, optimizers and the rest: checked settings that survive JSON."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Self, cast, dataclass_transform, get_args

from dualfit.errors import SettingError, nearest
from dualfit.graph import clock, keras_objects
from dualfit.graph.checks import refuse, strict
from dualfit.graph.context import active_trace
from dualfit.graph.tracing import is_users

_CLASSES: dict[type["Description"], None] = {}  # a set, in order


def state(default: Any = None, *, init: Literal[False] = False) -> Any:
    """Declare an attribute that is not a setting: the object keeps it for itself."""
    return dataclasses.field(default=default, init=init)


class _Arguments:
    """Takes the arguments of a dataclass's `__init__`."""

    def __post_init__(self) -> None:
        pass


def _checking(bind: Callable[..., None]) -> Callable[..., None]:
    """Make a dataclass's `__init__` check all its arguments, and then set them at once."""

    @functools.wraps(bind)
    def initialize(self: "Description", /, *args: Any, **kwargs: Any) -> None:
        bind(given := _Arguments(), *args, **kwargs)
        settings = vars(given)
        for name, value in settings.items():
            if value is not self.setting_fields[name].default:
                settings[name] = self._checked(name, value)
        vars(self).update(settings, _settings=settings)
        self.__post_init__()

    return initialize


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field, state))
class Description:
    """A dataclass whose fields are checked by their annotations and then stay as they are.

    A field typed `Annotated[T, check]` holds `check(label, value)`. None skips the check where
    it is the default. Only the fields named in `_mutable` can be assigned again.

    A user's subclass, in a family that is `_extensible`, is an ordinary class: it inherits the
    settings, and may have any attributes beside them.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    setting_fields: ClassVar[dict[str, dataclasses.Field[Any]]]
    _checks: ClassVar[dict[str, Callable[[str, Any], Any]]]
    _mutable: ClassVar[tuple[str, ...]] = ()
    _other_names: ClassVar[dict[str, str]] = {}  # that Keras takes for some settings
    _extensible: ClassVar[bool] = False
    _ordinary: ClassVar[bool] = False
    _unwatched: ClassVar[frozenset[str]] = frozenset({"_settings"})  # kept by dualfit for itself
    revised = 0  # the clock's stamp of the last change that bears on a trace

    def __init_subclass__(cls, ordinary: bool = False, abstract: bool = False) -> None:
        users = is_users(cls)
        if users and not cls._extensible:
            raise SettingError(
                f"{cls.__name__} cannot extend {cls.__mro__[1].__name__}. Your own code can be a "
                "layer, a model, a loss, a metric, an activation, a regularizer, a constraint or a "
                "schedule; for anything else, use dualfit's own, or carry on from model.to_keras() "
                "or model.to_torch()."
            )
        cls._ordinary = ordinary or users or cls._ordinary
        if cls._ordinary:
            return
        dataclasses.dataclass(cls, eq=False, repr=False)
        cls.__init__ = strict(_checking(cls.__init__), cls._other_names)  # type: ignore[method-assign]
        fields = sorted(dataclasses.fields(cls), key=lambda field: bool(field.kw_only))
        cls.setting_fields = {field.name: field for field in fields if field.init}
        cls._checks = {
            field.name: check
            for field in fields
            for option in (field.type, *get_args(field.type))
            for check in getattr(option, "__metadata__", ())
        }
        if not abstract:
            _CLASSES[cls] = None

    @property
    def settings(self) -> dict[str, Any]:
        """Each setting, as it was checked."""
        found: dict[str, Any] = self.__dict__.setdefault("_settings", {})
        return found

    def __post_init__(self) -> None:
        pass

    def settle_settings(self, **values: Any) -> None:
        """Set what follows from other settings, while the object is being made."""
        vars(self).update(values)
        self.settings.update(values)

    def _checked(self, name: str, value: Any) -> Any:
        return self._checks[name](f"{type(self).__name__}'s {name}", value)

    def __setattr__(self, name: str, value: Any) -> None:
        field, owner = self.setting_fields.get(name), type(self).__name__
        if field and name in self._mutable:
            value = value if value is field.default else self._checked(name, value)
            self.__dict__[name] = self.settings[name] = value
        elif self._ordinary:
            # Users' code may read any attribute, so it is traced again after one has changed.
            watched = name not in self._unwatched and not active_trace()
            if watched and self.__dict__.get(name, self) is not value:
                self.__dict__["revised"] = clock.tick()
            super().__setattr__(name, value)
        elif name.startswith("_"):
            super().__setattr__(name, value)
        elif field:
            raise SettingError(f"{owner}'s {name} cannot change; make a new {owner}.")
        elif name in self.__dataclass_fields__:
            super().__setattr__(name, value)
        else:
            advice = nearest(name, self.setting_fields)
            raise SettingError(f"{owner} has no setting {name!r}. {advice}")

    def __getstate__(self) -> dict[str, Any]:
        # Another process has another clock.
        return {name: value for name, value in vars(self).items() if name != "revised"}

    def __repr__(self) -> str:
        arguments = [
            repr(value)
            if self.setting_fields[name].default is dataclasses.MISSING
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
            name: self.settings[name]
            for name, field in self.setting_fields.items()
            if self.settings.get(name, field.default) != field.default
        }

    def get_config(self) -> dict[str, Any]:
        """Return every setting, in a form that JSON can hold unless it is the user's own code."""
        config = {name: serialize(self.settings.get(name)) for name in self.setting_fields}
        return {k: v for k, v in config.items() if v is not None or not self._ordinary}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Rebuild from the result of `get_config`."""
        return cls(**config)

    def replace(self, **changes: Any) -> Self:
        """Return a new description with some settings changed."""
        return type(self)(**self.settings | changes)


def is_built_in(value: object) -> bool:
    """Whether something is one of dualfit's own descriptions, and so is all in its settings."""
    return type(value) in _CLASSES


def serialize(value: Any) -> Any:
    """Return a setting in a form that JSON can hold, and that `resolve` takes back."""
    if is_built_in(value):
        return {"class_name": type(value).__name__, "config": value.get_config()}
    return list(value) if isinstance(value, tuple) else value


@functools.lru_cache(256)
def snake_case(name: str) -> str:
    """Spell a class name as Keras spells its instances: leaky_re_lu, conv2d_transpose."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


@functools.cache
def _members_by_name(family: Any, classes_so_far: int) -> dict[str, Any]:
    return {kind.__name__.lower(): kind for kind in family.members()}


def resolve[D: "Description"](
    family: type[D], label: str, value: Any, aliases: Mapping[str, str] = {}
) -> D:
    """Return the member of a family that an object, a class, a name or a config stands for.

    One of Keras's own objects stands for the member of the same name and settings.
    """
    if isinstance(value, family):
        return value
    config: Any = {}
    theirs = value if keras_objects.is_keras(value) and hasattr(value, "get_config") else None
    if theirs is not None:
        value = getattr(theirs, "__name__", type(theirs).__name__)
    elif isinstance(value, type) and issubclass(value, family):
        if value not in _CLASSES:
            raise SettingError(f"{label} is a class; make one with {value.__name__}().")
        value = value.__name__
    elif isinstance(value, dict) and value.keys() == {"class_name", "config"}:
        value, config = value["class_name"], value["config"]
    if not isinstance(value, str) or not isinstance(config, dict):
        kind = family.__name__.lower()
        raise refuse(label, f"one of dualfit's {kind} objects, or its name", value)
    members = _members_by_name(cast(Any, family), len(_CLASSES))
    member: type[D] | None = members.get(aliases.get(value.lower(), value).lower().replace("_", ""))
    if member is None:
        names = [*(snake_case(known.__name__) for known in members.values()), *aliases]
        raise SettingError(f"{label} cannot be {value[:80]!r}. {nearest(value, names)}")
    if theirs is not None and not isinstance(theirs, type):
        config = keras_objects.settings_of(theirs, member.setting_fields)
    for name, field in member.setting_fields.items():
        if field.default is dataclasses.MISSING and name not in config:
            raise SettingError(f"{label}: {member.__name__} needs its {name}.")
    return member.from_config(config)
