"""Each built-in layer as a torch module: one row for each."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from dualfit import layers
from dualfit.errors import SettingError
from dualfit.graph.checks import Shape
from dualfit.graph.shapes import OpenShape, check_axes
from dualfit.layers import Layer
from dualfit.layers.recurrent import Recurrent
from dualfit.porting.code import Call
from dualfit_torch import spatial
from dualfit_torch.forms import Form
from dualfit_torch.layouts import Place
from dualfit_torch.ops import ACTIVATIONS


class Row(NamedTuple):
    """`form` gives the module for a layer and the shape of a row; or None, to use its formula."""

    form: Callable[[Any, Any], Form | Call | None]
    weights: Mapping[str, str] = {}  # torch's name for each of Keras's
    depthwise: str | None = None  # the kernel, if any, that has a group for each channel


FORMULA = Row(lambda layer, shape: None)  # torch has no module for these, only functions


def _linear(layer: layers.Dense, shape: Shape) -> Call:
    return Call("nn.Linear", shape[-1], layer.units, **{} if layer.use_bias else {"bias": False})


def _batch_norm(layer: layers.BatchNormalization, shape: Shape) -> Form | None:
    if layer.axis not in (-1, len(shape)):
        return None
    settings: dict[str, Any] = {"eps": layer.epsilon, "momentum": round(1 - layer.momentum, 15)}
    if not layer.trainable:
        settings["frozen"] = True
    elif layer.convention == "torch":
        settings["unbiased"] = True
    return Form(Call("KerasBatchNorm", shape[-1], **settings), "first")


def _dropout(layer: layers.Dropout, shape: Shape) -> Form | None:
    return None if layer.noise_shape else Form(Call("nn.Dropout", layer.rate), "anywhere")


def _layer_norm(layer: layers.LayerNormalization, shape: Shape) -> Call | None:
    axes = sorted(check_axes(layer.axis, len(shape) + 1))
    if axes != list(range(axes[0], len(shape) + 1)):
        return None
    spanned = shape[axes[0] - 1 :]
    return Call("nn.LayerNorm", spanned if len(axes) > 1 else spanned[0], eps=layer.epsilon)


def _recurrent(layer: Recurrent, shape: OpenShape) -> Call | None:
    """Return the module for a layer whose activations have modules too."""
    settings: dict[str, Any] = {}
    names = ("activation", "recurrent_activation")
    for name, given, usual in zip(names, layer.activations, ("tanh", "sigmoid"), strict=False):
        if not isinstance(given, str) or given not in WITHIN_RECURRENCE:
            return None
        if given != usual:
            settings[name] = Call(WITHIN_RECURRENCE[given])
    flags = ("return_sequences", "return_state", "go_backwards", "zero_output_for_mask")
    settings |= {name: True for name in (*flags, "reset_after") if layer.settings.get(name)}
    settings |= {} if layer.use_bias else {"use_bias": False}
    settings |= {"two_biases": True} if layer.has_two_biases else {}
    return Call("KerasRNN", layer.gates, shape[-1], layer.units, **settings)


WITHIN_RECURRENCE = {
    "linear": "nn.Identity",
    "elu": "nn.ELU",
    "legacy_hard_sigmoid": "LegacyHardSigmoid",
}
WITHIN_RECURRENCE |= {
    name: ACTIVATIONS[name]().target for name in ("tanh", "sigmoid", "relu", "selu", "silu", "gelu")
}
_RECURRENT = Row(
    _recurrent, {"kernel": "weight_ih", "recurrent_kernel": "weight_hh", "bias": "bias"}
)
_AFFINE = {"gamma": "weight", "beta": "bias"}
_KERNEL = {"kernel": "weight", "bias": "bias"}
_SEPARABLE = {"depthwise_kernel": "0.weight", "pointwise_kernel": "1.weight", "bias": "1.bias"}


def _each_rank(name: str, row: Row) -> dict[type[Layer], Row]:
    """Give one row to the layers of a name such as Conv{}D."""
    names = (name.format(rank) for rank in (1, 2, 3))
    return {getattr(layers, own): row for own in names if own in layers.__all__}


LAYERS: dict[type[Layer], Row] = {
    layers.Dense: Row(_linear, _KERNEL),
    layers.Embedding: Row(
        lambda layer, shape: Call("nn.Embedding", layer.input_dim, layer.output_dim),
        {"embeddings": "weight"},
    ),
    layers.BatchNormalization: Row(
        _batch_norm, _AFFINE | {"moving_mean": "running_mean", "moving_variance": "running_var"}
    ),
    layers.LayerNormalization: Row(_layer_norm, _AFFINE),
    layers.Normalization: Row(
        lambda layer, shape: None if None in shape else Call("Standardize", shape)
    ),
    layers.Dropout: Row(_dropout),
    layers.Flatten: Row(lambda layer, shape: Call("nn.Flatten") if shape else None),
    **_each_rank("Conv{}D", Row(spatial.conv, _KERNEL)),
    **_each_rank("Conv{}DTranspose", Row(spatial.conv_transpose, _KERNEL)),
    **_each_rank("DepthwiseConv{}D", Row(spatial.depthwise, _KERNEL, depthwise="kernel")),
    **_each_rank(
        "SeparableConv{}D", Row(spatial.separable, _SEPARABLE, depthwise="depthwise_kernel")
    ),
    **_each_rank("MaxPooling{}D", Row(spatial.max_pooling)),
    **_each_rank("AveragePooling{}D", Row(spatial.average_pooling)),
    **_each_rank("GlobalMaxPooling{}D", FORMULA),
    **_each_rank("GlobalAveragePooling{}D", FORMULA),
    **_each_rank("UpSampling{}D", Row(spatial.upsampling)),
    **_each_rank("ZeroPadding{}D", Row(spatial.at_the_ends)),
    **_each_rank("Cropping{}D", Row(spatial.at_the_ends)),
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


def form_of(layer: Layer, shape: OpenShape) -> Form | None:
    """Return how torch applies a layer to rows of a shape; or None, if it has no module for it."""
    if type(layer) not in LAYERS:
        raise SettingError(f"The torch backend has no {type(layer).__name__}.")
    row = LAYERS[type(layer)]
    if (form := row.form(layer, shape)) is None:
        return None
    places = {
        weight.name: Place(
            row.weights[weight.name],
            weight.shape if weight.name.endswith("kernel") else None,
            weight.name == row.depthwise,
        )
        for weight in layer.own_weights
        if not weight.is_statistic
    }
    return (Form(form) if isinstance(form, Call) else form)._replace(places=places)
