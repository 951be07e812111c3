"""Letting a layer be called within `tf.data.Dataset.map`."""

import functools
from collections.abc import Callable
from typing import Any, cast

from dualfit.trainer import backend_module


def mappable[F: Callable[..., Any]](call: F) -> F:
    """Make a `__call__` take the placeholder that TensorFlow traces a mapped function with."""

    @functools.wraps(call)
    def wrapped(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or type(args[0]).__name__ != "SymbolicTensor":
            return call(layer, *args, **kwargs)
        on_arrays = functools.partial(call, layer, **kwargs)
        return backend_module("tensorflow", "mapping").apply(on_arrays, args[0])

    # What tf.autograph.experimental.do_not_convert sets, so that dualfit's code is not rewritten.
    vars(wrapped)["autograph_info__"] = None
    return cast(F, wrapped)
