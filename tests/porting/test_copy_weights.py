"""Weights go between Keras, dualfit, files and classes written by hand, in any direction."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import dualfit
import stock_torch
from dualfit import FileError, SettingError, copy_weights
from helpers import gap, identical, run_code
from ports import PORTS
from torch_modules import Net

pytestmark = pytest.mark.needs("torch")


@pytest.mark.parametrize("name", PORTS)
def test_into_a_port_and_out_of_one(name):
    port = PORTS[name]
    model, module, x = port.model(dualfit), port.module(), port.rows()
    copy_weights(model, module)
    assert gap([port.predict(module, x)], [_probabilities(name, model.predict(x))]) < 1e-5
    other = port.module()
    copy_weights(other, model)
    assert gap([port.predict(other, x)], [_probabilities(name, model.predict(x))]) < 1e-5


def _probabilities(name, predictions):
    return np.log(predictions) if name == "convnet" else predictions


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("name", PORTS)
def test_round_all_four_kinds(name):
    import keras

    port = PORTS[name]
    first, last, module = port.model(keras), port.model(keras), port.module()
    last.set_weights([np.ones_like(weight) for weight in last.get_weights()])
    dualfit.models.clone_model(port.model(dualfit)).save("model.dualfit")
    copy_weights(first, module)
    copy_weights(module, "model.dualfit")
    copy_weights("model.dualfit", last)
    assert identical(last.get_weights(), first.get_weights())


def test_between_two_modules():
    port = PORTS["convnet"]
    source, x = port.module(), port.rows()
    target = port.model(dualfit).to_torch(channels_first=True)
    copy_weights(source, target, example=np.moveaxis(x, -1, 1))
    assert gap([np.log(port.predict(target, x))], [port.predict(source, x)]) < 1e-5


def test_an_example_in_torchs_layout_puts_the_flatten_right():
    port = PORTS["convnet"]
    model, module, x = port.model(dualfit), port.module(), port.rows()
    copy_weights(model, module, example=np.moveaxis(x, -1, 1))
    assert gap([port.predict(module, x)], [np.log(model.predict(x))]) < 1e-5


def test_buffers_and_layers_for_training_alone_go_between_modules():
    def forward(m, x):
        return m.fc(x * m.scale) + (m.helper(x) if m.training else 0)

    source, target = (
        Net(forward, fc=nn.Linear(3, 1), helper=nn.Linear(3, 1), scale=nn.Buffer(torch.rand(3)))
        for _ in range(2)
    )
    copy_weights(source, target)
    assert all(torch.equal(own, target.state_dict()[k]) for k, own in source.state_dict().items())


def test_branches_that_differ_only_in_their_inputs_are_told_apart_by_trial():
    x, rows = dualfit.Input((6,)), np.random.default_rng(0).random((4, 6), "float32")
    model = dualfit.Model(x, dualfit.Dense(2)(x[:, :3]) + dualfit.Dense(2)(x[:, 3:]))
    parts = {"a": nn.Linear(3, 2), "b": nn.Linear(3, 2)}
    copy_weights(model, module := Net(lambda m, x: m.b(x[:, 3:]) + m.a(x[:, :3]), **parts))
    assert gap([stock_torch.predict(module, rows)], [model.predict(rows)]) < 1e-5
    with pytest.warns(dualfit.errors.DualfitWarning, match="the copy is a guess"):
        copy_weights(model, Net(lambda m, x: m.b(x[:, 2:5]) + m.a(x[:, :3]), **parts))


def test_the_order_of_flat_features_is_followed_into_a_sequence():
    layers = dualfit.layers
    frames = [layers.TimeDistributed(own) for own in (layers.Conv2D(3, 3), layers.Flatten())]
    model = dualfit.Sequential([dualfit.Input((2, 4, 4, 1)), *frames, layers.GRU(2)])
    module = Net(
        lambda m, x: m.gru(m.conv(x.view(-1, 1, 4, 4)).view(len(x), 2, -1))[0][:, -1],
        conv=nn.Conv2d(1, 3, 3),
        gru=nn.GRU(12, 2, batch_first=True),
    )
    copy_weights(model, module)
    rows = np.random.default_rng(0).random((4, 2, 4, 4, 1), "float32")
    assert gap([stock_torch.predict(module, rows)], [model.predict(rows)]) < 1e-5


def test_targets_may_lack_the_axis_of_a_lone_channel():
    model = dualfit.Sequential([dualfit.Input((3, 4, 2)), dualfit.layers.Conv2D(1, 1)])
    model.compile("sgd", "mse")
    x, y = (np.random.default_rng(0).random((5, 3, 4, *end), "float32") for end in ([2], []))
    module = model.to_torch(channels_first=True)
    found = model.to_torch_loss(module)(module(torch.tensor(x).movedim(-1, 1)), torch.tensor(y))
    assert found.item() == pytest.approx(model.evaluate(x, y), 1e-5)


@pytest.mark.parametrize("name", ["residual", "recurrent", "attending"])
def test_a_port_gets_the_optimizer_with_its_state(name):
    port = PORTS[name]
    model, x = dualfit.models.clone_model(port.model(dualfit)), port.rows()
    y = np.ones(model.predict(x).shape)
    model.compile(dualfit.optimizers.RMSprop(0.01, epsilon=1e-3), "mse")
    model.fit(x, y)
    module = port.module()
    copy_weights(model, module)
    optimizer, loss = model.to_torch_optimizer(module), model.to_torch_loss(module)
    first, *rest = x if isinstance(x, list) else [x]
    given = [np.moveaxis(first, -1, 1) if port.moved else first, *rest]
    stock_torch.train(module, optimizer, loss, given, y, [(np.arange(len(y)), [])] * 2)
    model.fit(x, y, epochs=2)
    trained = dualfit.models.clone_model(model)
    copy_weights(module, trained)
    assert gap(*([w.numpy() for w in own.trainable_weights] for own in (trained, model))) < 1e-5


def test_nothing_is_changed_unless_every_weight_has_its_place():
    model = PORTS["convnet"].model(dualfit)
    no_bias, wider, odd = (PORTS["convnet"].module() for _ in range(3))
    no_bias[6], wider[6] = nn.Linear(24, 3, bias=False), nn.Linear(24, 4)
    odd.append(Net(lambda m, x: m.mix(x, x), mix=nn.Bilinear(3, 3, 3)))
    for module, message in [
        (no_bias, "has no bias"),
        (wider, r"source has 'classes' \(Dense of \(24, 3\)\).*target has '6'"),
        (odd, "Bilinear"),
        (nn.Linear(5, 1), "fails on input of shape"),
    ]:
        before = copy.deepcopy(module.state_dict())
        with pytest.raises(SettingError, match=message):
            copy_weights(model, module)
        assert all(torch.equal(before[key], own) for key, own in module.state_dict().items())


@pytest.mark.needs("tensorflow")
def test_a_file_that_keras_wrote_is_read_but_never_written():
    import keras

    port = PORTS["generator"]
    theirs, module, x = port.model(keras), port.module(), port.rows()
    theirs.save("model.keras")
    copy_weights("model.keras", module)
    assert gap([port.predict(module, x)], [theirs(x).numpy()]) < 1e-5
    with pytest.raises(FileError, match="that dualfit saved"):
        copy_weights(module, "model.keras")


@pytest.mark.parametrize("name", PORTS)
def test_to_torch_in_torchs_layout(name):
    port = PORTS[name]
    model, x = port.model(dualfit), port.rows()
    module = model.to_torch(channels_first=True)
    assert gap([port.predict(module, x)], [model.predict(x)]) < 1e-5
    assert isinstance(module, nn.Sequential) == (name in ("convnet", "generator"))
    y = np.random.default_rng(0).normal(size=model.predict(x).shape).astype("float32")
    model.compile("sgd", "mse")
    outputs, targets = (torch.tensor(own) for own in (port.predict(module, x), y))
    pair = (own.movedim(-1, 1) if own.ndim == 4 else own for own in (outputs, targets))
    assert model.to_torch_loss(module)(*pair).item() == pytest.approx(model.evaluate(x, y), 1e-5)


@pytest.mark.needs("torch", "keras")
def test_keras_on_torch_is_not_taken_for_a_module():
    code = """
        import dualfit, keras, torch
        parts = [keras.layers.Conv1D(3, 2), keras.layers.GlobalAveragePooling1D()]
        theirs, x = keras.Sequential([keras.Input((5, 2)), *parts]), torch.randn(4, 5, 2)
        module = dualfit.from_keras(theirs).to_torch()
        theirs.set_weights([values + 1 for values in theirs.get_weights()])
        dualfit.copy_weights(theirs, module)
        print(torch.allclose(module(x), theirs(x).cpu(), atol=1e-5))
    """
    assert run_code(code, env={"KERAS_BACKEND": "torch"}) == "True\n"
