"""Models cross to and from the frameworks' own, and go on training as they would have."""

import copy
import random
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import dualfit
import stock_torch
from cases import CASES, CHAINS, GRAPHS, trained
from dualfit import DualfitWarning, SettingError, from_keras, from_torch
from dualfit.graph.trees import leaves
from helpers import gap, identical, regression, small_model, state_of

pytestmark = pytest.mark.needs("torch")
needs_keras = pytest.mark.needs("tensorflow")
NOISY_OR_SPARSE = (
    "other_noise",
    "subclassed",
    "sampling",
    *("recurrent_dropout", "attention_over_images", "masked_words", "masked_loss", "attention"),
    "embedding",
)  # in Keras these take other steps
UNWEIGHTED = [name for name, case in CHAINS.items() if not case.fit and name != "weighted_mean"]


def assert_carry_on_alike(ours, theirs, x, y):
    for model in (ours, theirs):
        model.fit(x, y, 8, 3, shuffle=False)
    assert gap([theirs.predict(x)], [ours.predict(x)]) < 1e-10


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-12)])
@pytest.mark.parametrize("name", UNWEIGHTED)
def test_to_torch_and_back(name, dtype, tolerance):
    model, x, y = trained(name, dtype)
    module = model.to_torch()
    assert type(module) is nn.Sequential
    assert gap([stock_torch.predict(module, x)], [model.predict(x)]) < tolerance
    back = from_torch(
        module.train(), model.to_torch_optimizer(module), model.to_torch_loss(module), seed=0
    )
    assert gap([back.predict(x)], [model.predict(x)]) < tolerance
    if dtype == "float64" and name != "dropout":  # its masks follow the epochs that a model has had
        assert_carry_on_alike(model, back, x, y)


@needs_keras
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-12)])
@pytest.mark.parametrize("name", UNWEIGHTED)
def test_to_keras_and_back(name, dtype, tolerance):
    model, x, y = trained(name, dtype)
    if CASES[name].keras_rounds and dtype == "float64":
        with pytest.warns(DualfitWarning, match="differ by up to 6e-8"):
            assert 0 < gap([model.to_keras()(x).numpy()], [model.predict(x)]) < 6e-8
        return
    theirs = model.to_keras()
    assert gap([theirs(x).numpy()], [model.predict(x)]) < tolerance
    back = from_keras(theirs, seed=0)
    assert gap([back.predict(x)], [model.predict(x)]) < tolerance
    assert back.evaluate(x, y, return_dict=True) == pytest.approx(
        model.evaluate(x, y, return_dict=True), rel=1e-5
    )
    if dtype == "float64" and name != "dropout":
        assert_carry_on_alike(model, back, x, y)


@needs_keras
@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_goes_to_keras_with_its_layers_and_weights(name):
    model, x, _ = trained(name)
    theirs = model.to_keras()
    assert gap([values.numpy() for values in leaves(theirs(x))], [model.predict(x)]) < 1e-12
    assert identical(theirs.get_weights(), model)
    model.save_weights("model.weights.h5")
    fresh = CASES[name].model(dtype="float64", seed=1)
    fresh.load_weights("model.weights.h5")
    assert identical(fresh, model)


@needs_keras
@pytest.mark.parametrize("name", ["everything", "subclassed"])
def test_weights_come_from_the_file_of_the_same_code_in_keras(name):
    import keras

    theirs, ours = CASES[name].model(keras), CASES[name].model()
    theirs.save_weights("model.weights.h5")
    ours.load_weights("model.weights.h5")
    assert identical(ours, theirs.get_weights())


@pytest.mark.parametrize("view", [lambda p: p, torch.squeeze, lambda p: p.view(-1), torch.clone])
def test_the_loss_is_right_for_any_view_of_the_outputs(view):
    model, x, y = trained("binary")
    module = model.to_torch()
    found = model.to_torch_loss(module)(view(module(torch.tensor(x))), torch.tensor(y))
    assert found.item() == pytest.approx(model.evaluate(x, y)[0], rel=1e-12)


@needs_keras
@pytest.mark.parametrize(
    "name",
    [
        *("binary", "binary_logits", "sparse", "mae", "penalties", "warmup", "frozen"),
        *(name for name in GRAPHS if name not in NOISY_OR_SPARSE),
    ],
)
def test_a_converted_model_goes_on_under_keras_fit(name):
    model, x, y = trained(name, "float32")
    ours, theirs = (
        m.fit(x, y, 9, 2, verbose=0, shuffle=False).history for m in (model.to(), model.to_keras())
    )
    assert ours.keys() == theirs.keys()
    assert gap([*ours.values()], [theirs[key] for key in ours]) < 1e-5


@needs_keras
@pytest.mark.parametrize("kind", ["Adam", "SGD", "RMSprop"])
def test_two_hundred_steps_after_from_keras_are_keras_own(kind, on):
    import keras
    import tensorflow as tf

    wide, (x, y) = {"dtype": "float64"}, regression(40)
    inputs = keras.Input((3,), **wide)
    values = keras.layers.Dense(6, "leaky_relu", **wide)(inputs)
    values = keras.Sequential([keras.layers.BatchNormalization(**wide)])(values)
    model = keras.Model(inputs, keras.layers.Dense(1, **wide)(values))
    settings = {"Adam": {"beta_1": np.float64(0.9), "beta_2": np.float64(0.999)}}.get(
        kind, {"momentum": np.float64(0.5)}
    )
    model.compile(
        getattr(keras.optimizers, kind)(0.003, **settings), keras.losses.MeanSquaredError(**wide)
    )

    @tf.function
    def step(rows, wanted):
        with tf.GradientTape() as tape:
            loss = model.loss(wanted, model(rows, training=True))
        model.optimizer.apply(
            tape.gradient(loss, model.trainable_variables), model.trainable_variables
        )

    def epochs(count):
        for start in [*range(0, 40, 10)] * count:
            step(x[start : start + 10], y[start : start + 10, None])

    epochs(3)
    before = [variable.numpy() for variable in model.variables + model.optimizer.variables]
    ours = from_keras(model, backend=on["backend"]).to(device=on["device"])
    ours.fit(x, y, 10, 50, shuffle=False)
    assert identical([v.numpy() for v in model.variables + model.optimizer.variables], before)
    epochs(50)
    assert gap(ours, model.get_weights()) < 1e-10


class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.unused = nn.Linear(6, 8, bias=False), nn.Linear(1, 1)
        self.body = nn.Sequential(
            nn.BatchNorm1d(8), nn.Sequential(nn.Linear(8, 5), nn.LayerNorm(5))
        )
        self.fc2 = nn.Linear(5, 3)

    def forward(self, x):
        x = self.body(self.fc1(x.view(x.size(0), -1)))
        return F.log_softmax(self.fc2(F.leaky_relu(x, 0.1).tanh()), dim=1)


class Flat(nn.Module):
    def __init__(self, last=lambda x: x.squeeze(-1)):
        super().__init__()
        self.a, self.b, self.last = nn.Linear(6, 4), nn.Linear(4, 1), last

    def forward(self, x):
        return self.last(torch.sigmoid(self.b(F.elu(self.a(torch.flatten(x, 1))))))


PORTS = {
    "log_softmax": (
        Digits,
        nn.NLLLoss(),
        lambda p: torch.optim.Adam(p, 0.003, weight_decay=0.01),
        np.int64,
    ),
    "smoothed": (
        Digits,
        nn.CrossEntropyLoss(label_smoothing=0.1),
        lambda p: torch.optim.AdamW(p, amsgrad=True),
        np.int64,
    ),
    "squeeze": (
        Flat,
        F.binary_cross_entropy,
        lambda p: torch.optim.SGD(p, 0.05, 0.9, nesterov=True),
        float,
    ),
    "summed": (
        lambda: Flat(lambda x: x.view(-1)),
        nn.MSELoss(reduction="sum"),
        lambda p: torch.optim.RMSprop(p, 0.002, momentum=0.5),
        float,
    ),
}


@pytest.mark.parametrize("name", PORTS)
def test_two_hundred_steps_after_from_torch_are_torchs_own(name, on):
    make, loss, optimize, kind = PORTS[name]
    torch.manual_seed(0)
    module, (x, y) = make().double(), regression(40, 6)
    if make is Digits:
        module.body[0].bias.requires_grad_(False)  # with LayerNorm after it, it is as good as none
    x, y = x.reshape(40, 2, 3), (y > 0).astype(kind)
    optimizer, epoch = (
        optimize(module.parameters()),
        [(np.arange(n, n + 10), []) for n in range(0, 40, 10)],
    )
    stock_torch.train(module, optimizer, loss, x, y, epoch * 3)
    before = copy.deepcopy(module.state_dict())
    ours = from_torch(module, optimizer, loss, backend=on["backend"]).to(device=on["device"])
    assert gap([ours.predict(x)], [stock_torch.predict(module, x)]) < 1e-12
    history = ours.fit(x, y, 10, 50, shuffle=False).history["loss"]
    assert all(torch.equal(before[key], value) for key, value in module.state_dict().items())
    losses = stock_torch.train(module, optimizer, loss, x, y, epoch * 50)
    assert gap([history], [np.reshape(losses, (50, 4)).mean(1)]) < 1e-10
    assert gap([ours.predict(x)], [stock_torch.predict(module, x)]) < 1e-10


def test_a_module_of_many_outputs_summed_goes_there_and_back():
    module, (x, y) = nn.Linear(3, 3).double(), regression()
    ours = from_torch(module, torch.optim.SGD(module.parameters()), nn.L1Loss(reduction="sum"))
    expected = F.l1_loss(module(torch.tensor(x)), torch.tensor(x * 2), reduction="sum").item()
    assert ours.evaluate(x, x * 2, batch_size=len(y)) == pytest.approx(expected)
    again = ours.to_torch()
    assert ours.to_torch_loss(again)(
        again(torch.tensor(x)), torch.tensor(x * 2)
    ).item() == pytest.approx(expected)


class Residual(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.fc, self.run = nn.Linear(3, 3), forward

    def forward(self, x):
        return self.run(self.fc, x)


def chain(*modules):
    return nn.Sequential(nn.Linear(3, 3), *modules)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (chain(nn.Sequential(nn.PReLU())), "layer '1.0'.*PReLU"),
        (chain(nn.GELU("tanh")), "layer '1'.*approximate"),
        (chain(nn.Softmax(0)), "layer '1'.*dim=0"),
        (chain(nn.BatchNorm1d(3, momentum=None)), "layer '1'"),
        (chain().half(), "float32"),
        (nn.Sequential(*[nn.Linear(3, 3)] * 2), "used twice"),
        (chain(nn.utils.parametrizations.weight_norm(nn.Linear(3, 3))), "layer '1'"),
        (Residual(lambda fc, x: fc(x) + x), "'add'.*not a plain chain"),
        (Residual(lambda fc, x: fc(x) * 2), "'mul'"),
        (Residual(lambda fc, x: fc(x).view(-1)), "'view'"),
        (Residual(lambda fc, x: fc(x).view(-1, 1)), "'view'"),
        (Residual(lambda fc, x: (fc(x), x)), "not a plain chain"),
        (Residual(lambda fc, x: F.dropout(fc(x), 0.5)), "also drops in eval"),
        (Residual(lambda fc, x: fc(x) if x.sum() > 0 else x), "cannot trace"),
        ("model.pt", "torch.nn.Module"),
    ],
)
def test_what_torch_has_beyond_this_is_refused_by_name(module, message):
    with pytest.raises(SettingError, match=message):
        from_torch(module)


def test_so_are_its_optimizers_and_losses():
    module = chain(nn.Linear(3, 1))
    groups = [{"params": module[0].parameters(), "lr": 0.1}, {"params": module[1].parameters()}]
    for optimizer, loss, message in [
        (torch.optim.Rprop(module.parameters()), None, "Rprop"),
        (torch.optim.SGD(module.parameters(), dampening=0.1), None, "dampening"),
        (torch.optim.SGD(groups), None, "parameter groups"),
        (torch.optim.SGD(chain().parameters()), None, "another module"),
        (torch.optim.SGD([module[0].weight]), None, "layer '0'.*only some"),
        (None, lambda a, b: a - b, "lambda"),
        (None, nn.NLLLoss(), "log_softmax"),
        (None, nn.BCEWithLogitsLoss(pos_weight=torch.ones(1)), "class weights"),
    ]:
        with pytest.raises(SettingError, match=message):
            from_torch(module, optimizer, loss)
    with pytest.raises(SettingError, match="squashes the outputs twice"):
        from_torch(chain(nn.Softmax(1)), loss=nn.CrossEntropyLoss())


@needs_keras
def test_what_keras_has_beyond_this_is_refused_by_name():
    import keras
    from keras import layers

    def model(*middle, **training):
        result = keras.Sequential([keras.Input((3,)), *middle, layers.Dense(1)])
        result.compile(**{"optimizer": "sgd", "loss": "mse", **training})
        return result

    def functional(middle):
        inputs = keras.Input((3,))
        return keras.Model(inputs, layers.Dense(1)(middle(inputs)))

    class Dense(layers.Dense):
        pass

    for theirs, message in [
        (model(layers.AlphaDropout(0.5, name="odd")), "layer 'odd'.*AlphaDropout"),
        (model(Dense(2, name="odd")), "layer 'odd'"),
        (
            functional(lambda x: layers.AlphaDropout(0.5, name="b")(Dense(2, name="a")(x))),
            "(?s)2 parts.*layer 'a'.*layer 'b'",
        ),
        (keras.Sequential([layers.Dense(1)]), "not built"),
    ]:
        with pytest.raises(SettingError, match=message):
            from_keras(theirs)
    for training, message in [
        ({"optimizer": "lion"}, "optimizer is left behind.*Lion"),
        ({"optimizer": keras.optimizers.Adam(use_ema=True)}, "use_ema"),
        ({"loss": "ctc"}, "loss is left behind.*ctc"),
    ]:
        with pytest.warns(DualfitWarning, match=message):
            from_keras(model(**training))
    with pytest.warns(DualfitWarning, match="metric is left behind"):
        assert from_keras(model(metrics=[keras.metrics.MeanIoU(2), "mae"])).metrics_names == [
            "loss",
            "mae",
        ]
    scaled = model(layers.Rescaling(1 / 255, -1))
    x = regression()[0]
    assert gap([from_keras(scaled).predict(x)], [scaled(x).numpy()]) < 1e-6


@needs_keras
def test_what_keras_cannot_match_is_said_with_its_size():
    module = nn.Sequential(nn.Linear(3, 2), nn.Tanh(), nn.BatchNorm1d(2), nn.Linear(2, 1))
    with pytest.warns(DualfitWarning) as notes:
        from_torch(
            module, torch.optim.Adam(module.parameters(), weight_decay=0.1), nn.MSELoss()
        ).to_keras()
    said = " ".join(str(note.message) for note in notes)
    assert all(part in said for part in ("31.6 times", "L2 penalty of 0.05", "(n - 1) / n"))

    x, y = regression()
    model = small_model(
        optimizer=dualfit.SGD(0.05, 0.9, weight_decay=0.1, convention="torch"), dtype="float32"
    )
    model.fit(x, y, 10)
    with warnings.catch_warnings(action="ignore"):
        theirs = model.to_keras()
    for each in (model, theirs):
        each.fit(x, y, 10, 3, verbose=0, shuffle=False)
    assert gap(model, theirs.get_weights()) < 1e-5


@needs_keras
def test_keras_names_get_real_keras_files():
    import keras

    model, x, _ = trained("normalization", "float32")
    state = random.getstate()
    model.save("model.keras")
    model.save_weights("model.weights.h5")
    loaded, fresh = dualfit.models.load_model("model.keras"), CASES["normalization"].model()
    fresh.load_weights("model.weights.h5")
    assert random.getstate() == state
    for other in (keras.saving.load_model("model.keras"), loaded, fresh):
        assert gap([other.predict(x, verbose=0)], [model.predict(x)]) < 1e-6
    assert identical(state_of(loaded), state_of(model))
    assert loaded.optimizer.iterations == model.optimizer.iterations

    keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: x)]).save("code.keras")
    with pytest.raises(dualfit.FileError, match="Lambda"):
        dualfit.load("code.keras")
    with pytest.raises(dualfit.FileError, match="Build the model that"):
        small_model().load_weights("model.weights.h5")


def hooked_gradient(module):
    module[0].weight.register_hook(lambda gradient: gradient * 2)


def hooked_backward(module):
    module[2].register_full_backward_hook(lambda *_: None)


def tied(module):
    module[2].weight = nn.Parameter(module[0].weight.data.T)


def unfrozen(module):
    optimizer = torch.optim.Adam(module.parameters())
    module[0].requires_grad_(False)
    module(torch.ones(1, 3)).sum().backward()
    optimizer.step()
    module[0].requires_grad_(True)
    return optimizer


def lazy(module):
    module[2] = nn.LazyLinear(3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (hooked_gradient, "'0.weight'.*hook on its gradient"),
        (hooked_backward, "'2'.*backward hook"),
        (tied, "tied to"),
        (unfrozen, "'0.weight'.*0 of 1 steps"),
        (lazy, "'2'.*call the module"),
    ],
)
def test_state_that_the_forward_does_not_show_is_refused(change, message):
    module = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    optimizer = change(module)
    with pytest.raises(SettingError, match=message):
        from_torch(module, optimizer)


def test_weights_side_by_side_in_one_buffer_are_not_tied():
    module = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    nn.utils.vector_to_parameters(torch.arange(16.0), module.parameters())
    assert from_torch(module).get_weights()[-1].tolist() == [15]


def test_layers_that_the_module_does_not_hold():
    class Net(nn.Module):
        def __init__(self, layers):
            super().__init__()
            self.first, self.rest = nn.Linear(3, 3), layers

        def forward(self, x):
            return self.rest[0](nn.LeakyReLU(0.2)(self.first(x))).squeeze(-1)

    with pytest.raises(SettingError, match=r"does not hold it.*ModuleList"):
        from_torch(Net([nn.Linear(3, 1)]))
    module, x = Net(nn.ModuleList([nn.Linear(3, 1)])).double(), regression()[0]
    found, wanted = from_torch(module).predict(x), module(torch.tensor(x)).detach().numpy()
    assert found.shape == wanted.shape
    assert gap([found], [wanted]) < 1e-12


@needs_keras
def test_what_is_set_on_a_keras_variable_comes_across():
    import keras

    theirs = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2), keras.layers.Dense(1)])
    theirs.layers[0].kernel.trainable = False
    theirs.layers[1].kernel.regularizer = keras.regularizers.L2(0.5)
    theirs.compile("sgd", "mse")
    ours = from_keras(theirs)
    for model in (ours, theirs):
        model.fit(*regression(), 10, 2, verbose=0, shuffle=False)
    assert gap(ours, theirs.get_weights()) < 1e-5
    theirs.compile("sgd", keras.losses.SparseCategoricalCrossentropy(ignore_class=0))
    assert from_keras(theirs).loss.ignore_class == 0
