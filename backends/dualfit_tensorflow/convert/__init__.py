"""To Keras's own models: build one, write its files or a script, trace a stock run."""

from dualfit_tensorflow.convert.build import build
from dualfit_tensorflow.convert.files import to_hdf5, write_weights
from dualfit_tensorflow.convert.script import run_script, write_script
from dualfit_tensorflow.convert.trace import results, trace

__all__ = ["build", "results", "run_script", "to_hdf5", "trace", "write_script", "write_weights"]
