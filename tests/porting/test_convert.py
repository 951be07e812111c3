"""Models cross to and from the frameworks' own, and go on training as they would have."""

import random
import warnings

import numpy as np
import pytest
import torch
from torch import nn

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
