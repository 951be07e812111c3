"""Each built-in layer as a torch module, and back: one row for each."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from dualfit import layers
from dualfit.errors import SettingError
from dualfit.graph.checks import Array, Shape
from dualfit.graph.shapes import OpenShape, check_axes
from dualfit.graph.variables import Variable
from dualfit.layers import Layer
from dualfit.layers.recurrent import Recurrent
from dualfit.porting.code import Call
from dualfit_torch import spatial, standalone
from dualfit_torch.layouts import Place
from dualfit_torch.ops import ACTIVATIONS


class Row(NamedTuple):
    """`call` makes the module for a layer and the shape of a row; or None, to use its formula."""

    call: Callable[[Any, Any], Call | None]
    weights: Mapping[str, str] = {}  # torch's name for each of Keras's
    modules: tuple[type[nn.Module], ...] = ()  # those that `describe` takes
    describe: Callable[[Any], Layer] | None = None
    depthwise: str | None = None  # the kernel, if any, that has a group for each channel


FORMULA = Row(lambda layer, shape: None)  # torch has no module for these, only functions


def _linear(layer: layers.Dense, shape: Shape) -> Call:
    return Call("nn.Linear", shape[-1], layer.units, **{} if layer.use_bias else {"bias": False})


def _batch_norm(layer: layers.BatchNormalization, shape: Shape) -> Call | None:
    if layer.axis not in (-1, len(shape)):
        return None
    settings: dict[str, Any] = {"eps": layer.epsilon, "momentum": round(1 - layer.momentum, 15)}
    if layer.convention == "torch" and layer.trainable and len(shape) == 1:
        return Call("nn.BatchNorm1d", shape[0], **settings)
    own = {
        "frozen": not layer.trainable,
        "unbiased": layer.convention == "torch" and layer.trainable,
    }
    return Call("KerasBatchNorm", shape[-1], **{k: v for k, v in own.items() if v}, **settings)


def _from_batch_norm(module: Any) -> Layer:
    if module.momentum is None or not module.track_running_stats:
        raise SettingError("it needs a momentum and running statistics")
    convention = "torch" if getattr(module, "unbiased", True) else "keras"
    has = (module.bias is not None, module.weight is not None)
    momentum = round(1 - module.momentum, 15)
    return layers.BatchNormalization(-1, momentum, module.eps, *has, convention=convention)


def _layer_norm(layer: layers.LayerNormalization, shape: Shape) -> Call | None:
    axes = sorted(check_axes(layer.axis, len(shape) + 1))
    if axes != list(range(axes[0], len(shape) + 1)):
        return None
    spanned = shape[axes[0] - 1 :]
    return Call("nn.LayerNorm", spanned if len(axes) > 1 else spanned[0], eps=layer.epsilon)


def _from_layer_norm(module: nn.LayerNorm) -> Layer:
    if len(module.normalized_shape) > 1:
        raise SettingError(f"dualfit cannot read a LayerNorm over {module.normalized_shape}")
    has = (module.bias is not None, module.weight is not None)
    return layers.LayerNormalization(-1, module.eps, *has)


def _from_standardize(module: standalone.Standardize) -> Layer:
    mean, divisor = module.mean.numpy(force=True), module.divisor.numpy(force=True)
    return layers.Normalization(-1, mean, divisor**2)


def _recurrent(layer: Recurrent, shape: OpenShape) -> Call | None:
    """Return the module for a layer whose activations have modules too."""
    settings: dict[str, Any] = {}
    names = ("activation", "recurrent_activation")
    for name, given, usual in zip(names, layer.activations, ("tanh", "sigmoid"), strict=False):
        if not isinstance(given, str) or given not in _WITHIN_RECURRENCE:
            return None
        if given != usual:
            settings[name] = Call(_WITHIN_RECURRENCE[given])
    flags = ("return_sequences", "return_state", "go_backwards", "zero_output_for_mask")
    settings |= {name: True for name in (*flags, "reset_after") if layer.settings.get(name)}
    settings |= {} if layer.use_bias else {"use_bias": False}
    return Call("KerasRNN", layer.gates, shape[-1], layer.units, **settings)


_WITHIN_RECURRENCE = {
    "linear": "nn.Identity",
    "elu": "nn.ELU",
    "legacy_hard_sigmoid": "LegacyHardSigmoid",
}
_WITHIN_RECURRENCE |= {
    name: ACTIVATIONS[name]().target for name in ("tanh", "sigmoid", "relu", "selu", "silu", "gelu")
}
_RECURRENT = Row(
    _recurrent, {"kernel": "weight_ih", "recurrent_kernel": "weight_hh", "bias": "bias"}
)
_AFFINE = {"gamma": "weight", "beta": "bias"}
_CONV = {"kernel": "0.weight", "bias": "0.bias"}
_SEPARABLE = {"depthwise_kernel": "0.weight", "pointwise_kernel": "1.weight", "bias": "1.bias"}


def _each_rank(name: str, row: Row) -> dict[type[Layer], Row]:
    """Give one row to the layers of a name such as Conv{}D."""
    names = (name.format(rank) for rank in (1, 2, 3))
    return {getattr(layers, own): row for own in names if own in layers.__all__}


LAYERS: dict[type[Layer], Row] = {
    layers.Dense: Row(
        _linear,
        {"kernel": "weight", "bias": "bias"},
        (nn.Linear,),
        lambda module: layers.Dense(module.out_features, use_bias=module.bias is not None),
    ),
    layers.Embedding: Row(
        lambda layer, shape: Call("nn.Embedding", layer.input_dim, layer.output_dim),
        {"embeddings": "weight"},
    ),
    layers.BatchNormalization: Row(
        _batch_norm,
        _AFFINE | {"moving_mean": "running_mean", "moving_variance": "running_var"},
        (nn.BatchNorm1d, standalone.KerasBatchNorm),
        _from_batch_norm,
    ),
    layers.LayerNormalization: Row(_layer_norm, _AFFINE, (nn.LayerNorm,), _from_layer_norm),
    layers.Normalization: Row(
        lambda layer, shape: None if None in shape else Call("Standardize", shape),
        modules=(standalone.Standardize,),
        describe=_from_standardize,
    ),
    layers.Dropout: Row(
        lambda layer, shape: None if layer.noise_shape else Call("nn.Dropout", layer.rate),
        modules=(nn.Dropout,),
        describe=lambda module: layers.Dropout(module.p),
    ),
    layers.Flatten: Row(lambda layer, shape: Call("nn.Flatten") if shape else None),
    **_each_rank("Conv{}D", Row(spatial.conv, _CONV)),
    **_each_rank("Conv{}DTranspose", Row(spatial.conv_transpose, _CONV)),
    **_each_rank("DepthwiseConv{}D", Row(spatial.depthwise, _CONV, depthwise="kernel")),
    **_each_rank(
        "SeparableConv{}D", Row(spatial.separable, _SEPARABLE, depthwise="depthwise_kernel")
    ),
    **_each_rank("MaxPooling{}D", Row(spatial.max_pooling)),
    **_each_rank("AveragePooling{}D", Row(spatial.average_pooling)),
    **_each_rank("GlobalMaxPooling{}D", FORMULA),
    **_each_rank("GlobalAveragePooling{}D", FORMULA),
    **_each_rank("UpSampling{}D", FORMULA),
    **_each_rank("ZeroPadding{}D", FORMULA),
    **_each_rank("Cropping{}D", FORMULA),
    **_each_rank("SpatialDropout{}D", FORMULA),
    layers.SimpleRNN: _RECURRENT,
    layers.GRU: _RECURRENT,
    layers.LSTM: _RECURRENT,
    layers.Masking: FORMULA,
    layers.RepeatVector: FORMULA,
    layers.RandomContrast: FORMULA,
    layers.RandomFlip: FORMULA,
    layers.RandomRotation: FORMULA,
    layers.RandomTranslation: FORMULA,
    layers.RandomZoom: FORMULA,
    layers.GaussianNoise: FORMULA,
    layers.GaussianDropout: FORMULA,
    layers.PReLU: FORMULA,
    layers.GroupNormalization: FORMULA,  # nn.GroupNorm's backward can crash on channels last
    layers.Reshape: FORMULA,
    layers.Permute: FORMULA,
    layers.Rescaling: FORMULA,
    layers.Concatenate: FORMULA,
    layers.Add: FORMULA,
    layers.Subtract: FORMULA,
    layers.Multiply: FORMULA,
    layers.Average: FORMULA,
    layers.Maximum: FORMULA,
    layers.Minimum: FORMULA,
    layers.Dot: FORMULA,
}


def row_of(layer: Layer) -> Row:
    """Return a layer's row."""
    if type(layer) not in LAYERS:
        raise SettingError(f"The torch backend has no {type(layer).__name__}.")
    return LAYERS[type(layer)]


def place_of(module: str, layer: Layer, weight: Variable) -> Place:
    """Return where a layer's module, which has some path, keeps one of its weights."""
    row, kernel = row_of(layer), weight.shape if weight.name.endswith("kernel") else None
    path = f"{module}.{row.weights[weight.name]}".lstrip(".")
    return Place(path, kernel, weight.name == row.depthwise)


def as_array(name: str, tensor: Tensor) -> Array:
    """Copy a weight of some name out of its module's layout."""
    values = tensor.numpy(force=True)
    return (values.T if name == "kernel" else values).copy()
