"""Where a model's graph begins."""

import dataclasses
from typing import Annotated, Any

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import RowShape
from dualfit.graph.operations import kind_of_dtype
from dualfit.graph.shapes import ROWS, OpenShape
from dualfit.graph.tensors import Node, Tensor
from dualfit.graph.trees import Tree
from dualfit.layers.base import Layer


def _input_dtype(label: str, value: Any) -> str:
    if value is str or (isinstance(value, str) and value in ("string", "str")):
        raise SettingError(f"{label} cannot be text. Encode it as integers, for an Embedding.")
    kind = kind_of_dtype(value)
    return checks.float_dtype(label, value) if kind == "float" else kind


class InputLayer(Layer):
    """The layer behind an `Input`. It can stand first in a `Sequential`."""

    shape: RowShape | None = None
    _: dataclasses.KW_ONLY
    dtype: Annotated[str, _input_dtype] | None = None  # type: ignore[assignment]

    is_input = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.shape is None) == (self.input_shape is None):
            raise SettingError("An input needs the shape of one row, such as shape=(4,).")
        self.built = True

    @property
    def row_shape(self) -> OpenShape:
        """The shape of one row."""
        shape: OpenShape = self.input_shape if self.shape is None else self.shape  # type: ignore[assignment]
        return shape

    def _connection(self) -> Node:
        if self._first_call is None:
            tensor = Tensor((ROWS, *self.row_shape), self.dtype or "float32", self.name)
            self._first_call = Node(self, (), {}, tensor)
        return self._first_call

    @property
    def input(self) -> Tree:
        return self.output

    def __call__(self, *args: Any, **kwargs: Any) -> Tree:
        raise SettingError("An InputLayer is not called; take its output, or use Input(shape).")


@checks.strict
def Input(
    shape: Any = None,
    batch_size: int | None = None,
    dtype: Any = None,
    *,
    batch_shape: Any = None,
    name: str | None = None,
) -> Tensor:
    """Return a symbolic tensor for a model's input, given the shape of one row: `Input((4,))`.

    None stands for an axis of any length, such as a sequence's steps: `Input((None, 3))`.
    With an integer `dtype`, the values stay integers. Any float takes the model's dtype.
    A model takes any number of rows, whatever `batch_size` or `batch_shape` say.
    """
    if batch_shape is not None:
        if shape is not None or not isinstance(batch_shape, list | tuple) or not batch_shape:
            raise checks.refuse(
                "batch_shape", "a shape with rows first, in place of shape", batch_shape
            )
        batch_size, *shape = batch_shape
    if batch_size is not None:
        checks.count("batch_size", batch_size)
    tensor: Tensor = InputLayer(shape, dtype=dtype, name=name).output
    return tensor
