"""What an op is: a NumPy function for arrays, and a shape rule for symbolic tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from dualfit.errors import SettingError, TracingError
from dualfit.graph.checks import Array, refuse
from dualfit.graph.context import active_trace
from dualfit.graph.shapes import ROWS, Dims, Length, broadcast, check_size, known
from dualfit.graph.tensors import OPS, EagerTensor, Node, Size, Tensor, Value, as_one_call
from dualfit.graph.trees import leaves
from dualfit.graph.variables import Variable

# In a graph there is one kind of float: that of the model that runs it.
KINDS = ("bool", "int32", "int64", "float")


@dataclass(frozen=True, eq=False)
class Op:
    """A primitive of `dualfit.ops`. Each backend has a function for each.

    Its operands are positional, and its settings are keywords. The operands are first promoted,
    as in Keras, to one kind: at least `least`, and for `"bool"` exactly that.
    """

    name: str
    compute: Callable[..., Any]
    rule: Callable[..., Dims] = broadcast  # from the operands' dims and the settings
    least: Literal["bool", "int32", "float", "any"] = "any"
    result: str | None = None  # its kind, if not that of the operands
    fixed: tuple[str | None, ...] = ()  # the kind of each operand that is not promoted with them
    # Whether a row's result depends on other rows, where the shapes alone would not show it.
    mixes: Callable[..., bool] | None = None
    always_traced: bool = False  # whether it is a node in a trace even without symbolic operands
    is_input: ClassVar[bool] = False

    def __post_init__(self) -> None:
        OPS[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return find_op, (self.name,)

    def __repr__(self) -> str:
        return self.name

    @as_one_call
    def __call__(self, *args: Value, **settings: Any) -> Value:
        operands = [as_operand(arg) for arg in args]
        kinds = self._kinds(operands)
        try:
            dims = self.rule(*map(dims_of, operands), **settings)
        except SettingError as error:
            shapes = " and ".join(str(dims_of(operand)) for operand in operands)
            raise SettingError(f"{self.name} cannot take {shapes or 'this'}: {error}") from None
        kind = settings.get("dtype") or self.result or kinds[0 if None in self.fixed else -1]
        if not self.is_symbolic(operands, settings):
            if active_trace():
                check_size(dims)
            return self._compute(operands, kinds, kind, settings)
        converted = tuple(map(_converted, operands, kinds))
        return self.add_node(converted, settings, Tensor(dims, _dtype(kind, operands, True)))

    def is_symbolic(self, operands: Sequence[Value], settings: dict[str, Any]) -> bool:
        """Whether a call adds a node, rather than computing."""
        if active_trace() and self.always_traced:
            return True
        symbolic = (Tensor, Variable) if active_trace() else Tensor
        return any(isinstance(each, symbolic) for each in (*operands, *leaves(settings)))

    def add_node(
        self, operands: tuple[Value, ...], settings: dict[str, Any], output: Tensor
    ) -> Any:
        """Make a tensor the result of this op."""
        if trace := active_trace():
            trace.count_step()
        Node(self, operands, settings, output)
        return output

    def mixes_rows(self, node: Node) -> bool:
        """Whether one row's result can depend on the other rows, or on how many there are."""
        if isinstance(node.outputs, Size):
            return False  # until something uses it
        if self.mixes and self.mixes(*map(dims_of, node.args), **node.kwargs):
            return True
        unknown = [length for length in node.outputs.dims if not isinstance(length, int)]
        by_row = any(isinstance(t, Size) or known(t.dims) != t.dims for t in node.inputs)
        return by_row and unknown != [ROWS]

    def _kinds(self, operands: Sequence[Value]) -> list[str]:
        fixed = (*self.fixed, *[None] * (len(operands) - len(self.fixed)))
        free = [kind_of(operand) for operand, kind in zip(operands, fixed, strict=True) if not kind]
        common = self.least if self.least == "bool" else max(free, key=KINDS.index, default="bool")
        if self.least != "any":
            common = max(common, self.least, key=KINDS.index)
        return [kind or common for kind in fixed]

    def _compute(
        self, operands: list[Value], kinds: list[str], kind: str, settings: dict[str, Any]
    ) -> EagerTensor:
        arrays = [
            np.asarray(operand).astype(_dtype(own, operands), copy=False)
            for operand, own in zip(operands, kinds, strict=True)
        ]
        result = np.array(self.compute(*arrays, **settings), _dtype(kind, operands))
        return result.view(EagerTensor)


_identity = Op("identity", lambda x: x, lambda dims: dims, always_traced=True)


def as_symbolic(value: Value) -> Any:
    """In a trace, return a tensor: even for a variable or a constant."""
    value = as_operand(value)
    return value if isinstance(value, Tensor) else _identity(value)


def find_op(name: object) -> Op:
    """Return the primitive of a name."""
    op = OPS.get(name) if isinstance(name, str) else None
    if not isinstance(op, Op):
        raise refuse("An op", "one of dualfit's", name)
    return op


def as_operand(value: Value) -> Value:
    """Return a tensor, a variable, a Python number or an array of numbers."""
    if isinstance(value, Size):
        return OPS["count"](size=value)
    if isinstance(value, Tensor) or type(value) in (bool, int, float):
        return value
    trace = active_trace()
    if isinstance(value, Variable):
        if trace and value.is_statistic:
            return value.array
        return trace.updates.get(value, value) if trace else value
    if isinstance(value, list | tuple):
        symbolic = (Tensor, Variable) if trace else Tensor
        if any(isinstance(leaf, symbolic) for leaf in leaves(value)):
            return OPS["stack"](value)
    if isinstance(value, np.generic) and trace:
        value = value.item()
    return _as_array(value)


def _as_array(value: Any) -> Array:
    theirs = active_trace() and type(value).__module__.startswith(("keras", "tensorflow", "torch"))
    if theirs and (getattr(value, "trainable", False) or getattr(value, "requires_grad", False)):
        raise TracingError("a framework's own weight is used", "Make it with add_weight.")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise refuse("An op's operand", "a tensor, an array or a number", value)
    if isinstance(value, list | tuple):  # Python's numbers have Keras's default widths
        narrow = array.dtype.kind == "i" and np.abs(array).max(initial=0) < 2**31
        return array.astype("int32" if narrow else _dtype(kind_of(array), ()))
    return array


def dims_of(operand: Value) -> Dims:
    """Return the shape of an operand."""
    return operand.dims if isinstance(operand, Tensor) else getattr(operand, "shape", ())


def lengths_of(shape: Any) -> Dims:
    """Return the dims that a shape stands for, given as whole numbers and results of ops.shape."""
    if not isinstance(shape, tuple):
        raise refuse("A shape", "a tuple", shape)
    lengths: list[Length] = []
    for length in shape:
        if not isinstance(length, Size) and (type(length) is not int or length < 0):
            wanted = "a whole number, or ops.shape(x)[axis], or that times a whole number"
            raise refuse("Each length in a shape", wanted, length)
        lengths.append(length.length if isinstance(length, Size) else length)
    return tuple(lengths)


def kind_of(operand: Value) -> str:
    """Return which of the KINDS an operand is."""
    if type(operand) is int:
        return "int32" if abs(operand) < 2**31 else "int64"
    return kind_of_dtype(getattr(operand, "dtype", type(operand)))


def kind_of_dtype(dtype: Any) -> str:
    """Return the kind that holds a dtype. Narrow integers become int32."""
    if isinstance(dtype, str) and dtype in _COMMON_KINDS:
        return _COMMON_KINDS[dtype]
    try:
        found = np.dtype(getattr(dtype, "name", None) or dtype)
    except (TypeError, ValueError):
        found = np.dtype(object)
    if found.kind not in "biuf":
        raise refuse("dtype", "that of floats, integers or booleans, such as 'float32'", dtype)
    if found.kind in "iu":
        return "int32" if np.can_cast(found, np.int32) else "int64"
    return "float" if found.kind == "f" else "bool"


_COMMON_KINDS = {"float32": "float", "float64": "float"} | {kind: kind for kind in KINDS}


def _dtype(kind: str, operands: Sequence[Value], symbolic: bool = False) -> str:
    """Return the dtype that a kind has among some operands."""
    if kind != "float":
        return kind
    if trace := active_trace():  # a constant keeps its digits until a backend takes it
        return trace.dtype if symbolic else "float64"
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    wide = any(getattr(operand, "dtype", None) == "float64" for operand in tensors or operands)
    return "float64" if wide else "float32"


def _converted(operand: Value, kind: str) -> Value:
    """Return an operand as a node holds it: of the kind that the op computes in."""
    if isinstance(operand, Tensor | Variable):
        return operand if kind_of(operand) == kind else OPS["cast"](operand, dtype=kind)
    array = np.array(operand, "float64" if kind == "float" else kind)
    return array if array.ndim else array.item()
