"""The five tutorials, as published and run to convergence, and NIST's certified regressions."""

import dataclasses
import json

import numpy as np
import pytest
from pytest import approx

from dualfit import SGD, Adam, Dense, Normalization, Sequential, datasets
from dualfit.parity.comparison import side_by_side
from helpers import public_data


def published(name, on, **changes):
    tutorial = dataclasses.replace(datasets.load(name), **changes)
    model = tutorial.model(**on | {"dtype": "float32"})
    return model, model.fit(tutorial.x, tutorial.y, **tutorial.recipe.fit_arguments)


def test_celsius_as_published(on):
    model, _ = published("celsius", on)
    assert model.line() == approx((1.8278279, 28.5018), abs=2e-4)
    assert model.predict([200]).item() == approx(394.067, abs=1e-3)


def test_exact_line_as_published(on):
    model, history = published("exact_line", on)
    first = [16.7694, 11.3999, 7.9341, 5.6948, 4.2455, 3.3051, 2.6927, 2.2916, 2.0266, 1.8495]
    assert history.history["loss"][:10] == approx(first, abs=1e-4)
    assert history.history["loss"][-5:] == approx(
        [0.0049, 0.0049, 0.0048, 0.0047, 0.0047], abs=1e-4
    )
    assert model.predict([10.0]).item() == approx(27.780804, abs=1e-5)


@pytest.mark.parametrize(
    ("points", "epochs", "low", "high"),
    [
        (6, 1000, 27.985028, 27.989412),
        (12, 500, 27.950274, 27.958902),
        (12, 1000, 27.996934, 27.997466),
    ],
)
def test_exact_lines_other_runs_land_in_the_range_of_glorot_starts(points, epochs, low, high, on):
    x, model = np.arange(points), Sequential([Dense(1)], **on)
    model.compile("sgd", "mse")
    model.fit(x, 3 * x - 2, epochs=epochs)
    assert low <= model.predict([10.0]).item() <= high


def test_noisy_line_as_published(on):
    assert published("noisy_line", on)[0].line() == approx((2.962, 0.052), abs=1e-3)


def test_unit_line_as_published(on):
    assert published("unit_line", on)[0].line() == approx((0.1, 0.3), abs=1e-6)


def test_typo_line_as_published_cannot_reach_the_printed_68(on):
    assert 65.01 <= published("typo_line", on)[0].predict([25.0]).item() <= 65.05
    corrected = datasets.load("typo_line", corrected=True).y
    assert 67.61 <= published("typo_line", on, y=corrected)[0].predict([25.0]).item() <= 67.65


LINES = {
    "celsius": (1.79794911, 31.95252564),
    "exact_line": (3, -2),
    "unit_line": (0.1, 0.3),
    "typo_line": (2.89285714, -6.92857143),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float32", 1e-3)])
@pytest.mark.parametrize("name", datasets.names())
def test_converges_to_least_squares(name, dtype, tolerance, on):
    tutorial = datasets.load(name)
    model = tutorial.model(tutorial.converged, **on | {"dtype": dtype})
    model.fit(tutorial.x, tutorial.y, **tutorial.converged.fit_arguments)
    assert model.line() == approx(LINES.get(name) or tutorial.least_squares(), abs=tolerance)


@pytest.mark.parametrize("name", datasets.names())
def test_every_published_step_agrees_with_numpy(name, on):
    tutorial = datasets.load(name)
    models = [tutorial.model(**on), tutorial.model(**on | {"backend": "numpy", "device": "cpu"})]
    result = side_by_side(models, tutorial.x, tutorial.y, **tutorial.recipe.fit_arguments)
    assert result.agree, result


def test_celsius_second_model(on):
    tutorial = datasets.load("celsius")
    model = Sequential([Dense(4), Dense(4), Dense(1)], **on)
    model.compile(Adam(0.1), "Mean_Squared_Error")
    assert side_by_side(
        [model.to(), model.to("numpy", "cpu")], tutorial.x, tutorial.y, epochs=400
    ).agree
    model.fit(tutorial.x, tutorial.y, epochs=500, verbose=False)
    x = np.arange(10, 101, 10)
    assert model.evaluate(x, 1.8 * x + 32) == approx(0.029, abs=1e-3)


@pytest.mark.parametrize("name", ["Norris", "Longley"])
def test_nist_coefficients_to_nine_digits(name, on):
    certified = json.loads(public_data("nist/certified.json").read_text())[name]["coefficients"]
    table = np.loadtxt(public_data(f"nist/{name}.csv"), delimiter=",", skiprows=1)
    x, y, scaling = table[:, 1:], table[:, 0], Normalization()
    scaling.adapt(x)
    model = Sequential([scaling, Dense(1)], **on)
    model.compile(SGD(0.2, momentum=0.98), "mse")
    model.fit(x, y, batch_size=len(x), epochs=5000)
    found = np.concatenate(model.line()[::-1], axis=None)
    assert found == approx([float(value) for value in certified.values()], rel=1e-9, abs=0)
