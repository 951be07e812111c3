"""The catalogue of ops. Each case is a function of `o`, keras.ops or dualfit.ops, and two tensors.

The tensors are (rows, 3, 4). A case named "op/form" is a further form of an op.
"""

import numpy as np

import dualfit

SHAPE = (3, 4)
X, Y = np.random.default_rng(3).normal(size=(2, 5, *SHAPE))


def plain(name, *args, **kwargs):
    return lambda o, x, y: getattr(o, name)(x, *args, **kwargs)


def of(name, prepare):
    return lambda o, x, y: getattr(o, name)(prepare(o, x))


def of_both(name):
    return lambda o, x, y: getattr(o, name)(x, y)


def whole(o, x):
    return o.cast(x * 3, "int32")


def share(o, x):
    return o.exp(x) / o.sum(o.exp(x), axis=-1, keepdims=True)


ANY_VALUE = (
    "abs absolute arcsinh arctan ceil cos cosh elu erf exp expm1 floor gelu hard_sigmoid hard_silu "
    "isfinite isinf isnan leaky_relu log_sigmoid log_softmax negative ones_like reciprocal relu "
    "relu6 round selu sigmoid sign silu sin sinh softmax softplus softsign sort square swish tan "
    "tanh tril triu zeros_like diff normalize convert_to_tensor array"
)
PAIRS = (
    "add arctan2 divide divide_no_nan equal floor_divide greater greater_equal less less_equal "
    "logaddexp maximum minimum mod multiply not_equal subtract true_divide"
)
REDUCTIONS = "amax amin argmax argmin cumsum logsumexp max mean min norm prod std sum var flip"
ABOVE_ONE = "arccosh log log10 log1p log2 rsqrt sqrt"

OP_CASES = {
    **{name: plain(name) for name in ANY_VALUE.split()},
    **{name: of_both(name) for name in PAIRS.split()},
    **{name: plain(name, axis=1) for name in REDUCTIONS.split()},
    **{name: of(name, lambda o, x: x * x + 1.5) for name in ABOVE_ONE.split()},
    **{name: of(name, lambda o, x: x / 4) for name in ("arccos", "arcsin", "arctanh")},
    **{
        name: lambda o, x, y, name=name: getattr(o, name)(x > 0, y > 0)
        for name in ("logical_and", "logical_or", "logical_xor")
    },
    "logical_not": of("logical_not", lambda o, x: x > 0),
    "all": lambda o, x, y: o.all(x > -1, axis=-1),
    "any": lambda o, x, y: o.any(x > 1, axis=(1, 2), keepdims=True),
    "count_nonzero": lambda o, x, y: o.count_nonzero(x > 0, axis=1),
    "power": lambda o, x, y: o.power(x * x + 0.5, y) + o.power(x, 3) + o.power(2.0, y),
    "mod/integers": lambda o, x, y: o.mod(whole(o, x), 3) + o.floor_divide(whole(o, y), -2),
    "cast": lambda o, x, y: whole(o, x),
    "clip": plain("clip", -0.5, 0.75),
    "where": lambda o, x, y: o.where(x > y, x, 0.25) + o.cast(o.where(y > 0, 1, 2), x.dtype),
    "cond": lambda o, x, y: o.cond(o.sum(x) > 0, lambda: x * 2, lambda: y),
    "stop_gradient": lambda o, x, y: x * o.stop_gradient(o.sign(y)),
    "round/decimals": plain("round", 1),
    "gelu/exact": plain("gelu", approximate=False),
    "softmax/axis": plain("softmax", axis=1),
    "sum/axes": plain("sum", axis=(1, -1), keepdims=True),
    "mean/rows": lambda o, x, y: x - o.mean(x, axis=0) * o.max(y),
    "prod/axes": plain("prod", axis=(1, 2)),
    "norm/order": plain("norm", 3, axis=-1),
    "sort/axis": plain("sort", 1),
    "moments": lambda o, x, y: o.stack(o.moments(x, [1, 2]), axis=1),
    "matmul": lambda o, x, y: o.matmul(x, o.swapaxes(y, 1, 2)),
    "matmul/constant": lambda o, x, y: o.matmul(x, Y[0].T),
    "dot": lambda o, x, y: o.dot(x, Y[0, 0]),
    "tensordot": lambda o, x, y: o.tensordot(x, Y[0], 2),
    "einsum": lambda o, x, y: o.einsum("...ij,...kj->...ik", x, y),
    "outer": lambda o, x, y: o.outer(x[:, 0, 0], Y[0, 0]),
    "reshape": plain("reshape", (-1, 2, 6)),
    "ravel": lambda o, x, y: o.reshape(o.ravel(x), (-1, 12)),
    "transpose": plain("transpose", (0, 2, 1)),
    "swapaxes": plain("swapaxes", 1, -1),
    "moveaxis": plain("moveaxis", -1, 1),
    "expand_dims": plain("expand_dims", 2),
    "squeeze": lambda o, x, y: o.squeeze(x[:, :1], 1),
    "broadcast_to": lambda o, x, y: o.broadcast_to(x[:, :1], (o.shape(x)[0], 2, 4)),
    "concatenate": lambda o, x, y: o.concatenate([x, y], axis=-1),
    "stack": lambda o, x, y: o.stack([x, y], axis=2),
    "hstack": lambda o, x, y: o.hstack([x, y]),
    "repeat": plain("repeat", 2, axis=1),
    "tile": plain("tile", (1, 2, 3)),
    "roll": plain("roll", 1, axis=-1),
    "pad": plain("pad", ((0, 0), (1, 0), (1, 2)), constant_values=0.5),
    "pad/reflect": plain("pad", ((0, 0), (1, 1), (0, 2)), "reflect"),
    "split": lambda o, x, y: o.split(x, 2, axis=-1)[1],
    "unstack": lambda o, x, y: o.unstack(x, axis=1)[2],
    "get_item": lambda o, x, y: o.get_item(x, (slice(None), -1, slice(None, None, -2))),
    "get_item/new_axis": lambda o, x, y: x[..., None, 1:3],
    "take": plain("take", np.array([[2, 0], [-1, 2]]), axis=1),
    "take/computed": lambda o, x, y: o.take(Y[0], o.argmax(x, axis=1), axis=0),
    "take_along_axis": lambda o, x, y: o.take_along_axis(x, o.argmin(y, -1, True), axis=-1),
    "shape": lambda o, x, y: x / o.cast(o.shape(x)[0], x.dtype) * o.shape(x)[2],
    "size": lambda o, x, y: x / o.cast(o.size(x), x.dtype),
    "ndim": lambda o, x, y: x * o.ndim(x),
    "zeros": lambda o, x, y: x[:, 0] + o.zeros((o.shape(x)[0], 4), x.dtype),
    "ones": lambda o, x, y: x + o.ones((3, 1), x.dtype),
    "full": lambda o, x, y: x * o.full((4,), 0.25, x.dtype),
    "full_like": plain("full_like", 1.5),
    "eye": lambda o, x, y: x * o.eye(3, 4, 1, x.dtype),
    "arange": lambda o, x, y: x[:, 0, 0] * o.arange(o.shape(x)[0], dtype=x.dtype),
    "linspace": lambda o, x, y: x * o.linspace(0.0, 3.0, 4, dtype=x.dtype),
    "one_hot": lambda o, x, y: o.one_hot(o.argmax(x, axis=-1), 4),
    "convert_to_numpy": lambda o, x, y: x + o.convert_to_numpy(o.ones(4)),
    "binary_crossentropy": lambda o, x, y: o.binary_crossentropy(share(o, y), share(o, x)),
    "binary_crossentropy/logits": lambda o, x, y: o.binary_crossentropy(share(o, y), x, True),
    "categorical_crossentropy": lambda o, x, y: o.categorical_crossentropy(
        share(o, y), share(o, x)
    ),
    "sparse_categorical_crossentropy": lambda o, x, y: o.sparse_categorical_crossentropy(
        o.argmax(y, axis=-1), o.softmax(x)
    ),
}


class Apply(dualfit.Layer):
    """One case, on inputs that a weight of its own shifts. It gives floats."""

    def __init__(self, case):
        super().__init__()
        self.case, self.shift = case, self.add_weight((2, *SHAPE), "zeros")

    def call(self, inputs):
        x, y = inputs
        result = self.case(dualfit.ops, x + self.shift[0], y + self.shift[1])
        return dualfit.ops.cast(result, "float32")


def model_of(names, **settings):
    """Return a model with an output for each of some cases, whose loss weighs every value."""
    inputs = [dualfit.Input(SHAPE), dualfit.Input(SHAPE)]
    outputs = [Apply(OP_CASES[name])(inputs) for name in names]
    model = dualfit.Model(inputs, outputs, **{"dtype": "float64", **settings})
    model.compile(dualfit.SGD(2.0**-20), "mse")
    return model


def on_arrays(name, x=X, y=Y):
    return np.asarray(OP_CASES[name](dualfit.ops, x, y), float)
