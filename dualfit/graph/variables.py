"""Variables: each holds one array of weights."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn, Protocol, Self

import numpy as np

from dualfit.errors import SettingError, TracingError
from dualfit.graph import checks, clock
from dualfit.graph.checks import Array, Shape
from dualfit.graph.context import active_trace
from dualfit.graph.randomness import draw_seed, generator
from dualfit.graph.shapes import MAX_VALUES
from dualfit.graph.tensors import OPS, EagerTensor, Operators, Tensor, Value

_UNUSED: Any = None


class Drawable(Protocol):
    """An initializer."""

    def draw(self, shape: Shape, random: "np.random.Generator") -> Array: ...


class Origin(NamedTuple):
    """Where a variable's start values come from."""

    seed: int
    layer: int  # among the model's layers that have weights
    weight: int  # within that layer


class Variable(Operators):
    """One array of weights. Read it with `numpy()`, and change it with `assign`.

    NumPy takes it as a read-only array of its present values. A layer's `add_weight` makes one;
    so does `Variable(values)`, as an attribute of a layer.
    """

    @checks.strict
    def __init__(
        self,
        initializer: Any,
        shape: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        self.name = "variable" if name is None else checks.text("name", name)
        self.initializer: Drawable | Array = initializer
        if not hasattr(initializer, "draw"):
            self.initializer = checks.finite_array("A Variable's first value", initializer)
            if shape is not None and _check_shape(shape) != self.initializer.shape:
                raise checks.refuse("shape", f"the values' own, {self.initializer.shape}", shape)
            shape = self.initializer.shape
        self.shape = _check_shape(shape)
        if dtype is not None:
            checks.float_dtype("A variable's dtype", dtype)  # it takes its model's, whichever
        self.learned = checks.flag("trainable", trainable)  # whether unfreezing makes it train
        self.is_loose = True  # made by hand, so it belongs to any layer that has it as an attribute
        self.is_statistic = False  # if so it stays in float64, and models see it as a constant
        self.is_embedding = False  # if so an index below 0 does not count from the end
        self.regularizer: Any = None
        self.constraint: Any = None
        self.origin: Origin | None = None
        self.model_dtype: str | None = None  # that of the models that hold it
        self.changed = self.revised = 0  # clock stamps: of its values, and of `trainable`
        self._trainable = self.learned
        self._array: Array | None = None

    @property
    def dtype(self) -> "np.dtype[Any]":
        """Its model's dtype; float32 until it has a model. It also equals its name."""
        return np.dtype("float64" if self.is_statistic else self.model_dtype or "float32")

    @property
    def trainable(self) -> bool:
        """Whether training changes it by its gradient. Assign False to freeze it."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        if checks.flag("trainable", value) != self._trainable:
            self._trainable, self.revised = bool(value), clock.tick()

    @property
    def size(self) -> int:
        """How many numbers it holds."""
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def value(self) -> Self:
        """The variable itself, which serves wherever its values do."""
        return self

    @property
    def array(self) -> Array:
        """The array itself, drawn if this is the first read. It is replaced, never written to.

        Until a model settles the dtype, it keeps every digit.
        """
        if self._array is None:
            self._array = self.start_values()
        return self._array

    @property
    def is_drawn(self) -> bool:
        """Whether it has been read or assigned."""
        return self._array is not None

    def undraw(self) -> None:
        """Forget its values and their origin, so that the next model to own it draws them anew."""
        self._array, self.origin, self.changed = None, None, clock.tick()

    def start_values(self) -> Array:
        """Return the values that it starts from."""
        values = self.initializer
        if not isinstance(values, np.ndarray):
            self.origin = origin = self.origin or Origin(draw_seed(), 0, 0)
            own = getattr(values, "seed", None)
            key = (origin.seed, "weights", *origin[1:]) if own is None else (own, "initializer")
            # Making a generator takes longer than drawing a small weight, and zeros need none.
            values = values.draw(
                self.shape, generator(*key) if hasattr(values, "seed") else _UNUSED
            )
        return np.asarray(values, self._stored_dtype)

    @property
    def _stored_dtype(self) -> str:
        return self.dtype.name if self.model_dtype else "float64"

    def settle(self, dtype: str) -> None:
        """Take on a model's dtype."""
        if self.model_dtype == dtype:
            return
        if self.model_dtype:
            self.revised = clock.tick()
        self.model_dtype = dtype
        if self._array is not None:
            self._array = self._array.astype(self.dtype, copy=False)

    def hold(self, array: Array, stamp: int) -> None:
        """Take an array that is already checked, and that nothing else will write to."""
        self._array, self.changed = array, stamp

    def checked(self, value: Any, label: str) -> Array:
        """Return a copy of some values, having checked that the variable can hold them."""
        array = checks.finite_array(label, value)
        if array.shape != self.shape:
            transposed = array.ndim == 2 and array.shape[::-1] == self.shape
            raise SettingError(
                f"{label} needs shape {self.shape}, not {array.shape}"
                + ("; kernels are (inputs, units), so transpose it." if transposed else ".")
            )
        if np.abs(array).max() > np.finfo(self._stored_dtype).max:
            raise SettingError(f"{label} overflows {self.dtype}; use dtype='float64'.")
        if self.is_statistic and self.name == "variance" and array.min() < 0:
            raise SettingError(f"{label} is a variance, so it must be 0 or more.")
        return array.astype(self._stored_dtype, order="C", copy=False)

    def numpy(self) -> Array:
        """Return a copy of the values."""
        return self.__array__().copy()

    def assign(self, value: Value) -> Self:
        """Replace the values. In a layer's `call`, this happens at each training step."""
        trace = active_trace()
        if trace is None:
            self.hold(self.checked(value, f"The new value of {self.name!r}"), clock.tick())
            return self
        if self.learned or self.is_statistic:
            raise SettingError(
                f"call assigns to {self.name!r}, which is not call's to change. Make a weight for "
                "that with add_weight(trainable=False)."
            )
        new = OPS["cast"](OPS["stop_gradient"](value), dtype="float")
        if tuple(new.shape) != self.shape:
            raise SettingError(f"{self.name!r} has shape {self.shape}, not {tuple(new.shape)}.")
        trace.updates[self] = new if isinstance(new, Tensor) else OPS["identity"](new)
        return self

    def assign_add(self, value: Value) -> Self:
        """Add to the values."""
        return self.assign(self + value)

    def assign_sub(self, value: Value) -> Self:
        """Subtract from the values."""
        return self.assign(self - value)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        # Another process has another clock.
        vars(self).update(attributes, changed=attributes["changed"] and clock.tick(), revised=0)

    def __repr__(self) -> str:
        values = "" if active_trace() else f", value={np.array2string(self.array, separator=', ')}"
        return f"Variable({self.name!r}, shape={self.shape}, dtype={self.dtype.name!r}{values})"

    # What follows makes it act as an array outside a trace.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if active_trace():
            raise TracingError(f"the weight {self.name!r} is asked for its values")
        view = self.array.astype(self.dtype, copy=False).view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def operate(self, name: str, *operands: Value) -> Value:
        if name == "get_item" and not _symbolic(operands):
            return self.__array__().view(EagerTensor)[operands[1]]
        return super().operate(name, *operands)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Value:
        if _symbolic(inputs):
            return super().__array_ufunc__(ufunc, method, *inputs, **options)
        if any(isinstance(out, Variable) for out in options.get("out", ())):
            self.__setitem__(..., None)
        arrays = [np.asarray(each) if isinstance(each, Variable) else each for each in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'Variable' object has no attribute {name!r}")
        if name == "T" and active_trace():
            return OPS["transpose"](self, axes=tuple(reversed(range(self.ndim))))
        return getattr(self.__array__(), name)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a variable that has no axis")
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return (self[place] for place in range(len(self)))

    def __bool__(self) -> bool:
        return bool(Tensor(self.shape, self.dtype.name) if active_trace() else self.__array__())

    def __float__(self) -> float:
        return float(self.__array__().item())

    def __format__(self, specification: str) -> str:
        return format(self.__array__(), specification) if specification else str(self)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise SettingError(f"The weight {self.name!r} is read-only; change it with assign.")


def hold_all(arrays: dict[Variable, Array]) -> None:
    """Give some variables arrays that are already checked."""
    stamp = clock.tick()
    for variable, array in arrays.items():
        variable.hold(array, stamp)


def _symbolic(operands: tuple[Value, ...]) -> bool:
    return active_trace() is not None or any(isinstance(each, Tensor) for each in operands)


def _check_shape(shape: Any) -> Shape:
    sizes = (shape,) if isinstance(shape, int) else shape
    if not isinstance(sizes, list | tuple) or len(sizes) > 8:
        raise checks.refuse("A weight's shape", "a tuple of sizes, such as (4, 2)", shape)
    checked = tuple([checks.count("Each size in a weight's shape", size) for size in sizes])
    if math.prod(checked) > MAX_VALUES:
        raise SettingError(
            f"A weight of shape {checked} is past the limit of {MAX_VALUES:,} parameters. Use "
            "fewer units."
        )
    return checked
