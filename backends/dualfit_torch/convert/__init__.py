"""To and from torch's own modules: read one, build one, write a script, trace a stock run."""

from dualfit_torch.convert.build import build
from dualfit_torch.convert.objective import build_loss
from dualfit_torch.convert.optimizers import build_optimizer
from dualfit_torch.convert.script import run_script, write_script
from dualfit_torch.convert.stock import module_code
from dualfit_torch.convert.trace import results, trace
from dualfit_torch.reading.inputs import read_given_port, read_module, read_port
from dualfit_torch.reading.module import arrays_of, write_arrays
from dualfit_torch.reading.training import read_training

__all__ = [
    "arrays_of",
    "build",
    "build_loss",
    "build_optimizer",
    "module_code",
    "read_given_port",
    "read_module",
    "read_port",
    "read_training",
    "results",
    "run_script",
    "trace",
    "write_arrays",
    "write_script",
]
