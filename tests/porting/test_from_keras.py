"""Models that were written in Keras, as objects and as the files that it saves."""

import warnings

import numpy as np
import pytest

import dualfit
from cases import CASES, GRAPHS
from dualfit import from_keras
from dualfit.graph.trees import leaves
from helpers import gap, identical, regression

pytestmark = [
    pytest.mark.needs("tensorflow", "torch"),
    pytest.mark.filterwarnings("ignore:Keras drops the mask", "ignore::DeprecationWarning"),
]


def with_random_weights(model):
    random = np.random.default_rng(0)
    for weight in model.weights:
        low = 0.5 if "variance" in weight.name else -0.5
        weight.assign(random.uniform(low, low + 1, weight.shape))
    return model


def own_classes(model):
    found = {type(layer) for layer in model._flatten_layers()}
    return {kind.__name__: kind for kind in found if not kind.__module__.startswith("keras")}


def outputs(model, x):
    return [values.numpy() for values in leaves(model(x))]


@pytest.mark.filterwarnings("ignore:A metric is left behind.*worst")  # which has state of its own
@pytest.mark.parametrize("name", GRAPHS)
def test_a_model_written_in_keras_is_the_same_as_one_written_in_dualfit(name):
    import keras

    case = CASES[name]
    theirs, (x, y) = with_random_weights(case.model(keras)), case.data()
    converted, ours = from_keras(theirs, backend="torch"), case.model(backend="torch")
    assert identical(converted, theirs.get_weights())
    ours.set_weights(theirs.get_weights())
    assert gap([converted.predict(x)], [ours.predict(x)]) < 1e-5
    found, wanted = (m.evaluate(x, y, verbose=0, return_dict=True) for m in (converted, ours))
    wanted.pop("worst", None)
    assert list(found.values()) == pytest.approx(list(wanted.values()))


# Keras cannot save these, or saves only their weights.
HAS_CODE = ("subclassed", "own_functions", "other_activations", "constrained", "own_schedule")


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("name", [name for name in GRAPHS if name not in HAS_CODE])
def test_a_file_has_the_model_that_was_saved(name, suffix):
    import keras

    case = CASES[name]
    theirs, (x, _) = with_random_weights(case.model(keras)), case.data()
    with warnings.catch_warnings(action="ignore"):
        theirs.save(f"model{suffix}")
    loaded = dualfit.load(
        f"model{suffix}", "torch", custom_objects=own_classes(theirs), compile=False
    )
    assert identical(loaded, theirs.get_weights())
    assert gap([loaded.predict(x)], [from_keras(theirs, backend="torch").predict(x)]) < 1e-6


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("SGD", {"momentum": 0.9}),
        ("Adam", {"amsgrad": True}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
        *((kind, {}) for kind in ("AdamW", "Nadam", "Adamax", "Adagrad", "Adadelta")),
    ],
)
def test_training_goes_on_from_a_file(kind, settings):
    import keras

    x, y = regression(20)
    layers = [keras.Input((3,)), keras.layers.Dense(3, "tanh"), keras.layers.Dense(1)]
    theirs = with_random_weights(keras.Sequential(layers))
    theirs.compile(getattr(keras.optimizers, kind)(0.05, **settings), "mse", run_eagerly=True)
    theirs.fit(x, y, 10, verbose=0, shuffle=False)
    with warnings.catch_warnings(action="ignore"):
        theirs.save("model.keras")
        theirs.save("model.h5")
    ours = [dualfit.load(name, "torch") for name in ("model.keras", "model.h5")]
    for model in (theirs, *ours):
        model.fit(x, y, 10, 2, verbose=0, shuffle=False)
    assert all(gap(model, theirs.get_weights()) < 1e-5 for model in ours)
    with pytest.raises(dualfit.FileError, match="leave by_name out"):
        ours[0].load_weights("model.keras", by_name=True)


@pytest.fixture
def keras_in_float64():
    import keras

    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    yield keras
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("name", ["ResNet50", "MobileNetV2"])
def test_an_application(name, keras_in_float64):
    keras = keras_in_float64
    keras.utils.set_random_seed(0)
    settings = {"input_shape": (64, 64, 3), "classes": 5, "classifier_activation": None}
    theirs = getattr(keras.applications, name)(weights=None, **settings)
    x = np.random.default_rng(0).normal(size=(4, 64, 64, 3))
    for layer in theirs.layers:  # or else the signal dies away, and there is nothing to compare
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    theirs(x, training=True)
    model = from_keras(theirs, backend="torch")
    assert identical(model, theirs.get_weights())
    assert gap([model.predict(x)], outputs(theirs, x)) < 1e-12


@pytest.mark.filterwarnings("ignore:.*ignores the mask", "ignore:.*does not support masking")
def test_a_reshape_that_changes_nothing_still_drops_the_mask():
    import keras

    L = keras.layers
    theirs = keras.Sequential([keras.Input((4, 3)), L.Masking(), L.Reshape((4, 3)), L.GRU(2)])
    x = regression(20)[0].reshape(5, 4, 3)
    x[:, 2:] = 0
    assert gap([from_keras(with_random_weights(theirs)).predict(x)], outputs(theirs, x)) < 1e-5
