"""dualfit on TensorFlow: real Keras layers and ops inside one compiled loop."""

from dualfit.errors import BackendError

_CURE = (
    "Start Python with KERAS_BACKEND=tensorflow, or use dualfit's torch backend, which does not "
    "need Keras."
)

import tensorflow  # noqa: E402, F401  (first, so that its absence is what an error names)

try:
    import keras
except ImportError as error:
    raise BackendError(f"Keras cannot load the backend it is set to ({error}). {_CURE}") from error

if keras.backend.backend() != "tensorflow":
    raise BackendError(
        f"Keras is set to {keras.backend.backend()}, so TensorFlow would not compute. {_CURE}"
    )

from dualfit_tensorflow.devices import share_gpus  # noqa: E402
from dualfit_tensorflow.trainer import TensorFlowTrainer as Trainer  # noqa: E402

share_gpus()  # before any tensor is made, even on the CPU: that starts every device

__all__ = ["Trainer"]
