"""Each op as Keras code: for training, for `to_keras` and for scripts alike."""

from collections.abc import Callable
from typing import Any

from dualfit.graph.tensors import Node
from dualfit.porting.code import Call, Infix, Subscript

Row = Callable[..., Any]  # from operands and settings to an expression

_ALIKE = (
    "add subtract multiply divide floor_divide mod power maximum minimum arctan2 negative abs sign "
    "square floor ceil round sqrt rsqrt exp expm1 log log1p erf sin cos tan arcsin arccos arctan "
    "sinh cosh tanh arcsinh arccosh arctanh stop_gradient equal not_equal less less_equal greater "
    "greater_equal logical_and logical_or logical_not where relu sigmoid softplus silu softmax "
    "log_softmax sum mean max min prod argmax argmin cumsum squeeze expand_dims flip transpose "
    "take take_along_axis binary_crossentropy categorical_crossentropy "
    "sparse_categorical_crossentropy"
)
_STANDALONE = ("gelu", "leaky_relu", "elu", "selu", "bounded_relu", "sort")


def _function(name: str) -> Row:
    return lambda *operands, **settings: Call(name, *operands, **settings)


def _size(x: Any, axis: int, times: int) -> Any:
    length = Subscript(Call("ops.shape", x), axis)
    return length if times == 1 else Infix("*", length, times)


def _add_product(a: Any, b: Any, c: Any, by: float) -> Any:
    product = Infix("*", b, c)
    if abs(by) == 1:
        return Infix("+" if by > 0 else "-", a, product)
    return Infix("+", a, Infix("*", product, by))


def _noise(floats: str, shape: Any, distribution: str, rate: float, seed: object) -> Call:
    if distribution == "dropout":
        return Call("keras.random.dropout", Call("ops.ones", shape, floats), rate)
    return Call(f"keras.random.{distribution}", shape, dtype=floats)


OPS: dict[str, Row] = {
    **{name: _function(f"ops.{name}") for name in _ALIKE.split()},
    **{name: _function(name) for name in _STANDALONE},
    "identity": _function("ops.convert_to_tensor"),
    "matrix_product": _function("ops.matmul"),
    "squared_difference": lambda a, b: Call("ops.square", Call("ops.subtract", a, b)),
    "lerp": lambda a, b, by: Infix("+", a, Infix("*", Infix("-", b, a), by)),
    "add_product": _add_product,
    "size": _size,
    "count": lambda size: Call("ops.convert_to_tensor", size, "int32"),
    "arange": lambda size: Call("ops.arange", size, dtype="int32"),
    "reshape": lambda x, shape: Call("ops.reshape", x, shape),
    "broadcast_to": lambda x, shape: Call("ops.broadcast_to", x, shape),
    "concatenate": lambda *xs, axis: Call("ops.concatenate", list(xs), axis),
    "slice": lambda x, bounds: Subscript(x, tuple(slice(*each) for each in bounds)),
    "select": lambda x, axis, index: Subscript(x, (*[slice(None)] * axis, index)),
    "einsum": lambda *xs, subscripts: Call("ops.einsum", subscripts, *xs),
    "binary_from_logits": lambda logits, y: Call("binary_from_logits", logits, y),
    "sparse_from_logits": lambda logits, y: Call("sparse_from_logits", logits, y),
}

# These are first given the dtype of the model's floats.
MAKERS: dict[str, Row] = {
    "cast": lambda floats, x, dtype: Call("ops.cast", x, floats if dtype == "float" else dtype),
    "noise": _noise,
}


def op_call(node: Node, operands: list[Any], settings: dict[str, Any], floats: str) -> Any:
    """Return the expression that applies a node's op."""
    name = node.operation.name
    if name in MAKERS:
        return MAKERS[name](floats, *operands, **settings)
    return OPS[name](*operands, **settings)
