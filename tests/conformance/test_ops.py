"""Every op: against keras.ops, on each backend with its gradient, and through every way out."""

import functools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dualfit
import stock_torch
from op_cases import OP_CASES, SHAPE, X, Y, model_of, on_arrays

NAMES = list(OP_CASES)


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("name", NAMES)
def test_an_op_means_what_it_does_in_keras(name):
    from keras import ops

    x, y = X.astype("float32"), Y.astype("float32")
    theirs = OP_CASES[name](ops, ops.array(x), ops.array(y)).numpy()
    ours = np.asarray(OP_CASES[name](dualfit.ops, dualfit.ops.array(x), dualfit.ops.array(y)))
    assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind)
    assert_allclose(ours, theirs, rtol=2e-5, atol=2e-6)


def numerical_gradient(name):
    """That of the mean squared error from targets of 1, by central differences."""
    gradient = np.zeros((2, *SHAPE))
    for place in np.ndindex(gradient.shape):
        shift = np.zeros_like(gradient)
        shift[place] = 1e-6
        up, down = (
            np.square(on_arrays(name, X + s[0], Y + s[1]) - 1).mean() for s in (shift, -shift)
        )
        gradient[place] = (up - down) / 2e-6
    return gradient


@functools.cache
def one_step(backend, device, xla):
    """Return each case's outputs, and its gradient as one step of SGD shows it."""
    model = model_of(NAMES, backend=backend, device=device)
    outputs = model.predict([X, Y])
    with pytest.MonkeyPatch.context() as patch:
        if xla:
            patch.setattr("dualfit_tensorflow.trainer.XLA_FROM_STEPS", 0)
        model.fit([X, Y], [np.ones_like(values) for values in outputs])
    gradients = [-shift.numpy() / model.optimizer.learning_rate for shift in model.weights]
    return dict(zip(NAMES, zip(outputs, gradients, strict=True), strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_a_backend_computes_an_op_and_its_gradient(name, backend, device):
    for xla in {False, backend == "tensorflow"}:
        outputs, gradient = one_step(backend, device, xla)[name]
        assert outputs.shape == on_arrays(name).shape
        assert_allclose(outputs, on_arrays(name), rtol=1e-12, atol=1e-13)
        assert_allclose(gradient, numerical_gradient(name), rtol=1e-5, atol=1e-6)


def check(outputs, tolerance=1e-12):
    for name, values in zip(NAMES, outputs, strict=True):
        assert_allclose(values, on_arrays(name), tolerance, tolerance, err_msg=name)


@pytest.mark.needs("torch")
def test_every_op_is_saved_and_loaded():
    model_of(NAMES).save("model")
    check(dualfit.load("model").predict([X, Y]))


@pytest.mark.needs("torch")
def test_every_op_goes_to_torch():
    check(stock_torch.predict(model_of(NAMES).to_torch(), [X, Y]))


@pytest.mark.needs("tensorflow")
def test_every_op_goes_to_keras():
    check(model_of(NAMES).to_keras()([X, Y]))


@pytest.mark.needs("onnx", "onnxruntime")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_op_goes_to_onnx(dtype):
    import onnxruntime

    with warnings.catch_warnings(action="ignore", category=dualfit.DualfitWarning):
        model_of(NAMES, dtype=dtype).export("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    given = zip(session.get_inputs(), (X, Y), strict=True)
    check(session.run(None, {x.name: values.astype(dtype) for x, values in given}), 2e-5)
