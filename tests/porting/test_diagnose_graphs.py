"""The classic slips in ports of graphs, convolutions and recurrence: each is named and mended."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import dualfit
from dualfit import copy_weights, diagnose
from ports import PORTS
from torch_modules import Net

pytestmark = pytest.mark.needs("torch", "tensorflow")
ARGUMENTS = ("keras_model", "module", "optimizer", "loss", "x", "y")


def faithful(name, port=None):
    import keras

    port = port or PORTS[name]
    torch.manual_seed(0)
    keras_model, module, x = port.model(keras), port.module(), port.rows()
    y, loss = np.random.default_rng(0).normal(size=keras_model(x).shape), nn.MSELoss()
    keras_model.compile(keras.optimizers.SGD(0.125), "mse")
    if name == "convnet":
        y, loss = y.argmax(1), nn.NLLLoss()
        keras_model.compile(keras.optimizers.SGD(0.125), "sparse_categorical_crossentropy")
    copy_weights(keras_model, module)
    optimizer = torch.optim.SGD(module.parameters(), 0.125)
    parts = (keras_model, module, optimizer, loss, x, np.moveaxis(y, -1, 1) if y.ndim == 4 else y)
    return {"dualfit": dualfit, "nn": nn, "torch": torch} | dict(zip(ARGUMENTS, parts, strict=True))


def examine(names):
    return diagnose(*(names[name] for name in ARGUMENTS), steps=3)


def assert_mended(names, result):
    for finding in result.findings:
        exec(finding.fix, names)
    assert (mended := examine(names)).agree, mended
    assert "agree to" in mended.notes[0]


@pytest.mark.parametrize("name", PORTS)
def test_a_faithful_port_raises_no_alarm(name):
    result = examine(faithful(name))
    assert result.agree, result
    assert "agree to" in result.notes[0]


def kernel(layer, place=0):
    return f"torch.tensor(keras_model.get_layer({layer!r}).get_weights()[{place}])"


SLIPS = {  # the port, what is done to it, the kinds that are found, and the layer that is named
    "order": ("convnet", f"module[6].weight.data = {kernel('classes')}.T", "flatten_order", None),
    "cells": (
        "convnet",
        f"module[1].weight.data = {kernel('conv')}.permute(3, 2, 1, 0)",
        "transposed_weights",
        None,
    ),
    "same": ("convnet", "module[0] = nn.Identity(); module[1].padding = 1, 1", "padding", "conv"),
    "slope": ("convnet", "module[3] = nn.LeakyReLU()", "different_activation", "leaky"),
    "rows": ("convnet", "module[7].dim = 0", "softmax_axis", "classes"),
    "three": (
        "convnet",
        "module[0] = module[3] = nn.Identity(); module[1].padding = 1, 1; module[5].p = 0.5",
        "padding missing_activation dropout_rate",
        "conv",
    ),
    "gates": (
        "recurrent",
        f"module.gru.weight_ih_l0.data = {kernel('gru')}.T",
        "gate_order",
        None,
    ),
    "biases": ("recurrent", "module.lstm.bias_hh_l0.requires_grad_(True)", "lstm_biases", "lstm"),
    "batch_first": ("recurrent", "module.lstm.batch_first = False", "batch_first", "lstm"),
    "attends": ("attending", "module.attention.batch_first = True", "batch_first", "attention"),
    "epsilon": ("residual", "module.norm.eps = 1e-5", "batchnorm_epsilon", "norm"),
    "bias": (
        "residual",
        "module.skip.bias = None; optimizer = torch.optim.SGD(module.parameters(), 0.125)",
        "bias",
        "skip",
    ),
    "crop": (
        "generator",
        "module[4].padding = 2, 2",
        "padding",
        "up",
    ),
    "no skip": (
        "residual",
        "module.skip.register_forward_hook(lambda _, __, output: 0 * output)",
        "unexplained",
        "add",
    ),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_is_named_and_its_fix_mends_it(slip):
    name, change, kinds, layer = SLIPS[slip]
    names = faithful(name)
    exec(change, names)
    result = examine(names)
    assert [finding.kind for finding in result.findings] == kinds.split(), result
    assert result.layer == layer or result.layer.startswith(layer)
    assert_mended(names, result)


def test_findings_hold_their_values():
    names = faithful("convnet")
    names["module"][3] = nn.LeakyReLU()
    (finding,) = examine(names).findings
    assert (finding.layer, finding.keras, finding.torch) == ("leaky", 0.3, 0.01)
    assert all(slope in finding.what for slope in ("0.3", "0.2", "0.01"))


def test_a_softmax_along_the_wrong_axis_of_an_image():
    port = PORTS["convnet"]._replace(
        network=lambda layers, x: layers.Conv2D(3, 1, activation="softmax", name="map")(x),
        module=lambda: nn.Sequential(nn.Conv2d(2, 3, 1), nn.Softmax(-1)),
    )
    result = examine(names := faithful("other", port))
    assert [(own.kind, own.keras, own.torch) for own in result.findings] == [("softmax_axis", 1, 3)]
    assert_mended(names, result)


@pytest.mark.parametrize("is_faithful", [True, False])
def test_the_first_layer_that_differs_is_named_among_parts_that_cannot_convert(is_faithful):
    import tensorflow as tf

    def network(layers, x):
        x = layers.Lambda(tf.math.erfc, name="odd")(layers.Dense(4, name="first")(x))
        return layers.Dense(1, name="last")(layers.Dense(4, "tanh", name="second")(x))

    def forward(m, x):
        x = m.second(m.first(x).erfc())
        return m.last(x.tanh() if is_faithful else F.tanhshrink(x))

    def module():
        return Net(forward, first=nn.Linear(3, 4), second=nn.Linear(4, 4), last=nn.Linear(4, 1))

    result = examine(faithful("other", PORTS["generator"]._replace(network=network, module=module)))
    assert (result.agree, result.layer) == ((True, None) if is_faithful else (False, "second"))
    assert "Training was not run" in result.notes[0] or "tanhshrink" in result.findings[0].what


def around(layer, part):
    """A port with one more layer, after a convolution."""
    return PORTS["convnet"]._replace(
        network=lambda layers, x: layer(layers)(layers.Conv2D(3, 1)(x)),
        module=lambda: nn.Sequential(nn.Conv2d(2, 3, 1), part),
    )


@pytest.mark.parametrize(
    ("layer", "part", "kinds"),
    [
        (lambda layers: layers.ReLU(60.0), nn.ReLU(), ["relu_ceiling"]),
        (lambda layers: layers.SpatialDropout2D(0.5), nn.Dropout(), ["dropout_rate"]),
        (lambda layers: layers.SpatialDropout2D(0.5), nn.Dropout2d(), []),
        (lambda layers: layers.GaussianNoise(0.5), nn.Identity(), ["dropout_rate"]),
        (lambda layers: layers.RandomFlip(), nn.Identity(), []),
        (lambda layers: layers.GlobalMaxPooling2D(keepdims=True), nn.MaxPool2d((8, 12)), []),
    ],
)
def test_what_the_runs_cannot_show(layer, part, kinds):
    result = examine(faithful("other", around(layer, part)))
    assert [finding.kind for finding in result.findings] == kinds, result


def test_a_generated_loss_and_constraint_work_on_the_copy():
    import keras

    limit = keras.constraints.MaxNorm(0.1)
    settings = {"kernel_constraint": limit, "activity_regularizer": "l2"}
    keras_model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, **settings)])
    keras_model.compile(keras.optimizers.SGD(0.125), "mse")
    model, x = dualfit.from_keras(keras_model), PORTS["generator"].rows()
    module = model.to_torch()
    optimizer, loss = model.to_torch_optimizer(module), model.to_torch_loss(module)
    module(torch.tensor(x))
    before = copy.deepcopy(module).state_dict()
    result = diagnose(keras_model, module, optimizer, loss, x, x[:, :2], steps=3)
    assert result.agree and "agree to" in result.notes[0], result
    assert all(torch.equal(before[key], own) for key, own in module.state_dict().items())
