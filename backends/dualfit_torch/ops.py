"""Each op as torch code. Activations are modules, so that a chain can be an nn.Sequential."""

from collections.abc import Callable
from typing import Any

from dualfit.porting.code import Call, Infix, Method, Name, Subscript

SOFTPLUS_CUT = 40  # torch's own, 20, is off by up to 2e-9

Row = Callable[..., Any]  # from operands and settings to an expression

ACTIVATIONS: dict[str, Callable[..., Call]] = {
    "relu": lambda: Call("nn.ReLU"),
    "tanh": lambda: Call("nn.Tanh"),
    "sigmoid": lambda: Call("nn.Sigmoid"),
    "gelu": lambda: Call("nn.GELU"),
    "silu": lambda: Call("nn.SiLU"),
    "selu": lambda: Call("KerasSELU"),
    "softplus": lambda: Call("nn.Softplus", threshold=SOFTPLUS_CUT),
    "elu": lambda alpha: Call("nn.ELU", alpha),
    "leaky_relu": lambda slope: Call("nn.LeakyReLU", slope),
    "bounded_relu": lambda ceiling, slope, threshold: Call(
        "BoundedReLU", ceiling, slope, threshold
    ),
    "softmax": lambda axis: Call("nn.Softmax", dim=axis),
    "log_softmax": lambda axis: Call("nn.LogSoftmax", dim=axis),
}

# The function for each module that has no state, and the same arguments after the input.
FUNCTIONS = {
    "nn.ReLU": "F.relu",
    "nn.ReLU6": "F.relu6",
    "nn.Tanh": "torch.tanh",
    "nn.Sigmoid": "torch.sigmoid",
    "nn.GELU": "F.gelu",
    "nn.SiLU": "F.silu",
    "nn.SELU": "F.selu",
    "nn.Softplus": "F.softplus",
    "nn.ELU": "F.elu",
    "nn.LeakyReLU": "F.leaky_relu",
    "nn.Softmax": "F.softmax",
    "nn.LogSoftmax": "F.log_softmax",
}

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "mod": "%"}
_INFIX |= {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">"}
_INFIX |= {"greater_equal": ">=", "matrix_product": "@"}
# These take a Python number for an operand, if the other is a tensor.
TAKE_NUMBERS = {*_INFIX, "power"}
_ALIKE = (
    "negative abs sign square floor ceil round sqrt rsqrt exp expm1 log log1p erf sin cos tan "
    "arcsin arccos arctan arctan2 sinh cosh arcsinh arccosh arctanh logical_and logical_or "
    "logical_not where"
)


# These act on each place by itself, so the order of the axes is nothing to them.
POINTWISE = {*_INFIX, *_ALIKE.split(), *ACTIVATIONS} - {"matrix_product", "softmax", "log_softmax"}
POINTWISE |= {"identity", "stop_gradient", "cast", "power", "floor_divide", "maximum", "minimum"}


def _function(name: str) -> Row:
    return lambda *operands: Call(name, *operands)


def _infix(symbol: str) -> Row:
    return lambda left, right: Infix(symbol, left, right)


def _along(name: str) -> Row:
    return lambda x, axis: Method(x, name, axis)


def _reduction(name: str) -> Row:
    return lambda x, axis, keepdims: Method(
        x, name, axis[0] if len(axis) == 1 else axis, **{"keepdim": True} if keepdims else {}
    )


def _size(x: Any, axis: int, times: int) -> Any:
    length = Method(x, "size", axis)
    return length if times == 1 else Infix("*", length, times)


def _noise(
    like: Name, shape: tuple[Any, ...], distribution: str, rate: float, seed: object
) -> Call:
    empty = Call(f"{like}.new_empty", shape)
    return {
        "normal": Call("torch.randn_like", empty),
        "uniform": Call("torch.rand_like", empty),
        "truncated_normal": Call("nn.init.trunc_normal_", empty),
        "dropout": Call("F.dropout", Call(f"{like}.new_ones", shape), rate),
    }[distribution]


OPS: dict[str, Row] = {
    **{name: _infix(symbol) for name, symbol in _INFIX.items()},
    **{name: _function(f"torch.{name}") for name in _ALIKE.split()},
    "identity": lambda x: x,
    "stop_gradient": lambda x: Method(x, "detach"),
    "cast": lambda x, dtype: Method(x, {"int64": "long", "int32": "int", "bool": "bool"}[dtype]),
    "power": _function("torch.pow"),
    "floor_divide": lambda a, b: Call("torch.div", a, b, rounding_mode="floor"),
    "maximum": _function("maximum"),
    "minimum": _function("minimum"),
    "squared_difference": _function("squared_difference"),
    "lerp": lambda a, b, by: Call("torch.lerp", a, b, by),
    "add_product": lambda a, b, c, by: Call("torch.addcmul", a, b, c, value=by),
    "sum": _reduction("sum"),
    "mean": _reduction("mean"),
    "max": _reduction("amax"),
    "min": _reduction("amin"),
    **{name: _along(name) for name in ("prod", "argmax", "argmin", "cumsum", "squeeze")},
    "expand_dims": _along("unsqueeze"),
    "sort": lambda x, axis: Subscript(Call("torch.sort", x, dim=axis, stable=True), 0),
    "flip": lambda x, axis: Method(x, "flip", axis),
    "size": _size,
    "reshape": lambda x, shape: Method(x, "reshape", *shape or [()]),
    "broadcast_to": lambda x, shape: Call("torch.broadcast_to", x, shape),
    "transpose": lambda x, axes: Method(x, "permute", *axes),
    "concatenate": lambda *xs, axis: Call("torch.cat", list(xs), axis),
    "slice": lambda x, bounds: Subscript(x, tuple(slice(*each) for each in bounds)),
    "select": lambda x, axis, index: Subscript(x, (*[slice(None)] * axis, index)),
    "take": lambda x, indices, axis: Call("take", x, indices, axis),
    "take_along_axis": lambda x, indices, axis: Call("take_along_axis", x, indices, axis),
    "einsum": lambda *xs, subscripts: Call("torch.einsum", subscripts, *xs),
    "binary_from_logits": _function("binary_from_logits"),
    "sparse_from_logits": _function("sparse_from_logits"),
}

# These make a tensor, or cast one to floats. They are first given one that has the model's dtype
# and device.
MAKERS: dict[str, Row] = {
    "cast": lambda like, x, dtype: Method(x, "to", Name(f"{like}.dtype")),
    "count": lambda like, size: Call(f"{like}.new_full", (), size, dtype=Name("torch.int32")),
    "arange": lambda like, size: Call("torch.arange", size, device=Name(f"{like}.device")),
    "noise": _noise,
}
