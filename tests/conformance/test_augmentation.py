"""Random changes to images: as Keras's where a range holds one value, and alike on each backend."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dualfit
from dualfit import Dense, Input, Sequential, layers
from helpers import gap

IMAGES = np.random.default_rng(0).random((8, 7, 10, 2)).astype("float32")
WARPS = {
    "RandomRotation": [(0.11, 0.11)],
    "RandomZoom": [(0.37, 0.37), (-0.23, -0.23)],
    "RandomTranslation": [(0.33, 0.33), (-0.17, -0.17)],
}


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("fill_mode", ["reflect", "constant", "nearest"])
@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize("name", WARPS)
def test_a_warp_is_keras_own(name, interpolation, fill_mode):
    import keras

    settings = {"interpolation": interpolation, "fill_mode": fill_mode, "fill_value": 0.5}
    ours, theirs = (getattr(k.layers, name)(*WARPS[name], **settings) for k in (dualfit, keras))
    assert_allclose(ours(IMAGES), theirs(IMAGES), atol=1e-5)


def test_wrapping_is_a_roll():
    shifted = layers.RandomTranslation(0, (0.3, 0.3), "wrap")(IMAGES)
    assert_allclose(shifted, np.roll(IMAGES, 3, 2), atol=1e-5)


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("factor", [0.5, (0.25, 0.5)])
def test_contrast_has_keras_range(factor):
    import keras

    many = np.tile([[[[100.0], [102.0]]]], (4000, 1, 1, 1))
    ours, theirs = (
        np.diff(k.layers.RandomContrast(factor)(many), axis=2) for k in (dualfit, keras)
    )
    assert_allclose([ours.min(), ours.max()], [theirs.min(), theirs.max()], atol=0.01)


def test_by_hand_each_image_is_flipped_or_not_but_predict_leaves_it():
    many, model = np.tile(IMAGES, (50, 1, 1, 1)), Sequential([layers.RandomFlip("horizontal")])
    found = model(many)
    kept, flipped = ((found == own).all((1, 2, 3)) for own in (many, many[:, :, ::-1]))
    assert (kept ^ flipped).all()
    assert 0.35 < flipped.mean() < 0.65
    assert (model.predict(many) == many).all()


def augmented(**settings):
    varied = [layers.RandomFlip(), layers.RandomContrast(0.2), layers.RandomRotation(0.1)]
    varied += [layers.RandomZoom(0.2), layers.RandomTranslation(0.1, 0.1, "constant")]
    model = Sequential([Input((7, 10, 2)), *varied, layers.Flatten(), Dense(1)], **settings)
    model.compile("sgd", "mse")
    return model


@pytest.mark.needs("torch", "tensorflow")
def test_the_backends_agree_and_the_model_travels():
    import torch

    model, y = augmented(seed=0), IMAGES[:, 0, 0, 0]
    assert dualfit.compare(model, IMAGES, y, batch_size=3, epochs=3).agree
    model.save("model")
    again = dualfit.load("model")
    assert again.fit(IMAGES, y).history == model.fit(IMAGES, y).history
    module, expected = model.to_torch(), model.predict(IMAGES)
    assert gap([module(torch.tensor(IMAGES)).detach()], [expected]) > 1e-3
    assert gap([module.eval()(torch.tensor(IMAGES)).detach()], [expected]) < 1e-6
    assert gap([model.to_keras().predict(IMAGES, verbose=0)], [expected]) < 1e-6
