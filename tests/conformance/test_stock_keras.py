"""Each backend against stock keras.Model.fit, from the same weights, rows and dropout masks."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dualfit
from cases import BATCH, CASES, comparable, stop_early
from helpers import ROOT, gap, python

pytestmark = pytest.mark.needs("tensorflow")


@pytest.fixture(scope="module")
def stock(tmp_path_factory, request):
    path = tmp_path_factory.mktemp("keras") / "results"
    tests = [item for item in request.session.items if item.path == request.path]
    chosen = {test.callspec.params.get("name") for test in tests}
    names = [name for name in CASES if name in chosen]
    # The limit is only against a hang. A case takes some seconds, so it grows with their number.
    python(ROOT / "tests/support/stock_keras.py", path, *names, timeout=500 + 15 * len(names))
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("name", CASES)
def test_fit_evaluate_and_predict_match(name, on, stock):
    case, theirs = CASES[name], stock[name]
    tolerance = 1e-7 if case.keras_rounds or case.keras_rounds_in_fit else 1e-10
    model, (x, y) = case.model(**on), case.data()
    history = model.fit(x, y, **case.arguments).history
    assert gap(comparable(model, model.weights), comparable(model, theirs["weights"])) < tolerance
    assert history.keys() == theirs["history"].keys()
    for key, values in history.items():
        assert_allclose(values, theirs["history"][key], rtol=tolerance, err_msg=key)

    model.set_weights(theirs["weights"])
    assert gap([model.predict(x)], [theirs["outputs"]]) < (1e-8 if case.keras_rounds else 1e-12)
    scores = model.evaluate(
        x, y, BATCH, sample_weight=case.fit.get("sample_weight"), return_dict=True
    )
    assert scores == pytest.approx(theirs["scores"], rel=tolerance)
    assert list(scores.values()) == pytest.approx(np.ravel(theirs["listed"]), rel=tolerance)


def test_callbacks_steer_and_stop_at_the_same_epochs(on, stock):
    ours, theirs = stop_early(dualfit, **on), stock["steered"]
    assert ours["epoch"] == theirs["epoch"]
    assert ours["epoch"][-1] < 199
    assert len(np.unique(ours["history"]["learning_rate"])) > 2
    assert ours["history"].keys() == theirs["history"].keys()
    for key, values in ours["history"].items():
        assert_allclose(values, theirs["history"][key], rtol=1e-10, err_msg=key)
    assert gap(ours["weights"], theirs["weights"]) < 1e-10
