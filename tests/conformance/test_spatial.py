"""Convolution, pooling and resizing over many settings: the formula, torch and Keras agree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dualfit
from cases import CASES
from dualfit import Input, Model, Sequential, SettingError, layers
from helpers import gap
from spatial_cases import SHAPES, sweep


def data(rank):
    # Few distinct values, so that windows hold ties.
    return np.random.default_rng(rank).integers(-2, 3, (5, *SHAPES[rank])) / 2


def side_by_side(rank, spell_out=False, **settings):
    """A model with an output for each layer, behind weights that get all their gradients."""
    start = Input(SHAPES[rank])
    x = layers.Dense(SHAPES[rank][-1], kernel_initializer=_identity(rank))(start)
    outputs = []
    for name, own in sweep(rank):
        kind = getattr(layers, name)
        kind = type(name, (kind,), {}) if spell_out else kind  # a user's subclass is its formula
        biased = {"bias_initializer": "ones"} if "Conv" in name else {}
        outputs.append(layers.Flatten()(kind(**own, **biased)(x)))
    model = Model(start, layers.Concatenate()(outputs), **settings)
    model.compile(dualfit.SGD(0.5), "mse")
    return model


def _identity(rank):
    return dualfit.initializers.Constant(np.eye(SHAPES[rank][-1]))


@pytest.mark.needs("torch")
@pytest.mark.parametrize("rank", SHAPES)
def test_a_backends_own_layers_do_as_the_formulas_do(rank, on):
    check_against_formulas(rank, on)


@pytest.mark.needs("tensorflow", "torch")
def test_under_xla_too(monkeypatch):
    monkeypatch.setattr("dualfit_tensorflow.trainer.XLA_FROM_STEPS", 0)
    check_against_formulas(2, {"backend": "tensorflow", "dtype": "float64", "seed": 0})


def check_against_formulas(rank, on):
    native, x = side_by_side(rank, **on), data(rank)
    spelled = side_by_side(rank, True, **on | {"backend": "torch", "device": "cpu"})
    spelled.set_weights(native.get_weights())
    assert_allclose(native.predict(x), spelled.predict(x), atol=1e-13)
    y = np.random.default_rng(0).normal(size=native.predict(x).shape)
    for model in (native, spelled):
        model.fit(x, y, 5, 1, shuffle=False)
    assert gap(native, spelled) < 1e-13


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("rank", SHAPES)
def test_each_formula_gives_what_stock_keras_does(rank):
    import keras
    import tensorflow as tf

    x, pairs = data(rank).astype("float32"), []
    for name, settings in sweep(rank):
        uneven = name == "DepthwiseConv2D" and settings["strides"] == (1, 2)
        if uneven or settings.get("output_padding") == 0:
            continue  # which TensorFlow refuses
        ours, theirs = getattr(layers, name)(**settings), getattr(keras.layers, name)(**settings)
        found = ours(x)
        theirs.build(x.shape)
        theirs.set_weights(ours.get_weights())
        pairs.append((found, theirs, f"{name} {settings}"))
    # Under XLA, as TensorFlow's own kernels lack some of these on a CPU.
    expected = tf.function(lambda x: [theirs(x) for _, theirs, _ in pairs], jit_compile=True)(x)
    for (found, _, label), own in zip(pairs, expected, strict=True):
        assert_allclose(found, own.numpy(), atol=1e-5, err_msg=label)


def test_a_shared_convolution_pads_each_input_by_its_own_size(on):
    conv = layers.Conv1D(2, 3, 2, "same")
    read = layers.Lambda(lambda x: conv.kernel[1] * x)  # in Keras's layout, on torch too
    short, long = Input((4, 1)), Input((5, 1))
    model = Model([short, long], [conv(short), conv(long), read(short)], **on)
    x = [np.random.default_rng(n).normal(size=(3, n, 1)) for n in (4, 5)]
    expected = [conv(x[0]), conv(x[1]), conv.kernel.numpy()[1] * x[0]]
    assert gap(model.predict(x), expected) < 1e-13
    if on["backend"] == "torch":
        import stock_torch

        assert gap(stock_torch.predict(model.to_torch(), x), expected) < 1e-13


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: layers.Conv2D(4, 3), (8, 8), r"height, width, channels\).*\(None, 8, 8\).*None\]"),
        (lambda: layers.Conv2D(4, 5), (4, 8, 1), r"\(5, 5\).*\(None, 4, 8, 1\).*padding='same'"),
        (lambda: layers.MaxPooling2D(), (1, 8, 1), r"\(2, 2\), which does not fit"),
        (lambda: layers.Conv2D(4, (3, 3, 3)), (8, 8, 1), "kernel_size.*2 of them"),
        (lambda: layers.Conv2D(4, 3, 2, dilation_rate=2), (8, 8, 1), "not both"),
        (lambda: layers.Conv2D(4, 3, padding="causal"), (8, 8, 1), "Only Conv1D"),
        (lambda: layers.Conv2D(4, 3, groups=2), (8, 8, 3), "3 channels and 4 filters"),
        (lambda: layers.Conv2D(4, 3, data_format="channels_first"), (1, 8, 8), "Permute"),
        (lambda: layers.Conv1DTranspose(4, 3, 2, output_padding=2), (8, 1), "below its strides"),
        (lambda: layers.Cropping1D((4, 4)), (8, 1), "leave nothing"),
        (lambda: layers.ZeroPadding2D(((1, 2, 3), 1)), (8, 8, 1), "a pair"),
    ],
)
def test_what_cannot_fit_is_refused_when_the_layer_is_called(make, shape, message):
    with pytest.raises(SettingError, match=message):
        Sequential([Input(shape), make()])


def test_default_names_are_kerass():
    model = Sequential([Input((4, 4, 1)), layers.Conv2DTranspose(1, 1), layers.MaxPool2D()])
    assert [layer.name for layer in model.layers] == ["conv2d_transpose", "max_pooling2d"]


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("name", ["signals", "images", "volumes"])
def test_a_keras_chain_of_them_converts(name):
    import keras

    theirs, x = CASES[name].model(keras), CASES[name].data()[0].astype("float32")
    assert gap([dualfit.from_keras(theirs).predict(x)], [theirs(x).numpy()]) < 1e-5


def test_an_image_may_have_millions_of_values():
    model = Sequential([Input((224, 224, 3)), layers.Conv2D(64, 3, padding="same")])
    assert (model.output_shape, model.count_params()) == ((None, 224, 224, 64), 1792)


def test_a_convolution_keeps_its_channels():
    conv = layers.Conv2D(4, 3)
    conv(Input((8, 8, 3)))
    with pytest.raises(SettingError, match="weights for 3 inputs, but would get 1"):
        conv(Input((8, 8, 1)))


@pytest.mark.parametrize(
    "layer", [layers.SpatialDropout2D(0.5, seed=0), layers.Dropout(0.5, (None, 1, 1, None), 0)]
)
def test_spatial_dropout_drops_whole_channels(layer):
    found = np.asarray(layer(np.ones((50, 3, 3, 8)), training=True))
    assert (found == found[:, :1, :1]).all()
    assert set(found.ravel()) == {0, 2}
    assert len(np.unique(found[:, 0, 0], axis=0)) > 30  # each row and channel has its own fate


@pytest.mark.needs("tensorflow", "torch")
def test_weights_are_copied_into_a_module_whole_or_not_at_all():
    import keras
    from torch import nn

    import stock_torch

    case = CASES["plain_convnet"]
    theirs, module, x = case.model(keras), case.model().to_torch(), case.data()[0].astype("float32")
    dualfit.copy_weights(theirs, module)
    assert gap([stock_torch.predict(module, x)], [theirs(x).numpy()]) < 1e-5
    theirs = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), keras.layers.PReLU()])
    module = nn.Sequential(nn.Linear(4, 3), nn.PReLU(1))  # one slope, where Keras has three
    before = module[0].weight.tolist()
    with pytest.raises(SettingError, match=r"(?i)p_?re_?lu"):
        dualfit.copy_weights(theirs, module)
    assert module[0].weight.tolist() == before
