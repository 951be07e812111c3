"""What takes the place of a part that cannot convert, so that the rest can still be read."""

from collections.abc import Sequence

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph.operations import dims_of
from dualfit.graph.shapes import Dims, Rows
from dualfit.graph.tensors import Tensor, Value


def placeholder(dims: Dims, dtype: str, inputs: Sequence[Tensor], rows: Value) -> Value:
    """Return a tensor that follows from some others. Its values mean nothing.

    `rows` is the length of the batch. A part that keeps a shape is taken to keep its layout too.
    """
    total = sum((ops.sum(ops.cast(x, "float32")) for x in inputs), ops.cast(rows, "float32"))
    for x in inputs:
        if dims_of(x) == dims:
            return ops.cast(ops.cast(x, "float32") + total, dtype)
    if None in dims:
        raise SettingError("the shape of its result is not known")
    shape = [rows * length.times if isinstance(length, Rows) else length for length in dims]
    return ops.cast(ops.broadcast_to(total, shape), dtype)
