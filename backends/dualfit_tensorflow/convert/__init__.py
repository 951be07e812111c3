"""To and from Keras's own models: describe one, build one, write a script, trace a stock run."""

from dualfit_tensorflow.convert.build import build
from dualfit_tensorflow.convert.describe import describe
from dualfit_tensorflow.convert.files import read, read_weights, to_hdf5, write_weights
from dualfit_tensorflow.convert.script import write_script
from dualfit_tensorflow.convert.trace import trace

__all__ = [
    "build",
    "describe",
    "read",
    "read_weights",
    "to_hdf5",
    "trace",
    "write_script",
    "write_weights",
]
