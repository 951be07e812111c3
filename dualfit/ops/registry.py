"""How the functions of `dualfit.ops` are declared."""

from collections.abc import Callable
from typing import Any, Literal, cast

from dualfit.graph.checks import strict
from dualfit.graph.operations import Op, as_operand, dims_of
from dualfit.graph.shapes import Dims
from dualfit.graph.tensors import OPS, Value, as_one_call

Least = Literal["bool", "int32", "float", "any"]


def public[F: Callable[..., Any]](function: F) -> F:
    """Mark a function as an op, so that operators and error messages can find it by name."""
    marked = cast(F, as_one_call(strict(function)))
    OPS.setdefault(function.__name__, marked)
    return marked


def unary(name: str, compute: Callable[..., Any], least: Least, result: str | None = None) -> Op:
    """Declare a primitive that works on each value by itself."""
    return Op(name, compute, lambda dims: dims, least, result)


def rank_of(x: Value) -> int:
    """Count the axes of anything that an op takes."""
    return len(dims_of(as_operand(x)))


def along_unknown_axis(dims: Dims, *_: Dims, axis: int, **__: Any) -> bool:
    """Whether an op that works along an axis is working along the rows."""
    return not isinstance(dims[axis], int)
