"""Checks on arguments. Each takes a label and a value, and returns the value in plain form."""

import functools
import inspect
import math
import numbers
import reprlib
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from dualfit.errors import SettingError, TracingError, nearest, warn

Array = NDArray[Any]
Shape = tuple[int, ...]

MAX_WIDTH = 2**20
MAX_SHAPE_VALUES = 2**22  # such as a colour image of 1,024 by 1,024

# Keras arguments that dualfit has no use for, and what to do instead.
_INSTEAD = {
    "lr": "Write learning_rate.",
    "weighted_metrics": "Use metrics; or give sample_weight to a metric's update_state by hand.",
    "dtype": "Pass dtype to the model: it holds for the whole model.",
    "decay": "Pass a schedule from dualfit.optimizers.schedules as learning_rate.",
}


def refuse(label: str, wanted: str, value: object) -> SettingError:
    """Return the error for an argument that is not what it should be."""
    return SettingError(f"{label} must be {wanted}, not {reprlib.repr(value)}.")


def strict[**P, T](function: Callable[P, T], other_names: Mapping[str, str] = {}) -> Callable[P, T]:
    """Make a function answer an unknown keyword with advice, and take others for its own."""
    known = dict.fromkeys(name for name in inspect.signature(function).parameters if name != "self")
    constructor = function.__name__ == "__init__"

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        if kwargs.get("dtype", 0) is None and "dtype" not in known:
            del kwargs["dtype"]  # subclasses hand Keras's default on
        if "decay" in kwargs and "learning_rate" in known:
            del kwargs["decay"]
            warn(f"decay has no effect, as in Keras 3. {_INSTEAD['decay']}")
        for other, name in other_names.items():
            if other in kwargs and name not in kwargs:
                kwargs[name] = kwargs.pop(other)
        for name in kwargs:
            if name not in known:
                owner = type(args[0]).__name__ if constructor else function.__name__
                advice = _INSTEAD.get(name) or nearest(name, known)
                raise SettingError(f"{owner} does not support {name!r}. {advice}")
        return function(*args, **kwargs)

    return checked


def whole(low: int, high: int = 2**63 - 1) -> Callable[[str, Any], int]:
    """Return a check for a whole number from `low` to `high`."""

    def check(label: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
            raise refuse(label, f"a whole number, {low} or more", value)
        if int(value) > high:
            raise refuse(label, f"at most {high:,}", value)
        return int(value)

    return check


def number(wanted: str, allowed: Callable[[float], bool]) -> Callable[[str, Any], float]:
    """Return a check for a finite number that passes a test."""

    def check(label: str, value: Any) -> float:
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (real and -1e300 < value < 1e300 and allowed(float(value))):
            raise refuse(label, wanted, value)
        return float(value)

    return check


def one_of(*names: str) -> Callable[[str, Any], str]:
    """Return a check for one of some names, in any letter case."""
    by_lower = {name.lower(): name for name in names}

    def check(label: str, value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in by_lower:
            raise SettingError(f"{label} cannot be {reprlib.repr(value)}. {nearest(value, names)}")
        return by_lower[value.lower()]

    return check


def flag(label: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise refuse(label, "True or False", value)
    return bool(value)


def flag_or_auto(label: str, value: Any) -> bool | str:
    return one_of("auto")(label, value) if isinstance(value, str) else flag(label, value)


def custom_objects(value: Any) -> dict[str, Any]:
    """Check Keras's argument of that name."""
    given = {} if value is None else value
    if not isinstance(given, Mapping) or not all(map(callable, given.values())):
        raise refuse("custom_objects", "a dict of classes and functions, by their names", value)
    return dict(given)


def text(label: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise refuse(label, "some text", value)
    return str(value)


def shape(label: str, value: Any) -> Shape:
    if not isinstance(value, list | tuple) or len(value) > 8:
        raise refuse(label, "the shape of one row, such as (4,)", value)
    sizes = tuple(count(f"Each size in {label}", size) for size in value)
    if math.prod(sizes) > MAX_SHAPE_VALUES:
        raise refuse(label, f"a shape of at most {MAX_SHAPE_VALUES:,} values", value)
    return sizes


def open_shape(label: str, value: Any) -> tuple[int | None, ...]:
    """Check a shape in which None stands for an axis of any length."""
    listed = isinstance(value, list | tuple)
    sizes = shape(label, [1 if size is None else size for size in value] if listed else value)
    return tuple(None if given is None else size for given, size in zip(value, sizes, strict=True))


def finite_array(label: str, value: Any) -> Array:
    """Return a float64 copy of some numbers, none of them NaN or infinite."""
    try:
        array = np.asarray(value).astype(np.float64, casting="same_kind")
    except TracingError:
        raise
    except (TypeError, ValueError, RuntimeError):
        raise refuse(label, "an array of numbers", value) from None
    if not np.isfinite(array).all():
        raise SettingError(f"{label} must hold finite numbers, but holds NaN or infinity.")
    return array


def float_dtype(label: str, value: Any) -> str:
    """Check a dtype of weights, as NumPy, a framework or text gives it."""
    name = getattr(value, "__name__", None) or getattr(value, "name", None) or str(value)
    name = {"float": "float64"}.get(name, name).removeprefix("torch.")
    if name not in ("float32", "float64"):
        error = refuse(label, "'float32' or 'float64'", value)
        raise SettingError(f"{error} dualfit has no mixed precision.") if "16" in name else error
    return name


def constants(label: str, value: Any) -> Any:
    """Check a number or an array of them, and return it in a form that JSON can hold."""
    return finite_array(label, value).tolist()


def axes(label: str, value: Any) -> int | tuple[int, ...]:
    """Check an axis or a list of them, other than that of the rows."""
    listed = value if isinstance(value, list | tuple) else [value]
    found = tuple(whole(-8, 8)(label, axis) for axis in listed)
    if 0 in found or not found:
        raise refuse(label, "an axis other than 0, which is that of the rows", value)
    return found[0] if len(found) == 1 else found


def axis(label: str, value: Any) -> int:
    found = axes(label, value)
    if not isinstance(found, int):
        raise refuse(label, "one axis", value)
    return found


count = whole(1)
index = whole(0)
width = whole(1, MAX_WIDTH)
real = number("a finite number", lambda value: True)
positive = number("a number above 0", lambda value: value > 0)
non_negative = number("a number, 0 or more", lambda value: value >= 0)
fraction = number("a number from 0 up to, but not including, 1", lambda value: 0 <= value < 1)
proportion = number("a number from 0 to 1", lambda value: 0 <= value <= 1)

# Types for the fields of a Description, which runs the check on every assignment.
Count = Annotated[int, count]
Index = Annotated[int, index]
Width = Annotated[int, width]
Real = Annotated[float, real]
Positive = Annotated[float, positive]
NonNegative = Annotated[float, non_negative]
Fraction = Annotated[float, fraction]
Proportion = Annotated[float, proportion]
Flag = Annotated[bool, flag]
Text = Annotated[str, text]
Axis = Annotated[int, axis]
Axes = Annotated[int | tuple[int, ...], axes]
RowShape = Annotated[tuple[int | None, ...], open_shape]
Constants = Annotated[Any, constants]
Convention = Annotated[str, one_of("keras", "torch")]
