"""Symbolic tensors, and the nodes that they come from."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn, Self

import numpy as np

from dualfit.errors import SettingError, TracingError
from dualfit.graph.checks import Array
from dualfit.graph.shapes import Dims, Length, OpenShape, check_size, open_shape
from dualfit.graph.trees import Tree, leaves

# Whatever an op takes or gives: a symbolic tensor, a variable, an array or a number.
type Value = Any


# The ops by name. `dualfit.ops` defines them; Python's operators look them up here.
OPS: dict[str, Any] = {}

_UFUNCS = {"absolute": "abs", "remainder": "mod", "invert": "logical_not"}
_UFUNCS |= {f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "xor")}
_serials = itertools.count()
_call: ContextVar[object] = ContextVar("call", default=None)


def as_one_call[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Mark the nodes that a function makes as those of one op."""

    @functools.wraps(function)
    def marked(*args: P.args, **kwargs: P.kwargs) -> T:
        token = _call.set(_call.get() or object())
        try:
            return function(*args, **kwargs)
        finally:
            _call.reset(token)

    return marked


class EagerTensor(np.ndarray[Any, Any]):
    """A NumPy array that also has Keras's `numpy()`: what a call on arrays returns."""

    def numpy(self) -> Array:
        """Return the values as a plain array, or as a number if there is no axis."""
        plain: Array = np.asarray(self)[()]
        return plain

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(EagerTensor)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _operator(name: str, reflected: bool = False) -> Callable[..., Value]:
    def apply(self: "Operators", *other: Value) -> Value:
        return self.operate(name, *((*other, self) if reflected else (self, *other)))

    return apply


class Operators:
    """Python's operators, as ops."""

    def operate(self, name: str, *operands: Value) -> Value:
        """Apply the op of a name."""
        return OPS[name](*operands)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("logical_and"), _operator("logical_and", True)
    __or__, __ror__ = _operator("logical_or"), _operator("logical_or", True)
    __xor__, __rxor__ = _operator("logical_xor"), _operator("logical_xor", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __abs__ = _operator("negative"), _operator("abs")
    __invert__, __getitem__ = _operator("logical_not"), _operator("get_item")
    __hash__ = object.__hash__

    def __pos__(self) -> Self:
        return self

    def __eq__(self, other: object) -> Value:
        return other is not None and self.operate("equal", self, other)

    def __ne__(self, other: object) -> Value:
        return other is None or self.operate("not_equal", self, other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Value:
        """Let an array stand on the left of an operator."""
        name = _UFUNCS.get(ufunc.__name__, ufunc.__name__)
        if method != "__call__" or options or name not in OPS:
            raise TracingError("NumPy was given a symbolic tensor")
        return self.operate(name, *inputs)


class Node:
    """One call of an op or a layer on symbolic tensors."""

    def __init__(
        self, operation: Any, args: tuple[Tree, ...], kwargs: dict[str, Tree], outputs: Tree
    ) -> None:
        self.operation, self.args, self.kwargs, self.outputs = operation, args, kwargs, outputs
        self.serial = next(_serials)
        self.call = _call.get()  # the same for all the nodes that one call of an op makes
        self.operands = leaves((args, kwargs))
        self.inputs = [operand for operand in self.operands if isinstance(operand, Tensor)]
        for output in leaves(outputs):
            output.node = self


class Tensor(Operators):
    """A shape and a dtype that stand for values to come, as `Input` returns.

    Layers, `dualfit.ops`, arithmetic, comparison and slicing all give further symbolic tensors.
    """

    def __init__(self, dims: Dims, dtype: str, name: str | None = None) -> None:
        check_size(dims)
        self.dims, self.dtype, self.name = dims, dtype, name
        self.node: Node | None = None  # what computes it; None for the input of a trace

    @property
    def shape(self) -> OpenShape:
        """The length of each axis, with None for the number of rows."""
        return open_shape(self.dims)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.dims)

    def like(self, float_dtype: str | None = None) -> "Tensor":
        """Return a new tensor of the same shape, kind and shape of mask, which nothing computes."""
        dtype = float_dtype if float_dtype and self.dtype.startswith("float") else self.dtype
        twin = Tensor(self.dims, dtype, self.name)
        if (mask := mask_of(self)) is not None:
            set_mask(twin, Tensor(getattr(mask, "dims", mask.shape), "bool"))
        return twin

    def __repr__(self) -> str:
        name = f", name={self.name!r}" if self.name else ""
        return f"Tensor(shape={self.shape}, dtype={self.dtype!r}{name})"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a Graph copies the tensors that matter

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[place] for place in range(len(self)))

    def __len__(self) -> int:
        if not self.dims or not isinstance(self.dims[0], int):
            raise TracingError("Python asks for the number of rows", "Use ops.shape(x)[0].")
        return self.dims[0]

    def __bool__(self) -> NoReturn:
        cure = "Use ops.where(condition, a, b), which chooses for each value."
        raise TracingError("Python branches on a tensor's value", cure)

    def numpy(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse: there are no values yet."""
        raise TracingError("a symbolic tensor is asked for its values")

    __array__ = __float__ = __int__ = __index__ = __tf_tensor__ = __array_function__ = numpy

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise TracingError("torch was given a symbolic tensor")

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise SettingError("A tensor cannot be written to; use ops.where or ops.concatenate.")


class Size(Tensor):
    """The length of an unknown axis, as `ops.shape` gives it. It can stand in a shape."""

    def __init__(self, length: Length) -> None:
        super().__init__((), "int32")
        self.length = length

    def like(self, float_dtype: str | None = None) -> "Size":
        return Size(self.length)

    def operate(self, name: str, *operands: Value) -> Value:
        others = [operand for operand in operands if operand is not self]
        if (
            name == "multiply"
            and [type(other) for other in others] == [int]
            and others[0] > 0
            and self.node
        ):
            settings = self.node.kwargs | {"times": self.node.kwargs["times"] * others[0]}
            return self.node.operation(*self.node.args, **settings)
        return super().operate(name, *operands)


def mask_of(value: Value) -> Value:
    """Return which steps of a tensor are real and not padding; or None if all are."""
    return getattr(value, "_keras_mask", None)


def set_mask(value: Value, mask: Value) -> None:
    """Give a tensor its mask, under the name by which Keras code reads it."""
    value._keras_mask = mask
