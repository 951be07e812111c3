"""Every public call, with each argument in turn replaced by something wrong."""

import inspect
import math

import numpy as np
import pytest

import dualfit
from dualfit import DataError, Dense, DualfitError, Input, Sequential, SettingError, callbacks
from dualfit.graph.description import Description
from helpers import identical, regression, small_model, state_of

X, Y = regression(20)
# None of these is right for any argument.
JUNK = [
    object(),
    {"a": object()},
    [object()],
    3j,
    math.nan,
    [[1, 2], [3]],
    b"\xff",
    np.array([["a", "b"]] * 2),
]
NUMBERS_WRONG = [-1, "seven", math.inf]


def refused(function, arguments, name, value):
    try:
        function(**arguments | {name: value})
    except DualfitError as error:
        return len(str(error)) > 15
    return False


@pytest.mark.parametrize(
    "kind", Description.members(), ids=lambda kind: f"{kind.__module__}.{kind.__name__}"
)
def test_each_setting_of_each_description(kind):
    needed = {
        "units": 2,
        "activation": "relu",
        "rate": 0.5,
        "shape": (2,),
        "initial_learning_rate": 0.1,
        "decay_steps": 5,
        "decay_rate": 0.5,
        "input_dim": 3,
        "output_dim": 2,
        "function": abs,
        "axes": 1,
        "scale": 0.5,
        "target_shape": (2,),
        "dims": (2, 1),
        "filters": 2,
        "kernel_size": 2,
        "stddev": 0.5,
        "first_decay_steps": 3,
        "boundaries": [3],
        "values": [0.5, 0.25],
        "num_heads": 2,
        "key_dim": 2,
        "n": 2,
        **dict.fromkeys(["factor", "height_factor", "width_factor"], 0.5),
        "layer": dualfit.layers.GRU(2),
    }
    if kind.__name__ == "Optimizer":
        kind = dualfit.SGD
    parameters = inspect.signature(kind).parameters.values()
    arguments = {
        p.name: needed[p.name] for p in parameters if p.default is p.empty or p.name == "shape"
    }
    kind(**arguments)
    missed = [
        (p.name, value)
        for p in parameters
        for value in JUNK
        if (p.name, type(value)) != ("arguments", dict)  # Lambda's function may take anything
        if not refused(kind, arguments, p.name, value)
    ]
    assert not missed
    with pytest.raises(SettingError, match="does not support 'colour'"):
        kind(**arguments, colour=1)


def calls():
    model, data = small_model(backend="numpy"), {"x": X, "y": Y}
    model.save("model")
    history = model.to().fit(X, Y)
    return model, {
        Sequential: {},
        model.add: {},
        model.build: {},
        model.compile: {"loss": "mse"},
        model.fit: data,
        model.train_on_batch: data,
        model.evaluate: data,
        model.predict: {"x": X},
        model.set_weights: {},
        model.layers[0].set_weights: {},
        model.get_layer: {},
        model.summary: {},
        model.to: {},
        model.save: {},
        model.save_weights: {},
        model.load_weights: {"filepath": "model"},
        model.export: {"filepath": "model.py", "format": "torch"},
        model.plot: data,
        model.to_torch_loss: {},
        model.to_torch_optimizer: {},
        history.plot: {},
        Sequential.from_config: {"config": model.get_config()},
        dualfit.Normalization().adapt: {},
        dualfit.load: {"path": "model"},
        dualfit.models.save_model: {"model": model, "filepath": "model"},
        dualfit.set_backend: {},
        dualfit.compare: {"model": model, "backends": ("numpy", "numpy"), **data},
        dualfit.fit_many: {"models": [model], **data},
        dualfit.from_torch: {"module": model.to_torch()},
        dualfit.datasets.load: {"name": "typo_line"},
        dualfit.utils.to_categorical: {"x": [0, 1]},
        dualfit.utils.set_random_seed: {},
        callbacks.EarlyStopping: {},
        callbacks.ReduceLROnPlateau: {},
        callbacks.ModelCheckpoint: {"filepath": "model"},
        callbacks.CSVLogger: {"filename": "log"},
        callbacks.LambdaCallback: {},
        callbacks.LearningRateScheduler: {"schedule": abs},
    }


def assert_all_refused(table):
    missed = []
    for function, arguments in table.items():
        for p in inspect.signature(function).parameters.values():
            numeric = type(p.default) in (int, float) and p.name != "min_delta"
            for value in (JUNK + NUMBERS_WRONG * numeric) * (p.kind is not p.VAR_KEYWORD):
                try:
                    if not refused(function, arguments, p.name, value):
                        missed.append(f"{function.__name__}({p.name}={value!r}) passed")
                except Exception as error:
                    missed.append(f"{function.__name__}({p.name}={value!r}): {error!r}")
    assert not missed, "\n".join(missed)


@pytest.mark.needs("torch", "matplotlib")
def test_each_argument_of_each_function_and_the_model_is_left_alone():
    model, table = calls()
    before = state_of(model)
    assert_all_refused(table)
    assert identical(state_of(model), before)
    assert model.optimizer.iterations == 0


@pytest.mark.needs("torch", "tensorflow")
def test_each_argument_of_the_porting_functions():
    model = small_model()
    theirs, module = model.to_keras(), model.to_torch()
    port = {
        "module": module,
        "optimizer": model.to_torch_optimizer(module),
        "loss": model.to_torch_loss(module),
    }
    assert_all_refused(
        {
            dualfit.from_keras: {"model": theirs},
            dualfit.copy_weights: {"keras_model": theirs, "module": module},
            dualfit.diagnose: {"keras_model": theirs, **port, "x": X, "y": Y, "steps": 1},
        }
    )


@pytest.mark.needs("torch", "sklearn", "pandas")
@pytest.mark.parametrize("name", ["DenseRegressor", "DenseClassifier"])
def test_each_argument_of_the_estimators(name):
    kind, data = getattr(dualfit, name), {"X": X, "y": (Y > 0) * 1}
    fitted = kind((2,), epochs=1).fit(**data)
    assert_all_refused({fitted.fit: data, fitted.partial_fit: data, fitted.predict: {}})

    def fit(**settings):
        kind(**settings).fit(**data)

    fit.__signature__ = inspect.signature(kind)
    assert_all_refused({fit: {"hidden": (2,), "epochs": 1}})


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, Y[:5], "20 rows but y has 5"),
        (X[:, :2], Y, "takes 3 features, but x has 2"),
        (X[0], [1], r"for a single row, pass \[x\]"),
        (X.T, Y, "3 rows|transpose"),
        (X.reshape(20, 1, 3), Y, r"reshape it to \(-1, 3\)"),
        (X, X, r"1 outputs, but y has 3.*Dense\(3\)"),
        ([], [], "empty"),
        (X, None, "y is missing"),
        (X, np.where(np.arange(20) == 7, np.inf, Y), "y holds infinity at row 7"),
        (np.ma.masked_greater(X, 1.9), Y, "missing value"),
        (X * [1, 1e39, 1], Y, "column 1 .*overflows float32"),
        (X * [1, 1, 1e-50], Y, "flatten column 2"),
        (X, 1e9 + Y, "flatten column 0 of y"),
        (X.astype(str), Y, "text"),
        (X.astype("datetime64[s]"), Y, "non-numbers"),
        (X, iter(Y), "must be an array"),
    ],
)
def test_bad_data_is_named(x, y, message):
    with pytest.raises(DataError, match=message):
        small_model(dtype="float32").fit(x, y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Sequential([Input((2**15,)), Dense(2**15)]), "limit of 268,435,456"),
        (lambda: Sequential([Dense(1) for _ in range(2001)]), "2,000 layers"),
        (lambda: Dense(2**21), "at most 1,048,576"),
        (lambda: Sequential([Dense(1), Input((2,))]), "first"),
        (lambda: Sequential([Dense(1, name="a"), Dense(1, name="a")]), "named 'a'"),
        (lambda: Sequential([Input((3,)), *[Dense(2)] * 2]), "3 inputs, but would get 2"),
        (lambda: Sequential([Input((4,)), small_model().layers[0]]), "3 inputs, but would get 4"),
        (lambda: Sequential([Dense(1)]).fit(X, Y), "compile"),
        (lambda: Sequential([Dense(1)]).line(), "no weights yet"),
        (lambda: Sequential().predict(X), "no layers"),
        (lambda: dualfit.Adam(lr=0.1), "Write learning_rate"),
        (lambda: Dense(1, activaton="relu"), "Did you mean 'activation'"),
        (lambda: Dense(1, "rleu"), "Did you mean 'relu'"),
        (lambda: setattr(Dense(1), "units", 2), "cannot change"),
        (lambda: setattr(dualfit.Adam(), "lr", 2), "no setting 'lr'"),
        (lambda: small_model().compile(weighted_metrics=["mae"]), "Use metrics"),
        (lambda: small_model().set_weights([w.T for w in small_model().weights]), "transpose it"),
        (lambda: dualfit.fit_many([small_model()] * 2, X, Y), "twice"),
        (lambda: dualfit.fit_many([small_model()], X, Y, epoch=2), "Did you mean 'epochs'"),
    ],
)
def test_a_bad_model_is_named(make, message):
    with pytest.raises(SettingError, match=message):
        make()
