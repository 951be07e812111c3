"""Reading what trains a module."""

from typing import Any

from torch import nn

from dualfit.porting.obstacles import Obstacles
from dualfit.porting.readings import Reading, Training
from dualfit_torch.reading.hidden_state import refuse_hidden_state
from dualfit_torch.reading.objective import read_losses
from dualfit_torch.reading.optimizers import has_own_hooks, read_optimizer, trained_parameters


def read_training(module: nn.Module, optimizer: Any, loss: Any, reading: Reading) -> Training:
    """Read an optimizer and a loss, either of which may be None, as far as they can be read."""
    training, obstacles = Training(), Obstacles()
    trained = trained_parameters(module, optimizer) & reading.parameters()
    with obstacles.at("the module"):
        refuse_hidden_state(module, optimizer, set(map(module.get_parameter, trained)))
    for source in reading.sources.values():
        if len({path in trained for path in source.paths}) > 1:
            why = f"it is one weight with {source.paths[0]!r} in dualfit; train both, or neither"
            obstacles.add(f"weight {source.paths[1]!r}", why)
    if optimizer is not None:
        training.has_hooks = has_own_hooks(optimizer)
        with obstacles.at("the optimizer"):
            training.optimizer = read_optimizer(optimizer, module, reading)
    if loss is not None:
        with obstacles.at("the loss"):
            read_losses(loss, module, reading, training)
    training.obstacles = obstacles.found
    return training
