"""Where graphs run: finding TensorFlow's devices, sharing a GPU politely, and calling a graph."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework.constant_op import convert_to_eager_tensor

from dualfit.errors import BackendError
from dualfit.graph.checks import Array
from dualfit.graph.tensors import Tensor
from dualfit.trainer import aligned

_EXCLUSIVE = threading.Lock()  # held while TensorFlow's process-wide precision is borrowed

_PROCESS = os.getpid()


def share_gpus() -> None:
    """Have TensorFlow take a GPU's memory as it needs it, or it would reserve the whole card."""
    for card in tf.config.list_physical_devices("GPU"):
        with contextlib.suppress(RuntimeError, ValueError):  # the user has already set it up
            tf.config.experimental.set_memory_growth(card, True)


def find_devices() -> list[str]:
    """List the devices under dualfit's names."""
    cards = tf.config.list_logical_devices("GPU") if tf.config.get_visible_devices("GPU") else []
    return ["cpu", *(f"gpu:{number}" for number in range(len(cards)))]


@functools.cache
def _has_only_a_cpu() -> bool:
    return len(tf.config.list_logical_devices()) == 1


@contextlib.contextmanager
def placed_on(device: str) -> Iterator[None]:
    """Run on a device: on a GPU, without TF32 rounding, which TensorFlow has on by default."""
    if os.getpid() != _PROCESS:
        raise BackendError(
            "TensorFlow's threads do not survive a fork, so this process would hang. Start it with "
            "multiprocessing.get_context('spawn'), or use the torch backend."
        )
    if device == "cpu" and _has_only_a_cpu():  # asking for it costs as much as a small graph
        yield
        return
    kind, _, number = device.partition(":")
    with tf.device(f"/{kind.upper()}:{number or 0}"):
        if kind == "cpu":
            yield
            return
        with _EXCLUSIVE:
            found = tf.config.experimental.tensor_float_32_execution_enabled()
            try:
                tf.config.experimental.enable_tensor_float_32_execution(False)
                yield
            finally:
                tf.config.experimental.enable_tensor_float_32_execution(found)


def tensor_of(values: Array) -> tf.Tensor:
    """Copy an array as `tf.constant` does, without its layers of dispatch."""
    return convert_to_eager_tensor(values, context.context())


class Argument:
    """An array that is filled anew for each call of a graph. A CPU reads it where it is."""

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        self.spec = tf.TensorSpec(shape, dtype)
        self.array = aligned(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)
        self._in_place = None
        if _has_only_a_cpu():
            self._in_place = tf.experimental.dlpack.from_dlpack(self.array.__dlpack__())

    def tensor(self) -> tf.Tensor:
        """Return what the array holds."""
        return tensor_of(self.array) if self._in_place is None else self._in_place


def spec_of(tensor: Tensor) -> tf.TensorSpec:
    """Translate a symbolic tensor."""
    return tf.TensorSpec(tensor.shape, tensor.dtype)


def graph_of(function: Callable[..., Any], *signature: tf.TensorSpec) -> Callable[..., Any]:
    """Trace a function of tensors that returns a sequence of them.

    The result skips tf.function's handling of a call, which takes longer than a small graph.
    """
    traced = tf.function(function, autograph=False).get_concrete_function(*signature)
    name, count = traced.inference_fn.name, len(traced.outputs)
    return lambda *tensors: context.context().call_function(
        name, [*tensors, *traced.captured_inputs], count
    )
