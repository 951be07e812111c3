"""Each op as ONNX nodes. Most activations are spelled out, as runtimes lack them in float64."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dualfit.errors import warn
from dualfit.graph.tensors import Node, Tensor
from dualfit.graph.variables import Variable
from dualfit.ops.nn import SELU_ALPHA, SELU_SCALE
from dualfit.porting.obstacles import unconvertible

_END = 2**62  # of a slice that goes to the end


def element_type(dtype: str) -> int:
    """Return ONNX's number for a dtype."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Nodes:
    """Collects nodes. An argument is the name of a value, or else a constant."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._weights: dict[Variable, str] = {}

    def __call__(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        inputs = [value if isinstance(value, str) else self.constant(value) for value in arguments]
        name = f"/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: str | None = None) -> str:
        """Add a constant. A float has the model's dtype, unless it is given another."""
        array = np.asarray(value)
        array = array.astype(dtype or (self.dtype if array.dtype.kind == "f" else array.dtype))
        self.constants.append(numpy_helper.from_array(array, f"/constant_{len(self.constants)}"))
        return self.constants[-1].name

    def cast(self, x: str, dtype: str) -> str:
        """Convert to a dtype."""
        return self("Cast", x, to=element_type(dtype))

    def shape(self, lengths: tuple[Any, ...]) -> Any:
        """Return a shape whose lengths are numbers, or values that hold one."""
        if not any(isinstance(length, str) for length in lengths):
            return np.array(lengths, np.int64)
        return self("Concat", *(n if isinstance(n, str) else [n] for n in lengths), axis=0)

    def narrowly(self, operator: str, x: str) -> str:
        """Apply an operator that runtimes have only in float32."""
        if self.dtype == "float32":
            return self(operator, x)
        warn(f"ONNX runtimes have {operator.lower()} only in float32, so expect errors of 1e-7.")
        return self.cast(self(operator, self.cast(x, "float32")), self.dtype)

    def apply(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Add the nodes for an op."""
        name = node.operation.name
        if name not in ROWS:
            raise unconvertible(f"the op {name} to ONNX", "export to torch or Keras instead")
        # A plain integer has the width of the tensor beside it.
        widths = [x.dtype for x in node.args if isinstance(x, Tensor) and "int" in x.dtype]
        integers = (widths or [node.outputs.dtype if "int" in node.outputs.dtype else "int64"])[0]
        result = ROWS[name](self, *(self._operand(x, integers) for x in args), **kwargs)
        return self.cast(result, "int32") if name in _COUNTS else result

    def _operand(self, value: Any, integers: str) -> str:
        if isinstance(value, Variable):
            if value not in self._weights:
                self._weights[value] = self.constant(value.array)
            return self._weights[value]
        if isinstance(value, str):
            return value
        return self.constant(value, integers if type(value) is int else None)


Row = Callable[..., str]


def _same(operator: str) -> Row:
    return lambda g, *operands, **attributes: g(operator, *operands, **attributes)


def _narrow(operator: str) -> Row:
    return lambda g, x: g.narrowly(operator, x)


def _reduce(operator: str) -> Row:
    return lambda g, x, axis, keepdims: g(operator, x, list(axis), keepdims=int(keepdims))


def _place_of(operator: str) -> Row:
    return lambda g, x, axis: g(operator, x, axis=axis, keepdims=0)


def _log1p(g: Nodes, x: str) -> str:
    """Make up for the rounding of 1 + x."""
    u = g("Add", x, 1.0)
    return g("Where", g("Equal", u, 1.0), x, g("Mul", g("Log", u), g("Div", x, g("Sub", u, 1.0))))


def _expm1(g: Nodes, x: str) -> str:
    return g("Mul", g("Tanh", g("Mul", x, 0.5)), g("Add", g("Exp", x), 1.0))


def _arcsinh(g: Nodes, x: str) -> str:
    size = g("Min", g("Abs", x), 1e18)  # whose square float32 holds; past it, a logarithm is exact
    square = g("Mul", size, size)
    rest = g("Div", square, g("Add", g("Sqrt", g("Add", square, 1.0)), 1.0))
    beyond = g("Log", g("Max", g("Div", g("Abs", x), 1e18), 1.0))
    return g("Mul", g("Sign", x), g("Add", _log1p(g, g("Add", size, rest)), beyond))


def _softplus(g: Nodes, x: str) -> str:
    return g("Add", g("Relu", x), _log1p(g, g("Exp", g("Neg", g("Abs", x)))))


def _elu(g: Nodes, x: str, alpha: float) -> str:
    return g("Add", g("Relu", x), g("Mul", _expm1(g, g("Min", x, 0.0)), alpha))


def _gelu(g: Nodes, x: str) -> str:
    return g("Mul", g("Mul", x, g("Add", g.narrowly("Erf", g("Mul", x, math.sqrt(0.5))), 1.0)), 0.5)


def _bounded_relu(
    g: Nodes, x: str, slope: float, ceiling: float | None = None, threshold: float = 0.0
) -> str:
    above = x if ceiling is None else g("Min", x, float(ceiling))
    below = g("Mul", g("Sub", x, float(threshold)), float(slope))
    return g("Where", g("Greater", x, float(threshold)), above, below)


def _floor_divide(g: Nodes, a: str, b: str) -> str:
    return g("CastLike", g("Floor", g("Div", g.cast(a, "float64"), g.cast(b, "float64"))), a)


def _slice(g: Nodes, x: str, bounds: tuple[Any, ...]) -> str:
    starts = [start or 0 for start, _, _ in bounds]
    stops = [_END if stop is None else stop for _, stop, _ in bounds]
    return g("Slice", x, starts, stops, list(range(len(bounds))), [step for _, _, step in bounds])


def _take_along_axis(g: Nodes, x: str, indices: str, axis: int) -> str:
    lengths = g("ScatterElements", g("Shape", x), [axis], [1])
    return g("GatherElements", x, g("Expand", indices, lengths), axis=axis)


def _sort(g: Nodes, x: str, axis: int) -> str:
    values = g("TopK", x, g("Shape", x, start=axis, end=axis + 1), axis=axis, largest=0)
    g.nodes[-1].output.append(f"{values}_places")
    return values


def _arctan2(g: Nodes, y: str, x: str) -> str:
    turn = g("Where", g("Less", x, 0.0), g("Where", g("Less", y, 0.0), -math.pi, math.pi), 0.0)
    slope = g("Where", g("Equal", y, 0.0), 0.0, g("Div", y, x))
    return g("Add", g.narrowly("Atan", slope), turn)


def _sparse_from_logits(g: Nodes, logits: str, labels: str) -> str:
    chosen = g("GatherElements", g("LogSoftmax", logits), g("Unsqueeze", labels, [-1]), axis=-1)
    return g("Neg", g("Squeeze", chosen, [-1]))


def _noise(g: Nodes, shape: tuple[Any, ...], distribution: str, rate: float, seed: object) -> str:
    if distribution == "truncated_normal":
        raise unconvertible("random.truncated_normal to ONNX", "use random.normal")
    like = g("ConstantOfShape", g.shape(shape))
    drawn = g.cast(
        g("RandomNormalLike" if distribution == "normal" else "RandomUniformLike", like), g.dtype
    )
    if distribution != "dropout":
        return drawn
    return g("Div", g.cast(g("GreaterOrEqual", drawn, float(rate)), g.dtype), 1.0 - rate)


_ALIKE = "Abs Add Ceil Cos Equal Exp Floor Greater Identity Less Log Relu Round Sigmoid Sign Sin"
_ALIKE += " Softmax Sqrt Tanh Where"
_RENAMED = {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "negative": "Neg",
    "stop_gradient": "Identity",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
    "matrix_product": "MatMul",
    "concatenate": "Concat",
    "take": "Gather",
    "log_softmax": "LogSoftmax",
}
_IN_FLOAT32 = {"erf": "Erf", "tan": "Tan", "sinh": "Sinh", "cosh": "Cosh"}
_IN_FLOAT32 |= {f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "cosh", "tanh")}
_COUNTS = ("argmax", "argmin", "count", "arange")  # ONNX gives these in int64

ROWS: dict[str, Row] = {
    **{operator.lower(): _same(operator) for operator in _ALIKE.split()},
    **{name: _same(operator) for name, operator in _RENAMED.items()},
    **{name: _narrow(operator) for name, operator in _IN_FLOAT32.items()},
    **{name: _reduce(f"Reduce{name.title()}") for name in ("sum", "mean", "max", "min")},
    "prod": lambda g, x, axis: g("ReduceProd", x, [axis], keepdims=0),
    "argmax": _place_of("ArgMax"),
    "argmin": _place_of("ArgMin"),
    "cumsum": lambda g, x, axis: g("CumSum", x, np.array(axis)),
    "not_equal": lambda g, a, b: g("Not", g("Equal", a, b)),
    "square": lambda g, x: g("Mul", x, x),
    "squared_difference": lambda g, a, b: g("Pow", g("Sub", a, b), 2.0),
    "rsqrt": lambda g, x: g("Div", 1.0, g("Sqrt", x)),
    "log1p": _log1p,
    "expm1": _expm1,
    "arcsinh": _arcsinh,
    "floor_divide": _floor_divide,
    "mod": lambda g, a, b: g("Sub", a, g("Mul", _floor_divide(g, a, b), b)),
    "cast": lambda g, x, dtype: g.cast(x, g.dtype if dtype == "float" else dtype),
    "silu": lambda g, x: g("Mul", x, g("Sigmoid", x)),
    "softplus": _softplus,
    "elu": _elu,
    "selu": lambda g, x: g("Mul", _elu(g, x, SELU_ALPHA), SELU_SCALE),
    "gelu": _gelu,
    "leaky_relu": _bounded_relu,
    "bounded_relu": _bounded_relu,
    "size": lambda g, x, axis, times: g("Mul", g("Shape", x, start=axis, end=axis + 1), [times]),
    "count": lambda g, size: g("Squeeze", size),
    "arange": lambda g, size: g("Range", np.array(0), g("Squeeze", size), np.array(1)),
    "reshape": lambda g, x, shape: g("Reshape", x, g.shape(shape)),
    "broadcast_to": lambda g, x, shape: g("Expand", x, g.shape(shape)),
    "transpose": lambda g, x, axes: g("Transpose", x, perm=axes),
    "expand_dims": lambda g, x, axis: g("Unsqueeze", x, [axis]),
    "squeeze": lambda g, x, axis: g("Squeeze", x, [axis]),
    "flip": lambda g, x, axis: g("Slice", x, [-1], [-_END], [axis], [-1]),
    "slice": _slice,
    "select": lambda g, x, axis, index: g("Gather", x, np.array(index), axis=axis),
    "take_along_axis": _take_along_axis,
    "einsum": lambda g, *operands, subscripts: g("Einsum", *operands, equation=subscripts),
    "sort": _sort,
    "arctan2": _arctan2,
    "binary_from_logits": lambda g, x, y: g("Sub", _softplus(g, x), g("Mul", x, y)),
    "sparse_from_logits": _sparse_from_logits,
    "noise": _noise,
}
