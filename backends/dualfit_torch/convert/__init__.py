"""To and from torch's own modules: describe one, build one, write a script, trace a stock run."""

from dualfit_torch.convert.build import build, module_calls
from dualfit_torch.convert.describe import describe, inspect_port
from dualfit_torch.convert.objective import build_loss
from dualfit_torch.convert.optimizers import build_optimizer
from dualfit_torch.convert.script import write_script, write_weights
from dualfit_torch.convert.trace import trace
from dualfit_torch.convert.twins import copy_weights

__all__ = [
    "build",
    "build_loss",
    "build_optimizer",
    "copy_weights",
    "describe",
    "inspect_port",
    "module_calls",
    "trace",
    "write_script",
    "write_weights",
]
