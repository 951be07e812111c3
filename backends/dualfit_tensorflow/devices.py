"""Where graphs run: finding TensorFlow's devices, sharing a GPU politely, and calling a graph."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

_EXCLUSIVE = threading.Lock()  # held while TensorFlow's process-wide precision is borrowed


def find_devices() -> list[str]:
    """List the devices under dualfit's names."""
    for card in tf.config.list_physical_devices("GPU"):
        # Or TensorFlow reserves the whole card. It refuses if the user has already set it up.
        with contextlib.suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(card, True)
    cards = tf.config.list_logical_devices("GPU") if tf.config.get_visible_devices("GPU") else []
    return ["cpu", *(f"gpu:{number}" for number in range(len(cards)))]


@contextlib.contextmanager
def placed_on(device: str) -> Iterator[None]:
    """Run on a device: on a GPU, without TF32 rounding, which TensorFlow has on by default."""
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


def graph_of(function: Callable[..., Any], *signature: tf.TensorSpec) -> Callable[..., Any]:
    """Trace a function of tensors that returns a sequence of them.

    The result skips tf.function's matching of arguments, which takes longer than a small graph.
    """
    traced = tf.function(function, autograph=False).get_concrete_function(*signature)
    return lambda *tensors: traced.inference_fn.call_flat(*tensors, *traced.captured_inputs)
