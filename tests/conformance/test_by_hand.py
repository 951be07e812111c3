"""Losses and metrics called on arrays, against Keras's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dualfit
from helpers import regression, small_model

pytestmark = pytest.mark.needs("tensorflow")

RANDOM = np.random.default_rng(0)
SHARES = RANDOM.dirichlet(np.ones(6), 20).astype("float32")
LABELS, WEIGHTS = RANDOM.integers(0, 6, 20), RANDOM.random(20).astype("float32")
ONE_HOT = np.eye(6, dtype="float32")[LABELS]
COUNTED = {
    "F1Score": [
        {},
        {"average": "macro"},
        {"average": "weighted"},
        {"average": "micro", "threshold": 0.2},
    ],
    "TopKCategoricalAccuracy": [{"k": 2}],
    "SparseTopKCategoricalAccuracy": [{"k": 3}],
    **{name: [{"thresholds": 0.2}] for name in ("Precision", "Recall", "TruePositives")},
    **{
        name: [{"thresholds": 0.2}]
        for name in ("TrueNegatives", "FalsePositives", "FalseNegatives")
    },
    **{name: [{}] for name in ("AUC", "R2Score", "RootMeanSquaredError", "CategoricalAccuracy")},
    **{name: [{}] for name in ("MeanAbsoluteError", "KLDivergence", "Poisson", "LogCoshError")},
    **{name: [{}] for name in ("CosineSimilarity", "SparseCategoricalCrossentropy", "Hinge")},
}


def targets_for(name):
    return LABELS if name.lower().startswith("sparse") else ONE_HOT


@pytest.mark.parametrize("name", COUNTED)
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_a_metric_counts_batches_as_keras_does(name, weights):
    import keras

    for settings in COUNTED[name]:
        ours, theirs = (getattr(k.metrics, name)(**settings) for k in (dualfit, keras))
        ours(targets_for(name)[::-1], SHARES)
        ours.reset_state()
        for metric in (ours, theirs):
            for rows in (slice(7), slice(7, None)):
                own = None if weights is None else weights[rows]
                metric.update_state(targets_for(name)[rows], SHARES[rows], own)
        assert_allclose(ours.result().numpy(), theirs.result().numpy(), rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize("name", [n for n in dualfit.losses.__all__ if n.islower() and n != "get"])
def test_a_loss_as_a_function(name):
    import keras

    ours, theirs = (getattr(k.losses, name)(targets_for(name), SHARES) for k in (dualfit, keras))
    assert_allclose(ours, theirs, rtol=2e-5, atol=1e-6)


def test_a_models_losses_are_those_of_its_last_call():
    import keras

    found = []
    for k in (dualfit, keras):
        layer = k.layers.Dense(
            2, None, True, "ones", kernel_regularizer="l2", activity_regularizer="l1"
        )
        model = k.Sequential([k.Input((6,)), layer])
        model(SHARES * 9), model(SHARES)
        found.append(sorted(map(float, model.losses)))
    assert_allclose(*found, rtol=1e-6)


def test_batch_norm_of_a_lone_row_is_exactly_its_beta(on):
    """Any rounding of the row would put the relu after it on one side of its kink or the other."""
    model = small_model(dualfit.layers.BatchNormalization(), dualfit.layers.ReLU(), **on)
    model.fit(*regression(20), batch_size=1)
    assert not model.layers[1].beta.numpy().any()
