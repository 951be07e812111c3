"""What a GPU does otherwise unless it is told: rounding to TF32, and adding in any order."""

import numpy as np
import pytest

from dualfit import SGD, Input, Sequential, layers
from dualfit.trainer import get_trainer
from helpers import gap, identical, need, regression, small_model, state_of


@pytest.fixture
def torch_gpu(request):
    need(request.config, "torch")
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("torch finds no GPU")
    get_trainer.cache_clear()
    yield {"backend": "torch", "device": "gpu", "seed": 0}
    get_trainer.cache_clear()


def trained_on_words(**settings):
    """Many rows add to the gradient of each word, and the convolution is wide enough for TF32."""
    random = np.random.default_rng(0)
    x, y = random.integers(5, size=(256, 24, 24)), random.normal(size=256)
    parts = [layers.Embedding(5, 32), layers.Conv2D(32, 3, activation="tanh")]
    parts += [layers.UpSampling2D(interpolation="bilinear"), layers.AveragePooling2D(3, 2)]
    model = Sequential([Input((24, 24)), *parts, layers.Flatten(), layers.Dense(1)], **settings)
    model.compile(SGD(0.001), "mse")
    model.fit(x, y, 64, 2)
    return [*model.get_weights(), model.predict(x[:64])]


def test_float32_is_float32_and_a_fit_repeats_to_the_bit(torch_gpu):
    first, second = trained_on_words(**torch_gpu), trained_on_words(**torch_gpu)
    exact = trained_on_words(**torch_gpu | {"device": "cpu", "dtype": "float64"})
    assert identical(first, second)
    assert gap(first[:-1], exact[:-1]) < 1e-5 and gap(first[-1:], exact[-1:]) < 1e-5


def test_the_users_settings_are_put_back(torch_gpu):
    import torch

    def settings():
        cudnn = torch.backends.cudnn
        return cudnn.allow_tf32, cudnn.conv.fp32_precision, torch.get_deterministic_debug_mode()

    before = settings()
    small_model(**torch_gpu).fit(*regression())
    assert settings() == before == (True, "tf32", 0)


def test_state_that_stays_on_the_device_gives_way_to_any_change(on):
    (x, y), kept, sent = regression(), small_model(**on), small_model(**on)
    for model in (kept, sent):
        for step in range(4):
            model.fit(x, y)
            if step == 1:
                model.layers[0].bias.assign(np.ones(6))
            if model is sent:
                get_trainer.cache_clear()
    assert identical(state_of(kept), state_of(sent))
